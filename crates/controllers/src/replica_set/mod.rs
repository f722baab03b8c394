//! Keeps the number of pods that each ReplicaSet asks for.

pub(crate) mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use evenkeel_cluster::{Api, Cache, Cluster, Error, Key, Queue, Recorder, reference};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use self::plan::{Failure, Step};
use crate::runner::{self, Outcome, itself, trigger};
use crate::{ownership, patch};

struct Controller {
    sets: Cache<ReplicaSet>,
    pods: Cache<Pod>,
    set_api: Api,
    pod_api: Api,
    events: Recorder,
}

pub(crate) async fn run(cluster: &Cluster) {
    let (sets, pods) = tokio::join!(cluster.cache::<ReplicaSet>(), cluster.cache::<Pod>());
    let queue = Queue::default();
    let owners = sets.clone();
    let _triggers = [
        trigger(&sets, &queue, itself),
        trigger(&pods, &queue, move |change| {
            ownership::concerned(change, &owners, |set| Some(&set.spec.as_ref()?.selector))
        }),
    ];
    let (set_api, pod_api) = (cluster.api::<ReplicaSet>(), cluster.api::<Pod>());
    let controller = Controller { sets, pods, set_api, pod_api, events: cluster.recorder("replicaset-controller") };
    runner::work(&queue, &|key| controller.reconcile(key).boxed()).await;
}

impl Controller {
    async fn reconcile(&self, key: Key) -> Outcome {
        self.sets.settled().await?;
        let Some(set) = self.sets.get(&key) else { return Ok(None) };
        let Some(spec) = &set.spec else { return Ok(None) };
        let pods = self.active_pods(&key).await?;
        let candidates = pods.iter().map(|pod| &pod.metadata).collect();
        if !ownership::claim_all((&self.set_api, &set.metadata), &spec.selector, (&self.pod_api, candidates)).await? {
            return Ok(None);
        }
        let failure = match plan::step(&set, &owned(&set, &pods), Timestamp::now()) {
            Step::Rest => None,
            Step::Create(count) => self.create(&set, count).await.err().map(|error| ("FailedCreate", error)),
            Step::Delete(doomed) => self.delete(&set, &doomed).await.err().map(|error| ("FailedDelete", error)),
        };
        // Counted after acting, so a status of this generation includes every pod that the generation made.
        let pods = self.active_pods(&key).await?;
        let shown = failure.as_ref().map(|(reason, error)| Failure { reason, message: error.to_string() });
        let (status, wake) = plan::status(&set, &owned(&set, &pods), shown, Timestamp::now());
        if set.status.as_ref() != Some(&status) {
            let patch = json!({"status": patch::between(&json!(set.status), &json!(status))});
            self.set_api.merge_status(&key, &patch::unless_changed(&set.metadata, patch)).await?;
        }
        failure.map_or(Ok(wake), |(_, error)| Err(error))
    }

    /// Waiting for the cache to show our own creates and deletes is what keeps them from being repeated.
    async fn active_pods(&self, key: &Key) -> Result<Vec<Arc<Pod>>, Error> {
        self.pods.settled().await?;
        let mut pods = self.pods.in_namespace(&key.namespace);
        pods.retain(|pod| plan::is_active(pod));
        Ok(pods)
    }

    /// Batches double in size, so a template that is refused costs one request rather than hundreds.
    async fn create(&self, set: &ReplicaSet, count: usize) -> Result<(), Error> {
        let pod = plan::new_pod(set);
        let mut made = 0;
        while made < count {
            let batch = (made + 1).min(count - made);
            runner::all((0..batch).map(|_| self.create_one(set, &pod).boxed()).collect()).await?;
            made += batch;
        }
        Ok(())
    }

    async fn create_one(&self, set: &ReplicaSet, pod: &Value) -> Result<(), Error> {
        match self.pod_api.create(&Key::of(&set.metadata).namespace, pod).await {
            Ok(reply) => {
                let name = Key::of(&reply.metadata()?).name;
                self.events.normal(reference(set), "SuccessfulCreate", format!("Created pod: {name}"));
                Ok(())
            }
            Err(error) if error.is_namespace_terminating() => Err(error),
            Err(error) => {
                self.events.warning(reference(set), "FailedCreate", format!("Error creating: {error}"));
                Err(error)
            }
        }
    }

    async fn delete(&self, set: &ReplicaSet, pods: &[&Pod]) -> Result<(), Error> {
        runner::all(pods.iter().map(|pod| self.delete_one(set, pod).boxed()).collect()).await
    }

    async fn delete_one(&self, set: &ReplicaSet, pod: &Pod) -> Result<(), Error> {
        let outcome = self.pod_api.delete(&pod.metadata, json!({})).await;
        let name = Key::of(&pod.metadata).name;
        match &outcome {
            Ok(()) => self.events.normal(reference(set), "SuccessfulDelete", format!("Deleted pod: {name}")),
            Err(error) => self.events.warning(reference(set), "FailedDelete", format!("Error deleting: {error}")),
        }
        outcome
    }
}

fn owned<'a>(set: &ReplicaSet, pods: &'a [Arc<Pod>]) -> Vec<&'a Pod> {
    pods.iter().map(|pod| &**pod).filter(|pod| ownership::controls(&set.metadata, &pod.metadata)).collect()
}
