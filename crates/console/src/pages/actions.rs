//! What can be done to an object: scale, restart, roll back, build and delete.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_schema::time;
use http::Method;
use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::object::Subject;
use super::{Outcome, Reply, nodes, still};
use crate::api::JSON;
use crate::fault::Fault;
use crate::resource::{collection, page_of};
use crate::view::parts::{Tone, action, ago, badge, field, proof, section};
use crate::view::table;
use crate::visit::Fields;

const DEPLOYMENTS: &str = "deployments.apps";
const CONFIGS: &str = "deploymentconfigs.apps.openshift.io";
const BUILD_CONFIGS: &str = "buildconfigs.build.openshift.io";
const BUILDS: &str = "builds.build.openshift.io";

/// Where a workload that rolls out keeps its earlier revisions.
fn history_of(subject: &Subject) -> Option<&'static str> {
    match subject.resource.name.as_str() {
        DEPLOYMENTS => Some("replicasets.apps"),
        CONFIGS => Some("replicationcontrollers"),
        "statefulsets.apps" | "daemonsets.apps" => Some("controllerrevisions.apps"),
        _ => None,
    }
}

async fn may(subject: &Subject<'_>, verb: &str) -> Result<bool, Fault> {
    subject.visit.api.may(verb, &subject.resource.name, subject.object.namespace()).await
}

pub(super) async fn buttons(subject: &Subject<'_>) -> Result<Markup, Fault> {
    let (Subject { visit, resource, object }, page) = (subject, subject.page());
    let is_building = subject.is(BUILDS) && ["New", "Pending", "Running"].contains(&object["status"]["phase"].text());
    Ok(html! {
        @if may(subject, "update").await? {
            @if resource.can_scale {
                form.joined method="post" action={ (page) "/scale" } {
                    (proof(visit))
                    input type="number" name="replicas" min="0" required value=(object["spec"]["replicas"].int()) aria-label="Replicas";
                    button { "Scale" }
                }
            }
            @if history_of(subject).is_some() { (action(visit, &format!("{page}/restart"), "Restart")) }
            @if subject.is(BUILD_CONFIGS) { (action(visit, &format!("{page}/build"), "Start a build")) }
            @if is_building { (action(visit, &format!("{page}/cancel"), "Cancel")) }
            @if subject.is("nodes") { (nodes::actions(visit, object)) }
        }
        @if may(subject, "delete").await? { a.button.danger href={ (page) "/delete" } { "Delete…" } }
    })
}

/// The latest first, each with its number.
async fn history(subject: &Subject<'_>) -> Result<Vec<(i64, Value)>, Fault> {
    let Some(resource) = history_of(subject) else { return Ok(Vec::new()) };
    let is_own = |it: &Value| {
        it["metadata"]["ownerReferences"].items().iter().any(|it| it["uid"] == subject.object["metadata"]["uid"])
    };
    let number = |it: &Value| {
        let keys = ["deployment.kubernetes.io/revision", "openshift.io/deployment-config.latest-version"];
        keys.iter()
            .find_map(|key| it["metadata"]["annotations"][key].text().parse().ok())
            .unwrap_or(it["revision"].int())
    };
    let all = subject.visit.api.visible(&collection(resource, subject.object.namespace())).await?;
    let mut own = Vec::from_iter(all.into_iter().filter(is_own).map(|it| (number(&it), it)));
    own.sort_by_key(|it| std::cmp::Reverse(it.0));
    Ok(own)
}

pub(super) async fn revisions(subject: &Subject<'_>) -> Result<Markup, Fault> {
    let all = history(subject).await?;
    if all.len() < 2 {
        return Ok(html! {});
    }
    let may_change = may(subject, "update").await?;
    let rows = html! {
        @for (place, (number, it)) in all.iter().enumerate() {
            @let template = &it.get("data").unwrap_or(it)["spec"]["template"];
            tr data-key=(number) {
                td { (number) } td { (ago(&it["metadata"]["creationTimestamp"])) }
                td.long { (Vec::from_iter(template["spec"]["containers"].items().iter().map(|it| it["image"].text())).join(", ")) }
                td {
                    @if place == 0 { (badge(Tone::Good, "Current")) }
                    @else if may_change {
                        form method="post" action={ (subject.page()) "/rollback" } {
                            (proof(subject.visit)) input type="hidden" name="revision" value=(number); button { "Roll back" }
                        }
                    }
                }
            }
        }
    };
    Ok(section("Revisions", table::of(&["Revision", "Made", "Images", "Action"], rows)))
}

