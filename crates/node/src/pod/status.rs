//! Renders a pod's state as the status that the API shows. Pure.

use evenkeel_cluster::conditions::{self, Condition};
use evenkeel_runtime::Cause;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    HostIP, Pod, PodCondition, PodIP, PodStatus, VolumeMountStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::state::{Role, Run, Slot, Stage, State, Volumes};
use super::{PodExt, plan, resize, support};
use crate::container::{ID_PREFIX, is_read_only_below};
use crate::eviction::Eviction;
use crate::fault::Fault;

const OWN_CONDITIONS: [&str; 7] = [
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "PodScheduled",
    resize::PENDING,
    resize::IN_PROGRESS,
];
/// The reason of a pod that has outlived its deadline.
pub(super) const EXPIRED: &str = "DeadlineExceeded";
pub(super) const EVICTED: &str = "Evicted";
/// The type and the reason of the condition that an eviction for pressure sets. With any other reason it is not ours.
const DISRUPTED: (&str, &str) = ("DisruptionTarget", "TerminationByKubelet");

fn is_disruption(condition: &PodCondition) -> bool {
    (&*condition.type_, condition.reason.as_deref().unwrap_or_default()) == DISRUPTED
}

/// The eviction that an earlier process began, if any.
pub(super) fn eviction_in(status: &PodStatus) -> Option<Eviction> {
    let message = status.message.clone().filter(|_| status.reason.as_deref() == Some(EVICTED))?;
    Some(Eviction { message, is_disruption: status.conditions.iter().flatten().any(is_disruption) })
}

/// In the order of [`PodExt::members`].
pub(super) fn containers_in(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses]
        .into_iter()
        .flatten()
        .flatten()
}

/// The part of a status that the node owns.
pub(super) fn owned(status: Option<&PodStatus>) -> PodStatus {
    let mut status = status.cloned().unwrap_or_default();
    if let Some(all) = &mut status.conditions {
        all.retain(|condition| OWN_CONDITIONS.contains(&&*condition.type_) || is_disruption(condition));
        all.sort_by_key(|condition| OWN_CONDITIONS.iter().position(|own| *own == condition.type_));
    }
    status
}

/// `last` is the node's previous answer, from which times are kept.
pub(super) fn status(pod: &Pod, state: &State, last: &PodStatus, host: &str, now: Timestamp) -> PodStatus {
    let mut status = last.clone();
    status.start_time.get_or_insert(seconds(state.since.unwrap_or(now)));
    if let Some(refusal) = &state.refusal {
        status.phase = Some("Failed".into());
        status.reason = Some(refusal.reason());
        status.message = Some(format!("Pod was rejected: {refusal}"));
        return status;
    }
    // A final phase stands, whoever set it.
    if conditions::pod_is_finished(pod) {
        status.phase = pod.status.as_ref().and_then(|stored| stored.phase.clone());
    }
    let was_finished = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
    if was_finished && state.slots.iter().all(|slot| slot.current.is_none()) {
        return status;
    }
    let view = View { pod, state, now, ending: plan::is_ending(pod, state) };
    let statuses = |role: Role| {
        let slots = pod.members().zip(&state.slots).filter(|(_, slot)| slot.role.list() == role.list());
        Some(slots.map(|(spec, slot)| view.container(&spec, slot)).collect::<Vec<_>>()).filter(|all| !all.is_empty())
    };
    [status.init_container_statuses, status.container_statuses, status.ephemeral_container_statuses] =
        [Role::Init, Role::Main, Role::Ephemeral].map(statuses);
    if !was_finished {
        status.phase = Some(view.phase(last).into());
        status.message = support::caveat(pod);
        if state.expired {
            status.reason = Some(EXPIRED.into());
            status.message = Some("Pod was active on the node longer than the specified deadline".into());
        }
        if let Some(Eviction { message, is_disruption }) = &state.eviction {
            (status.reason, status.message) = (Some(EVICTED.into()), Some(message.clone()));
            if *is_disruption {
                conditions::set(
                    &mut status.conditions,
                    PodCondition::new(DISRUPTED.0, true, DISRUPTED.1, message),
                    seconds(now).0,
                );
            }
        }
    }
    status.host_ip = Some(host.into());
    status.host_ips = Some(vec![HostIP { ip: host.into() }]);
    // After a restart of the machine the old address may be another pod's already.
    if state.address.is_some() || !view.ending {
        status.pod_ip = state.address.map(|address| address.to_string());
        status.pod_ips = status.pod_ip.clone().map(|ip| vec![PodIP { ip }]);
    }
    status.observed_generation = pod.metadata.generation;
    status.qos_class.get_or_insert_with(|| crate::container::resources::qos_class(pod).into());
    let resizes = if view.ending { Vec::new() } else { resize::conditions(pod, state) };
    for kind in
        [resize::PENDING, resize::IN_PROGRESS].into_iter().filter(|kind| resizes.iter().all(|it| it.type_ != *kind))
    {
        conditions::remove(&mut status.conditions, kind);
    }
    for condition in view.conditions(&status).into_iter().chain(resizes) {
        let condition = PodCondition { observed_generation: pod.metadata.generation, ..condition };
        conditions::set(&mut status.conditions, condition, seconds(now).0);
    }
    owned(Some(&status))
}

