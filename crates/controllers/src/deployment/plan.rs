//! What to do next for one Deployment.

use std::time::Duration;

use evenkeel_cluster::conditions::pod_is_finished;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStatus, ReplicaSet};
use k8s_openapi::api::core::v1::Pod;

use super::goal::Goal;
use super::revision::{self, Annotations, DESIRED, MOST, REVISION};
use super::sizing::{self, Size};
use super::status::{self, Start};
use crate::ownership::{controls, is_deleting};
use crate::patch::narrow;
use crate::replica_set::plan::replicas;

#[derive(Debug)]
pub(super) enum Action<'a> {
    Create(Box<ReplicaSet>),
    Update { set: &'a ReplicaSet, replicas: i32, min_ready_seconds: i32, annotations: Annotations },
    Delete(&'a ReplicaSet),
}

pub(super) struct Plan<'a> {
    pub(super) actions: Vec<Action<'a>>,
    pub(super) status: DeploymentStatus,
    /// The current set's revision, for the Deployment's annotation.
    pub(super) revision: Option<String>,
    /// The time left to the progress deadline.
    pub(super) wake: Option<Duration>,
}

/// A Deployment with its ReplicaSets.
pub(super) struct Rollout<'a> {
    pub(super) deployment: &'a Deployment,
    pub(super) spec: &'a DeploymentSpec,
    pub(super) goal: Goal,
    /// By revision, oldest first.
    pub(super) old: Vec<&'a ReplicaSet>,
    /// The set that runs the Deployment's template.
    pub(super) current: Option<&'a ReplicaSet>,
}

/// `sets` and `pods` are all those of the namespace.
pub(super) fn plan<'a>(
    deployment: &'a Deployment,
    spec: &'a DeploymentSpec,
    sets: &[&'a ReplicaSet],
    pods: &[&Pod],
    now: Timestamp,
) -> Plan<'a> {
    let rollout = Rollout::new(deployment, spec, sets);
    let mut plan = Plan { actions: Vec::new(), status: status::count(&rollout, now), revision: None, wake: None };
    if is_deleting(&deployment.metadata) {
        return plan;
    }
    let sizes = rollout.next_sizes(pods);
    for (&set, size) in rollout.old.iter().zip(&sizes) {
        let min_ready_seconds = min_ready_seconds(set);
        plan.actions.extend(update(set, size.wanted, min_ready_seconds, rollout.annotations(set, size)));
    }
    let start = sizes.get(rollout.old.len()).and_then(|size| rollout.plan_current(size, sets, &mut plan));
    plan.wake = status::track_progress(&rollout, start, &mut plan.status, now);
    if plan.actions.is_empty() && (rollout.is_paused() || status::is_complete(&rollout, &plan.status)) {
        plan.actions.extend(rollout.beyond_history().map(Action::Delete));
    }
    plan
}

impl<'a> Rollout<'a> {
    fn new(deployment: &'a Deployment, spec: &'a DeploymentSpec, sets: &[&'a ReplicaSet]) -> Self {
        let mut old: Vec<_> =
            sets.iter().copied().filter(|set| controls(&deployment.metadata, &set.metadata)).collect();
        old.sort_by_key(|&set| (revision::number(set, REVISION), &set.metadata.creation_timestamp, &set.metadata.name));
        let current = old.iter().rposition(|set| revision::runs(set, &spec.template)).map(|index| old.remove(index));
        Self { deployment, spec, goal: Goal::of(spec), old, current }
    }

    pub(super) fn sets(&self) -> impl Iterator<Item = &'a ReplicaSet> {
        self.old.iter().copied().chain(self.current)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.spec.paused == Some(true)
    }

    /// Whether every set has acted on its spec. Until then its counts can't be trusted.
    pub(super) fn is_observed(&self) -> bool {
        self.sets().all(is_observed)
    }

