//! One pod's life: [`state`] is what is known, [`plan`] what to do about it and [`status`] what to tell the API. Those
//! three are pure. [`worker`] runs them.

pub(crate) mod dns;
pub(crate) mod downward;
mod plan;
mod publish;
pub(crate) mod sandbox;
pub(crate) mod state;
mod status;
mod support;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use evenkeel_cluster::{Backoff, reference};
use k8s_openapi::api::core::v1::{Container, ObjectReference, Pod, PodSpec};
pub(crate) use worker::run;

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
    about: Arc<ObjectReference>,
}

impl Scope {
    fn new(context: Shared, pod: Arc<Pod>) -> Self {
        let references = Arc::new(References::new(context.cluster.clone(), pod.namespace().to_owned()));
        Self { about: Arc::new(reference(&*pod)), context, pod, references }
    }

    /// The same, with events that point at one container.
    fn narrowed(&self, container: &str, init: bool) -> Self {
        let list = if init { "initContainers" } else { "containers" };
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
        futures::future::try_join_all(containers.iter().map(|container| container.stop(LEAST_GRACE))).await?;
        for container in &containers {
            context.remove_container(container).await?;
        }
        let folders = context.layout.pod(&uid);
        sandbox::release(&context, &folders).await?;
        tokio::task::spawn_blocking(move || remove_folder(&folders.disk)).await?
    };
    for failures in 0.. {
        let Err(error) = attempt().await else { return };
        tracing::warn!(pod = uid, %error, "cannot clear away a deleted pod");
        tokio::time::sleep(CLEAN_UP.delay(failures)).await;
    }
}
