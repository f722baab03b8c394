//! A pod's volumes: `emptyDir`, paths on the machine, and those whose files come from the API and are kept fresh.

mod atomic;
mod deadline;
pub(crate) mod host;
pub(crate) mod local;
mod ownership;
mod project;
pub(crate) mod reclaim;
pub(crate) mod tokens;

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::Backoff;
use evenkeel_runtime::mounts;
use futures::future::OptionFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Volume};
use tokio::sync::{mpsc, watch};

use self::deadline::Deadline;
use self::project::{Files, Projection};
use self::tokens::Tokens;
use crate::container::resources::{amount, pod_memory_limit};
use crate::fault::Fault;
use crate::layout::{PodFolders, create_folder};
use crate::pod::downward::Downward;
use crate::pod::state::Event;
use crate::pod::{PodExt, Scope};
use crate::{Error, recall};

/// For all of a pod's files from the API. A short spec can name one large key many times.
const MAX_PROJECTED_BYTES: usize = 64 << 20;
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), limit: Duration::from_secs(30) };

/// Volumes whose files come from the API are always mounted read-only.
pub(crate) fn is_writable(volume: &Volume) -> bool {
    Projection::of(volume).is_none()
        && volume.persistent_volume_claim.as_ref().is_none_or(|it| it.read_only != Some(true))
}

fn in_memory(volume: &Volume) -> bool {
    volume.empty_dir.as_ref().is_some_and(|it| it.medium.as_deref() == Some("Memory"))
}

pub(crate) fn folder(folders: &PodFolders, volume: &Volume) -> PathBuf {
    folders.volumes(Projection::of(volume).is_none() && !in_memory(volume)).join(&volume.name)
}

/// Whether a path is relative and has no `..`.
pub(crate) fn stays_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Sets the volumes up, reporting each failure and the first success, then keeps them fresh until dropped.
pub(crate) async fn maintain(mut scope: Scope, mut pods: watch::Receiver<Arc<Pod>>, events: mpsc::Sender<Event>) {
    let mut objects = scope.references.changes();
    let mut volumes = Volumes::default();
    let (mut ready, mut failures) = (recall::has_volumes(&scope), 0);
    if ready {
        let _ = events.send(Event::Volumes(Ok(()))).await;
    }
    loop {
        scope.pod = pods.borrow_and_update().clone();
        let outcome = Box::pin(volumes.refresh(&scope)).await;
        let retry = outcome.as_ref().err().map(|fault| {
            scope.warning("FailedMount", fault.to_string());
            Deadline::after(RETRY.delay(failures))
        });
        failures = if retry.is_some() { failures + 1 } else { 0 };
        if !ready {
            ready = outcome.is_ok();
            let _ = events.send(Event::Volumes(outcome)).await;
        }
        let wake = retry.or(volumes.tokens.next_renewal());
        let (meta, spec) = (&scope.pod.metadata, &scope.pod.spec);
        let changed = |pod: &Arc<Pod>| {
            pod.metadata.labels != meta.labels || pod.metadata.annotations != meta.annotations || pod.spec != *spec
        };
        tokio::select! {
            true = async { pods.wait_for(changed).await.is_ok() } => {}
            Ok(()) = objects.changed() => {}
            Some(()) = OptionFuture::from(wake.map(|wake| wake.wait(Timestamp::now))) => {}
            else => return,
        }
    }
}

#[derive(Default)]
struct Volumes {
    tokens: Tokens,
    /// What each volume holds, by its name.
    written: HashMap<String, Files>,
    written_bytes: usize,
}

impl Volumes {
    /// One volume's fault doesn't keep the others stale.
    async fn refresh(&mut self, scope: &Scope) -> Result<(), Fault> {
        let mut outcome = Ok(());
        for volume in scope.pod.spec().volumes.iter().flatten() {
            let named = |cause| Fault::Volume { name: volume.name.clone(), cause: Box::new(cause) };
            outcome = outcome.and(self.refresh_one(scope, volume).await.map_err(named));
        }
        outcome
    }

    async fn refresh_one(&mut self, scope: &Scope, volume: &Volume) -> Result<(), Fault> {
        if volume.name.is_empty() || volume.name.contains(['/', '.']) {
            return Err(Fault::invalid("the name", &volume.name));
        }
        let (context, pod, folder) = (&scope.context, &*scope.pod, folder(&scope.folders(), volume));
        if host::is_on_host(volume) {
            return Box::pin(host::link(scope, volume, &folder)).await;
        }
        let Some(projection) = Projection::of(volume) else { return Ok(empty_dir(&folder, volume, pod)?) };
        let (objects, tokens) = tokio::join!(
            scope.references.read(projection.objects(), true),
            self.tokens.get(&context.cluster, pod, &volume.name, projection.tokens()),
        );
        let downward =
            Downward { pod, host_address: context.config.address, pod_address: None, capacity: context.allocatable() };
        let others = self.written_bytes - self.written.get(&volume.name).map_or(0, project::size);
        let files = projection.files(&objects?, &tokens?, &downward, MAX_PROJECTED_BYTES.saturating_sub(others))?;
        if self.written.get(&volume.name) != Some(&files) {
            // Not moved to another thread: this is memory, and a write must not outlive its task.
            atomic::write(&folder, &files, pod.fs_group())?;
            self.written_bytes = others + project::size(&files);
            self.written.insert(volume.name.clone(), files);
        }
        Ok(())
    }
}

/// Leaves a volume that exists alone: containers may have changed its mode.
fn empty_dir(folder: &Path, volume: &Volume, pod: &Pod) -> Result<(), Error> {
    let group = pod.fs_group();
    let mode = if group.is_some() { 0o2777 } else { 0o777 };
    let hand_over = |path: &Path| std::os::unix::fs::chown(path, None, group).map_err(Error::file("hand over", path));
    if in_memory(volume) && !mounts::is_mounted(folder) {
        let size = volume.empty_dir.as_ref().and_then(|it| amount("memory", it.size_limit.as_ref()?));
        // The files outlive the container that was charged for them, so its limit alone would not bound them.
        mounts::ensure_tmpfs(folder, mode, size.into_iter().chain(pod_memory_limit(pod)).min())?;
        hand_over(folder)?;
    } else if !folder.exists() {
        let draft = folder.with_extension("new");
        create_folder(&draft, mode)?;
        hand_over(&draft)?;
        std::fs::rename(&draft, folder).map_err(Error::file("create", folder))?;
    }
    Ok(())
}
