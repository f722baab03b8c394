//! Which pods a ReplicaSet makes or removes, and its status. `pods` are always its own active ones.

use evenkeel_cluster::conditions::{self, Condition, pod_is_ready};
use evenkeel_cluster::{Kind, selector};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use k8s_openapi::api::core::v1::Pod;

use crate::ownership::is_deleting;
use crate::patch::count;
use crate::pods::{self, Availability, BURST, deletion_order, tally};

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
        let mut doomed = deletion_order(pods, availability(set, now));
        doomed.truncate((pods.len() - wanted).min(BURST));
        Step::Delete(doomed)
    }
}

pub(super) fn availability(set: &ReplicaSet, now: Timestamp) -> Availability {
    Availability { min_ready_seconds: set.spec.as_ref().and_then(|spec| spec.min_ready_seconds), now }
}

pub(crate) fn status(set: &ReplicaSet, pods: &[&Pod], failure: Option<Failure>, now: Timestamp) -> ReplicaSetStatus {
    let availability = availability(set, now);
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
    ReplicaSetStatus {
        replicas: tally(pods, |_| true),
        fully_labeled_replicas: count(tally(pods, |pod| {
            labels.is_none_or(|labels| selector::has_labels(labels, &pod.metadata))
        })),
        ready_replicas: count(tally(pods, pod_is_ready)),
        available_replicas: count(tally(pods, |pod| availability.holds(pod))),
        observed_generation: set.metadata.generation,
        conditions: list,
        terminating_replicas: None,
    }
}

/// `kind` is the set's real one.
pub(crate) fn new_pod(kind: &Kind, set: &ReplicaSet) -> Pod {
    let template = set.spec.as_ref().and_then(|spec| spec.template.clone());
    pods::from_template(kind, &set.metadata, &template.unwrap_or_default())
}
