//! A project as a picture, with each broken link marked and explained.

mod graph;

use evenkeel_diagnose::Subject;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use futures::future::try_join_all;
use maud::{Markup, html};
use serde_json::Value;

use self::graph::{Group, Lane, Link, Project, WORKLOADS};
use super::{Outcome, live, projects};
use crate::address::url_of;
use crate::api::MOST_ITEMS;
use crate::resource::{collection, home, item, page_of};
use crate::view::chart;
use crate::view::diagnosis::{self, Diagnosis};
use crate::view::parts::{count, empty, heading, outside, pod_state};
use crate::visit::Visit;

const ROUTES: &str = "routes.route.openshift.io";
const MOST_PODS: usize = 300;

pub(super) async fn show(visit: &Visit, name: &str) -> Outcome {
    let own = visit.api.get(&item(projects::RESOURCE, "", name)).await?;
    let resources = [ROUTES, "services", "pods"].into_iter().chain(WORKLOADS.map(|it| it.1));
    let follows = Vec::from_iter(resources.map(|it| collection(it, name)));
    let mut lists = try_join_all(follows.iter().map(|path| visit.api.visible(path))).await?.into_iter();
    let mut next = || lists.next().unwrap_or_default();
    let project = Project { routes: next(), services: next(), pods: next(), workloads: lists.collect() };
    let (found, charts) =
        tokio::join!(Diagnosis::of(visit, Subject::namespace(name), name), charts(visit, name, &project));
    let (lanes, others) = project.lanes(found.causes());
    let add = html! { a.button.primary href={ (home(name)) "/add" } { "Add an application" } };
    let title = own["metadata"]["annotations"]["openshift.io/display-name"].as_str().filter(|it| !it.is_empty());
    let body = html! {
        (heading(title.unwrap_or("Project"), name, html! { a.button href=(page_of(projects::RESOURCE, &own)) { "Settings" } @if !lanes.is_empty() { (add) } }))
        div.spread.status { (found.verdict()) div.charts { (charts) } }
        div { (diagnosis::causes(others, false)) }
        @if lanes.is_empty() { (empty("Nothing runs here yet", html! { p { "Start from an image, a Git repository, YAML or the catalog." } (add) })) }
        div.lanes { @for it in &lanes { (lane(visit, it)) } }
        @if project.pods.len() >= MOST_ITEMS { p.faint { "Only the first " (MOST_ITEMS) " pods are counted." } }
    };
    live(name, body, follows)
}

async fn charts(visit: &Visit, name: &str, project: &Project) -> Markup {
    if !visit.is_live || project.pods.is_empty() {
        return html! {};
    }
    let all = visit.api.list(&collection("pods.metrics.k8s.io", name)).await.unwrap_or_default();
    let usage = chart::total(all.iter().flat_map(|pod| pod["containers"].items()).map(|it| &it["usage"]));
    html! { @if !all.is_empty() { (chart::pair(visit, &format!("pods/{}", project.pods[0].namespace()), usage, None)) } }
}

fn wire(is_there: bool, is_broken: bool) -> Markup {
    html! {
        @if is_broken { div.wire.broken { span role="img" aria-label="This link is broken" { "✕" } } }
        @else { div.wire.none[!is_there] {} }
    }
}

fn node(kind: &str, resource: &str, object: &Value, is_broken: bool, detail: Markup) -> Markup {
    html! { div.box.broken[is_broken] { small { (kind) } a href=(page_of(resource, object)) { b { (object.name()) } } span { (detail) } } }
}

fn absent(kind: &str, name: &str, why: &str) -> Markup {
    html! { div.box.absent { small { (kind) } b { (name) } span { (why) } } }
}

fn lane(visit: &Visit, lane: &Lane) -> Markup {
    let first = lane.groups.first().and_then(|it| it.workload).map_or(("", ""), |it| (it.0, it.2.name()));
    let (kind, name) = lane.service.map_or(first, |it| ("Service", it.0));
    let has_selector = lane.service.and_then(|it| it.1).is_some_and(|it| !it["spec"]["selector"].is_blank());
    html! {
        section.lane.card data-key={ (kind) "/" (name) } aria-label={ (kind) " " (name) } {
            div.path {
                div.stack {
                    @for route in &lane.routes {
                        @let url = url_of(route, visit.shared.router_ports).map_or(html! { "Not admitted" }, |it| outside(&it));
                        (node("Route", ROUTES, route, lane.is_broken(Link::Route, None), url))
                    }
                }
                (wire(!lane.routes.is_empty(), lane.is_broken(Link::Service, None)))
                div.stack {
                    @match lane.service {
                        Some((_, Some(service))) => (node("Service", "services", service, false, html! { (ports(service)) })),
                        Some((name, None)) => (absent("Service", name, "doesn't exist")),
                        None => {}
                    }
                }
                (wire(has_selector, lane.is_broken(Link::Workload, None)))
                div.stack {
                    @for it in &lane.groups { (group(lane, it)) }
                    @if lane.groups.is_empty() && has_selector { div.group { (absent("Workload", "None", "has these labels")) } }
                }
            }
            (diagnosis::causes(lane.causes.iter().copied(), false))
        }
    }
}

fn ports(service: &Value) -> String {
    let port = |it: &Value| format!("{} → {}", it["port"], crate::view::parts::plain(&it["targetPort"]));
    service["spec"]["externalName"]
        .as_str()
        .map_or_else(|| Vec::from_iter(service["spec"]["ports"].items().iter().map(port)).join(", "), String::from)
}

fn group(lane: &Lane, group: &Group) -> Markup {
    let ready = group.pods.iter().filter(|pod| pod.is("Ready") && !pod.is_deleted()).count();
    html! {
        div.group {
            @match group.workload {
                Some((kind, resource, it)) => {
                    @let wanted = it["spec"]["replicas"].as_i64().or(it["status"]["desiredNumberScheduled"].as_i64());
                    (node(kind, resource, it, false, html! { @if let Some(wanted) = wanted { (ready) " of " (wanted) " ready" } @else { (it["spec"]["schedule"].text()) } }))
                }
                None => div.box { small { "No workload" } b { (count(group.pods.len(), "pod")) } span { (ready) " ready" } },
            }
            (wire(true, lane.is_broken(Link::Pods, Some(group))))
            div.pods {
                @for pod in group.pods.iter().take(MOST_PODS) {
                    @let (tone, word) = pod_state(pod);
                    a.pod.(tone.class()) href=(page_of("pods", pod)) data-key=(pod.name()) title={ (pod.name()) ": " (word) } aria-label={ (pod.name()) ": " (word) } {}
                }
                @if group.pods.is_empty() { span.faint { "No pods" } }
                @if group.pods.len() > MOST_PODS { span.faint { "+" (group.pods.len() - MOST_PODS) } }
            }
        }
    }
}
