//! Draining a node. The evictions go on without the page, with the visitor's token.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_diagnose::Subject;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::{Object, has_ended};
use maud::{Markup, html};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Outcome, Reply, live, nodes};
use crate::Shared;
use crate::api::Api;
use crate::fault::Fault;
use crate::resource::{collection, item, page_of};
use crate::view::diagnosis::{self, Diagnosis};
use crate::view::parts::{Tone, action, badge, count, empty, heading, pod_state, proof, tick};
use crate::view::table;
use crate::visit::{Fields, Visit, escaped};

const LONGEST: Duration = Duration::from_secs(30 * 60);
const PAUSE: Duration = Duration::from_secs(2);
const MOST_AT_ONCE: usize = 64;

/// The nodes that this server is draining.
#[derive(Default)]
pub(crate) struct Drains(Mutex<BTreeSet<String>>);

/// What is lost with a pod, and so needs consent: the field's name, and what it says.
type Loss = (&'static str, &'static str, fn(&Value) -> bool);

const LOSSES: [Loss; 2] = [
    ("bare", "Delete pods that nothing will replace", |pod| controller(pod).is_none()),
    ("scratch", "Delete pods' temporary volumes", |pod| {
        pod["spec"]["volumes"].items().iter().any(|it| it["emptyDir"].is_object())
    }),
];

fn controller(pod: &Value) -> Option<&str> {
    pod.controller()["kind"].as_str()
}

fn has(pod: &Value, loss: &Loss) -> bool {
    !has_ended(pod) && loss.2(pod)
}

fn pods_path(node: &str) -> String {
    format!("{}?fieldSelector={}", collection("pods", ""), escaped(&format!("spec.nodeName={node}")))
}

/// Those of DaemonSets and static pods belong to the node.
async fn movable(api: &Api, node: &str) -> Result<Vec<Value>, Fault> {
    let mut all = api.list(&pods_path(node)).await?;
    all.retain(|pod| {
        controller(pod) != Some("DaemonSet") && pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
    });
    Ok(all)
}

pub(super) async fn answer(visit: &Visit, name: &str) -> Outcome {
    let (node, pods) = (visit.api.get(&item("nodes", "", name)).await?, movable(&visit.api, name).await?);
    if let Some(form) = &visit.form {
        return begin(visit, name, &pods, form).await;
    }
    let is_cordoned = node["spec"]["unschedulable"] == true;
    let total = visit.query.text("of").parse::<usize>().ok().filter(|_| is_cordoned).map(|it| it.max(pods.len()));
    let is_running = is_cordoned && visit.shared.drains.0.lock().contains(name);
    let found = match Subject::parse(&format!("node/{name}")) {
        Ok(subject) if is_cordoned && !pods.is_empty() => Diagnosis::of(visit, subject, "default").await,
        _ => Diagnosis::Coming,
    };
    let uncordon =
        html! { @if is_cordoned { (action(visit, &format!("{}/uncordon", nodes::base(name)), "Uncordon")) } };
    let body = html! {
        (heading(html! { a href="/admin/nodes" { "Nodes" } }, &format!("Drain {name}"), uncordon))
        @if is_cordoned && pods.is_empty() {
            (empty("The node is drained", html! { p { "It takes no pods until it is uncordoned." } }))
        } @else {
            @if let Some(total) = total {
                div.card.progress {
                    p { (badge(Tone::Busy, if is_running { "Draining" } else { "Not finished" })) " " (total - pods.len()) " of " (count(total, "pod")) " moved" }
                    progress max=(total) value=(total - pods.len()) {}
                }
            }
            @if !is_running { (offer(visit, &pods)) }
            div { (diagnosis::causes(found.causes(), true)) }
            @if !pods.is_empty() { (remaining(&pods)) }
        }
    };
    live(format!("Drain {name}"), body, [pods_path(name), collection("nodes", "")])
}

fn offer(visit: &Visit, pods: &[Value]) -> Markup {
    html! {
        form.card.form method="post" data-key="offer" {
            (proof(visit))
            p { "The node is cordoned, and its " (count(pods.len(), "pod")) " are evicted as their disruption budgets allow. Those of DaemonSets stay." }
            @for loss in &LOSSES {
                @let affected = pods.iter().filter(|pod| has(pod, loss)).count();
                @if affected > 0 { (tick(loss.0, format!("{} ({affected})", loss.1), false)) }
            }
            div { button.primary { "Drain" } }
        }
    }
}

fn remaining(pods: &[Value]) -> Markup {
    let rows = html! {
        @for pod in pods {
            @let (tone, word) = pod_state(pod);
            tr { td { (pod.namespace()) } td { a href=(page_of("pods", pod)) { (pod.name()) } } td { (badge(tone, word)) } td { (controller(pod).unwrap_or("Nothing")) } }
        }
    };
    table::of(&["Project", "Pod", "Status", "Replaced by"], rows)
}

async fn begin(visit: &Visit, node: &str, pods: &[Value], form: &Fields) -> Outcome {
    let unwanted = Vec::from_iter(LOSSES.into_iter().filter(|loss| !form.has(loss.0)));
    if let Some((loss, pod)) = unwanted.iter().find_map(|loss| Some((loss, pods.iter().find(|pod| has(pod, loss))?))) {
        return Err(Fault::Input(format!("The pod {}/{} can go only with “{}”.", pod.namespace(), pod.name(), loss.1)));
    }
    if visit.shared.drains.0.lock().len() >= MOST_AT_ONCE {
        return Err(Fault::Busy("Too many nodes are being drained."));
    }
    nodes::cordon(visit, node, true).await?;
    // A lack of rights shows at the first pod.
    evict(&visit.api, &pods[..pods.len().min(1)]).await?;
    if visit.shared.drains.0.lock().insert(node.into()) {
        tokio::spawn(go_on(visit.shared.clone(), visit.api.clone(), node.into(), unwanted));
    }
    Ok(Reply::Go(format!("{}/drain?of={}", nodes::base(node), pods.len())))
}

async fn go_on(shared: Arc<Shared>, api: Api, node: String, unwanted: Vec<Loss>) {
    let rounds = async {
        loop {
            match round(&api, &node, &unwanted).await {
                Ok(false) => return Ok(()),
                Err(fault) if matches!(fault.status().as_u16(), 401 | 403 | 404) => return Err(fault),
                Ok(true) | Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
    };
    if let Ok(Err(fault)) = tokio::time::timeout(LONGEST, rounds).await {
        tracing::warn!("the drain of {node} has stopped: {fault}");
    }
    shared.drains.0.lock().remove(&node);
}

/// Says whether there was anything left to do.
async fn round(api: &Api, node: &str, unwanted: &[Loss]) -> Result<bool, Fault> {
    if api.get(&item("nodes", "", node)).await?["spec"]["unschedulable"] != true {
        return Ok(false);
    }
    let mut pods = movable(api, node).await?;
    pods.retain(|pod| !unwanted.iter().any(|loss| has(pod, loss)));
    evict(api, &pods).await.map(|()| !pods.is_empty())
}

async fn evict(api: &Api, pods: &[Value]) -> Result<(), Fault> {
    for pod in pods.iter().filter(|pod| !pod.is_deleted()) {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()},
            "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
        });
        match api.create(&format!("{}/eviction", item("pods", pod.namespace(), pod.name())), &eviction).await {
            Err(fault) if matches!(fault.status().as_u16(), 401 | 403) => return Err(fault),
            // A budget, or a pod that has gone. The next round sees what is left.
            _ => {}
        }
    }
    Ok(())
}
