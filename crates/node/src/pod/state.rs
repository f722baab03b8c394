//! What a worker knows about its pod, and the events that change it.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_runtime::{Cause, Exit};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, ResourceRequirements};
use serde::{Deserialize, Serialize};

use super::PodExt;
use super::admission::Refusal;
use super::resize::Pending;
use super::sandbox::Sandbox;
use crate::container::probe::ProbeKind;
use crate::container::{ID_PREFIX, Labels};
use crate::eviction::Eviction;
use crate::fault::Fault;

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    /// Why the node refused the pod.
    pub(crate) refusal: Option<Refusal>,
    /// When the node took the pod on.
    pub(crate) since: Option<Timestamp>,
    /// It has outlived its `activeDeadlineSeconds`.
    pub(crate) expired: bool,
    pub(crate) eviction: Option<Eviction>,
    /// Why it isn't given the resources that it has come to ask for.
    pub(crate) resize: Option<Pending>,
    pub(crate) sandbox: Stage,
    pub(crate) sandbox_failure: Option<Failure>,
    /// Stays known after the sandbox has gone.
    pub(crate) address: Option<Ipv4Addr>,
    pub(crate) volumes: Volumes,
    pub(crate) withdrawal: Withdrawal,
    /// One for each of [`PodExt::members`].
    pub(crate) slots: Vec<Slot>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Stage {
    #[default]
    Absent,
    Creating,
    Ready(Sandbox),
    Releasing,
    Released,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Volumes {
    #[default]
    Untouched,
    Mounting(Option<Fault>),
    Ready,
}

/// Of a deleted pod, from its Services.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Withdrawal {
    #[default]
    NotBegun,
    UnderWay,
    Over,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) fault: Fault,
    pub(crate) at: Timestamp,
    /// How many came directly before it.
    pub(crate) earlier: u32,
}

impl Failure {
    fn after(last: Option<&Self>, fault: Fault, at: Timestamp) -> Self {
        Self { fault, at, earlier: last.map_or(0, |last| last.earlier.saturating_add(1)) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Role {
    Init,
    /// An init container that keeps running beside the main ones.
    Sidecar,
    #[default]
    Main,
    Ephemeral,
}

impl Role {
    /// The field of a pod's spec that holds such containers.
    pub(crate) fn list(self) -> &'static str {
        match self {
            Self::Init | Self::Sidecar => "initContainers",
            Self::Main => "containers",
            Self::Ephemeral => "ephemeralContainers",
        }
    }
}

/// One container of the pod's spec, across its restarts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Slot {
    pub(crate) role: Role,
    pub(crate) starting: bool,
    /// The image of the latest start, whether that is under way, failed or done.
    pub(crate) image: String,
    pub(crate) failure: Option<Failure>,
    pub(crate) current: Option<Run>,
    pub(crate) previous: Option<Run>,
}

/// One attempt at running a container.
#[derive(Clone, Debug, Default)]
pub(crate) struct Run {
    pub(crate) id: String,
    pub(crate) labels: Labels,
    pub(crate) started_at: Option<Timestamp>,
    /// It has passed its start-up probe, or has none.
    pub(crate) started: bool,
    /// It passes its readiness probe, or has none.
    pub(crate) ready: bool,
    pub(crate) condemned: Option<StopReason>,
    /// The grace period of the stop under way, in seconds.
    pub(crate) stopping: Option<u64>,
    /// A sidecar that is being stopped need wait for no other container any more.
    pub(crate) dismissed: bool,
    pub(crate) resizing: bool,
    pub(crate) resize_failure: Option<Failure>,
    pub(crate) exit: Option<Exit>,
    pub(crate) message: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum StopReason {
    PodEnding,
    Failed(ProbeKind),
    HookFailed,
    ImageChanged,
    /// Its `resizePolicy` demands a restart.
    Resized,
}

#[derive(Debug)]
pub(crate) enum Event {
    SandboxCreated(Result<Sandbox, Fault>),
    SandboxReleased,
    Withdrawn,
    Evicted(Eviction),
    Volumes(Result<(), Fault>),
    Started(usize, Box<Run>),
    /// Without a fault, the start was abandoned.
    NotStarted(usize, Option<Fault>),
    Probed {
        id: String,
        kind: ProbeKind,
        passing: bool,
    },
    Resized {
        id: String,
        outcome: Result<ResourceRequirements, Fault>,
    },
    Exited {
        id: String,
        exit: Exit,
        message: Option<String>,
    },
}

impl Run {
    /// A run that no probe has judged yet.
    pub(crate) fn new(id: &str, labels: Labels, spec: &Container) -> Self {
        let (started, ready) = (spec.startup_probe.is_none(), spec.readiness_probe.is_none());
        Self { id: id.to_owned(), labels, started, ready, ..Self::default() }
    }

