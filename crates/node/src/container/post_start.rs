//! The `postStart` hook, which runs to its end at least once, even if the node's process doesn't last that long.

use std::net::Ipv4Addr;

use evenkeel_runtime::Container;
use k8s_openapi::api::core::v1::{self as api, LifecycleHandler};
use tokio_util::sync::CancellationToken;

use super::handler::Target;
use super::{Member, reported, stop};
use crate::pod::state::{Run, StopReason};

/// A label: containers of earlier releases lack it, as they do the note, and have had their hook.
const DUE: &str = "postStart";
/// A note.
const DONE: &str = "hooked";

fn hook(spec: &api::Container) -> Option<&LifecycleHandler> {
    spec.lifecycle.as_ref()?.post_start.as_ref()
}

pub(super) fn label(spec: &api::Container) -> Option<(String, String)> {
    hook(spec).map(|_| (DUE.into(), String::new()))
}

/// Whether an earlier process started the container and didn't see its hook through. A run is reported only after that.
pub(crate) fn is_owed(member: &Member, container: &Container, run: &Run) -> bool {
    run.exit.is_none()
        && container.record().labels.contains_key(DUE)
        && container.noted(DONE) != Some(true)
        && stop::reason(container).is_none()
        && reported(member, run).is_none()
}

/// Runs the hook, if there is one, and condemns the run if it fails.
pub(crate) async fn run(
    Member { scope, spec, .. }: &Member,
    container: &Container,
    mut run: Run,
    address: Option<Ipv4Addr>,
    abandoned: &CancellationToken,
) -> Run {
    let Some(hook) = hook(spec).filter(|_| run.exit.is_none()) else { return run };
    match abandoned.run_until_cancelled(Target::new(container, spec, address).hook(hook)).await {
        None => {}
        // On a full disk, the worst that follows is a hook run twice.
        Some(Ok(())) => _ = container.note(DONE, &true),
        Some(Err(failure)) => {
            scope.warning("FailedPostStartHook", format!("PostStartHook failed: {failure}"));
            (run.condemned, run.started) = (Some(StopReason::HookFailed), false);
        }
    }
    run
}
