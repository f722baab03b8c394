//! Reads and writes the `conditions` of a status, whatever its kind.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{DaemonSetCondition, DeploymentCondition, ReplicaSetCondition};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerCondition;
use k8s_openapi::api::batch::v1::JobCondition;
use k8s_openapi::api::core::v1::{NamespaceCondition, NodeCondition, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// What the condition types have in common.
pub trait Condition: PartialEq + Sized {
    /// An empty `reason` or `message` is left out.
    fn new(r#type: &str, holds: bool, reason: &str, message: &str) -> Self;
    fn r#type(&self) -> &str;
    fn status(&self) -> &str;
    fn transition(&mut self) -> &mut Option<Time>;
}

macro_rules! conditions {
    ($($condition:ty),*) => {$(
        impl Condition for $condition {
            fn new(r#type: &str, holds: bool, reason: &str, message: &str) -> Self {
                Self {
                    type_: r#type.into(),
                    status: if holds { "True" } else { "False" }.into(),
                    reason: (!reason.is_empty()).then(|| reason.into()),
                    message: (!message.is_empty()).then(|| message.into()),
                    ..Self::default()
                }
            }

            fn r#type(&self) -> &str {
                &self.type_
            }

            fn status(&self) -> &str {
                &self.status
            }

            fn transition(&mut self) -> &mut Option<Time> {
                &mut self.last_transition_time
            }
        }
    )*};
}

conditions!(
    DaemonSetCondition,
    DeploymentCondition,
    HorizontalPodAutoscalerCondition,
    JobCondition,
    NamespaceCondition,
    NodeCondition,
    PodCondition,
    ReplicaSetCondition
);

pub fn find<'a, C: Condition>(conditions: &'a Option<Vec<C>>, r#type: &str) -> Option<&'a C> {
    conditions.iter().flatten().find(|condition| condition.r#type() == r#type)
}

pub fn is_true<C: Condition>(conditions: &Option<Vec<C>>, r#type: &str) -> bool {
    find(conditions, r#type).is_some_and(|condition| condition.status() == "True")
}

/// Adds or replaces a condition, and says whether anything changed. The transition time moves only with the status.
pub fn set<C: Condition>(conditions: &mut Option<Vec<C>>, mut new: C, now: Timestamp) -> bool {
    *new.transition() = Some(Time(now));
    let conditions = conditions.get_or_insert_default();
    let Some(old) = conditions.iter_mut().find(|old| old.r#type() == new.r#type()) else {
        conditions.push(new);
        return true;
    };
    if old.status() == new.status() {
        new.transition().clone_from(old.transition());
    }
    let changed = *old != new;
    *old = new;
    changed
}

pub fn remove<C: Condition>(conditions: &mut Option<Vec<C>>, r#type: &str) {
    if let Some(list) = conditions {
        list.retain(|condition| condition.r#type() != r#type);
    }
    conditions.take_if(|list| list.is_empty());
}

pub fn pod_is_ready(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| is_true(&status.conditions, "Ready"))
}

/// Whether the pod has succeeded or failed, and so will never run again.
pub fn pod_is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}
