//! Deletes objects whose owners are gone, and carries out foreground and orphan deletion.

mod collector;
mod graph;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Backoff, Cache, Cluster, Key, Kind, Metadata, Observer, Queue};
use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::collector::Collector;
use self::graph::Graph;
use crate::{discovery, runner};

/// How long one kind that doesn't answer may hold up the others, and how soon it is tried again.
const PATIENCE: Duration = Duration::from_secs(30);
/// Lets a new kind reach discovery, and joins the changes of one install.
const REDISCOVER_AFTER: Duration = Duration::from_secs(1);
/// Changes to these change what is served.
const DEFINITIONS: [&str; 2] = ["CustomResourceDefinition", "APIService"];

type Watched = Vec<(Arc<Kind>, Cache<Metadata>)>;

pub(crate) async fn run(cluster: &Cluster) {
    let rediscover = Queue::<()>::new(Backoff { limit: PATIENCE, ..Backoff::RECONNECT });
    rediscover.add(());
    let mut watched = next_kinds(cluster, &rediscover, &[]).await;
    loop {
        let (graph, queue) = (Arc::new(Mutex::new(Graph::default())), Queue::default());
        let observe = |(kind, cache): &(_, _)| observe(kind, cache, &graph, &queue, &rediscover);
        let _observers: Vec<_> = watched.iter().map(observe).collect();
        let kinds = watched.iter().map(|(kind, _)| kind.clone()).collect();
        let collector = Collector { cluster, kinds, graph: &graph };
        let reconcile = |uid: Key| collector.reconcile(uid.name).boxed();
        watched = tokio::select! {
            () = runner::work(&queue, &reconcile) => return,
            next = next_kinds(cluster, &rediscover, &watched) => next,
        };
    }
}

/// Waits until the kinds that can be watched differ from those that are.
async fn next_kinds(cluster: &Cluster, rediscover: &Queue<()>, watched: &[(Arc<Kind>, Cache<Metadata>)]) -> Watched {
    loop {
        let job = rediscover.next().await;
        let Ok(mut served) = discovery::discover(cluster).await else {
            job.retry();
            continue;
        };
        // Events are many, own nothing, and expire by themselves.
        served.kinds.retain(|kind| !(kind.kind == "Event" && matches!(kind.group(), "" | "events.k8s.io")));
        let fill = |kind: &Kind| {
            let kind = Arc::new(kind.clone());
            timeout(PATIENCE, cluster.metadata((*kind).clone())).map(|cache| Some((kind, cache.ok()?)))
        };
        let filled: Watched = join_all(served.kinds.iter().map(fill)).await.into_iter().flatten().collect();
        if filled.len() < served.kinds.len() || !served.failures.is_empty() {
            tracing::warn!("some kinds could not be watched; their garbage stays until they can");
            job.retry();
        }
        if !filled.iter().map(|(kind, _)| kind).eq(watched.iter().map(|(kind, _)| kind)) {
            return filled;
        }
    }
}

fn observe(
    kind: &Arc<Kind>,
    cache: &Cache<Metadata>,
    graph: &Arc<Mutex<Graph>>,
    queue: &Queue,
    rediscover: &Queue<()>,
) -> Observer {
    let (kind, graph, queue, rediscover) = (kind.clone(), graph.clone(), queue.clone(), rediscover.clone());
    cache.on_change(move |change| {
        graph.lock().apply(&kind, change).into_iter().for_each(|uid| queue.add(Key::global(uid)));
        if DEFINITIONS.contains(&kind.kind.as_str()) {
            rediscover.add_after((), REDISCOVER_AFTER);
        }
    })
}
