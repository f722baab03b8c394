//! What to do next for a DeploymentConfig: begin a rollout, advance it, or keep the last good version running.

use std::time::Duration;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_kinds::openshift::deployment_config::rollout::{self, CANCELLED, Phase, REASON};
use evenkeel_kinds::openshift::deployment_config::{CONFIG_CHANGE, awaited_image, cause};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use serde_json::Value;

use super::config::DeploymentConfig;
use super::hook;
use super::revision::{self, Revision};
use super::rollout::Rollout;
use super::status::{self, Status};
use crate::note::Note;
use crate::ownership::is_deleting;
use crate::patch;

#[derive(Debug)]
pub(super) enum Action<'a> {
    Create(Value),
    Update(&'a ReplicationController, Value),
    Delete(&'a ReplicationController),
    StartHook(Value),
    StopHook(&'a Pod),
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) actions: Vec<Action<'a>>,
    /// These and the status hold once the actions are done.
    pub(super) notes: Vec<Note>,
    pub(super) status: Status,
    pub(super) wake: Option<Duration>,
}

/// What stands between a DeploymentConfig and its next rollout.
#[derive(PartialEq)]
pub(super) enum Next {
    /// None is due.
    Nothing,
    Paused,
    /// With the reason.
    Image(String),
    /// `latestVersion` must count up.
    Version,
    /// The latest version has no ReplicationController.
    Controller,
}

/// `controllers` are the DeploymentConfig's own, and `pods` those of its namespace.
pub(super) fn plan<'a>(
    config: &DeploymentConfig,
    controllers: &[&'a ReplicationController],
    pods: &[&'a Pod],
    now: Timestamp,
) -> Plan<'a> {
    let (mut revisions, version) = (Revision::all(controllers), config.status.latest_version);
    let mut plan = Plan { status: config.status.clone(), ..Plan::default() };
    let next = next(config, revisions.last().filter(|it| it.version == version));
    // One that was made again has adopted the rollouts of its namesake.
    if let Some(adopted) = revisions.last().filter(|it| it.version > version) {
        plan.status.latest_version = adopted.version;
        return plan;
    }
    if next == Next::Version {
        plan.status.latest_version = version.saturating_add(1);
        plan.status.details = cause(CONFIG_CHANGE, "config change");
        return plan;
    }
    let was_over: Vec<_> = revisions.iter().map(|it| it.phase().is_over()).collect();
    revisions.iter_mut().filter(|it| !it.phase().is_over()).for_each(|it| cancel_if_unwanted(it, version, now));
    let mut hooks = Vec::new();
    if let Some(parts) = revisions.split_last_mut().filter(|(latest, _)| !latest.phase().is_over()) {
        (hooks, plan.wake) = Rollout::new(config, parts, pods, now).advance();
    }
    // A rollout that is about to begin takes the pods as they are.
    let is_imminent = next == Next::Controller && !status::is_refused(&config.status);
    if !is_imminent && revisions.iter().all(|it| it.phase().is_over()) {
        settle(config, &mut revisions, pods);
    }
    // The latest is first, so that nothing is done that its record lacks.
    for (revision, was_over) in revisions.iter().zip(was_over).rev() {
        plan.store(revision, was_over, pods);
    }
    plan.actions.extend(hooks.into_iter().chain(expired(config, &revisions)));
    if next == Next::Controller {
        let name = rollout::name(config.name(), version);
        plan.actions.push(Action::Create(revision::new_controller(config)));
        let message = format!("Created new replication controller {name:?} for version {version}");
        plan.notes.push(Note::normal("DeploymentCreated", message));
    }
    plan.status = status::of(config, &revisions, &next, now);
    plan.notes.extend(status::news(&config.status, &plan.status));
    plan
}

fn next(config: &DeploymentConfig, latest: Option<&Revision>) -> Next {
    let spec = &config.spec;
    let (on_change, awaited) =
        (spec.triggers.iter().any(|it| it["type"] == CONFIG_CHANGE), awaited_image(&spec.triggers));
    let due = match latest {
        Some(latest) if on_change && latest.recorded().is_some_and(|it| it.template != spec.template) => Next::Version,
        None if config.status.latest_version > 0 => Next::Controller,
        None if on_change || awaited.is_some() => Next::Version,
        _ => return Next::Nothing,
    };
    if spec.paused { Next::Paused } else { awaited.map_or(due, Next::Image) }
}

fn cancel_if_unwanted(revision: &mut Revision, latest_version: i64, now: Timestamp) {
    if revision.version < latest_version {
        revision.annotate(CANCELLED, "true");
        revision.fail(now, "newer deployment was found running");
    } else if revision.annotation(CANCELLED) == "true" {
        revision.fail(now, "cancelled by the user");
    }
}

/// The last complete version gets all the replicas. After a failure, the way back is as careful as a rollout.
fn settle(config: &DeploymentConfig, revisions: &mut [Revision], pods: &[&Pod]) {
    let goal = config.spec.strategy.goal(if config.spec.test { 0 } else { config.spec.replicas });
    let mut others: Vec<_> = revisions.iter_mut().collect();
    let active = others.iter().rposition(|it| it.phase() == Phase::Complete).map(|index| others.remove(index));
    let may_serve = active.is_some() && !goal.recreate;
    others.iter_mut().for_each(|it| it.size.wanted = if may_serve { it.size.serving() } else { 0 });
    let Some(active) = active else { return };
    if others.iter().any(|it| it.size.wanted > 0) {
        revision::roll(goal, &mut others, active);
    } else if !goal.recreate || others.iter().all(|it| it.has_stopped(pods)) {
        active.size.wanted = goal.replicas;
    } else {
        active.size.wanted = active.size.wanted.min(goal.replicas);
    }
}

fn expired<'a>(config: &DeploymentConfig, revisions: &[Revision<'a>]) -> Vec<Action<'a>> {
    let active = revisions.iter().rfind(|it| it.phase() == Phase::Complete).map(|it| it.version);
    let history =
        revisions.iter().filter(|it| it.version != config.status.latest_version && Some(it.version) != active);
    let surplus = history.rev().skip(config.spec.revision_history_limit);
    let unused = surplus.filter(|it| it.stored_replicas() == 0 && it.size.present == 0);
    unused.filter(|it| !is_deleting(&it.controller.metadata)).map(|it| Action::Delete(it.controller)).collect()
}

impl<'a> Plan<'a> {
    fn store(&mut self, revision: &Revision<'a>, was_over: bool, pods: &[&'a Pod]) {
        let (name, from, to) = (revision.name(), revision.stored_replicas(), revision.size.wanted);
        if let Some(patch) = revision.patch() {
            // A user may cancel it at any moment.
            let patch = if was_over { patch } else { patch::unless_changed(&revision.controller.metadata, patch) };
            self.actions.push(Action::Update(revision.controller, patch));
        }
        if from != to {
            let message = format!("Scaled replication controller {name:?} from {from} to {to}");
            self.notes.push(Note::normal("ReplicationControllerScaled", message));
        }
        if revision.phase() != Phase::Failed {
            return;
        }
        let hooks = hook::pods_of(revision, pods).into_iter();
        self.actions
            .extend(hooks.filter(|it| !pod_is_finished(it) && !is_deleting(&it.metadata)).map(Action::StopHook));
        if !was_over {
            let message = format!("Rollout {name:?} ended: {}", revision.annotation(REASON));
            self.notes.push(match revision.annotation(CANCELLED) {
                "true" => Note::normal("RolloutCancelled", message),
                _ => Note::warning("RolloutFailed", message),
            });
        }
    }
}
