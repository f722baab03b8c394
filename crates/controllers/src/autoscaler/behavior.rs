//! Tempers a proposal by the autoscaler's stabilization windows, rate policies and bounds.

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscalerSpec};

use crate::patch::narrow;

const DOWN_WINDOW_SECONDS: i32 = 300;
/// The longest period that a policy may have.
const LONGEST_PERIOD_SECONDS: i32 = 1800;

#[derive(Default)]
pub(super) struct Record {
    proposals: Vec<(Timestamp, i32)>,
    /// Each with the number of replicas that it added, or removed if negative.
    changes: Vec<(Timestamp, i32)>,
}

/// The reasons of the conditions `AbleToScale` and `ScalingLimited`, where something held the proposal back.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Decision {
    pub(super) replicas: i32,
    pub(super) stabilized: Option<&'static str>,
    pub(super) limited: Option<&'static str>,
}

fn within(entries: &[(Timestamp, i32)], seconds: i32, now: Timestamp) -> impl Iterator<Item = (Timestamp, i32)> {
    entries.iter().copied().filter(move |(time, _)| (0..seconds.into()).contains(&now.duration_since(*time).as_secs()))
}

impl Record {
    pub(super) fn scaled(&mut self, change: i32, now: Timestamp) {
        self.changes = within(&self.changes, LONGEST_PERIOD_SECONDS, now).chain([(now, change)]).collect();
    }

    pub(super) fn decide(
        &mut self,
        spec: &HorizontalPodAutoscalerSpec,
        current: i32,
        proposal: i32,
        now: Timestamp,
    ) -> Decision {
        let up = spec.behavior.as_ref().and_then(|it| it.scale_up.as_ref());
        let down = spec.behavior.as_ref().and_then(|it| it.scale_down.as_ref());
        let up_window = up.and_then(|it| it.stabilization_window_seconds).unwrap_or(0);
        let down_window = down.and_then(|it| it.stabilization_window_seconds).unwrap_or(DOWN_WINDOW_SECONDS);
        // Nothing is known of the time before, so the present size stands in for it.
        if self.proposals.is_empty() {
            self.proposals.push((now, current));
        }
        let recent = |seconds| within(&self.proposals, seconds, now).map(|(_, replicas)| replicas);
        let stable =
            current.clamp(recent(up_window).fold(proposal, i32::min), recent(down_window).fold(proposal, i32::max));
        self.proposals = within(&self.proposals, up_window.max(down_window), now).chain([(now, proposal)]).collect();
        let stabilized =
            (stable != proposal).then_some(if stable < proposal { "ScaleUpStabilized" } else { "ScaleDownStabilized" });

        let most = up.map_or(current.saturating_mul(2).max(4), |rules| self.reach(rules, current, 1, now));
        let fewest = down.map_or(0, |rules| self.reach(rules, current, -1, now));
        let (minimum, maximum) = (spec.min_replicas.unwrap_or(1), spec.max_replicas);
        let ceiling = if most < maximum { (most, "ScaleUpLimit") } else { (maximum, "TooManyReplicas") };
        let floor = if fewest > minimum { (fewest, "ScaleDownLimit") } else { (minimum, "TooFewReplicas") };
        let bound = (stable > ceiling.0).then_some(ceiling).or((stable < floor.0).then_some(floor));
        Decision { replicas: bound.map_or(stable, |it| it.0), stabilized, limited: bound.map(|it| it.1) }
    }

    /// How far the rules let the size go now: up if `sign` is 1, down if it is -1.
    fn reach(&self, rules: &HPAScalingRules, current: i32, sign: i64, now: Timestamp) -> i32 {
        let room = |policy: &HPAScalingPolicy| {
            let moved: i64 = within(&self.changes, policy.period_seconds, now).map(|(_, it)| i64::from(it)).sum();
            let (start, value) = (i64::from(narrow(i64::from(current) - moved)), i64::from(policy.value));
            let allowed = if policy.type_ == "Percent" { (start * value + 99) / 100 } else { value };
            allowed - sign * moved
        };
        let rooms = rules.policies.iter().flatten().map(room);
        let room = match rules.select_policy.as_deref() {
            Some("Disabled") => None,
            Some("Min") => rooms.min(),
            _ => rooms.max(),
        };
        narrow(i64::from(current) + sign * room.unwrap_or(0).max(0))
    }
}
