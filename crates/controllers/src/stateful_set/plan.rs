//! Which of a StatefulSet's pods are made or removed next, and its status.

use std::collections::BTreeMap;

use evenkeel_cluster::conditions::{pod_is_finished, pod_is_ready};
use evenkeel_cluster::selector;
use k8s_openapi::api::apps::v1::StatefulSetStatus;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};

use super::claims::{self, Claims};
use super::identity::{Set, Version};
use crate::history::REVISION_LABEL;
use crate::note::Note;
use crate::ownership::is_deleting;
use crate::patch::count;
use crate::pods::{self, Availability, BURST, tally};

pub(super) struct Observed<'a> {
    pub(super) set: Set<'a>,
    pub(super) status: &'a StatefulSetStatus,
    /// The set's own, by ordinal.
    pub(super) pods: BTreeMap<i64, &'a Pod>,
    pub(super) claims: Claims<'a>,
    /// What all pods ran before this rollout.
    pub(super) current: Version<'a>,
    pub(super) update: Version<'a>,
    pub(super) availability: Availability,
}

#[derive(Default)]
pub(super) struct Step<'a> {
    pub(super) claims: Vec<PersistentVolumeClaim>,
    pub(super) create: Vec<Pod>,
    pub(super) delete: Vec<&'a Pod>,
    pub(super) notes: Vec<Note>,
}

pub(super) fn revision(pod: &Pod) -> &str {
    selector::label(&pod.metadata, REVISION_LABEL).unwrap_or_default()
}

impl<'a> Observed<'a> {
    pub(super) fn step(&self) -> Step<'a> {
        let mut step = Step::default();
        if !is_deleting(self.set.meta) && self.fill(&mut step) && self.shrink(&mut step) {
            step.delete.extend(self.next_to_update());
        }
        step
    }

    fn is_ordered(&self) -> bool {
        self.set.spec.pod_management_policy.as_deref() != Some("Parallel")
    }

    fn is_healthy(&self, pod: &Pod) -> bool {
        pods::is_active(pod) && self.availability.holds(pod)
    }

    /// Gives each ordinal a pod, from the lowest. Says whether the rest may go on.
    fn fill(&self, step: &mut Step<'a>) -> bool {
        for (_, ordinal) in (0..self.pods.len() + BURST).zip(self.set.ordinals()) {
            let pod = self.pods.get(&ordinal).copied();
            match pod {
                None => self.add(ordinal, step),
                Some(pod) if is_deleting(&pod.metadata) => {}
                Some(pod) if pod_is_finished(pod) => {
                    let message = format!("Replacing pod {}, which has ended", pods::name(pod));
                    step.notes.push(match pods::phase(pod) {
                        "Failed" => Note::warning("RecreatingFailedPod", message),
                        _ => Note::normal("RecreatingTerminatedPod", message),
                    });
                    step.delete.push(pod);
                }
                Some(pod) if pods::phase(pod) == "Pending" => {
                    step.claims.extend(claims::missing(self.set, ordinal, &self.claims));
                }
                Some(_) => {}
            }
            if self.is_ordered() && !pod.is_some_and(|pod| self.is_healthy(pod)) {
                return false;
            }
        }
        step.delete.is_empty()
    }

    fn add(&self, ordinal: i64, step: &mut Step<'a>) {
        if let Some(claim) = claims::doomed(self.set, ordinal, &self.claims) {
            let message = format!("Pod {} waits until claim {claim} has been deleted", self.set.pod_name(ordinal));
            return step.notes.push(Note::warning("FailedCreate", message));
        }
        let strategy = self.set.spec.update_strategy.as_ref();
        let held_back = match strategy.and_then(|it| it.rolling_update.as_ref()) {
            Some(rolling) => rolling.partition,
            None => self.status.current_replicas.filter(|_| self.rolls()),
        };
        let is_held_back = ordinal < self.set.ordinals().start + i64::from(held_back.unwrap_or(0));
        step.claims.extend(claims::missing(self.set, ordinal, &self.claims));
        step.create.push(self.set.new_pod(ordinal, if is_held_back { self.current } else { self.update }));
    }

    /// Removes the pods outside the ordinals, from the highest. Says whether the rest may go on.
    fn shrink(&self, step: &mut Step<'a>) -> bool {
        let outside = self.pods.iter().rev().filter(|(ordinal, _)| !self.set.ordinals().contains(ordinal));
        let condemned: Vec<_> = outside.map(|(_, &pod)| pod).collect();
        if !self.is_ordered() {
            step.delete.extend(condemned.iter().filter(|pod| !is_deleting(&pod.metadata)).take(BURST));
            return true;
        }
        let Some((&highest, rest)) = condemned.split_first() else { return true };
        // An unhealthy pod may go only if it is the only one.
        if !is_deleting(&highest.metadata) && (self.is_healthy(highest) || rest.iter().all(|pod| self.is_healthy(pod)))
        {
            step.delete.push(highest);
        }
        false
    }

    fn rolls(&self) -> bool {
        self.set.spec.update_strategy.as_ref().and_then(|it| it.type_.as_deref()) != Some("OnDelete")
    }

    /// The highest outdated pod above the partition, once all above it are healthy.
    fn next_to_update(&self) -> Option<&'a Pod> {
        let partition = self.set.spec.update_strategy.as_ref().and_then(|it| it.rolling_update.as_ref()?.partition);
        let ordinals = self.set.ordinals();
        for ordinal in (ordinals.start + i64::from(partition.unwrap_or(0))..ordinals.end).rev() {
            let pod = *self.pods.get(&ordinal).filter(|pod| self.rolls() && !is_deleting(&pod.metadata))?;
            if revision(pod) != self.update.0 {
                return Some(pod);
            }
            if !self.is_healthy(pod) {
                break;
            }
        }
        None
    }

    /// The status once `step` has been taken, but for the pods that it makes.
    pub(super) fn status(&self, step: &Step<'_>, collisions: i32) -> StatefulSetStatus {
        let pods: Vec<_> = self.pods.values().copied().collect();
        let running = |Version(name, _): Version<'_>| {
            let runs = |pod: &Pod| !is_deleting(&pod.metadata) && revision(pod) == name;
            tally(&pods, runs) - tally(&step.delete, runs)
        };
        let (replicas, ready, updated) = (tally(&pods, |_| true), tally(&pods, pod_is_ready), running(self.update));
        let is_rolled_out = [replicas, ready, updated] == [self.set.spec.replicas.unwrap_or(1); 3];
        let current = if is_rolled_out { self.update } else { self.current };
        StatefulSetStatus {
            replicas,
            ready_replicas: count(ready),
            available_replicas: Some(tally(&pods, |pod| self.availability.holds(pod))),
            current_replicas: count(running(current)),
            updated_replicas: count(updated),
            current_revision: Some(current.0.into()),
            update_revision: Some(self.update.0.into()),
            collision_count: Some(collisions),
            observed_generation: self.set.meta.generation,
            conditions: self.status.conditions.clone(),
        }
    }
}
