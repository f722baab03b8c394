//! The first page: what is wrong, and how the platform is doing.

use evenkeel_diagnose::Subject;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_kinds::openshift::operator;
use maud::{Markup, html};
use serde_json::Value;

use super::{Outcome, live, nodes, projects};
use crate::api::Optional;
use crate::resource::{collection, item, page_of};
use crate::view::diagnosis::{self, Diagnosis};
use crate::view::parts::{Tone, badge, heading, section};
use crate::visit::Visit;

const OPERATORS: &str = "clusteroperators.config.openshift.io";
const MOST_NODES: usize = 12;
const MOST_PROJECTS: usize = 8;

pub(super) async fn show(visit: &Visit) -> Outcome {
    let follows = [collection(OPERATORS, ""), collection("nodes", ""), collection(projects::RESOURCE, "")];
    let (parts, all_nodes, own) = (
        visit.api.visible(&follows[0]).await?,
        visit.api.visible(&follows[1]).await?,
        visit.api.visible(&follows[2]).await?,
    );
    let version = visit.api.get(&item("clusterversions.config.openshift.io", "", "version")).await.optional()?;
    let has_scope = !own.is_empty() || !all_nodes.is_empty();
    let first_project = own.first().map_or("default", Object::name);
    let (found, usage) = tokio::join!(
        async { if has_scope { Some(Diagnosis::of(visit, Subject::Cluster, first_project).await) } else { None } },
        nodes::Usage::of(visit, &all_nodes)
    );
    let own = Vec::from_iter(own.iter().filter(|it| !projects::is_platforms(it)));
    let mut shown = Vec::from_iter(&all_nodes);
    shown.sort_by_key(|node| node.is("Ready"));
    let version = version.as_ref().map(|it| format!("Version {}", it["status"]["desired"]["version"].text()));
    let body = html! {
        (heading(version.unwrap_or_default(), "Overview", html! {}))
        @if let Some(found) = &found {
            (section("Problems", html! { (found.verdict()) (diagnosis::causes(found.causes(), true)) }))
        }
        @if !parts.is_empty() { (section("Platform", html! { div.tiles { @for it in &parts { (part(it)) } } })) }
        @if !shown.is_empty() {
            (section("Nodes", html! {
                div.cards { @for node in shown.iter().take(MOST_NODES) { (nodes::card(visit, node, &usage, html! {})) } }
                @if shown.len() > MOST_NODES { p { a href="/admin/nodes" { "All " (shown.len()) " nodes" } } }
            }))
        }
        (section("Projects", html! {
            (projects::cards(&own[..own.len().min(MOST_PROJECTS)]))
            @if own.len() > MOST_PROJECTS { p { a href="/projects" { "All " (own.len()) " projects" } } }
        }))
    };
    live("Overview", body, follows)
}

fn part(it: &Value) -> Markup {
    let (tone, word) = match (it.is("Available"), it.is("Degraded"), it.is("Progressing")) {
        (true, true, _) => (Tone::Bad, "Degraded"),
        (_, false, true) => (Tone::Busy, "Starting"),
        (false, ..) => (Tone::Bad, "Unavailable"),
        (true, ..) => (Tone::Good, "Available"),
    };
    html! { a.tile href=(page_of(OPERATORS, it)) title=(operator::message(it)) { b { (it.name()) } (badge(tone, word)) } }
}
