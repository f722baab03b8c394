//! The runner's half that every kind with pods of its own shares: finding, making and removing them, with events.

use std::sync::Arc;

use evenkeel_cluster::{Api, Cache, Change, Cluster, Error, Index, Key, Observer, Queue, Recorder, reference};
use futures::FutureExt;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::arrivals::{Arrivals, Listening};
use crate::ownership::{self, Owner};
use crate::pods;
use crate::runner::{self, itself, trigger};

pub(crate) struct Workloads<K> {
    pub(crate) owners: Cache<K>,
    pub(crate) pods: Cache<Pod>,
    /// By their controller's uid, which is empty for those that have none.
    families: Index<Pod>,
    pub(crate) api: Api,
    pub(crate) pod_api: Api,
    pub(crate) events: Recorder,
    /// Gets an owner's key when it or one of its pods changes.
    pub(crate) queue: Queue,
    pub(crate) arrivals: Arrivals,
    _triggers: ([Observer; 2], Listening),
}

impl<K: Owner> Workloads<K> {
    /// Waits until there is a `K`. Events are recorded in the name of `component`.
    pub(crate) async fn once_needed(cluster: &Cluster, arrivals: &Arrivals, component: &str) -> Self {
        let (owners, pods) = tokio::join!(runner::once_any::<K>(cluster), cluster.cache::<Pod>());
        arrivals.recall(cluster).await;
        let family =
            |pod: &Pod| Some(ownership::controller(&pod.metadata).map(|it| it.uid.clone()).unwrap_or_default());
        let families = Index::new(&pods, family);
        let (queue, known) = (Queue::default(), owners.clone());
        let concerned = move |change: &Change<Pod>| ownership::concerned(change, &known);
        let changes = [trigger(&owners, &queue, itself), trigger(&pods, &queue, concerned.clone())];
        let _triggers = (changes, arrivals.trigger(&queue, concerned));
        let (api, pod_api, events) = (cluster.api::<K>(), cluster.api::<Pod>(), cluster.recorder(component));
        Self { owners, pods, families, api, pod_api, events, queue, arrivals: arrivals.clone(), _triggers }
    }

    pub(crate) async fn get(&self, key: &Key) -> Result<Option<Arc<K>>, Error> {
        self.owners.settled().await?;
        Ok(self.owners.get(key))
    }

    /// The owner's pods among those that are `eligible`, or `None` if some had to be adopted or released first.
    /// One that isn't yet routed to is shown as not ready.
    ///
    /// Waiting for the cache to show our own creates and deletes is what keeps them from being repeated.
    pub(crate) async fn claim_pods(
        &self,
        owner: &K,
        eligible: impl Fn(&Pod) -> bool,
    ) -> Result<Option<Vec<Arc<Pod>>>, Error> {
        self.pods.settled().await?;
        // In this order, a pod that is adopted meanwhile isn't missed.
        let mut pods = self.families.get(&Key::of(owner.metadata()).namespace, "");
        pods.extend(self.controlled_by(owner));
        pods.retain(|pod| eligible(pod));
        let mut own = ownership::claim_among((&self.api, owner), (&self.pod_api, pods)).await?;
        own.iter_mut().for_each(|pods| self.arrivals.mask(pods));
        Ok(own)
    }

    pub(crate) fn controlled_by(&self, owner: &K) -> Vec<Arc<Pod>> {
        let namespace = Key::of(owner.metadata()).namespace;
        owner.metadata().uid.as_ref().map(|uid| self.families.get(&namespace, uid)).unwrap_or_default()
    }

    /// Batches double in size, so a template that is refused costs one request rather than hundreds.
    pub(crate) async fn create(&self, owner: &K, pods: Vec<&Pod>) -> Result<(), Error> {
        let mut made = 0;
        while made < pods.len() {
            let batch = pods.iter().skip(made).take(made + 1);
            runner::all(batch.map(|pod| self.create_one(owner, pod).boxed()).collect()).await?;
            made = 2 * made + 1;
        }
        Ok(())
    }

    async fn create_one(&self, owner: &K, pod: &Pod) -> Result<(), Error> {
        match self.pod_api.create(&Key::of(owner.metadata()).namespace, &json!(pod)).await {
            Ok(reply) => {
                let name = Key::of(&reply.metadata()?).name;
                self.events.normal(reference(owner), "SuccessfulCreate", format!("Created pod: {name}"));
                Ok(())
            }
            Err(error) if error.is_namespace_terminating() => Err(error),
            Err(error) => {
                self.events.warning(reference(owner), "FailedCreate", format!("Error creating: {error}"));
                Err(error)
            }
        }
    }

    pub(crate) async fn delete(&self, owner: &K, pods: &[&Pod]) -> Result<(), Error> {
        runner::all(pods.iter().map(|pod| self.delete_one(owner, pod).boxed()).collect()).await
    }

    async fn delete_one(&self, owner: &K, pod: &Pod) -> Result<(), Error> {
        let outcome = self.pod_api.delete(&pod.metadata, json!({})).await;
        let (about, name) = (reference(owner), pods::name(pod));
        match &outcome {
            Ok(()) => self.events.normal(about, "SuccessfulDelete", format!("Deleted pod: {name}")),
            Err(error) => self.events.warning(about, "FailedDelete", format!("Error deleting: {error}")),
        }
        outcome
    }
}

/// Plans take plain references.
pub(crate) fn borrowed<K>(objects: &[Arc<K>]) -> Vec<&K> {
    objects.iter().map(|object| &**object).collect()
}
