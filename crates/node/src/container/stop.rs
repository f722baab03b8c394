//! Stopping containers: the `preStop` hook, the stop signal, and SIGKILL once the grace period is over.
//!
//! Each step is noted on the container, so a new process of the node goes on from there and repeats none.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use evenkeel_runtime::Container;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as api, LifecycleHandler};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::handler::Target;
use super::{Labels, Member, insist, pause};
use crate::pod::state::{Role, StopReason};
use crate::pod::{LEAST_GRACE, PodExt};

// Notes.
const BEGUN: &str = "stop";
const SIGNALLED: &str = "signalled";
// Labels, for a shutdown, which has no API to ask.
const HOOK: &str = "preStop";
const PORTS: &str = "ports";
const ADDRESS: &str = "address";
const TURN: &str = "stopTurn";

pub(crate) struct Stop {
    pub(crate) grace: Duration,
    /// Without one, it only hastens a stop that is under way.
    pub(crate) reason: Option<StopReason>,
    /// The signal waits until this is cancelled, or until the grace period is over.
    pub(crate) turn: Option<CancellationToken>,
}

#[derive(Deserialize, Serialize)]
struct Begun {
    at: Timestamp,
    reason: StopReason,
}

/// Why an earlier process began to stop the container, if it did.
pub(super) fn reason(container: &Container) -> Option<StopReason> {
    container.noted::<Begun>(BEGUN).map(|begun| begun.reason)
}

fn pre_stop(spec: &api::Container) -> Option<&LifecycleHandler> {
    spec.lifecycle.as_ref()?.pre_stop.as_ref()
}

pub(crate) async fn stop(member: Member, container: Container, address: Option<Ipv4Addr>, stop: Stop) {
    let (Member { scope, spec, .. }, began, mut grace) = (&member, Instant::now(), stop.grace);
    match (stop.reason, container.noted::<Begun>(BEGUN)) {
        (None, _) => {}
        (Some(_), Some(begun)) => {
            let spent = Duration::try_from(Timestamp::now().duration_since(begun.at)).unwrap_or_default();
            let pause = pre_stop(spec).and_then(|hook| hook.sleep.as_ref()).map_or(0, |it| it.seconds.unsigned_abs());
            grace = grace.saturating_sub(spent);
            sleep(Duration::from_secs(pause).saturating_sub(spent).min(grace)).await;
        }
        (Some(reason), None) => {
            // On a full disk, the worst that follows is a step done twice.
            let _ = container.note(BEGUN, &Begun { at: Timestamp::now(), reason });
            scope.normal("Killing", announcement(&spec.name, reason));
            let target = Target::new(&container, spec, address);
            if let Some(hook) = pre_stop(spec)
                && let Ok(Err(failure)) = timeout(grace, target.hook(hook)).await
            {
                scope.warning("FailedPreStopHook", format!("PreStopHook failed: {failure}"));
            }
        }
    }
    if let Some(turn) = stop.turn {
        let _ = timeout(grace.saturating_sub(began.elapsed()), turn.cancelled()).await;
    }
    let left = grace.saturating_sub(began.elapsed()).max(LEAST_GRACE);
    if container.noted(SIGNALLED) != Some(true) {
        insist(&container, || container.ask_to_stop()).await;
        let _ = container.note(SIGNALLED, &true);
    }
    if timeout(left, insist(&container, || container.wait())).await.is_err() {
        insist(&container, || container.stop(Duration::ZERO)).await;
    }
}

fn announcement(name: &str, reason: StopReason) -> String {
    match reason {
        StopReason::PodEnding => format!("Stopping container {name}"),
        StopReason::HookFailed => "FailedPostStartHook".to_owned(),
        StopReason::ImageChanged => format!("Container {name} definition changed, will be restarted"),
        StopReason::Resized => format!("Container {name} resize requires restart"),
        StopReason::Failed(kind) => {
            format!("Container {name} failed {} probe, will be restarted", format!("{kind:?}").to_lowercase())
        }
    }
}

/// What [`stop_all`] needs to know of a container.
pub(super) fn labels(Member { scope, spec, role }: &Member, address: Ipv4Addr) -> Vec<(String, String)> {
    let followers = scope.pod.containers().skip_while(|other| other.name != spec.name).count();
    let turn = (*role == Role::Sidecar).then(|| (TURN, json!(followers)));
    let hook = pre_stop(spec).map(|hook| [(HOOK, json!(hook)), (PORTS, json!(spec.ports)), (ADDRESS, json!(address))]);
    turn.into_iter().chain(hook.into_iter().flatten()).map(|(name, value)| (name.into(), value.to_string())).collect()
}

fn label<T: DeserializeOwned>(container: &Container, name: &str) -> Option<T> {
    serde_json::from_str(container.record().labels.get(name)?).ok()
}

/// Stops the containers of all pods, for a shutdown of the node. Pause processes are left for the runtime to kill.
pub(crate) async fn stop_all(containers: Vec<Container>) {
    let (began, mut pods) = (Instant::now(), BTreeMap::<&str, BTreeMap<usize, Vec<&Container>>>::new());
    for container in containers.iter().filter(|container| !container.has_ended() && !pause::is_pause(container)) {
        let turn = label(container, TURN).unwrap_or(0);
        pods.entry(Labels::pod_of(container)).or_default().entry(turn).or_default().push(container);
    }
    let stop_pod = async |turns: BTreeMap<usize, Vec<&Container>>| {
        for turn in turns.into_values() {
            join_all(turn.into_iter().map(|container| stop_unaided(container, began))).await;
        }
    };
    join_all(pods.into_values().map(stop_pod)).await;
}

async fn stop_unaided(container: &Container, began: Instant) {
    let left = || Duration::from_secs(container.record().grace_seconds).saturating_sub(began.elapsed());
    if let Some(hook) = label(container, HOOK).filter(|_| reason(container).is_none()) {
        let spec = api::Container { ports: label(container, PORTS), ..api::Container::default() };
        let target = Target { container, spec: &spec, address: label(container, ADDRESS), from_afar: true };
        if let Ok(Err(failure)) = timeout(left(), target.hook(&hook)).await {
            tracing::warn!(container = Labels::of(container).name, %failure, "a preStop hook failed");
        }
    }
    if let Err(error) = container.stop(left().max(LEAST_GRACE)).await {
        tracing::warn!(%error, "a container did not stop, and is killed through its cgroup");
    }
}
