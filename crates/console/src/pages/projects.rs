//! The visitor's projects, and making one.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{Outcome, Reply, live};
use crate::resource::{collection, home};
use crate::view::parts::{Tone, ago, badge, empty, field, heading, name_input, proof, section};
use crate::visit::{Fields, Visit};

pub(super) const RESOURCE: &str = "projects.project.openshift.io";
const REQUESTS: &str = "projectrequests.project.openshift.io";

pub(super) fn is_platforms(project: &Value) -> bool {
    project.name() == "openshift" || ["openshift-", "kube-"].iter().any(|it| project.name().starts_with(it))
}

pub(super) fn cards(all: &[&Value]) -> Markup {
    if all.is_empty() {
        let advice = html! { p { "A project holds your applications." } a.button.primary href="/projects#new" { "Create a project" } };
        return empty("You have no project yet", advice);
    }
    html! {
        div.cards {
            @for it in all {
                a.card href=(home(it.name())) data-key=(it.name()) {
                    b { (it.name()) }
                    span { (it["metadata"]["annotations"]["openshift.io/display-name"].text()) }
                    @if it.is_deleted() { (badge(Tone::Busy, "Terminating")) }
                    @else { small { "Created " (ago(&it["metadata"]["creationTimestamp"])) } }
                }
            }
        }
    }
}

pub(super) async fn show(visit: &Visit) -> Outcome {
    let path = collection(RESOURCE, "");
    let all = visit.api.list(&path).await?;
    let (platforms, own): (Vec<_>, Vec<_>) = all.iter().partition(|it| is_platforms(it));
    let form = html! {
        form #new.card.form method="post" {
            (proof(visit))
            (field("Name", "Small letters, digits and dashes.", name_input("", true)))
            (field("Display name", "", html! { input name="title"; }))
            div { button.primary { "Create" } }
        }
    };
    let may_create = visit.api.may("create", REQUESTS, "").await?;
    let body = html! {
        (heading("", "Projects", html! {}))
        div {
            @if !own.is_empty() { (cards(&own)) }
            @else if !may_create { (empty("You have no project", html! { p { "Ask an administrator for one." } })) }
            @if !platforms.is_empty() { details.more { summary { "The platform's own" } (cards(&platforms)) } }
        }
        @if may_create { (section("New project", form)) }
    };
    live("Projects", body, [path])
}

pub(super) async fn create(visit: &Visit, form: &Fields) -> Outcome {
    let request = json!({"metadata": {"name": form.text("name")}, "displayName": form.text("title")});
    Ok(Reply::Go(home(visit.api.create(&collection(REQUESTS, ""), &request).await?.name())))
}
