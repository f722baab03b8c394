//! The nodes, and cordoning one.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{Outcome, Reply, live};
use crate::resource::{collection, item, page_of};
use crate::view::chart;
use crate::view::parts::{Tone, action, badge, empty, heading, loading};
use crate::visit::{Visit, escaped};

/// The nodes' metrics. `None` until the page is on screen, since a node may measure for a second.
pub(super) struct Usage(Option<Vec<Value>>);

impl Usage {
    pub(super) async fn of(visit: &Visit, nodes: &[Value]) -> Self {
        match visit.is_live && !nodes.is_empty() {
            true => Self(Some(visit.api.list(&collection("nodes.metrics.k8s.io", "")).await.unwrap_or_default())),
            false => Self(None),
        }
    }

    pub(super) fn charts(&self, visit: &Visit, node: &Value) -> Markup {
        let Some(all) = &self.0 else { return loading("Measuring…") };
        let Some(own) = all.iter().find(|it| it.name() == node.name()) else {
            return html! { p.faint { "It gives no figures." } };
        };
        let capacity = chart::total([&node["status"]["capacity"]]);
        html! { div.charts { (chart::pair(visit, &format!("node/{}", node.name()), chart::total([&own["usage"]]), Some(capacity))) } }
    }
}

fn state(node: &Value) -> Markup {
    let mut pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"].into_iter().filter(|it| node.is(it));
    match (node.is("Ready"), pressures.next()) {
        (false, _) => badge(Tone::Bad, "Not ready"),
        (_, Some(pressure)) => badge(Tone::Bad, pressure),
        _ if node["spec"]["unschedulable"] == true => badge(Tone::Busy, "Cordoned"),
        _ => badge(Tone::Good, "Ready"),
    }
}

pub(super) fn card(visit: &Visit, node: &Value, usage: &Usage, below: Markup) -> Markup {
    html! {
        div.card.node data-key=(node.name()) {
            div.spread { a href=(page_of("nodes", node)) { b { (node.name()) } } (state(node)) }
            (usage.charts(visit, node))
            (below)
        }
    }
}

pub(super) fn base(node: &str) -> String {
    format!("/admin/nodes/{}", escaped(node))
}

pub(super) fn actions(visit: &Visit, node: &Value) -> Markup {
    let base = base(node.name());
    html! {
        @if node["spec"]["unschedulable"] == true { (action(visit, &format!("{base}/uncordon"), "Uncordon")) }
        @else { (action(visit, &format!("{base}/cordon"), "Cordon")) }
        a.button href={ (base) "/drain" } { "Drain…" }
    }
}

pub(super) async fn show(visit: &Visit) -> Outcome {
    let path = collection("nodes", "");
    let all = visit.api.list(&path).await?;
    let usage = Usage::of(visit, &all).await;
    let below = |node: &Value| {
        let roles =
            node["metadata"]["labels"].entries().filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/"));
        html! {
            p.faint { (node["status"]["addresses"][0]["address"].text()) " " @for role in roles { span.label { (role) } " " } }
            div.actions { (actions(visit, node)) }
        }
    };
    let body = html! {
        (heading("Administration", "Nodes", html! {}))
        @if all.is_empty() { (empty("There is no node", html! { p { "Add one with " code { "evenkeel join" } "." } })) }
        @else { div.cards { @for node in &all { (card(visit, node, &usage, below(node))) } } }
    };
    live("Nodes", body, [path])
}

pub(super) async fn cordon(visit: &Visit, node: &str, is_closed: bool) -> Outcome {
    visit.api.merge(&item("nodes", "", node), &json!({"spec": {"unschedulable": is_closed.then_some(true)}})).await?;
    Ok(Reply::Go("/admin/nodes".into()))
}
