//! Which pods a ReplicaSet makes or removes, and its status. `pods` are always its own active ones.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use evenkeel_cluster::conditions::{self, Condition, pod_is_finished, pod_is_ready};
use evenkeel_cluster::{Key, Kind, selector};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::ownership::{controlled_by, is_deleting};
use crate::patch::count;
use crate::runner::time_left;

/// The most pods made or removed in one step, after which the spec is read again.
const BURST: usize = 500;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub(crate) const FAILURE: &str = "ReplicaFailure";

pub(crate) enum Step<'a> {
    Rest,
    Create(usize),
    Delete(Vec<&'a Pod>),
}

pub(crate) struct Failure {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

pub(crate) fn is_active(pod: &Pod) -> bool {
    !is_deleting(&pod.metadata) && !pod_is_finished(pod)
}

pub(crate) fn replicas(set: &ReplicaSet) -> i32 {
    set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1)
}

pub(crate) fn step<'a>(set: &ReplicaSet, pods: &[&'a Pod], now: Timestamp) -> Step<'a> {
    let wanted = usize::try_from(replicas(set)).unwrap_or(0);
    if is_deleting(&set.metadata) || wanted == pods.len() {
        Step::Rest
    } else if wanted > pods.len() {
        Step::Create((wanted - pods.len()).min(BURST))
    } else {
        let mut doomed = deletion_order(set, pods, now);
        doomed.truncate((pods.len() - wanted).min(BURST));
        Step::Delete(doomed)
    }
}

/// The pods that would be missed least come first.
fn deletion_order<'a>(set: &ReplicaSet, pods: &[&'a Pod], now: Timestamp) -> Vec<&'a Pod> {
    let mut ranked: Vec<_> = pods.iter().map(|&pod| (worth(set, pod, now), seniority(pod), pod)).collect();
    ranked.sort_by_key(|&(worth, seniority, _)| Reverse((worth, seniority)));
    // Among pods of equal worth, those with more valuable neighbours go first, which thins the nodes evenly.
    let mut neighbours = HashMap::<_, usize>::new();
    let mut order = Vec::new();
    for (worth, seniority, pod) in ranked {
        let ahead = neighbours.entry(node(pod)).or_default();
        order.push(((worth, Reverse(*ahead), seniority), pod));
        *ahead += 1;
    }
    order.sort_by_key(|&(rank, _)| rank);
    order.into_iter().map(|(_, pod)| pod).collect()
}

fn worth(set: &ReplicaSet, pod: &Pod, now: Timestamp) -> impl Ord + Copy + use<> {
    let phase = match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
        Some("Running") => 2,
        Some("Unknown") => 1,
        _ => 0,
    };
    let cost = selector::annotation(&pod.metadata, DELETION_COST).and_then(|cost| cost.parse::<i32>().ok());
    (node(pod).is_some(), phase, pod_is_ready(pod), is_available(set, pod, now), cost.unwrap_or(0))
}

fn seniority(pod: &Pod) -> impl Ord + Copy + use<> {
    let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let restarts = containers.map(|container| container.restart_count).max().unwrap_or(0);
    Reverse((ready_since(pod), restarts, pod.metadata.creation_timestamp.as_ref().map(|time| time.0)))
}

fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn ready_since(pod: &Pod) -> Option<Timestamp> {
    let ready = conditions::find(&pod.status.as_ref()?.conditions, "Ready").filter(|ready| ready.status == "True")?;
    ready.last_transition_time.as_ref().map(|time| time.0)
}

/// How much longer a ready pod must stay so before it counts.
fn probation(set: &ReplicaSet, pod: &Pod, now: Timestamp) -> Option<Duration> {
    let seconds = set.spec.as_ref()?.min_ready_seconds.filter(|&seconds| seconds > 0)?;
    time_left(ready_since(pod)?, seconds, now)
}

fn is_available(set: &ReplicaSet, pod: &Pod, now: Timestamp) -> bool {
    pod_is_ready(pod) && probation(set, pod, now).is_none()
}

/// The status, and how soon time alone will change it.
pub(crate) fn status(
    set: &ReplicaSet,
    pods: &[&Pod],
    failure: Option<Failure>,
    now: Timestamp,
) -> (ReplicaSetStatus, Option<Duration>) {
    let tally =
        |test: &dyn Fn(&Pod) -> bool| i32::try_from(pods.iter().filter(|pod| test(pod)).count()).unwrap_or(i32::MAX);
    let labels = set.spec.as_ref().and_then(|spec| spec.template.as_ref()?.metadata.as_ref()?.labels.as_ref());
    let mut list = set.status.as_ref().and_then(|status| status.conditions.clone());
    match failure {
        // A message may name the pod that was refused. Rewriting it each time would wake us, and defeat the back-off.
        Some(failure)
            if conditions::find(&list, FAILURE).is_some_and(|old| old.reason.as_deref() == Some(failure.reason)) => {}
        Some(Failure { reason, message }) => {
            conditions::set(&mut list, ReplicaSetCondition::new(FAILURE, true, reason, &message), now);
        }
        None => conditions::remove(&mut list, FAILURE),
    }
    let status = ReplicaSetStatus {
        replicas: tally(&|_| true),
        fully_labeled_replicas: count(tally(&|pod| {
            labels.is_none_or(|labels| selector::has_labels(labels, &pod.metadata))
        })),
        ready_replicas: count(tally(&pod_is_ready)),
        available_replicas: count(tally(&|pod| is_available(set, pod, now))),
        observed_generation: set.metadata.generation,
        conditions: list,
        terminating_replicas: None,
    };
    (status, pods.iter().filter_map(|pod| probation(set, pod, now)).min())
}

pub(crate) fn new_pod(set: &ReplicaSet) -> Value {
    let template = set.spec.as_ref().and_then(|spec| spec.template.as_ref());
    let meta = template.and_then(|template| template.metadata.clone()).unwrap_or_default();
    let Key { namespace, name } = Key::of(&set.metadata);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": namespace,
            "generateName": format!("{name}-"),
            "labels": meta.labels.unwrap_or_default(),
            "annotations": meta.annotations.unwrap_or_default(),
            "finalizers": meta.finalizers.unwrap_or_default(),
            "ownerReferences": [controlled_by(&Kind::of::<ReplicaSet>(), &set.metadata)],
        },
        "spec": template.map(|template| &template.spec),
    })
}
