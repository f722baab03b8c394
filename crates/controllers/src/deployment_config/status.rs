//! A DeploymentConfig's status. `oc rollout status` ends on the reason of `Progressing`.

use evenkeel_kinds::openshift::deployment_config::rollout::{self, CANCELLED, Phase, REASON};
use evenkeel_schema::time;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::DeploymentConfig;
use super::plan::Next;
use super::revision::Revision;
use crate::note::Note;

const PROGRESSING: &str = "Progressing";
const REPLICA_FAILURE: &str = "ReplicaFailure";
const AWAITING_IMAGE: &str = "WaitingForImage";
pub(super) const UPDATING: &str = "ReplicationControllerUpdated";
pub(super) const CREATE_FAILED: &str = "ReplicationControllerCreateError";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) latest_version: i64,
    pub(super) observed_generation: i64,
    replicas: i32,
    updated_replicas: i32,
    ready_replicas: i32,
    available_replicas: i32,
    unavailable_replicas: i32,
    pub(super) details: Value,
    pub(super) conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    r#type: String,
    status: String,
    pub(super) reason: String,
    message: String,
    last_update_time: Option<String>,
    last_transition_time: Option<String>,
}

/// A condition's status, reason and message.
type Verdict<'v> = (&'v str, &'v str, String);

impl Status {
    pub(super) fn progress(&self) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.r#type == PROGRESSING)
    }

    pub(super) fn set_progress(&mut self, verdict: Verdict, now: Timestamp) {
        self.set(PROGRESSING, Some(verdict), now);
    }

    fn set(&mut self, sort: &str, verdict: Option<Verdict>, now: Timestamp) {
        let Some((status, reason, message)) = verdict else { return self.conditions.retain(|it| it.r#type != sort) };
        if !self.conditions.iter().any(|it| it.r#type == sort) {
            self.conditions.push(Condition { r#type: sort.into(), ..Condition::default() });
        }
        for condition in self.conditions.iter_mut().filter(|it| it.r#type == sort) {
            if condition.status != status {
                condition.last_transition_time = Some(time::format(now));
            }
            if condition.status != status || condition.reason != reason || condition.message != message {
                condition.last_update_time = Some(time::format(now));
            }
            (condition.status, condition.reason, condition.message) = (status.into(), reason.into(), message.clone());
        }
    }
}

/// Whether the latest version's ReplicationController couldn't be created.
pub(super) fn is_refused(status: &Status) -> bool {
    status.progress().is_some_and(|it| it.reason == CREATE_FAILED)
}

pub(super) fn of(config: &DeploymentConfig, revisions: &[Revision], next: &Next, now: Timestamp) -> Status {
    let sum = |count: fn(&Revision) -> i64| crate::patch::narrow(revisions.iter().map(count).sum());
    let latest = revisions.last().filter(|it| it.version == config.status.latest_version);
    let mut status = Status {
        observed_generation: config.metadata.generation.unwrap_or(0),
        replicas: sum(|it| it.size.present),
        updated_replicas: crate::patch::narrow(latest.map_or(0, |it| it.size.present)),
        ready_replicas: sum(|it| it.controller.status.as_ref().and_then(|it| it.ready_replicas).unwrap_or(0).into()),
        available_replicas: sum(|it| it.size.available),
        unavailable_replicas: sum(|it| it.size.wanted - it.size.available),
        ..config.status.clone()
    };
    let least = config.spec.strategy.goal(config.spec.replicas).least_available().max(1);
    let availability = match i64::from(status.available_replicas) >= least {
        true => ("True", "MinimumReplicasAvailable", "Enough replicas are available.".into()),
        false => ("False", "MinimumReplicasUnavailable", "Too few replicas are available.".into()),
    };
    status.set("Available", Some(availability), now);
    status.set(PROGRESSING, progress(config, latest, next), now);
    let failure = revisions.iter().rev().find_map(Revision::replica_failure);
    status.set(REPLICA_FAILURE, failure.map(|(reason, message)| ("True", reason, message.into())), now);
    status
}

fn progress(config: &DeploymentConfig, latest: Option<&Revision>, next: &Next) -> Option<Verdict<'static>> {
    let name = rollout::name(config.name(), config.status.latest_version);
    let failure = |latest: &Revision| format!("replication controller {name:?} failed: {}", latest.annotation(REASON));
    Some(match next {
        Next::Paused => ("Unknown", "DeploymentConfigPaused", "a rollout is due, but it is paused".into()),
        Next::Image(why) => ("Unknown", AWAITING_IMAGE, why.clone()),
        Next::Version | Next::Controller => {
            ("True", "NewReplicationControllerCreated", format!("created new replication controller {name:?}"))
        }
        Next::Nothing => match (latest?, latest?.phase()) {
            (_, Phase::New | Phase::Running) => {
                ("True", UPDATING, format!("replication controller {name:?} is progressing"))
            }
            (_, Phase::Complete) => {
                let message = format!("replication controller {name:?} successfully rolled out");
                ("True", "NewReplicationControllerAvailable", message)
            }
            (latest, Phase::Failed) if latest.annotation(CANCELLED) == "true" => {
                ("False", "RolloutCancelled", failure(latest))
            }
            (latest, Phase::Failed) => ("False", "ProgressDeadlineExceeded", failure(latest)),
        },
    })
}

/// A wait for an image is told in an event too, since `oc rollout status` doesn't show the condition's message.
pub(super) fn news(old: &Status, new: &Status) -> Option<Note> {
    let waiting = new.progress().filter(|it| it.reason == AWAITING_IMAGE && Some(*it) != old.progress())?;
    Some(Note::warning(AWAITING_IMAGE, &waiting.message))
}
