//! The first process of a pod whose containers share their processes. It is a container without an image.

use evenkeel_runtime::{Cause, Container, Limits, Security, Spec, State, User};
use k8s_openapi::api::core::v1::Pod;

use super::{Labels, spec};
use crate::fault::Fault;
use crate::pod::{PodExt, Scope};

/// No container of a spec can have this name.
const NAME: &str = "POD";
const NOBODY: &str = "65535";

pub(super) fn is_wanted(pod: &Pod) -> bool {
    pod.spec().share_process_namespace == Some(true)
}

pub(crate) fn is_pause(container: &Container) -> bool {
    container.record().labels.get("name").is_some_and(|name| name == NAME)
}

/// Returns the ID of the pod's running pause container. One that was killed took all others with it, and is replaced.
pub(super) async fn ensure(scope: &Scope) -> Result<String, Fault> {
    let (context, pod, _alone) = (&scope.context, &*scope.pod, scope.pause.lock().await);
    for old in context.containers_of(pod.uid()).iter().filter(|container| is_pause(container)) {
        if matches!(old.state().await?, State::Running { .. }) {
            return Ok(old.id().into());
        }
        context.remove_container(old).await?;
    }
    // The pod's containers may be able to take this process over, so it has no more rights than the least of them.
    let security = Security {
        drop_capabilities: vec!["ALL".into()],
        no_new_privileges: true,
        read_only_root: true,
        seccomp: true,
        ..Security::default()
    };
    let spec = Spec {
        pause: true,
        command: vec!["/pause".into()],
        user: User { user: NOBODY.into(), group: Some(NOBODY.into()), ..User::default() },
        limits: Limits {
            memory_bytes: Some(32 << 20),
            processes: Some(8),
            oom_score_adjust: -998,
            ..Limits::default()
        },
        security,
        ..spec::in_namespaces(pod, &scope.folders())
    };
    let labels = Labels { pod: pod.uid().into(), name: NAME.into(), ..Labels::default() };
    let container = context.runtime.start(spec, labels.into_record()).await?;
    context.add_container(container.clone());
    match container.state().await? {
        State::Running { .. } => Ok(container.id().into()),
        State::Exited(exit) => Err(Fault::Pause(match exit.cause {
            Cause::StartFailed(why) => why,
            _ => format!("it ended with code {}", exit.code),
        })),
    }
}
