//! The connectivity checks, and their outages.

use std::collections::BTreeMap;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_kinds::openshift::connectivity::{COLLECTION, SOURCE_PREFIX};
use maud::{Markup, html};
use serde_json::Value;

use super::{Outcome, live};
use crate::resource::{collection, page_of};
use crate::view::parts::{Tone, ago, badge, empty, heading, seconds_between, section, span};
use crate::view::table;
use crate::visit::Visit;

const MOST_OUTAGES: usize = 100;

/// A node, or a user's pod.
fn source(check: &Value) -> String {
    let pod = check["spec"]["sourcePod"].text();
    pod.strip_prefix(SOURCE_PREFIX).map_or_else(|| format!("{}/{pod}", check.namespace()), String::from)
}

fn target(check: &Value) -> &str {
    let own = check.name().strip_prefix(check["spec"]["sourcePod"].text()).and_then(|it| it.strip_prefix("-to-"));
    match own {
        Some("kubernetes-apiserver-endpoint") => "The API, directly",
        Some("kubernetes-apiserver-service-cluster") => "The API, by its Service",
        Some("dns") => "DNS",
        Some("router") => "The router",
        Some(other) => other.strip_prefix("network-check-target-").unwrap_or(other),
        None => check["spec"]["targetEndpoint"].text(),
    }
}

/// What a silent node last said may no longer be true.
fn link(check: &Value, is_silent: bool) -> Markup {
    let reachable = check.condition("Reachable");
    let (tone, word) = match reachable["status"].text() {
        _ if is_silent => (Tone::Idle, "Not reported"),
        "True" => (Tone::Good, "Reachable"),
        "False" => (Tone::Bad, "Unreachable"),
        _ => (Tone::Idle, "Not checked yet"),
    };
    html! { a.tile href=(page_of(COLLECTION, check)) title=(reachable["message"].text()) { b { (target(check)) } (badge(tone, word)) } }
}

pub(super) async fn show(visit: &Visit) -> Outcome {
    let path = collection(COLLECTION, "");
    let (checks, mut sources) = (visit.api.list(&path).await?, BTreeMap::<_, Vec<_>>::new());
    checks.iter().for_each(|check| sources.entry(source(check)).or_default().push(check));
    let nodes = visit.api.list(&collection("nodes", "")).await.unwrap_or_default();
    let is_silent =
        |name: &str| nodes.iter().any(|it| it.name() == name && it.condition("Ready")["status"] == "Unknown");
    let mut outages = Vec::from_iter(
        checks.iter().flat_map(|check| check["status"]["outages"].items().iter().map(move |it| (check, it))),
    );
    outages.sort_by_key(|(_, it)| std::cmp::Reverse((it["end"].is_null(), it["start"].text())));
    let rows = html! {
        @for (check, outage) in outages.iter().take(MOST_OUTAGES) {
            tr {
                td { (source(check)) } td { a href=(page_of(COLLECTION, check)) { (target(check)) } } td { (ago(&outage["start"])) }
                td { (span(seconds_between(&outage["start"], &outage["end"]))) @if outage["end"].is_null() { " " (badge(Tone::Bad, "so far")) } }
                td.long { (outage["startLogs"][0]["message"].as_str().unwrap_or(outage["message"].text())) }
            }
        }
    };
    let outages = match outages.is_empty() {
        true => empty("No outage has been seen", html! { p { "Each node checks these paths every five seconds." } }),
        false => table::of(&["From", "To", "Began", "Lasted", "What was seen"], rows),
    };
    let body = html! {
        (heading("Administration", "Connectivity", html! {}))
        @for (source, checks) in &sources { (section(&format!("From {source}"), html! { div.tiles.roomy { @for check in checks { (link(check, is_silent(source))) } } })) }
        (section("Outages", outages))
    };
    live("Connectivity", body, [path])
}