/// The API keeps whole seconds, and a status must compare equal after a round trip.
fn seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

struct View<'a> {
    pod: &'a Pod,
    state: &'a State,
    now: Timestamp,
    ending: bool,
}

impl View<'_> {
    fn main_slots(&self) -> impl Iterator<Item = &Slot> {
        self.state.slots.iter().filter(|slot| slot.role == Role::Main)
    }

    fn is_over(&self) -> bool {
        self.ending && plan::is_still(self.state)
    }

    fn phase(&self, last: &PodStatus) -> &'static str {
        if self.is_over() {
            let succeeded = self.main_slots().all(|slot| slot.current.as_ref().is_some_and(Run::succeeded));
            return if succeeded && !self.state.expired && self.state.eviction.is_none() {
                "Succeeded"
            } else {
                "Failed"
            };
        }
        let all_have_run = self.main_slots().all(|slot| slot.current.is_some());
        if all_have_run || last.phase.as_deref() == Some("Running") { "Running" } else { "Pending" }
    }

    fn conditions(&self, status: &PodStatus) -> [PodCondition; 5] {
        let lacking = |lacks: fn(Role, &ContainerStatus) -> bool| {
            let all = self.pod.roles().zip(containers_in(status));
            all.filter(|(role, one)| lacks(*role, one)).map(|(_, one)| &*one.name).collect::<Vec<_>>().join(" ")
        };
        let unready = lacking(|role, one| matches!(role, Role::Sidecar | Role::Main) && !one.ready);
        let unready_inits = lacking(|role, one| {
            (role == Role::Init && !one.ready) || (role == Role::Sidecar && one.started != Some(true))
        });
        let completed = if status.phase.as_deref() == Some("Succeeded") { "PodCompleted" } else { "" };
        let initialized = if unready_inits.is_empty() || self.main_slots().any(|slot| slot.current.is_some()) {
            (true, completed, String::new())
        } else {
            (false, "ContainersNotInitialized", format!("containers with incomplete status: [{unready_inits}]"))
        };
        let containers = match status.phase.as_deref() {
            Some("Succeeded") => (false, completed, String::new()),
            Some("Failed") => (false, "PodFailed", String::new()),
            _ if unready.is_empty() => (true, "", String::new()),
            _ => (false, "ContainersNotReady", format!("containers with unready status: [{unready}]")),
        };
        let is_open =
            |gate: &str| self.pod.status.as_ref().is_some_and(|all| conditions::is_true(&all.conditions, gate));
        let ready = match self.pod.spec().readiness_gates.iter().flatten().find(|gate| !is_open(&gate.condition_type)) {
            Some(gate) if containers.0 => {
                (false, "ReadinessGatesNotReady", format!("readiness gate {:?} is not True", gate.condition_type))
            }
            _ => containers.clone(),
        };
        let sandbox = (matches!(self.state.sandbox, Stage::Ready(_)) && !self.is_over(), "", String::new());
        let values = [sandbox, initialized, ready, containers, (true, "", String::new())];
        std::array::from_fn(|index| {
            let (holds, reason, message) = &values[index];
            PodCondition::new(OWN_CONDITIONS[index], *holds, reason, message)
        })
    }

    fn container(&self, spec: &Container, slot: &Slot) -> ContainerStatus {
        let (current, running) = (slot.current.as_ref(), slot.running());
        let (ended, ended_before) = (current.and_then(terminated), slot.previous.as_ref().and_then(terminated));
        let (state, last_state) = match (running, ended) {
            (Some(run), _) => {
                let running = ContainerStateRunning { started_at: run.started_at.map(seconds) };
                (ContainerState { running: Some(running), ..ContainerState::default() }, ended_before)
            }
            (None, Some(ended)) => match self.obstacle(spec, slot) {
                Some(waiting) if !self.ending && plan::needs_start(self.pod, self.state, slot) => {
                    (waiting, Some(ended))
                }
                _ => (ended, ended_before),
            },
            (None, None) if self.is_over() && self.pod.metadata.deletion_timestamp.is_some() => (never_ran(), None),
            (None, None) => {
                let has_inits = self.state.slots.iter().any(|slot| matches!(slot.role, Role::Init | Role::Sidecar));
                let reason = if has_inits { "PodInitializing" } else { "ContainerCreating" };
                (self.obstacle(spec, slot).unwrap_or_else(|| waiting(reason, None)), None)
            }
        };
        let ready = match slot.role {
            Role::Init => current.is_some_and(Run::succeeded),
            Role::Sidecar | Role::Main => running.is_some_and(|run| run.started && run.ready),
            Role::Ephemeral => false,
        };
        ContainerStatus {
            name: spec.name.clone(),
            container_id: current.map(|run| format!("{ID_PREFIX}{}", run.id)),
            image: current.map_or_else(|| spec.image.clone().unwrap_or_default(), |run| run.labels.image.clone()),
            image_id: current.map(|run| run.labels.image_id.clone()).unwrap_or_default(),
            restart_count: current.map_or(0, |run| run.labels.attempt),
            ready,
            started: Some(running.is_some_and(|run| run.started)),
            state: Some(state),
            last_state: Some(last_state.unwrap_or_default()),
            allocated_resources: spec.resources.as_ref().and_then(|resources| resources.requests.clone()),
            resources: current.map(|run| run.labels.resources.clone()),
            volume_mounts: volume_mounts(spec),
            ..ContainerStatus::default()
        }
    }

    /// What keeps the container from starting, if anything but time.
    fn obstacle(&self, spec: &Container, slot: &Slot) -> Option<ContainerState> {
        let unsupported = support::unsupported(self.pod);
        if !unsupported.is_empty() {
            let fault = Fault::Unsupported(unsupported);
            return Some(waiting(fault.reason(), Some(fault.to_string())));
        }
        if let Some(failure) = &self.state.sandbox_failure {
            return Some(waiting("ContainerCreating", Some(failure.fault.to_string())));
        }
        if let Volumes::Mounting(Some(fault)) = &self.state.volumes {
            return Some(waiting(fault.reason(), Some(fault.to_string())));
        }
        if let Some(failure) = &slot.failure {
            let fault = &failure.fault;
            return Some(if plan::pull_back_off_at(failure).is_some_and(|time| time <= self.now) {
                let message = format!("Back-off pulling image {:?}: ErrImagePull: {fault}", slot.image);
                waiting("ImagePullBackOff", Some(message))
            } else {
                waiting(fault.reason(), Some(fault.to_string()))
            });
        }
        let restart = plan::restart(slot).filter(|restart| !restart.delay.is_zero());
        let delay = restart
            .filter(|_| spec.image == slot.current.as_ref().map(|run| run.labels.image.clone()))?
            .delay
            .as_secs();
        let delay = if delay < 60 { format!("{delay}s") } else { format!("{}m{}s", delay / 60, delay % 60) };
        let message = format!("back-off {delay} restarting failed container={} pod={}", spec.name, full_name(self.pod));
        Some(waiting("CrashLoopBackOff", Some(message)))
    }
}

