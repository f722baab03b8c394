//! Decides what to do next for a pod: a pure function of its spec, its state and the time.

use std::time::Duration;

use evenkeel_cluster::{Backoff, conditions};
use evenkeel_runtime::Cause;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};

use super::state::{Failure, Role, Run, Slot, Stage, State, StopReason, Volumes, Withdrawal};
use super::{PodExt, resize, support};
use crate::container::probe::ProbeKind;
use crate::fault::Fault;

/// For crashes and failed pulls.
const BACK_OFF: Backoff = Backoff { first: Duration::from_secs(10), limit: Duration::from_secs(300) };
/// For every other failure.
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), limit: Duration::from_secs(10) };
/// A container that has run this long is forgiven its earlier crashes.
const FORGIVEN_AFTER_SECONDS: i64 = 600;
/// How long a failed pull shows as `ErrImagePull` before it shows as `ImagePullBackOff`.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    CreateSandbox,
    MountVolumes,
    Start {
        index: usize,
        attempt: i32,
        crashes: u32,
    },
    /// Gives up a start that is under way.
    Abandon(usize),
    /// Waits until nothing new is routed to the pod.
    Withdraw,
    Stop {
        index: usize,
        grace_seconds: u64,
        reason: StopReason,
    },
    /// Lets the stop of a sidecar go on from its `preStop` hook to its signal.
    Dismiss(usize),
    /// Gives a running container the resources that its spec now has.
    Resize(usize),
    /// Fails the pod, for having passed its deadline.
    Expire,
    ReleaseSandbox,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) actions: Vec<Action>,
    /// When to plan again, if nothing happens first.
    pub(super) wake: Option<Timestamp>,
}

impl Plan {
    /// Whether `time` has come. If not, the plan wakes then.
    fn reached(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if time > now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= now
    }
}

pub(super) fn plan(pod: &Pod, state: &State, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let ending = is_ending(pod, state);
    if !ending && deadline(pod, state).is_some_and(|deadline| plan.reached(deadline, now)) {
        plan.actions.push(Action::Expire);
    }
    if ending || !plan.actions.is_empty() {
        wind_down(pod, state, &mut plan);
        return plan;
    }
    if !support::unsupported(pod).is_empty() {
        return plan;
    }
    if matches!(state.volumes, Volumes::Untouched) {
        plan.actions.push(Action::MountVolumes);
    }
    if state.sandbox == Stage::Absent && state.sandbox_failure.as_ref().is_none_or(|f| plan.reached(retry_at(f), now)) {
        plan.actions.push(Action::CreateSandbox);
    }
    let prepared = matches!((&state.sandbox, &state.volumes), (Stage::Ready(_), Volumes::Ready));
    // A sidecar that fails holds back only those containers whose turn had not yet come.
    let reached = state.slots.iter().rposition(|slot| slot.role != Role::Ephemeral && has_begun(state, slot));
    let reached = reached.map(|index| if state.slots[index].role == Role::Main { usize::MAX } else { index });
    let mut may_start = prepared;
    for (index, (spec, slot)) in pod.members().zip(&state.slots).enumerate() {
        let its_turn = if slot.role == Role::Ephemeral { prepared } else { may_start };
        let action = match slot.running() {
            _ if slot.starting => image_changed(&spec, slot).then_some(Action::Abandon(index)),
            Some(run) => stop(pod, &spec, slot, run, index).or_else(|| resize(&spec, run, index, now, &mut plan)),
            None if its_turn && needs_start(pod, state, slot) => start(&spec, slot, index, now, &mut plan),
            None => None,
        };
        // Containers start side by side, but a postStart hook is the usual way to hold the later ones back.
        let hooked = spec.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some());
        let starting = slot.starting || matches!(action, Some(Action::Start { .. }));
        may_start &= match slot.role {
            Role::Init => is_initialized(state, slot),
            Role::Sidecar => slot.running().is_some_and(|run| run.started) || reached > Some(index),
            Role::Main | Role::Ephemeral => !(hooked && starting),
        };
        plan.actions.extend(action);
    }
    plan
}

