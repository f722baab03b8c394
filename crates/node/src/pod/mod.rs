//! One pod's life: [`state`] is what is known, [`plan`] what to do about it and [`status`] what to tell the API. Those
//! three are pure. [`worker`] runs them.

mod admission;
pub(crate) mod dns;
pub(crate) mod downward;
pub(crate) mod gate;
mod host_ports;
mod plan;
pub(crate) mod publish;
pub(crate) mod repair;
pub(crate) mod resize;
pub(crate) mod sandbox;
pub(crate) mod state;
mod status;
mod support;
#[cfg(test)]
mod tests;
mod withdrawal;
mod worker;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use evenkeel_cluster::{Backoff, reference};
use k8s_openapi::api::core::v1::{Container, ContainerStatus, ObjectReference, Pod, PodSpec};
pub(crate) use worker::{Assignment, run};

use self::state::Role;
use crate::container::pause;
use crate::context::Shared;
use crate::layout::{PodFolders, remove_folder};
use crate::references::References;

/// The least time between the stop signal and SIGKILL, even for a pod that was deleted by force.
pub(crate) const LEAST_GRACE: Duration = Duration::from_secs(2);
const CLEAN_UP: Backoff = Backoff { first: Duration::from_secs(1), limit: Duration::from_secs(60) };

/// Reads a pod without an `Option` at every step.
pub(crate) trait PodExt {
    fn uid(&self) -> &str;
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn spec(&self) -> &PodSpec;
    /// Init containers, then the others.
    fn containers(&self) -> impl Iterator<Item = &Container>;
    /// Those, then the ephemeral containers.
    fn members(&self) -> impl Iterator<Item = Cow<'_, Container>>;
    /// One for each of [`members`](Self::members).
    fn roles(&self) -> impl Iterator<Item = Role>;
    fn container_statuses(&self) -> impl Iterator<Item = &ContainerStatus>;
    fn on_host_network(&self) -> bool;
    fn grace_seconds(&self) -> u64;
    fn fs_group(&self) -> Option<u32>;
}

impl PodExt for Pod {
    fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.spec.as_ref().unwrap_or(&EMPTY)
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec().init_containers.iter().flatten().chain(&self.spec().containers)
    }

    fn members(&self) -> impl Iterator<Item = Cow<'_, Container>> {
        // The two types have the same fields, but for the target.
        let convert = |one| serde_json::to_value(one).and_then(serde_json::from_value).unwrap_or_default();
        let ephemeral = self.spec().ephemeral_containers.iter().flatten().map(convert).map(Cow::Owned);
        self.containers().map(Cow::Borrowed).chain(ephemeral)
    }

    fn roles(&self) -> impl Iterator<Item = Role> {
        let early =
            |one: &Container| if one.restart_policy.as_deref() == Some("Always") { Role::Sidecar } else { Role::Init };
        let spec = self.spec();
        let roles = spec.init_containers.iter().flatten().map(early).chain(spec.containers.iter().map(|_| Role::Main));
        roles.chain(spec.ephemeral_containers.iter().flatten().map(|_| Role::Ephemeral))
    }

    fn container_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.iter().flat_map(status::containers_in)
    }

    fn on_host_network(&self) -> bool {
        self.spec().host_network == Some(true)
    }

    fn grace_seconds(&self) -> u64 {
        let seconds = self.metadata.deletion_grace_period_seconds.or(self.spec().termination_grace_period_seconds);
        seconds.unwrap_or(30).try_into().unwrap_or(1)
    }

    fn fs_group(&self) -> Option<u32> {
        self.spec().security_context.as_ref()?.fs_group?.try_into().ok()
    }
}

/// What a task needs to work on a pod.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) context: Shared,
    /// As it was when the task began.
    pub(crate) pod: Arc<Pod>,
    pub(crate) references: Arc<References>,
    /// Held while the pod's pause process is looked for or started.
    pub(crate) pause: Arc<tokio::sync::Mutex<()>>,
    about: Arc<ObjectReference>,
}

impl Scope {
    fn new(context: Shared, pod: Arc<Pod>) -> Self {
        let references = Arc::new(References::new(context.cluster.clone(), pod.namespace().to_owned()));
        Self { about: Arc::new(reference(&*pod)), context, pod, references, pause: Arc::default() }
    }

    /// The same, with events that point at one container.
    fn narrowed(&self, container: &str, role: Role) -> Self {
        let list = role.list();
        let about =
            ObjectReference { field_path: Some(format!("spec.{list}{{{container}}}")), ..reference(&*self.pod) };
        Self { about: Arc::new(about), ..self.clone() }
    }

    pub(crate) fn folders(&self) -> PodFolders {
        self.context.layout.pod(self.pod.uid())
    }

    pub(crate) fn normal(&self, reason: &str, message: impl Into<String>) {
        self.context.events.normal((*self.about).clone(), reason, message);
    }

    pub(crate) fn warning(&self, reason: &str, message: impl Into<String>) {
        self.context.events.warning((*self.about).clone(), reason, message);
    }
}

/// Removes every trace of a pod that the API no longer has, however many tries that takes.
pub(crate) async fn purge(context: Shared, uid: String) {
    let attempt = async || -> Result<(), crate::Error> {
        let containers = context.containers_of(&uid);
        let working = containers.iter().filter(|container| !pause::is_pause(container));
        futures::future::try_join_all(working.map(|container| container.stop(LEAST_GRACE))).await?;
        for container in &containers {
            context.remove_container(container).await?;
        }
        let folders = context.layout.pod(&uid);
        sandbox::release(&context, &uid).await?;
        tokio::task::spawn_blocking(move || remove_folder(&folders.disk)).await?
    };
    for failures in 0.. {
        let Err(error) = attempt().await else { return };
        tracing::warn!(pod = uid, %error, "cannot clear away a deleted pod");
        tokio::time::sleep(CLEAN_UP.delay(failures)).await;
    }
}