/// A pod's name as back-off messages write it.
pub(super) fn full_name(pod: &Pod) -> String {
    format!("{}_{}({})", pod.name(), pod.namespace(), pod.uid())
}

fn waiting(reason: &str, message: Option<String>) -> ContainerState {
    ContainerState {
        waiting: Some(ContainerStateWaiting { reason: Some(reason.into()), message }),
        ..Default::default()
    }
}

fn never_ran() -> ContainerState {
    let terminated = ContainerStateTerminated {
        exit_code: 137,
        reason: Some("ContainerStatusUnknown".into()),
        message: Some("The pod was deleted before this container started".into()),
        ..ContainerStateTerminated::default()
    };
    ContainerState { terminated: Some(terminated), ..ContainerState::default() }
}

fn terminated(run: &Run) -> Option<ContainerState> {
    let exit = run.exit.as_ref()?;
    let plain = if exit.code == 0 { "Completed" } else { "Error" };
    let (reason, message) = match &exit.cause {
        Cause::Exited => (plain, run.message.clone()),
        Cause::OutOfMemory => ("OOMKilled", run.message.clone()),
        Cause::StartFailed(why) => ("StartError", Some(why.clone())),
        Cause::ShutDown => (plain, Some("The node was shut down".into())),
        Cause::Lost => ("Unknown", Some("The machine restarted, or the container's shim was killed".into())),
    };
    let terminated = ContainerStateTerminated {
        container_id: Some(format!("{ID_PREFIX}{}", run.id)),
        exit_code: exit.code,
        reason: Some(reason.into()),
        message,
        started_at: exit.started_at.map(seconds),
        finished_at: Some(seconds(exit.finished_at)),
        signal: None,
    };
    Some(ContainerState { terminated: Some(terminated), ..ContainerState::default() })
}

fn volume_mounts(spec: &Container) -> Option<Vec<VolumeMountStatus>> {
    let mounts = spec.volume_mounts.as_ref()?.iter().map(|mount| VolumeMountStatus {
        name: mount.name.clone(),
        mount_path: mount.mount_path.clone(),
        read_only: mount.read_only,
        recursive_read_only: (mount.read_only == Some(true))
            .then(|| if is_read_only_below(mount) { "Enabled" } else { "Disabled" }.into()),
    });
    Some(mounts.collect())
}
