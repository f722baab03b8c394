//! The first view of an object: what any has, and what some kinds add.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_kinds::selector::Selector;
use maud::{Markup, html};
use serde_json::Value;

use super::object::Subject;
use super::{Outcome, actions, list, live};
use crate::address::url_of;
use crate::api::{Optional, TABLE};
use crate::fault::Fault;
use crate::resource::{collection, page_named};
use crate::view::diagnosis::{self, Diagnosis};
use crate::view::parts::{Tone, ago, badge, facts, outside, plain, section};
use crate::view::table;
use crate::visit::escaped;

const BUILDS: &str = "builds.build.openshift.io";
/// It repeats the whole object, a Secret's data too.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MOST_ROWS: usize = 500;

pub(super) async fn show(subject: &Subject<'_>) -> Outcome {
    let (Subject { visit, resource, object }, mut follows) = (subject, vec![subject.watch_path()]);
    let asked = evenkeel_diagnose::Subject::parse(&format!("{}/{}", resource.name, object.name())).ok();
    let found = match asked.filter(|it| {
        matches!(it, evenkeel_diagnose::Subject::Object(..)) && !subject.is("configmaps") && !subject.is("secrets")
    }) {
        Some(asked) => Some(Diagnosis::of(visit, asked, object.namespace()).await),
        None => None,
    };
    let mut members = html! {};
    if let Some((title, name, path)) = members_of(subject) {
        let all = visit.api.get_as(&format!("{path}&limit={MOST_ROWS}"), TABLE).await.optional()?.unwrap_or_default();
        if !all["rows"].is_blank() {
            members = section(
                title,
                table::served(name, &all["columnDefinitions"], all["rows"].items(), object.namespace().is_empty()),
            );
        }
        follows.push(path);
    }
    let conditions = object["status"]["conditions"].items();
    let content = html! {
        @if let Some(found) = &found { section { (found.verdict()) (diagnosis::causes(found.causes(), false)) } }
        div.columns {
            div.card { (summary(subject).await?) }
            @if let Some(chain) = found.as_ref().map(Diagnosis::chain).filter(|it| !it.0.is_empty()) { div.card { (chain) } }
        }
        div { (members) (containers(object)) (data(subject)) (actions::revisions(subject).await?) }
        @if !conditions.is_empty() { (section("Conditions", table::conditions(conditions))) }
    };
    live(subject.title(), subject.frame(actions::buttons(subject).await?, content), follows)
}

/// A heading, a resource, and the API's path for those of it that belong to the subject.
fn members_of(subject: &Subject) -> Option<(&'static str, &'static str, String)> {
    let (object, selector) = (&subject.object, &subject.object["spec"]["selector"]);
    let (title, name, field, selector) = match subject.resource.name.as_str() {
        "nodes" => ("Pods", "pods", "field", format!("spec.nodeName={}", object.name())),
        "buildconfigs.build.openshift.io" => {
            ("Builds", BUILDS, "label", format!("openshift.io/build-config.name={}", object.name()))
        }
        "services" | "replicationcontrollers" | "deploymentconfigs.apps.openshift.io" => {
            ("Pods", "pods", "label", Selector::from_map(selector).to_string())
        }
        name if name.ends_with(".apps") || name == "jobs.batch" => {
            ("Pods", "pods", "label", Selector::from_object(selector).to_string())
        }
        _ => return None,
    };
    (!selector.is_empty()).then(|| {
        (title, name, format!("{}?{field}Selector={}", collection(name, object.namespace()), escaped(&selector)))
    })
}

async fn summary(subject: &Subject<'_>) -> Result<Markup, Fault> {
    let (object, metadata) = (&subject.object, &subject.object["metadata"]);
    let row = subject.visit.api.get_as(&subject.path(), TABLE).await.optional()?.unwrap_or_default();
    let cells = row["columnDefinitions"].items().iter().zip(row["rows"][0]["cells"].items());
    let cells = cells.filter(|(column, cell)| {
        !["Name", "Age", "Created At"].contains(&column["name"].text()) && !cell.is_blank() && *cell != "<none>"
    });
    let url = url_of(object, subject.visit.shared.router_ports).filter(|_| subject.is("routes.route.openshift.io"));
    let mut all = vec![(
        "Address",
        url.as_deref().or(object["status"]["dashboardURL"].as_str()).map(outside).unwrap_or_default(),
    )];
    all.extend(cells.map(|(column, cell)| match (column["name"].text(), cell.as_str()) {
        ("Node", Some(node)) if subject.is("pods") => {
            ("Node", html! { a href=(page_named("nodes", "", node)) { (node) } })
        }
        (name, _) => (name, table::cell(column, cell)),
    }));
    let annotations = Vec::from_iter(metadata["annotations"].entries().filter(|(key, _)| *key != LAST_APPLIED));
    all.extend([
        ("Created", ago(&metadata["creationTimestamp"])),
        ("Owner", html! { @for owner in metadata["ownerReferences"].items() { (list::link_to(object.namespace(), owner)) " " } }),
        ("Labels", html! { @for (key, value) in metadata["labels"].entries() { span.label { (key) "=" (value.text()) } " " } }),
        ("Annotations", html! { @for (key, value) in annotations { (annotation(key, value.text())) } }),
    ]);
    Ok(facts(all))
}

/// A long one is folded.
fn annotation(key: &str, value: &str) -> Markup {
    html! {
        @if value.len() > 200 { details.annotation { summary.faint { (key) } (value) } }
        @else { p.annotation { span.faint { (key) } " " (value) } }
    }
}

fn containers(pod: &Value) -> Markup {
    let all = Vec::from_iter(
        pod["status"]["initContainerStatuses"].items().iter().chain(pod["status"]["containerStatuses"].items()),
    );
    let rows = html! {
        @for it in &all {
            @let state = it["state"].entries().next().map_or(&Value::Null, |(_, state)| state);
            @let word = state["reason"].as_str().unwrap_or(if it["ready"] == true { "Running" } else { "Not ready" });
            tr {
                td { (it["name"].text()) } td { (badge(Tone::of(word), word)) } td { (it["restartCount"].int()) }
                td { (ago(&state["startedAt"])) } td.long { (it["image"].text()) }
            }
        }
    };
    html! { @if !all.is_empty() { (section("Containers", table::of(&["Name", "State", "Restarts", "Started", "Image"], rows))) } }
}

/// A Secret's values stay folded until they are asked for.
fn data(subject: &Subject) -> Markup {
    let (all, is_secret) = (&subject.object["data"], subject.is("secrets"));
    let text = |value: &Value| match is_secret {
        true => STANDARD
            .decode(value.text())
            .ok()
            .and_then(|it| String::from_utf8(it).ok())
            .unwrap_or_else(|| "(not text)".into()),
        false => plain(value),
    };
    let content = html! { div.card { @for (key, value) in all.entries() { details.entry open[!is_secret] { summary { (key) } pre { (text(value)) } } } } };
    html! { @if (is_secret || subject.is("configmaps")) && !all.is_blank() { (section("Data", content)) } }
}
