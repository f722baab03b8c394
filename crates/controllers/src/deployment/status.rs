//! A Deployment's counts and conditions.

use std::time::Duration;

use evenkeel_cluster::Key;
use evenkeel_cluster::conditions::{self, Condition};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentCondition, DeploymentStatus, ReplicaSet, ReplicaSetStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::plan::Rollout;
use crate::patch;
use crate::patch::narrow;
use crate::replica_set::plan::{FAILURE, replicas};
use crate::runner::time_left;

const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
pub(super) const CREATE_FAILED: &str = "ReplicaSetCreateError";

/// How a rollout begins, with the name of its set.
pub(super) enum Start {
    Created(String),
    Found(String),
}

/// The status, all but its `Progressing` condition.
pub(super) fn count(rollout: &Rollout<'_>, now: Timestamp) -> DeploymentStatus {
    let sum = |field: fn(&ReplicaSetStatus) -> Option<i32>| -> i64 {
        rollout.sets().filter_map(|set| field(set.status.as_ref()?)).map(i64::from).sum()
    };
    let stored = |count: i64| patch::count(narrow(count));
    let available = sum(|status| status.available_replicas);
    let wanted: i64 = rollout.sets().map(|set| i64::from(replicas(set))).sum();
    let mut status = DeploymentStatus {
        observed_generation: rollout.deployment.metadata.generation,
        replicas: stored(sum(|status| Some(status.replicas))),
        updated_replicas: rollout.current.and_then(|set| patch::count(set.status.as_ref()?.replicas)),
        ready_replicas: stored(sum(|status| status.ready_replicas)),
        available_replicas: stored(available),
        unavailable_replicas: stored(wanted - available),
        ..rollout.deployment.status.clone().unwrap_or_default()
    };
    let availability = if available >= rollout.goal.least_available() {
        DeploymentCondition::new("Available", true, "MinimumReplicasAvailable", "Deployment has minimum availability.")
    } else {
        let message = "Deployment does not have minimum availability.";
        DeploymentCondition::new("Available", false, "MinimumReplicasUnavailable", message)
    };
    put_if_news(&mut status, availability, now);
    let failure = |set: &ReplicaSet| conditions::find(&set.status.as_ref()?.conditions, FAILURE).cloned();
    match rollout.sets().filter_map(failure).last() {
        Some(failure) => {
            let (reason, message) = (failure.reason.unwrap_or_default(), failure.message.unwrap_or_default());
            put_if_news(&mut status, DeploymentCondition::new(FAILURE, true, &reason, &message), now);
        }
        None => conditions::remove(&mut status.conditions, FAILURE),
    }
    status
}

pub(super) fn is_complete(rollout: &Rollout<'_>, status: &DeploymentStatus) -> bool {
    let all = |count: Option<i32>| i64::from(count.unwrap_or(0)) == rollout.goal.replicas;
    rollout.current.is_some() && all(status.replicas) && all(status.updated_replicas) && all(status.available_replicas)
}

/// Sets the `Progressing` condition, and returns the time left to its deadline.
pub(super) fn track_progress(
    rollout: &Rollout<'_>,
    start: Option<Start>,
    status: &mut DeploymentStatus,
    now: Timestamp,
) -> Option<Duration> {
    let Some(seconds) = rollout.spec.progress_deadline_seconds.filter(|&seconds| seconds != i32::MAX) else {
        conditions::remove(&mut status.conditions, PROGRESSING);
        return None;
    };
    let subject = match rollout.current {
        Some(set) => format!("ReplicaSet {:?}", Key::of(&set.metadata).name),
        None => format!("Deployment {:?}", Key::of(&rollout.deployment.metadata).name),
    };
    let progressing = |holds, reason, message: String| DeploymentCondition::new(PROGRESSING, holds, reason, &message);
    let undecided = |reason, message: &str| DeploymentCondition {
        status: "Unknown".into(),
        ..progressing(true, reason, message.into())
    };
    let was = progress_reason(status).to_owned();
    if rollout.is_paused() {
        if was != TIMED_OUT {
            put_if_news(status, undecided(PAUSED, "Deployment is paused"), now);
        }
        return None;
    }
    let news = match start {
        Some(Start::Created(name)) => {
            Some(progressing(true, "NewReplicaSetCreated", format!("Created new replica set {name:?}")))
        }
        Some(Start::Found(name)) => {
            Some(progressing(true, "FoundNewReplicaSet", format!("Found new replica set {name:?}")))
        }
        // Scaling or losing pods after a rollout has ended starts no new deadline.
        None if was == COMPLETE && rollout.current.is_some() && status.replicas == status.updated_replicas => None,
        None if is_complete(rollout, status) => {
            Some(progressing(true, COMPLETE, format!("{subject} has successfully progressed.")))
        }
        None if was == PAUSED => Some(undecided("DeploymentResumed", "Deployment is resumed")),
        None if was.is_empty() || was == COMPLETE || has_advanced(rollout.deployment, status) => {
            Some(progressing(true, "ReplicaSetUpdated", format!("{subject} is progressing.")))
        }
        None => None,
    };
    if let Some(condition) = news {
        put(status, condition, now);
    }
    if matches!(progress_reason(status), COMPLETE | TIMED_OUT) {
        return None;
    }
    let left = time_left(conditions::find(&status.conditions, PROGRESSING)?.last_update_time.as_ref()?.0, seconds, now);
    if left.is_none() {
        put(status, progressing(false, TIMED_OUT, format!("{subject} has timed out progressing.")), now);
    }
    left
}

pub(super) fn create_failed(deployment: &Deployment, message: &str, now: Timestamp) -> DeploymentStatus {
    let mut status = deployment.status.clone().unwrap_or_default();
    put_if_news(&mut status, DeploymentCondition::new(PROGRESSING, false, CREATE_FAILED, message), now);
    status
}

fn progress_reason(status: &DeploymentStatus) -> &str {
    conditions::find(&status.conditions, PROGRESSING).and_then(|condition| condition.reason.as_deref()).unwrap_or("")
}

fn has_advanced(deployment: &Deployment, new: &DeploymentStatus) -> bool {
    let outdated =
        |status: &DeploymentStatus| status.replicas.unwrap_or(0).saturating_sub(status.updated_replicas.unwrap_or(0));
    deployment.status.as_ref().is_none_or(|old| {
        new.updated_replicas > old.updated_replicas
            || new.ready_replicas > old.ready_replicas
            || new.available_replicas > old.available_replicas
            || outdated(new) < outdated(old)
    })
}

fn put(status: &mut DeploymentStatus, condition: DeploymentCondition, now: Timestamp) {
    conditions::set(
        &mut status.conditions,
        DeploymentCondition { last_update_time: Some(Time(now)), ..condition },
        now,
    );
}

fn put_if_news(status: &mut DeploymentStatus, new: DeploymentCondition, now: Timestamp) {
    let old = conditions::find(&status.conditions, &new.type_);
    if old.is_none_or(|old| (&old.status, &old.reason) != (&new.status, &new.reason)) {
        put(status, new, now);
    }
}