fn deadline(pod: &Pod, state: &State) -> Option<Timestamp> {
    Some(later(state.since?, Duration::from_secs(pod.spec().active_deadline_seconds?.unsigned_abs())))
}

/// Sidecars end last, in the reverse of their order.
fn wind_down(pod: &Pod, state: &State, plan: &mut Plan) {
    let grace_seconds = if state.eviction.is_some() { 0 } else { pod.grace_seconds() };
    let held = grace_seconds > 0 && may_be_routed_to(pod, state);
    if held && state.withdrawal == Withdrawal::NotBegun {
        plan.actions.push(Action::Withdraw);
    }
    for (index, slot) in state.slots.iter().enumerate() {
        if slot.starting {
            plan.actions.push(Action::Abandon(index));
        }
        let Some(run) = slot.running().filter(|_| !held) else { continue };
        if run.stopping.is_none_or(|grace| grace_seconds < grace) {
            plan.actions.push(Action::Stop { index, grace_seconds, reason: StopReason::PodEnding });
        }
        let mut served = state.slots.iter().skip(index + 1).filter(|slot| slot.role != Role::Ephemeral);
        if slot.role == Role::Sidecar && !run.dismissed && served.all(is_idle) {
            plan.actions.push(Action::Dismiss(index));
        }
    }
    if is_still(state) && matches!(state.sandbox, Stage::Absent | Stage::Ready(_)) {
        plan.actions.push(Action::ReleaseSandbox);
    }
}

/// Only a deletion takes a pod out of its Services while it runs, and only a published address was ever in them.
fn may_be_routed_to(pod: &Pod, state: &State) -> bool {
    pod.metadata.deletion_timestamp.is_some()
        && pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some())
        && !conditions::pod_is_finished(pod)
        && state.withdrawal != Withdrawal::Over
        && matches!(state.sandbox, Stage::Ready(_))
        && !is_still(state)
}

fn resize(spec: &Container, run: &Run, index: usize, now: Timestamp, plan: &mut Plan) -> Option<Action> {
    let wanted = !run.resizing && run.stopping.is_none() && resize::changes(spec, run).next().is_some();
    (wanted && run.resize_failure.as_ref().is_none_or(|failure| plan.reached(retry_at(failure), now)))
        .then_some(Action::Resize(index))
}

fn stop(pod: &Pod, spec: &Container, slot: &Slot, run: &Run, index: usize) -> Option<Action> {
    let reason = run.condemned.or(image_changed(spec, slot).then_some(StopReason::ImageChanged));
    let reason = reason.or_else(|| resize::needs_restart(spec, run).then_some(StopReason::Resized))?;
    let probe = match reason {
        StopReason::Failed(kind) => ProbeKind::of(kind, spec),
        _ => None,
    };
    let own_grace = probe.and_then(|probe| probe.termination_grace_period_seconds?.try_into().ok());
    run.stopping.is_none().then(|| Action::Stop {
        index,
        grace_seconds: own_grace.unwrap_or(pod.grace_seconds()),
        reason,
    })
}

fn start(spec: &Container, slot: &Slot, index: usize, now: Timestamp, plan: &mut Plan) -> Option<Action> {
    let attempt = slot.current.as_ref().map_or(0, |run| run.labels.attempt.saturating_add(1));
    if image_changed(spec, slot) {
        return Some(Action::Start { index, attempt, crashes: 0 });
    }
    let restart = restart(slot).filter(|restart| restart.image == slot.image);
    let due = match &slot.failure {
        Some(failure) => {
            pull_back_off_at(failure).inspect(|time| _ = plan.reached(*time, now));
            Some(retry_at(failure))
        }
        None => restart.as_ref().filter(|restart| !restart.delay.is_zero()).map(|restart| restart.at),
    };
    let crashes = restart.map_or(0, |restart| restart.crashes);
    due.is_none_or(|due| plan.reached(due, now)).then_some(Action::Start { index, attempt, crashes })
}

fn image_changed(spec: &Container, slot: &Slot) -> bool {
    spec.image.as_deref().unwrap_or_default() != slot.image
}

