//! Static pods: those that the node runs from files, whether or not there is an API.

mod manifest;
mod mirror;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Key, now};
use evenkeel_kinds::core::pod::mirror::MIRROR;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::manifest::Manifests;
use crate::Error;
use crate::context::{Context, Shared};
use crate::layout::create_folder;
use crate::pod::{self, Assignment, PodExt};

/// An editor saves in several steps, between which the file may be empty or absent.
const SETTLING: Duration = Duration::from_millis(100);
const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(10);
/// In a static pod's folder. It does for a new process of the node what the API does for other pods.
const STATUS: &str = "status.json";

/// A pod as its file has it, and its latest status.
type Shown = (Arc<Pod>, Option<PodStatus>);

/// The static pods that have a worker.
#[derive(Default)]
pub(crate) struct Statics(watch::Sender<BTreeMap<Key, Shown>>);

impl Statics {
    /// The UID under which the node runs a pod of the API. Anybody can annotate a pod, so the name must match too.
    pub(crate) fn local_uid<'a>(&self, pod: &'a Pod) -> &'a str {
        let runs = |uid: &&str| self.0.borrow().get(&Key::of(&pod.metadata)).is_some_and(|(own, _)| own.uid() == *uid);
        mirrored(pod).filter(runs).unwrap_or(pod.uid())
    }
}

/// A static pod's UID is a hash of its file, where the API's have dashes.
pub(crate) fn is_static(uid: &str) -> bool {
    uid.len() == 32 && uid.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// The UID of the static pod that a mirror pod stands for.
pub(crate) fn mirrored(pod: &Pod) -> Option<&str> {
    pod.metadata.annotations.as_ref()?.get(MIRROR).map(String::as_str)
}

pub(crate) fn report(context: &Context, pod: &Pod, status: PodStatus) {
    let text = serde_json::json!(status).to_string();
    let changed = context.statics.0.send_if_modified(|all| {
        all.get_mut(&Key::of(&pod.metadata)).is_some_and(|(_, last)| last.replace(status) != *last)
    });
    if changed {
        // Without it, a restart of the node costs the pod only its start time and a moment's readiness.
        let _ = std::fs::write(context.layout.pod(pod.uid()).disk.join(STATUS), text);
    }
}

pub(crate) async fn run(context: &Shared) -> Result<(), Error> {
    let Some(folder) = &context.config.manifests else { return std::future::pending().await };
    let (mut manifests, mut watch) = (Manifests::default(), Watch::open(folder));
    manifests.read(context, folder);
    let mut workers = Workers { context, running: BTreeMap::new(), tasks: JoinSet::new() };
    for uid in context.pods_present().into_iter().filter(|uid| is_static(uid)) {
        if manifests.pods().all(|(_, pod)| pod.uid() != uid) {
            let purge = pod::purge(context.clone(), uid);
            workers.tasks.spawn(async {
                purge.await;
                None
            });
        }
    }
    // One of those may be the predecessor of a pod whose file changed while the node was away, and share its data.
    while let Ok(Some(ended)) = tokio::time::timeout(PREDECESSOR_PATIENCE, workers.tasks.join_next()).await {
        ended?;
    }
    let mut mirrors = Box::pin(mirror::run(context));
    loop {
        workers.follow(&manifests);
        tokio::select! {
            () = watch.changed() => {
                tokio::time::sleep(SETTLING).await;
                watch = Watch::open(folder);
                manifests.read(context, folder);
            }
            Some(ended) = workers.tasks.join_next() => ended?.iter().for_each(|key| workers.forget(key)),
            never = &mut mirrors => match never {},
        }
    }
}

struct Workers<'a> {
    context: &'a Shared,
    running: BTreeMap<Key, watch::Sender<Arc<Pod>>>,
    /// A worker ends with its pod's name.
    tasks: JoinSet<Option<Key>>,
}

impl Workers<'_> {
    /// The pod of a changed file starts only once its predecessor has gone.
    fn follow(&mut self, manifests: &Manifests) {
        for running in self.running.values() {
            running.send_if_modified(|pod| {
                let goes =
                    pod.metadata.deletion_timestamp.is_none() && manifests.pods().all(|(_, it)| it.uid() != pod.uid());
                if goes {
                    Arc::make_mut(pod).metadata.deletion_timestamp = Some(Time(now()));
                }
                goes
            });
        }
        for (key, pod) in manifests.pods() {
            if !self.running.contains_key(&key) {
                self.start(key, pod);
            }
        }
    }

    fn start(&mut self, key: Key, pod: &Arc<Pod>) {
        let saved = std::fs::read(self.context.layout.pod(pod.uid()).disk.join(STATUS)).unwrap_or_default();
        let (updates, pods) =
            watch::channel(Arc::new(Pod { status: serde_json::from_slice(&saved).ok(), ..Pod::clone(pod) }));
        self.running.insert(key.clone(), updates);
        self.context.statics.0.send_modify(|all| _ = all.insert(key.clone(), (pod.clone(), None)));
        let worker = pod::run(self.context.clone(), Assignment { pods, misfit: None, resize: watch::channel(None).1 });
        self.tasks.spawn(async {
            worker.await;
            Some(key)
        });
    }

    fn forget(&mut self, key: &Key) {
        self.running.remove(key);
        self.context.statics.0.send_modify(|all| _ = all.remove(key));
    }
}

/// Speaks once, when anything happens to the folder. Opening it anew also follows a folder that was replaced.
struct Watch(Option<pipe::Receiver>);

impl Watch {
    fn open(folder: &Path) -> Self {
        use AddWatchFlags as On;
        let open = || {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
            let files = On::IN_CREATE | On::IN_CLOSE_WRITE | On::IN_MOVE | On::IN_DELETE;
            inotify.add_watch(folder, files | On::IN_DELETE_SELF | On::IN_MOVE_SELF)?;
            pipe::Receiver::from_owned_fd_unchecked(inotify.into())
        };
        let created = if folder.is_dir() { Ok(()) } else { create_folder(folder, 0o700) };
        let opened = created.and_then(|()| open().map_err(Error::file("watch", folder)));
        Self(opened.inspect_err(|error| tracing::warn!(%error, "changes to static pods wait for the next start")).ok())
    }

    async fn changed(&self) {
        match &self.0 {
            Some(events) if events.readable().await.is_ok() => {}
            _ => std::future::pending().await,
        }
    }
}