    /// The run that the API shows, as one that has ended.
    fn recalled(status: &ContainerStatus, now: Timestamp) -> Option<Self> {
        let id = status.container_id.as_ref()?.strip_prefix(ID_PREFIX)?.to_owned();
        let labels = Labels {
            name: status.name.clone(),
            attempt: status.restart_count,
            image: status.image.clone(),
            image_id: status.image_id.clone(),
            resources: status.resources.clone().unwrap_or_default(),
            ..Labels::default()
        };
        let ended = status.state.as_ref().and_then(|state| state.terminated.as_ref());
        let succeeded = ended.is_some_and(|ended| ended.reason.as_deref() == Some("Completed"));
        let exit = Exit {
            code: ended.map_or(255, |ended| ended.exit_code),
            cause: if succeeded { Cause::Exited } else { Cause::Lost },
            started_at: ended.and_then(|ended| Some(ended.started_at.as_ref()?.0)),
            finished_at: ended.and_then(|ended| Some(ended.finished_at.as_ref()?.0)).unwrap_or(now),
        };
        Some(Self { id, labels, exit: Some(exit), ..Self::default() })
    }

    /// It ended by itself, and well. A clean exit on our signal doesn't mean that its work is done.
    pub(crate) fn succeeded(&self) -> bool {
        self.condemned.is_none() && self.exit.as_ref().is_some_and(|exit| exit.code == 0 && exit.cause == Cause::Exited)
    }
}

impl Slot {
    pub(crate) fn running(&self) -> Option<&Run> {
        self.current.as_ref().filter(|run| run.exit.is_none())
    }

    /// Makes `run` the current one, and returns the run that is now too old to keep.
    pub(crate) fn push(&mut self, run: Run) -> Option<Run> {
        self.image.clone_from(&run.labels.image);
        std::mem::replace(&mut self.previous, self.current.replace(run))
    }
}

impl State {
    pub(crate) fn new(pod: &Pod) -> Self {
        let status = pod.status.as_ref();
        let since = status.and_then(|status| Some(status.start_time.as_ref()?.0));
        let expired = status.is_some_and(|status| status.reason.as_deref() == Some(super::status::EXPIRED));
        let mut state =
            Self { since, expired, eviction: status.and_then(super::status::eviction_in), ..Self::default() };
        state.add_slots(pod);
        state
    }

    /// Ephemeral containers are only ever added, and come last.
    pub(crate) fn add_slots(&mut self, pod: &Pod) {
        self.slots.extend(pod.roles().skip(self.slots.len()).map(|role| Slot { role, ..Slot::default() }));
    }

    /// Adds the runs that the API knows of and the machine doesn't, since a power cut can take a container's record.
    /// Otherwise one that may run only once would run again. Returns the runs that are now too old to keep.
    pub(crate) fn recall(&mut self, pod: &Pod, now: Timestamp) -> Vec<Run> {
        let recall = |(spec, slot): (Cow<Container>, &mut Slot)| {
            let run = Run::recalled(pod.container_statuses().find(|status| status.name == spec.name)?, now)?;
            let is_behind = slot.current.as_ref().is_none_or(|known| known.labels.attempt < run.labels.attempt);
            is_behind.then(|| slot.push(run))?
        };
        pod.members().zip(&mut self.slots).filter(|_| !pod_is_finished(pod)).filter_map(recall).collect()
    }

    fn run(&mut self, id: &str) -> Option<&mut Run> {
        self.slots.iter_mut().filter_map(|slot| slot.current.as_mut()).find(|run| run.id == id)
    }

    /// Returns a run that is no longer needed, if the event made one so.
    pub(crate) fn apply(&mut self, event: Event, now: Timestamp) -> Option<Run> {
        match event {
            Event::SandboxCreated(Ok(sandbox)) => {
                self.address = Some(sandbox.address);
                (self.sandbox, self.sandbox_failure) = (Stage::Ready(sandbox), None);
            }
            Event::SandboxCreated(Err(fault)) => {
                self.sandbox = Stage::Absent;
                self.sandbox_failure = Some(Failure::after(self.sandbox_failure.as_ref(), fault, now));
            }
            Event::SandboxReleased => self.sandbox = Stage::Released,
            Event::Withdrawn => self.withdrawal = Withdrawal::Over,
            Event::Evicted(eviction) => self.eviction = Some(eviction),
            Event::Volumes(Ok(())) => self.volumes = Volumes::Ready,
            Event::Volumes(Err(fault)) => self.volumes = Volumes::Mounting(Some(fault)),
            Event::Started(index, run) => {
                let slot = self.slots.get_mut(index)?;
                (slot.starting, slot.failure) = (false, None);
                return slot.push(*run);
            }
            Event::NotStarted(index, fault) => {
                let slot = self.slots.get_mut(index)?;
                slot.starting = false;
                slot.failure = fault.map(|fault| Failure::after(slot.failure.as_ref(), fault, now));
            }
            Event::Probed { id, kind, passing } => {
                let run = self.run(&id).filter(|run| run.exit.is_none())?;
                match (kind, passing) {
                    (ProbeKind::Readiness, _) => run.ready = passing,
                    (ProbeKind::Startup, true) => run.started = true,
                    (_, false) if run.stopping.is_none() => run.condemned = Some(StopReason::Failed(kind)),
                    _ => {}
                }
            }
            Event::Resized { id, outcome } => {
                let run = self.run(&id)?;
                let (earlier, outcome) = (run.resize_failure.take(), outcome.map(|new| run.labels.resources = new));
                run.resize_failure = outcome.err().map(|fault| Failure::after(earlier.as_ref(), fault, now));
                run.resizing = false;
            }
            Event::Exited { id, exit, message } => {
                let run = self.run(&id)?;
                (run.exit, run.message) = (Some(exit), message);
            }
        }
        None
    }
}
