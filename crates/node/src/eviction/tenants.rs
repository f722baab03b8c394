//! The pods that have a worker, as eviction sees them.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::{Container, Space, Usage};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};

use super::choice::{self, Footprint};
use super::{Eviction, Signal};
use crate::container::Labels;
use crate::context::Context;
use crate::pod::PodExt;
use crate::pod::sandbox::Sandbox;
use crate::pod::state::Event;

/// For an evicted pod to give back what it held, before the next is chosen.
const RELEASE_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Tenants {
    /// By the pod's UID.
    all: Mutex<HashMap<String, Entry>>,
    /// A pod that limits its storage has come.
    pub(super) limited: Notify,
}

struct Entry {
    pods: watch::Receiver<Arc<Pod>>,
    /// `None` once the pod has been evicted.
    worker: Option<mpsc::Sender<Event>>,
}

impl Tenants {
    pub(crate) fn add(&self, pods: watch::Receiver<Arc<Pod>>, worker: mpsc::Sender<Event>) {
        let pod = pods.borrow().clone();
        self.all.lock().insert(pod.uid().into(), Entry { pods, worker: Some(worker) });
        if choice::limits_storage(&pod) {
            self.limited.notify_one();
        }
    }

    pub(crate) fn remove(&self, uid: &str) {
        self.all.lock().remove(uid);
    }

    /// Those that have neither ended nor been evicted.
    pub(super) fn live(&self) -> Vec<Arc<Pod>> {
        let all = self.all.lock();
        let pods = all.values().filter(|entry| entry.worker.is_some()).map(|entry| entry.pods.borrow().clone());
        pods.filter(|pod| !evenkeel_cluster::conditions::pod_is_finished(pod)).collect()
    }
}

/// Whether evicting the pod is allowed, and would free anything.
pub(super) fn is_evictable(context: &Context, pod: &Pod) -> bool {
    !choice::is_critical(pod) && Sandbox::find(&context.layout.pod(pod.uid())).is_some()
}

/// Returns when the pod's containers and volumes are gone, or have taken too long.
pub(super) async fn evict(context: &Context, pod: &Pod, eviction: Eviction) {
    let Some(worker) = context.tenants.all.lock().get_mut(pod.uid()).and_then(|entry| entry.worker.take()) else {
        return;
    };
    let folders = context.layout.pod(pod.uid());
    let released = async {
        let is_heard = worker.send(Event::Evicted(eviction)).await.is_ok();
        while is_heard && (Sandbox::find(&folders).is_some() || folders.volumes(true).exists()) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let _ = tokio::time::timeout(RELEASE_TIME, released).await;
}

/// Blocks while it walks the pod's files.
pub(super) fn footprint(context: &Context, pod: &Pod) -> Footprint {
    let running = context.containers_of(pod.uid()).into_iter().filter(|container| !container.has_ended());
    let folders = context.layout.pod(pod.uid());
    let volumes = folders.volumes(true);
    let files = std::fs::read_dir(&folders.disk).into_iter().flatten().filter_map(|entry| entry.ok()?.metadata().ok());
    let size = |file: std::fs::Metadata| Space { bytes: file.blocks().saturating_mul(512).cast_signed(), inodes: 1 };
    let empty = pod.spec().volumes.iter().flatten().filter(|volume| volume.empty_dir.is_some());
    Footprint {
        containers: running.map(|container| (Labels::of(&container).name, container.space())).collect(),
        volumes: empty.map(|volume| (volume.name.clone(), Space::of(&volumes.join(&volume.name)))).collect(),
        files: files.map(size).sum(),
    }
}

/// How much of what `signal` measures the pod has. Blocks.
pub(super) fn usage(context: &Context, pod: &Pod, signal: Signal) -> i64 {
    let sum = |part: fn(Usage) -> u64| {
        let all = context.containers_of(pod.uid());
        all.iter().filter_map(Container::usage).map(part).sum::<u64>().try_into().unwrap_or(i64::MAX)
    };
    match signal {
        Signal::Memory => sum(|usage| usage.memory_bytes),
        Signal::Processes => sum(|usage| usage.processes),
        Signal::Disk => footprint(context, pod).total().bytes,
        Signal::Inodes => footprint(context, pod).total().inodes,
    }
}
