//! Keeps the number of pods that each ReplicaSet and ReplicationController asks for.

pub(crate) mod plan;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use evenkeel_cluster::{Cluster, Key};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetSpec};
use k8s_openapi::api::core::v1::ReplicationController;
use serde_json::json;

use self::plan::{Failure, Step};
use crate::ownership::{Owner, controls};
use crate::runner::{self, Outcome};
use crate::workload::{Workloads, borrowed};
use crate::{patch, pods};

/// A kind that is a ReplicaSet in all but name. Its status has the same form.
pub(crate) trait Replicated: Owner {
    const COMPONENT: &str;

    fn as_set(&self) -> Cow<'_, ReplicaSet>;
}

impl Replicated for ReplicaSet {
    const COMPONENT: &str = "replicaset-controller";

    fn as_set(&self) -> Cow<'_, ReplicaSet> {
        Cow::Borrowed(self)
    }
}

impl Replicated for ReplicationController {
    const COMPONENT: &str = "replication-controller";

    fn as_set(&self) -> Cow<'_, ReplicaSet> {
        let spec = self.spec.as_ref().map(|spec| ReplicaSetSpec {
            replicas: spec.replicas,
            min_ready_seconds: spec.min_ready_seconds,
            selector: self.selector().unwrap_or_default().into_owned(),
            template: spec.template.clone(),
        });
        let status = serde_json::from_value(json!(self.status)).unwrap_or_default();
        Cow::Owned(ReplicaSet { metadata: self.metadata.clone(), spec, status })
    }
}

pub(crate) async fn run<K: Replicated>(cluster: &Cluster) {
    let sets = Workloads::<K>::once_needed(cluster, K::COMPONENT).await;
    runner::work(&sets.queue, &|key| reconcile(&sets, key).boxed()).await;
}

async fn reconcile<K: Replicated>(sets: &Workloads<K>, key: Key) -> Outcome {
    let Some(owner) = sets.get(&key).await? else { return Ok(None) };
    let Some(own) = sets.claim_pods(&owner, pods::is_active).await? else { return Ok(None) };
    let set = owner.as_set();
    let failure = match plan::step(&set, &borrowed(&own), Timestamp::now()) {
        Step::Rest => None,
        Step::Create(count) => {
            let pod = plan::new_pod(sets.api.kind(), &set);
            sets.create(&owner, vec![&pod; count]).await.err().map(|error| ("FailedCreate", error))
        }
        Step::Delete(doomed) => sets.delete(&owner, &doomed).await.err().map(|error| ("FailedDelete", error)),
    };
    // Counted after acting, so a status of this generation includes every pod that the generation made.
    sets.pods.settled().await?;
    let mut own = sets.pods.in_namespace(&key.namespace);
    own.retain(|pod| controls(&set.metadata, &pod.metadata) && pods::is_active(pod));
    let shown = failure.as_ref().map(|(reason, error)| Failure { reason, message: error.to_string() });
    let (status, wake) = plan::status(&set, &borrowed(&own), shown, Timestamp::now());
    patch::status(&sets.api, &set.metadata, set.status.as_ref(), &status).await?;
    failure.map_or(Ok(wake), |(_, error)| Err(error))
}
