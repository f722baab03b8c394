//! Route before count: to the controllers that count pods, one is ready only once every ready node routes to it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use evenkeel_acknowledge::{RAN_OUT, arrival};
use evenkeel_cluster::acknowledgements::{self, Unconfirmed};
use evenkeel_cluster::conditions::pod_is_ready;
use evenkeel_cluster::{Change, Cluster, Key, Listings, Queue, reference};
use futures::stream::{AbortHandle, FuturesUnordered};
use futures::{StreamExt, future};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::{Mutex, RwLock};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

use crate::ownership::is_deleting;
use crate::{pods, runner};

type Listener = dyn Fn(&Change<Pod>) + Send + Sync;

/// Which ready pods are routed to. It is held only in memory, and shared by the controllers.
#[derive(Clone)]
pub struct Arrivals(Arc<Shared>);

struct Shared {
    patience: Duration,
    /// Set once `routed` holds the pods that were there before.
    listings: OnceCell<Listings>,
    /// Set once it holds those too that had only just become ready.
    recalled: OnceCell<()>,
    /// By uid.
    routed: RwLock<HashSet<String>>,
    listeners: Mutex<Vec<Weak<Listener>>>,
}

/// Keeps a callback of [`Arrivals::trigger`] registered.
pub(crate) struct Listening {
    _listener: Arc<Listener>,
}

fn uid(pod: &Pod) -> &str {
    pod.metadata.uid.as_deref().unwrap_or_default()
}

impl Arrivals {
    /// A pod counts after `patience` even if a node is late. With none, every ready pod counts.
    pub fn new(patience: Duration) -> Self {
        let (listings, recalled, routed, listeners) = Default::default();
        Self(Arc::new(Shared { patience, listings, recalled, routed, listeners }))
    }

    /// Pods that have long been ready are taken to be routed to.
    pub(crate) async fn listings(&self, cluster: &Cluster) -> &Listings {
        let open = async || {
            let (listings, pods) = tokio::join!(Listings::open(cluster), cluster.cache::<Pod>());
            // A condition's time is in whole seconds.
            let bound = i64::try_from(self.0.patience.as_secs()).unwrap_or(i64::MAX).saturating_add(1);
            let is_old = |since| runner::time_left(since, bound, Timestamp::now()).is_none();
            let old =
                pods.list().into_iter().filter(|pod| pod_is_ready(pod) && pods::ready_since(pod).is_none_or(is_old));
            self.0.routed.write().extend(old.map(|pod| uid(&pod).to_owned()));
            listings
        };
        self.0.listings.get_or_init(open).await
    }

    /// Await this before counting. Pods that became ready just before a restart are confirmed again first, so that no
    /// count dips.
    pub(crate) async fn recall(&self, cluster: &Cluster) {
        let confirm = async || {
            let (_, pods) = tokio::join!(self.listings(cluster), cluster.cache::<Pod>());
            let young = pods.list().into_iter().filter(|pod| self.is_awaited(pod));
            for pod in future::join_all(young.map(|pod| self.await_routing(cluster, pod))).await {
                if pods.get(&Key::of(&pod.metadata)).is_some_and(|now| uid(&now) == uid(&pod) && pod_is_ready(&now)) {
                    self.admit(pod);
                }
            }
        };
        self.0.recalled.get_or_init(|| Box::pin(confirm())).await;
    }

    fn is_awaited(&self, pod: &Pod) -> bool {
        let is_new = pod_is_ready(pod) && !is_deleting(&pod.metadata) && !self.0.routed.read().contains(uid(pod));
        is_new && !self.0.patience.is_zero() && self.0.listings.get().is_some_and(|all| !all.selecting(pod).is_empty())
    }

    /// Shows each pod that is still awaited as not ready.
    pub(crate) fn mask(&self, pods: &mut [Arc<Pod>]) {
        for pod in pods.iter_mut().filter(|pod| self.is_awaited(pod)) {
            let conditions = Arc::make_mut(pod).status.iter_mut().flat_map(|it| it.conditions.iter_mut().flatten());
            conditions.filter(|it| it.type_ == "Ready").for_each(|ready| ready.status = "False".into());
        }
    }

    /// Queues the keys that `keys` finds for each pod that comes to count, as if it were new.
    pub(crate) fn trigger(
        &self,
        queue: &Queue,
        keys: impl Fn(&Change<Pod>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Listening {
        let queue = queue.clone();
        let listener: Arc<Listener> = Arc::new(move |change| keys(change).into_iter().for_each(|key| queue.add(key)));
        let mut listeners = self.0.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        Listening { _listener: listener }
    }

    fn admit(&self, pod: Arc<Pod>) {
        if self.0.routed.write().insert(uid(&pod).to_owned()) {
            let change = Change { key: Key::of(&pod.metadata), old: None, new: Some(pod) };
            self.0.listeners.lock().iter().filter_map(Weak::upgrade).for_each(|listener| listener(&change));
        }
    }

    async fn await_routing(&self, cluster: &Cluster, pod: Arc<Pod>) -> Arc<Pod> {
        let (deadline, listings) = (Instant::now() + self.0.patience, self.listings(cluster).await);
        let routed = async {
            let listed = timeout_at(deadline, listings.until(&pod, arrival)).await;
            acknowledgements::everywhere(cluster, listed.map_err(|_| Unconfirmed::Unlisted)?, None, deadline).await
        };
        if let Err(why) = routed.await {
            let message = format!("Counting the pod without waiting longer, although {why}");
            cluster.recorder("endpoint-controller").warning(reference(&*pod), RAN_OUT, message);
        }
        pod
    }
}

pub(crate) async fn run(cluster: &Cluster, arrivals: &Arrivals) {
    let pods = cluster.cache::<Pod>().await;
    arrivals.recall(cluster).await;
    let (mut changes, mut waits) = (pods.subscribe(), FuturesUnordered::new());
    let mut waiting = HashMap::<String, AbortHandle>::new();
    loop {
        let Change { old, new, .. } = tokio::select! {
            change = changes.next() => change,
            Some(outcome) = waits.next() => {
                if let Ok::<Arc<Pod>, _>(pod) = outcome {
                    waiting.remove(uid(&pod));
                    arrivals.admit(pod);
                }
                continue;
            }
        };
        let new = new.filter(|pod| pod_is_ready(pod));
        // Other Services select it now, and the former ones will never list it.
        if let Some((old, _)) = old.as_ref().zip(new.as_ref()).filter(|(a, b)| a.metadata.labels != b.metadata.labels) {
            waiting.remove(uid(old)).inspect(|wait| wait.abort());
        }
        if let Some(old) = old.filter(|old| new.as_ref().is_none_or(|new| uid(new) != uid(old))) {
            arrivals.0.routed.write().remove(uid(&old));
            waiting.remove(uid(&old)).inspect(|wait| wait.abort());
        }
        match new {
            Some(pod) if !arrivals.is_awaited(&pod) => {
                waiting.remove(uid(&pod)).inspect(|wait| wait.abort());
                arrivals.admit(pod);
            }
            Some(pod) if !waiting.contains_key(uid(&pod)) => {
                let (wait, handle) = future::abortable(Box::pin(arrivals.await_routing(cluster, pod.clone())));
                waiting.insert(uid(&pod).to_owned(), handle);
                waits.push(wait);
            }
            _ => {}
        }
    }
}
