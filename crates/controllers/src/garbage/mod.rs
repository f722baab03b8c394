//! Deletes objects whose owners are gone, and carries out foreground and orphan deletion.
//!
//! Each kind joins when its own watch is ready, so one that doesn't answer holds up no other.

mod collector;
mod graph;
mod plan;
mod view;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Backoff, Cluster, Key, Kind, Queue};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::collector::Collector;
use self::graph::Graph;
pub(crate) use self::plan::is_being_collected;
use crate::{discovery, runner};

/// How soon, at the latest, a group that didn't answer is asked again.
const ASK_AGAIN: Duration = Duration::from_secs(30);
/// Joins the changes of one install.
const REDISCOVER_AFTER: Duration = Duration::from_secs(1);
/// Changes to these change what is served.
const DEFINITIONS: [&str; 2] = ["CustomResourceDefinition", "APIService"];

#[derive(Clone)]
struct Shared {
    cluster: Cluster,
    graph: Arc<Mutex<Graph>>,
    /// The uids that need a look.
    queue: Queue,
    rediscover: Queue<()>,
}

pub(crate) async fn run(cluster: &Cluster) {
    let rediscover = Queue::new(Backoff { limit: ASK_AGAIN, ..Backoff::RECONNECT });
    let shared = Shared { cluster: cluster.clone(), graph: Arc::default(), queue: Queue::default(), rediscover };
    let collector = Collector { cluster, graph: &shared.graph };
    let reconcile = |uid: Key| collector.reconcile(uid.name).boxed();
    tokio::join!(runner::work(&shared.queue, &reconcile), follow_kinds(&shared));
}

/// Keeps a watch on each kind that is served.
async fn follow_kinds(shared: &Shared) {
    let mut watches: HashMap<Arc<Kind>, AbortOnDropHandle<()>> = HashMap::new();
    shared.rediscover.add(());
    loop {
        let job = shared.rediscover.next().await;
        let Ok(mut served) = discovery::discover(&shared.cluster, &["list", "watch", "delete"]).await else {
            job.retry();
            continue;
        };
        // Events are many, own nothing, and expire by themselves.
        served.kinds.retain(|kind| !(kind.kind == "Event" && matches!(kind.group(), "" | "events.k8s.io")));
        served.kinds.retain(|it| view::stored_as(it.group(), &it.kind) == (it.group(), it.kind.as_str()));
        let is_silent = |kind: &Kind| served.failures.iter().any(|(version, _)| *version == kind.api_version);
        let before = watches.len();
        watches.retain(|kind, _| served.kinds.contains(kind) || is_silent(kind));
        let new: Vec<_> =
            served.kinds.iter().filter(|kind| !watches.contains_key(*kind)).cloned().map(Arc::new).collect();
        if watches.len() < before || !new.is_empty() {
            shared.enqueue(shared.graph.lock().set_kinds(watches.keys().chain(&new).cloned().collect()));
            let start = |kind: &Arc<Kind>| AbortOnDropHandle::new(tokio::spawn(shared.clone().watch(kind.clone())));
            watches.extend(new.into_iter().map(|kind| (kind.clone(), start(&kind))));
        }
        if !served.failures.is_empty() {
            job.retry();
        }
    }
}

impl Shared {
    fn enqueue(&self, uids: Vec<String>) {
        uids.into_iter().for_each(|uid| self.queue.add(Key::global(uid)));
    }

    async fn watch(self, kind: Arc<Kind>) {
        let cache = self.cluster.metadata((*kind).clone()).await;
        let _observer = cache.on_change(move |change| {
            self.enqueue(self.graph.lock().apply(&kind, change));
            if DEFINITIONS.contains(&kind.kind.as_str()) {
                self.rediscover.add_after((), REDISCOVER_AFTER);
            }
        });
        std::future::pending().await
    }
}
