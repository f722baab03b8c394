//! The arithmetic of a rollout: how many pods each ReplicaSet should have next.

use std::cmp::Reverse;

use k8s_openapi::api::apps::v1::ReplicaSet;

use super::goal::Goal;
use super::revision::{self, DESIRED, MOST};
use crate::replica_set::plan::replicas;

/// One ReplicaSet's numbers. Slices of these run from the oldest revision to the latest.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    /// Its `spec.replicas`: all that this module changes.
    pub(crate) wanted: i64,
    pub(crate) present: i64,
    pub(crate) available: i64,
    /// The Deployment's replicas when it was last sized.
    pub(super) sized_for: Option<i64>,
    /// The same, with the surge.
    pub(super) sized_within: Option<i64>,
}

impl Size {
    pub(crate) fn of(set: &ReplicaSet) -> Self {
        let status = set.status.as_ref();
        Self {
            wanted: replicas(set).into(),
            present: status.map_or(0, |status| status.replicas).into(),
            available: status.and_then(|status| status.available_replicas).unwrap_or(0).into(),
            sized_for: revision::number(set, DESIRED),
            sized_within: revision::number(set, MOST),
        }
    }

    /// Available pods that aren't about to be removed.
    pub(crate) fn serving(&self) -> i64 {
        self.available.min(self.wanted)
    }
}

/// Whether the Deployment's replicas have changed since its sets were sized.
pub(super) fn was_scaled(goal: Goal, sizes: &[Size]) -> bool {
    sizes.iter().any(|size| size.wanted > 0 && size.sized_for.is_some_and(|replicas| replicas != goal.replicas))
}

/// One step of a rolling update: the new set grows into the surge, and the old shrink as availability allows.
pub(crate) fn roll(goal: Goal, old: &mut [Size], new: &mut Size) {
    let occupied: i64 = old.iter().chain([&*new]).map(|size| size.wanted.max(size.present)).sum();
    new.wanted = goal.replicas.min(new.wanted + (goal.most() - occupied).max(0));

    // Old pods that aren't available go first, but they too count against the budget: they may yet recover.
    let mut budget = old.iter().map(|size| size.wanted).sum::<i64>() + new.serving() - goal.least_available();
    for size in &mut *old {
        let cut = (size.wanted - size.serving()).min(budget).max(0);
        size.wanted -= cut;
        budget -= cut;
    }
    let mut spare = old.iter().chain([&*new]).map(Size::serving).sum::<i64>() - goal.least_available();
    for size in old {
        let cut = size.wanted.min(spare).max(0);
        size.wanted -= cut;
        spare -= cut;
    }
}

/// Follows a change of replicas without advancing the rollout. `current` says that the last set runs the template.
pub(super) fn scale(goal: Goal, sizes: &mut [Size], current: bool) {
    let active = sizes.iter().filter(|size| size.wanted > 0).count();
    let Some((last, rest)) = sizes.split_last_mut() else { return };
    if active <= 1 {
        rest.iter_mut().find(|size| size.wanted > 0).unwrap_or(last).wanted = goal.replicas;
    } else if goal.replicas == 0 || (current && last.wanted == goal.replicas && last.available >= goal.replicas) {
        rest.iter_mut().for_each(|size| size.wanted = 0);
        last.wanted = goal.replicas;
    } else if !goal.recreate && was_scaled(goal, sizes) {
        spread(goal, sizes);
    }
}

/// Shares the change among the active sets in proportion to their sizes, so that it favours neither version.
fn spread(goal: Goal, sizes: &mut [Size]) {
    let total: i64 = sizes.iter().map(|size| size.wanted).sum();
    let mut left = goal.most() - total;
    let mut active: Vec<_> = sizes.iter_mut().filter(|size| size.wanted > 0).collect();
    // Between equals, growth goes to the newer and shrinkage to the older.
    if left > 0 {
        active.reverse();
    }
    active.sort_by_key(|size| Reverse(size.wanted));
    for size in &mut active {
        let before = i128::from(size.sized_within.filter(|&most| most > 0).unwrap_or(total));
        let share = (2 * i128::from(size.wanted) * i128::from(goal.most()) + before) / (2 * before);
        let change = (i64::try_from(share).unwrap_or(i64::MAX) - size.wanted).clamp(left.min(0), left.max(0));
        size.wanted += change;
        left -= change;
    }
    for size in active {
        let change = left.max(-size.wanted);
        size.wanted += change;
        left -= change;
    }
}