fn later(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

fn retry_at(failure: &Failure) -> Timestamp {
    let backoff = if matches!(failure.fault, Fault::Pull { .. }) { BACK_OFF } else { RETRY };
    later(failure.at, backoff.delay(failure.earlier))
}

/// When a failed pull begins to count as backing off.
pub(super) fn pull_back_off_at(failure: &Failure) -> Option<Timestamp> {
    matches!(failure.fault, Fault::Pull { .. }).then(|| later(failure.at, PULL_ERROR_SHOWN))
}

/// When a container that crashed may start again.
pub(super) struct Restart<'a> {
    pub(super) delay: Duration,
    at: Timestamp,
    /// Crashes in a row, this one included.
    crashes: u32,
    image: &'a str,
}

/// `None` unless the container has ended, and not because of a resize or a shutdown. The first restart is immediate.
pub(super) fn restart(slot: &Slot) -> Option<Restart<'_>> {
    let run = slot.current.as_ref().filter(|run| !(slot.role == Role::Init && run.succeeded()))?;
    let exit =
        run.exit.as_ref().filter(|exit| exit.cause != Cause::ShutDown && run.condemned != Some(StopReason::Resized))?;
    let lasted = exit.started_at.map_or(0, |started| exit.finished_at.as_second() - started.as_second());
    let earlier = if lasted >= FORGIVEN_AFTER_SECONDS { 0 } else { run.labels.crashes };
    let delay = earlier.checked_sub(1).map_or(Duration::ZERO, |doublings| BACK_OFF.delay(doublings));
    Some(Restart {
        delay,
        at: later(exit.finished_at, delay),
        crashes: earlier.saturating_add(1),
        image: &run.labels.image,
    })
}

/// Whether an init container has done its work for the present sandbox. A new sandbox has empty memory volumes and
/// a fresh network, so they all run again.
pub(super) fn is_initialized(state: &State, slot: &Slot) -> bool {
    slot.current.as_ref().is_some_and(|run| run.succeeded() && in_this_sandbox(state, run))
}

fn in_this_sandbox(state: &State, run: &Run) -> bool {
    match &state.sandbox {
        Stage::Ready(sandbox) => run.labels.sandbox == sandbox.id,
        Stage::Absent | Stage::Creating => false,
        Stage::Releasing | Stage::Released => true,
    }
}

fn has_begun(state: &State, slot: &Slot) -> bool {
    slot.starting || slot.current.as_ref().is_some_and(|run| in_this_sandbox(state, run))
}

/// Whether a container that isn't running has yet to run, or to run again.
pub(super) fn needs_start(pod: &Pod, state: &State, slot: &Slot) -> bool {
    let Some(run) = &slot.current else { return true };
    match (slot.role, pod.spec().restart_policy.as_deref()) {
        (Role::Ephemeral, _) => false,
        (Role::Sidecar, _) => true,
        (Role::Init, _) if run.succeeded() => !is_initialized(state, slot),
        _ if matches!(run.condemned, Some(StopReason::ImageChanged | StopReason::Resized)) => true,
        (_, Some("Never")) => false,
        (_, Some("OnFailure")) => !run.succeeded(),
        _ => true,
    }
}

fn is_idle(slot: &Slot) -> bool {
    !slot.starting && slot.running().is_none()
}

/// Whether no container runs or is being started.
pub(super) fn is_still(state: &State) -> bool {
    state.slots.iter().all(is_idle)
}

/// Whether nothing will be started any more.
pub(super) fn is_ending(pod: &Pod, state: &State) -> bool {
    let is_over = |slot: &Slot| is_idle(slot) && !needs_start(pod, state, slot);
    let init_failed = |slot: &Slot| slot.role == Role::Init && is_over(slot) && !is_initialized(state, slot);
    pod.metadata.deletion_timestamp.is_some()
        || conditions::pod_is_finished(pod)
        || state.refusal.is_some()
        || state.expired
        || state.eviction.is_some()
        || state.slots.iter().any(init_failed)
        || state.slots.iter().filter(|slot| slot.role == Role::Main).all(is_over)
}
