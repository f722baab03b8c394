//! How many of a budget's pods may be evicted. `pods` are always those that it selects.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_cluster::conditions::pod_is_ready;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::ownership::is_deleting;
use crate::patch::narrow;
use crate::pods::{self, amount, tally};
use crate::runner::time_left;

const CONDITION: &str = "DisruptionAllowed";
/// An evicted pod that isn't deleted within this time counts as healthy again.
const DELETION_SECONDS: i32 = 120;

pub(super) struct Plan<'a> {
    pub(super) status: PodDisruptionBudgetStatus,
    /// Evicted, but never deleted.
    pub(super) survivors: Vec<&'a Pod>,
    pub(super) wake: Option<Duration>,
}

/// Whether the budget is relative to the number of pods that their controllers ask for.
pub(super) fn needs_scale(budget: &PodDisruptionBudget) -> bool {
    let spec = budget.spec.as_ref();
    spec.is_some_and(|it| it.max_unavailable.is_some() || matches!(it.min_available, Some(IntOrString::String(_))))
}

pub(super) fn plan<'a>(budget: &PodDisruptionBudget, pods: &[&'a Pod], scale: i64, now: Timestamp) -> Plan<'a> {
    let (expected, desired) = match budget.spec.as_ref().map(|it| (&it.max_unavailable, &it.min_available)) {
        Some((Some(unavailable), _)) => (scale, scale - amount(unavailable, scale)),
        Some((_, Some(IntOrString::Int(available)))) => (pods.len() as i64, i64::from(*available)),
        Some((_, Some(share))) => (scale, amount(share, scale)),
        _ => (0, 0),
    };
    let evicted = budget.status.as_ref().and_then(|status| status.disrupted_pods.as_ref());
    let (mut disrupted, mut survivors, mut waits) = (BTreeMap::new(), Vec::new(), Vec::new());
    for &pod in pods.iter().filter(|pod| !is_deleting(&pod.metadata)) {
        // A StatefulSet's replacement has the name of the pod that was evicted.
        let is_its_own = |time: &&Time| pod.metadata.creation_timestamp.as_ref().is_none_or(|made| made.0 <= time.0);
        let Some(time) = evicted.and_then(|all| all.get(pods::name(pod))).filter(is_its_own) else { continue };
        match time_left(time.0, DELETION_SECONDS, now) {
            Some(wait) => {
                disrupted.insert(pods::name(pod).to_owned(), time.clone());
                waits.push(wait);
            }
            None => survivors.push(pod),
        }
    }
    let healthy =
        tally(pods, |pod| pod_is_ready(pod) && !is_deleting(&pod.metadata) && !disrupted.contains_key(pods::name(pod)));
    let allowed = if expected > 0 { (healthy - narrow(desired)).max(0) } else { 0 };
    let reason = if allowed > 0 { "SufficientPods" } else { "InsufficientPods" };
    let status = PodDisruptionBudgetStatus {
        conditions: Some(conditions(budget, allowed > 0, reason, String::new(), now)),
        current_healthy: healthy,
        desired_healthy: narrow(desired),
        disrupted_pods: (!disrupted.is_empty()).then_some(disrupted),
        disruptions_allowed: allowed,
        expected_pods: narrow(expected),
        observed_generation: budget.metadata.generation,
    };
    Plan { status, survivors, wake: waits.into_iter().min() }
}

/// A budget that can't be worked out allows nothing.
pub(super) fn fail_safe(budget: &PodDisruptionBudget, cause: String, now: Timestamp) -> PodDisruptionBudgetStatus {
    let conditions = Some(conditions(budget, false, "SyncFailed", cause, now));
    PodDisruptionBudgetStatus { conditions, disruptions_allowed: 0, ..budget.status.clone().unwrap_or_default() }
}

fn conditions(
    budget: &PodDisruptionBudget,
    holds: bool,
    reason: &str,
    message: String,
    now: Timestamp,
) -> Vec<Condition> {
    let mut list = budget.status.as_ref().and_then(|status| status.conditions.clone()).unwrap_or_default();
    let status = if holds { "True" } else { "False" };
    let unchanged = list.iter().find(|old| old.type_ == CONDITION && old.status == status);
    let last_transition_time = unchanged.map_or(Time(now), |old| old.last_transition_time.clone());
    list.retain(|old| old.type_ != CONDITION);
    list.push(Condition {
        type_: CONDITION.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: budget.metadata.generation,
        last_transition_time,
    });
    list
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, from};

    fn pods() -> Vec<Pod> {
        let pod = |name: &str, ready: &str, deleted: Option<i64>| {
            let metadata = json!({"name": name, "creationTimestamp": at(50), "deletionTimestamp": deleted.map(at)});
            from(json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": ready}]}}))
        };
        let healthy = ["a", "b", "c"].map(|name| pod(name, "True", None));
        healthy.into_iter().chain([pod("unready", "False", None), pod("leaving", "True", Some(1))]).collect()
    }

    fn budget(spec: &Value, disrupted: &Value) -> PodDisruptionBudget {
        from(json!({"spec": spec, "status": {"disruptedPods": disrupted, "disruptionsAllowed": 5}}))
    }

    #[test]
    fn the_allowance_rounds_as_each_field_says() {
        let pods = pods();
        for (spec, scale, expected) in [
            (json!({"minAvailable": 2}), 0, (5, 2, 1)),
            (json!({"minAvailable": 9}), 0, (5, 9, 0)),
            (json!({"minAvailable": "30%"}), 4, (4, 2, 1)),
            (json!({"maxUnavailable": 1}), 4, (4, 3, 0)),
            (json!({"maxUnavailable": "30%"}), 4, (4, 2, 1)),
            (json!({"maxUnavailable": 9}), 4, (4, 0, 3)),
            (json!({"maxUnavailable": 1}), 0, (0, 0, 0)),
            (json!({}), 0, (0, 0, 0)),
        ] {
            let it = plan(&budget(&spec, &json!({})), &pods.iter().collect::<Vec<_>>(), scale, at(200)).status;
            assert_eq!((it.expected_pods, it.desired_healthy, it.disruptions_allowed), expected, "{spec}");
            assert_eq!(it.conditions.unwrap()[0].status == "True", expected.2 > 0);
        }
    }

    #[test]
    fn an_eviction_counts_until_it_shows_or_expires() {
        let pods = pods();
        let evicted = json!({"a": at(190), "b": at(60), "c": at(40), "leaving": at(190), "gone": at(190)});
        let budget = budget(&json!({"minAvailable": 1}), &evicted);
        let plan = plan(&budget, &pods.iter().collect::<Vec<_>>(), 0, at(200));
        assert_eq!(json!(plan.status.disrupted_pods), json!({"a": at(190)}));
        assert_eq!((plan.status.current_healthy, plan.wake), (2, Some(Duration::from_secs(110))));
        assert_eq!(plan.survivors, [&pods[1]]);
        assert_eq!(fail_safe(&budget, "no scale".into(), at(200)).disruptions_allowed, 0);
    }
}
