//! Gives each pod of this node a worker, and clears away what is left of pods that no longer exist.

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_cluster::{Cache, Change, Key, conditions};
use evenkeel_placement::{Demand, Load, Misfit, misfits};
use k8s_openapi::api::core::v1::{Node, Pod};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Error;
use crate::context::Shared;
use crate::pod::{self, PodExt};

pub(crate) async fn run(context: &Shared) -> Result<(), Error> {
    let fields = format!("spec.nodeName={}", context.config.name);
    let (cache, nodes, _) = tokio::join!(context.cluster.cache_where(&fields), context.node(), context.services());
    registered(nodes).await;
    let mut changes = cache.subscribe();
    let mut pods = Pods { context, cache, nodes, entries: HashMap::new(), workers: JoinSet::new() };

    // Pods that run already are counted before any new one is judged.
    let mut present: Vec<Change<Pod>> = std::iter::from_fn(|| changes.try_next()).collect();
    present.sort_by_key(|change| !change.versions().any(|pod| pods.was_admitted(pod)));
    present.into_iter().for_each(|change| pods.apply(change));
    let mut leftovers = context.layout.pod_uids();
    leftovers.extend(context.pods_with_containers());
    for uid in leftovers.into_iter().filter(|uid| !pods.entries.contains_key(uid)) {
        pods.workers.spawn(pod::purge(context.clone(), uid));
    }
    loop {
        tokio::select! {
            change = changes.next() => pods.apply(change),
            // A pod without a worker would be stuck for good, whereas a new process adopts it.
            Some(ended) = pods.workers.join_next() => ended?,
        }
    }
}

async fn registered(nodes: &Cache<Node>) {
    let mut changes = nodes.subscribe();
    let offers = |node: &Node| node.status.as_ref().is_some_and(|status| status.allocatable.is_some());
    while !changes.next().await.new.is_some_and(|node| offers(&node)) {}
}

struct Pods<'a> {
    context: &'a Shared,
    cache: Cache<Pod>,
    nodes: &'a Cache<Node>,
    /// By the pod's UID.
    entries: HashMap<String, Entry>,
    workers: JoinSet<()>,
}

struct Entry {
    key: Key,
    /// Dropping this tells the worker that the pod is gone.
    updates: watch::Sender<Arc<Pod>>,
    /// `None` if the pod was refused.
    demand: Option<Demand>,
}

impl Pods<'_> {
    fn apply(&mut self, Change { key, old, new }: Change<Pod>) {
        if let Some(old) = old.filter(|old| new.as_ref().is_none_or(|new| new.uid() != old.uid())) {
            self.entries.remove(old.uid());
        }
        let Some(pod) = new else { return };
        if let Some(entry) = self.entries.get(pod.uid()) {
            entry.updates.send_replace(pod);
            return;
        }
        // The UID names a folder that will one day be deleted.
        if pod.uid().is_empty() || pod.uid().contains(['/', '.']) {
            tracing::warn!(pod = %key, "the pod's UID is unusable, so it is left alone");
            return;
        }
        let demand = Demand::of(pod.spec());
        let misfit = if self.was_admitted(&pod) { None } else { self.misfit(&pod, &demand) };
        let (updates, receiver) = watch::channel(pod.clone());
        self.entries.insert(pod.uid().to_owned(), Entry { key, updates, demand: misfit.is_none().then_some(demand) });
        self.workers.spawn(pod::run(self.context.clone(), receiver, misfit));
    }

    fn was_admitted(&self, pod: &Pod) -> bool {
        pod.status.as_ref().is_some_and(|status| status.start_time.is_some())
            || self.context.layout.pod(pod.uid()).memory.exists()
    }

    /// A pod can name its node and so bypass the scheduler. It may ignore a cordon, but it must still fit.
    fn misfit(&self, pod: &Pod, demand: &Demand) -> Option<Misfit> {
        let node = self.nodes.get(&Key::global(&self.context.config.name))?;
        let mut load = Load::default();
        for (uid, entry) in &self.entries {
            let live =
                self.cache.get(&entry.key).is_some_and(|now| now.uid() == uid && !conditions::pod_is_finished(&now));
            entry.demand.iter().filter(|_| live).for_each(|demand| load.add(demand));
        }
        misfits(pod.spec(), demand, &node, &load).into_iter().find(|misfit| match misfit {
            Misfit::Cordoned => false,
            Misfit::Taint { effect, .. } => effect == "NoExecute",
            _ => true,
        })
    }
}
