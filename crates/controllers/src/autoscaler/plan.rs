//! An autoscaler's next size and its status, given what its metrics propose.

use evenkeel_cluster::conditions::{self, Condition};
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscalerCondition, HorizontalPodAutoscalerSpec, HorizontalPodAutoscalerStatus, MetricSpec,
    MetricStatus, MetricValueStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::behavior::{Decision, Record};
use super::metrics::Fault;
use super::proposal::Proposal;
use crate::note::Note;
use crate::patch::count;

pub(super) const ABLE: &str = "AbleToScale";
pub(super) const ACTIVE: &str = "ScalingActive";
const LIMITED: &str = "ScalingLimited";

/// A new size, and what asks for it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Resize(pub(super) i32, pub(super) String);

/// The status and the events of one look at an autoscaler.
pub(super) struct Report {
    pub(super) status: HorizontalPodAutoscalerStatus,
    pub(super) notes: Vec<Note>,
    pub(super) now: Timestamp,
}

/// The size that the bounds ask for whatever the metrics say.
pub(super) fn out_of_bounds(spec: &HorizontalPodAutoscalerSpec, current: i32) -> Option<Resize> {
    let minimum = spec.min_replicas.unwrap_or(1);
    let above =
        (current > spec.max_replicas).then(|| Resize(spec.max_replicas, "the size is above maxReplicas".into()));
    above.or((current < minimum).then(|| Resize(minimum, "the size is below minReplicas".into())))
}

impl Report {
    fn set(&mut self, sort: &str, holds: bool, reason: &str, message: &str) {
        let condition = HorizontalPodAutoscalerCondition::new(sort, holds, reason, message);
        conditions::set(&mut self.status.conditions, condition, self.now);
    }

    pub(super) fn fail(&mut self, sort: &str, reason: &str, message: &str) {
        self.set(sort, false, reason, message);
        self.notes.push(Note::warning(reason, message));
    }

    /// Says whether scaling is on. Scaling the target to zero by hand turns it off.
    pub(super) fn found(&mut self, current: i32) -> bool {
        self.status.current_replicas = count(current);
        self.set(ABLE, true, "SucceededGetScale", "the target's size was read");
        if current == 0 {
            (self.status.desired_replicas, self.status.current_metrics) = (0, None);
            self.set(ACTIVE, false, "ScalingDisabled", "the target has been scaled to zero");
        }
        current != 0
    }

    /// The metric that asks for the most decides. While one can't be read, the others may only scale up.
    pub(super) fn weigh(
        &mut self,
        spec: &HorizontalPodAutoscalerSpec,
        current: i32,
        outcomes: &[(&MetricSpec, Result<Proposal, Fault>)],
        record: &mut Record,
    ) -> Option<Resize> {
        let statuses =
            outcomes.iter().map(|(metric, it)| it.as_ref().map(|it| shown(metric, &it.current)).unwrap_or_default());
        self.status.current_metrics = Some(statuses.collect());
        let faults = outcomes.iter().filter_map(|(metric, outcome)| {
            let message = format!("{}: {}", title(metric), outcome.as_ref().err()?);
            Some(Note::warning(&format!("FailedGet{}Metric", metric.type_), message))
        });
        let faults: Vec<_> = faults.collect();
        self.notes.extend(faults.iter().cloned());
        let proposals = outcomes.iter().rev().filter_map(|(metric, it)| Some((it.as_ref().ok()?.replicas, metric)));
        let Some((proposal, metric)) =
            proposals.max_by_key(|it| it.0).filter(|it| faults.is_empty() || it.0 >= current)
        else {
            let Note { reason, message, .. } = faults.first()?;
            self.set(ACTIVE, false, reason, message);
            self.notes.push(Note::warning("FailedComputeMetricsReplicas", message));
            return None;
        };
        self.set(ACTIVE, true, "ValidMetricFound", &format!("the size follows {}", title(metric)));
        let Decision { replicas, stabilized, limited } = record.decide(spec, current, proposal, self.now);
        let message = stabilized.map_or("nothing holds a change back", |_| "recent proposals hold a change back");
        self.set(ABLE, true, stabilized.unwrap_or("ReadyForNewScale"), message);
        let message = match limited {
            None => "the size that the metrics ask for is allowed",
            Some("TooManyReplicas") => "the metrics ask for more than maxReplicas",
            Some("TooFewReplicas") => "the metrics ask for fewer than minReplicas",
            Some(_) => "the metrics ask for a faster change than is allowed",
        };
        self.set(LIMITED, limited.is_some(), limited.unwrap_or("DesiredWithinRange"), message);
        self.status.desired_replicas = current;
        let cause = if replicas > current {
            format!("{} is above its target", title(metric))
        } else {
            "all metrics are below their targets".into()
        };
        (replicas != current).then_some(Resize(replicas, cause))
    }

    pub(super) fn resized(&mut self, Resize(replicas, cause): &Resize, failure: Option<String>) {
        let message = format!("New size: {replicas}; reason: {cause}");
        if let Some(error) = failure {
            self.set(ABLE, false, "FailedUpdateScale", &format!("the target can't be resized: {error}"));
            return self.notes.push(Note::warning("FailedRescale", format!("{message}; error: {error}")));
        }
        self.set(ABLE, true, "SucceededRescale", &format!("the target was resized to {replicas}"));
        self.notes.push(Note::normal("SuccessfulRescale", message));
        (self.status.desired_replicas, self.status.last_scale_time) = (*replicas, Some(Time(self.now)));
    }
}

fn title(metric: &MetricSpec) -> String {
    let MetricSpec { resource, container_resource, pods, object, external, .. } = metric;
    let named = pods
        .as_ref()
        .map(|it| &it.metric)
        .or(object.as_ref().map(|it| &it.metric))
        .or(external.as_ref().map(|it| &it.metric));
    match (resource, container_resource) {
        (Some(it), _) => format!("the use of {}", it.name),
        (_, Some(it)) => format!("the use of {} by container {}", it.name, it.container),
        _ => format!("the metric {}", named.map_or("", |it| &it.name)),
    }
}

/// A metric's status is its spec, with the current value in place of the target.
fn shown(metric: &MetricSpec, current: &MetricValueStatus) -> MetricStatus {
    let mut status = json!(metric);
    for source in status.as_object_mut().into_iter().flat_map(|it| it.values_mut()).filter(|it| it.is_object()) {
        source["current"] = json!(current);
    }
    serde_json::from_value(status).unwrap_or_default()
}