/// These take everything in them along.
fn needs_its_name_typed(subject: &Subject) -> bool {
    ["namespaces", super::projects::RESOURCE, "customresourcedefinitions.apiextensions.k8s.io"]
        .iter()
        .any(|it| subject.is(it))
}

pub(super) fn confirm_deletion(subject: &Subject) -> Outcome {
    let content = html! {
        form.card.form method="post" {
            (proof(subject.visit))
            input type="hidden" name="uid" value=(subject.object["metadata"]["uid"].text());
            p { "Delete the " (subject.resource.kind) " " b { (subject.object.name()) } ", and all that belongs to it? That can't be undone." }
            @if needs_its_name_typed(subject) { (field("Type its name to confirm", "", html! { input name="name" required autocomplete="off"; })) }
            div.actions { button.primary.danger { "Delete" } a.button href=(subject.page()) { "Keep it" } }
        }
    };
    still(subject.title(), subject.frame(html! {}, content))
}

pub(super) async fn carry_out(subject: &Subject<'_>, action: &str, form: &Fields) -> Outcome {
    let (api, path, name) = (&subject.visit.api, subject.path(), subject.object.name());
    match action {
        "scale" => {
            let replicas = form
                .text("replicas")
                .parse::<u32>()
                .map_err(|_| Fault::Input("The number of replicas must be 0 or more.".into()))?;
            api.merge(&format!("{path}/scale"), &json!({"spec": {"replicas": replicas}})).await?
        }
        "restart" if subject.is(CONFIGS) => {
            api.create(&format!("{path}/instantiate"), &json!({"name": name, "force": true})).await?
        }
        "restart" if history_of(subject).is_some() => {
            let annotations = json!({"kubectl.kubernetes.io/restartedAt": time::format_micro(Timestamp::now())});
            api.merge(&path, &json!({"spec": {"template": {"metadata": {"annotations": annotations}}}})).await?
        }
        "rollback" => roll_back(subject, form.text("revision")).await?,
        "cancel" if subject.is(BUILDS) => api.merge(&path, &json!({"status": {"cancelled": true}})).await?,
        "build" if subject.is(BUILD_CONFIGS) => {
            let request = json!({"metadata": {"name": name}, "triggeredBy": [{"message": "Manually triggered"}]});
            return Ok(Reply::Go(
                page_of(BUILDS, &api.create(&format!("{path}/instantiate"), &request).await?) + "/logs",
            ));
        }
        "delete" if needs_its_name_typed(subject) && form.text("name") != name => {
            return Err(Fault::Input(format!("Its name is {name}.")));
        }
        "delete" => {
            api.delete(&path, Some(form.text("uid")).filter(|it| !it.is_empty())).await?;
            return Ok(Reply::Go(if subject.is(super::projects::RESOURCE) {
                "/projects".into()
            } else {
                subject.list_page()
            }));
        }
        _ => return Err(Fault::NoPage),
    };
    Ok(Reply::Go(subject.page()))
}

async fn roll_back(subject: &Subject<'_>, wanted: &str) -> Result<Value, Fault> {
    let (api, path) = (&subject.visit.api, subject.path());
    let found = history(subject).await?.into_iter().find(|(number, _)| number.to_string() == wanted);
    let (number, mut revision) = found.ok_or_else(|| Fault::Input("That revision is no longer kept.".into()))?;
    if subject.is(CONFIGS) {
        let request = json!({"name": subject.object.name(), "spec": {"revision": number, "includeTemplate": true}});
        return api.send(Method::PUT, &path, JSON, &api.create(&format!("{path}/rollback"), &request).await?).await;
    }
    if subject.is(DEPLOYMENTS) {
        let mut template = revision["spec"].unset("template");
        template["metadata"]["labels"].unset("pod-template-hash");
        template.set("$patch", "replace");
        revision.set("data", json!({"spec": {"template": template}}));
    }
    api.send(Method::PATCH, &path, "application/strategic-merge-patch+json", &revision["data"]).await
}