    /// A size for each old set, then one for the current set if that exists or is to be made.
    fn next_sizes(&self, pods: &[&Pod]) -> Vec<Size> {
        let mut sizes: Vec<_> = self.sets().map(Size::of).collect();
        if self.is_paused() || sizing::was_scaled(self.goal, &sizes) {
            sizing::scale(self.goal, &mut sizes, self.current.is_some());
        } else if self.is_observed() {
            let mut new = sizes.drain(self.old.len()..).next().unwrap_or_default();
            if !self.goal.recreate {
                sizing::roll(self.goal, &mut sizes, &mut new);
            } else if self.has_old_pods(pods) {
                sizes.iter_mut().for_each(|size| size.wanted = 0);
                sizes.extend(self.current.map(|_| new));
                return sizes;
            } else {
                new.wanted = self.goal.replicas;
            }
            sizes.push(new);
        }
        sizes
    }

    fn has_old_pods(&self, pods: &[&Pod]) -> bool {
        self.old.iter().any(|set| {
            !is_empty(set) || pods.iter().any(|pod| controls(&set.metadata, &pod.metadata) && !pod_is_finished(pod))
        })
    }

    /// Plans the current set's update or creation, and says if a rollout starts with it.
    fn plan_current(&self, size: &Size, neighbours: &[&ReplicaSet], plan: &mut Plan<'a>) -> Option<Start> {
        let latest = self.old.iter().filter_map(|set| revision::number(set, REVISION)).max().unwrap_or(0);
        if let Some(set) = self.current {
            let mut annotations = self.annotations(set, size);
            let promoted = revision::promote(&mut annotations, self.deployment, latest);
            plan.revision = annotations.get(REVISION).cloned();
            plan.actions.extend(update(set, size.wanted, self.spec.min_ready_seconds.unwrap_or(0), annotations));
            return promoted.then(|| Start::Found(set.metadata.name.clone().unwrap_or_default()));
        }
        let mut set = revision::new_set(self.deployment, self.spec);
        if neighbours.iter().any(|other| other.metadata.name == set.metadata.name) {
            // The count goes into the hash, so the next plan tries another name. Old sets wait for that.
            plan.status.collision_count = Some(plan.status.collision_count.unwrap_or(0).wrapping_add(1));
            plan.actions.clear();
            return None;
        }
        let mut annotations = self.annotations(&set, size);
        revision::promote(&mut annotations, self.deployment, latest);
        plan.revision = annotations.get(REVISION).cloned();
        set.metadata.annotations = Some(annotations);
        set.spec.get_or_insert_default().replicas = Some(narrow(size.wanted));
        let start = Start::Created(set.metadata.name.clone().unwrap_or_default());
        // First, so that old sets don't shrink for a new one that is refused.
        plan.actions.insert(0, Action::Create(Box::new(set)));
        Some(start)
    }

    /// The set's annotations, noting the goal that it was sized for unless it is idle.
    fn annotations(&self, set: &ReplicaSet, size: &Size) -> Annotations {
        let mut annotations = set.metadata.annotations.clone().unwrap_or_default();
        if size.wanted > 0 || replicas(set) > 0 {
            annotations.insert(DESIRED.into(), self.goal.replicas.to_string());
            annotations.insert(MOST.into(), self.goal.most().to_string());
        }
        annotations
    }

    fn beyond_history(&self) -> impl Iterator<Item = &'a ReplicaSet> {
        let limit = usize::try_from(self.spec.revision_history_limit.unwrap_or(10)).unwrap_or(usize::MAX);
        let kept = self.old.iter().copied().filter(|set| !is_deleting(&set.metadata));
        kept.rev().skip(limit).filter(|set| is_empty(set) && is_observed(set))
    }
}

fn update(set: &ReplicaSet, wanted: i64, min_ready: i32, annotations: Annotations) -> Option<Action<'_>> {
    let same = (replicas(set), min_ready_seconds(set)) == (narrow(wanted), min_ready)
        && set.metadata.annotations.iter().flatten().eq(&annotations);
    (!same).then(|| Action::Update { set, replicas: narrow(wanted), min_ready_seconds: min_ready, annotations })
}

fn min_ready_seconds(set: &ReplicaSet) -> i32 {
    set.spec.as_ref().and_then(|spec| spec.min_ready_seconds).unwrap_or(0)
}

fn is_observed(set: &ReplicaSet) -> bool {
    set.status.as_ref().and_then(|status| status.observed_generation) >= set.metadata.generation
}

fn is_empty(set: &ReplicaSet) -> bool {
    replicas(set) == 0 && set.status.as_ref().is_none_or(|status| status.replicas == 0)
}
