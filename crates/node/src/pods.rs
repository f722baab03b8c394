//! Gives each pod of this node a worker, and clears away what is left of pods that no longer exist.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cache, Change, Key, conditions};
use evenkeel_placement::{Demand, Load, Misfit, misfits};
use k8s_openapi::api::core::v1::{Node, Pod};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::context::Shared;
use crate::pod::resize::{self, Pending};
use crate::pod::{self, Assignment, PodExt};
use crate::{Error, recall, statics};

/// For the API to answer at a start, before the node goes on with the pods that it remembers.
const API_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) async fn run(context: &Shared) -> Result<(), Error> {
    let (mut entries, mut workers) = (HashMap::new(), JoinSet::new());
    let meanwhile = async {
        tokio::time::sleep(API_PATIENCE).await;
        for pod in recall::pods(context).into_iter().map(Arc::new) {
            let (entry, assignment) = Entry::new(pod.clone(), Demand::of(pod.spec()), None);
            entries.insert(pod.uid().to_owned(), entry);
            workers.spawn(pod::run(context.clone(), assignment));
        }
        while let Some(ended) = workers.join_next().await {
            ended?;
        }
        std::future::pending::<Result<Infallible, Error>>().await
    };
    let (cache, nodes, _) = tokio::select! {
        caches = async { tokio::join!(context.pods(), context.node(), context.services()) } => caches,
        failure = meanwhile => match failure? {},
    };
    registered(nodes).await;
    let mut changes = cache.subscribe().watched("pods");
    let mut pods = Pods { context, cache, nodes, entries, resizing: BTreeSet::new(), workers };

    // Pods that run already are counted before any new one is judged.
    let mut present: Vec<Change<Pod>> = std::iter::from_fn(|| changes.try_next()).collect();
    let listed: BTreeSet<_> = present.iter().filter_map(|change| change.new.as_deref()).map(PodExt::uid).collect();
    // A remembered pod that has gone meanwhile is cleared away by its worker.
    let gone: BTreeSet<_> = pods.entries.extract_if(|uid, _| !listed.contains(&**uid)).map(|(uid, _)| uid).collect();
    present.sort_by_key(|change| !change.versions().any(|pod| pods.was_admitted(pod)));
    present.into_iter().for_each(|change| pods.apply(change));
    pods.resize_all();
    for uid in context
        .pods_present()
        .difference(&gone)
        .filter(|uid| !pods.entries.contains_key(*uid) && !statics::is_static(uid))
    {
        pods.workers.spawn(pod::purge(context.clone(), uid.clone()));
    }
    loop {
        tokio::select! {
            change = changes.next() => {
                pods.apply(change);
                pods.resize_all();
            }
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
    cache: &'a Cache<Pod>,
    nodes: &'a Cache<Node>,
    /// By the pod's UID.
    entries: HashMap<String, Entry>,
    /// The UIDs of the pods that ask for other resources than they have been allotted.
    resizing: BTreeSet<String>,
    workers: JoinSet<()>,
}

struct Entry {
    key: Key,
    /// The pod, with the resources that it has been allotted. Dropping this tells the worker that it is gone.
    updates: watch::Sender<Arc<Pod>>,
    pending: watch::Sender<Option<Pending>>,
    /// `None` if the pod was refused.
    demand: Option<Demand>,
}

impl Entry {
    fn new(pod: Arc<Pod>, demand: Demand, misfit: Option<Misfit>) -> (Self, Assignment) {
        let key = Key::of(&pod.metadata);
        let ((updates, pods), (pending, resize)) = (watch::channel(pod), watch::channel(None));
        (
            Self { key, updates, pending, demand: misfit.is_none().then_some(demand) },
            Assignment { pods, misfit, resize },
        )
    }
}

impl Pods<'_> {
    fn apply(&mut self, Change { key, old, new }: Change<Pod>) {
        if let Some(old) = old.filter(|old| new.as_ref().is_none_or(|new| new.uid() != old.uid())) {
            self.entries.remove(old.uid());
        }
        let Some(pod) = new else { return };
        if let Some(entry) = self.entries.get(pod.uid()) {
            let allotted = resize::as_allotted(&pod, &entry.updates.borrow());
            if allotted.is_some() {
                self.resizing.insert(pod.uid().to_owned());
            } else {
                self.resizing.remove(pod.uid());
                entry.pending.send_replace(None);
            }
            entry.updates.send_replace(allotted.map_or(pod, Arc::new));
            return;
        }
        // The UID names a folder that will one day be deleted.
        if pod.uid().is_empty() || pod.uid().contains(['/', '.']) {
            tracing::warn!(pod = %key, "the pod's UID is unusable, so it is left alone");
            return;
        }
        let reported = resize::as_reported(&pod);
        self.resizing.extend(reported.is_some().then(|| pod.uid().to_owned()));
        let pod = reported.map_or(pod, Arc::new);
        let demand = Demand::of(pod.spec());
        let is_mirror = statics::mirrored(&pod).is_some();
        let misfit = if is_mirror || self.was_admitted(&pod) { None } else { self.misfit(&pod, &demand) };
        let (entry, assignment) = Entry::new(pod.clone(), demand, misfit);
        self.entries.insert(pod.uid().to_owned(), entry);
        // A mirror only takes up the room of its static pod.
        if !is_mirror {
            self.workers.spawn(pod::run(self.context.clone(), assignment));
        }
    }

    /// Grants each resize that fits. One that is granted may make room for another.
    fn resize_all(&mut self) {
        while let Some(uid) = self.resizing.clone().into_iter().find(|uid| self.resize(uid).is_none()) {
            self.resizing.remove(&uid);
        }
    }

    /// Returns what the pod has to wait for, if anything.
    fn resize(&mut self, uid: &str) -> Option<Pending> {
        let (mut others, node) = (self.load(), self.nodes.get(&Key::global(&self.context.config.name)));
        let entry = self.entries.get_mut(uid)?;
        let pod = self.cache.get(&entry.key).filter(|pod| pod.uid() == uid && !conditions::pod_is_finished(pod))?;
        let (held, wanted) = (entry.demand.as_mut()?, Demand::of(pod.spec()));
        others.remove(held);
        let pending = resize::judge(&wanted, held, &others, &node.unwrap_or_default());
        let was = entry.pending.send_replace(pending.clone());
        if pending.is_none() {
            *held = wanted;
            entry.updates.send_replace(pod);
        } else if was != pending {
            entry.updates.send_modify(|_| {});
        }
        pending
    }

    fn load(&self) -> Load {
        let mut load = Load::default();
        for (uid, entry) in &self.entries {
            let live =
                self.cache.get(&entry.key).is_some_and(|now| now.uid() == uid && !conditions::pod_is_finished(&now));
            entry.demand.iter().filter(|_| live).for_each(|demand| load.add(demand));
        }
        load
    }

    fn was_admitted(&self, pod: &Pod) -> bool {
        pod.status.as_ref().is_some_and(|status| status.start_time.is_some())
            || self.context.layout.pod(pod.uid()).memory.exists()
    }

    /// A pod can name its node and so bypass the scheduler. It may ignore a cordon, but it must still fit.
    fn misfit(&self, pod: &Pod, demand: &Demand) -> Option<Misfit> {
        let node = self.nodes.get(&Key::global(&self.context.config.name))?;
        let load = self.load();
        misfits(pod.spec(), demand, &node, &load).into_iter().find(|misfit| match misfit {
            Misfit::Cordoned => false,
            Misfit::Taint { effect, .. } => effect == "NoExecute",
            _ => true,
        })
    }
}
