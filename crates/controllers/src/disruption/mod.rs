//! Keeps each PodDisruptionBudget's status, which the API server consults before an eviction.

mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::conditions::pod_is_ready;
use evenkeel_cluster::{
    Cache, Change, Cluster, Error, Key, Observer, Queue, Recorder, Typed, now, reference, selector,
};
use evenkeel_kinds::openshift::deployment_config;
use futures::FutureExt;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::arrivals::Arrivals;
use crate::ownership::{controller, is_deleting};
use crate::runner::{self, Outcome, itself, trigger};
use crate::scale::{Scalable, ScaleError};
use crate::workload::borrowed;
use crate::{patch, pods};

/// How soon a scale that couldn't be read is asked for again. Nothing announces that it can be.
const ASK_AGAIN: Duration = Duration::from_secs(30);

struct Controller<'a> {
    cluster: &'a Cluster,
    arrivals: &'a Arrivals,
    budgets: Cache<PodDisruptionBudget>,
    pods: Cache<Pod>,
    deployments: Cache<Deployment>,
    replica_sets: Cache<ReplicaSet>,
    stateful_sets: Cache<StatefulSet>,
    replication_controllers: Cache<ReplicationController>,
    events: Recorder,
    queue: Queue,
}

pub(crate) async fn run(cluster: &Cluster, arrivals: &Arrivals) {
    let this = Controller {
        cluster,
        arrivals,
        budgets: runner::once_any(cluster).await,
        pods: cluster.cache().await,
        deployments: cluster.cache().await,
        replica_sets: cluster.cache().await,
        stateful_sets: cluster.cache().await,
        replication_controllers: cluster.cache().await,
        events: cluster.recorder("controllermanager"),
        queue: Queue::default(),
    };
    arrivals.recall(cluster).await;
    let budgets = this.budgets.clone();
    let of_pod = move |change: &Change<Pod>| concerned(change, &budgets);
    let _arrivals = arrivals.trigger(&this.queue, of_pod.clone());
    let _triggers = [
        trigger(&this.budgets, &this.queue, itself),
        trigger(&this.pods, &this.queue, of_pod),
        this.follow_specs(&this.deployments),
        this.follow_specs(&this.replica_sets),
        this.follow_specs(&this.stateful_sets),
        this.follow_specs(&this.replication_controllers),
    ];
    runner::work(&this.queue, &|key| this.reconcile(key).boxed()).await;
}

fn selects(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    budget.spec.as_ref().and_then(|spec| spec.selector.as_ref()).is_some_and(|it| selector::matches(it, &pod.metadata))
}

fn concerned(change: &Change<Pod>, budgets: &Cache<PodDisruptionBudget>) -> Vec<Key> {
    fn essence(pod: &Pod) -> impl PartialEq {
        let meta = &pod.metadata;
        (pod_is_ready(pod), is_deleting(meta), &meta.uid, &meta.labels, &meta.owner_references)
    }
    if change.old.as_deref().map(essence) == change.new.as_deref().map(essence) {
        return Vec::new();
    }
    let budgets = budgets.in_namespace(&change.key.namespace);
    let selecting = budgets.iter().filter(|budget| change.versions().any(|pod| selects(budget, pod)));
    selecting.map(|budget| Key::of(&budget.metadata)).collect()
}

fn cached<K: Typed>(cache: &Cache<K>, namespace: &str, owner: &OwnerReference) -> Option<Arc<K>> {
    cache.get(&Key::new(namespace, &owner.name)).filter(|it| it.metadata().uid.as_ref() == Some(&owner.uid))
}

impl Controller<'_> {
    /// A workload's size matters even where no pod follows it, as under a full quota.
    fn follow_specs<K: Typed>(&self, cache: &Cache<K>) -> Observer {
        let budgets = self.budgets.clone();
        trigger(cache, &self.queue, move |Change { key, old, new }| {
            let [old, new] = [old, new].map(|it| it.as_ref().map(|it| it.metadata().generation));
            let budgets = if old == new { Vec::new() } else { budgets.in_namespace(&key.namespace) };
            budgets.into_iter().filter(|it| plan::needs_scale(it)).map(|it| Key::of(&it.metadata))
        })
    }

    async fn reconcile(&self, key: Key) -> Outcome {
        self.budgets.settled().await?;
        let Some(budget) = self.budgets.get(&key) else { return Ok(None) };
        let mut pods = self.pods.in_namespace(&key.namespace);
        pods.retain(|pod| selects(&budget, pod));
        self.arrivals.mask(&mut pods);
        let pods = borrowed(&pods);
        let scale = if plan::needs_scale(&budget) { self.total_scale(&key.namespace, &pods).await } else { Ok(0) };
        let plan = match scale {
            Ok(scale) => plan::plan(&budget, &pods, scale, now()),
            Err(error) => {
                self.events.warning(reference(&*budget), "CalculateExpectedPodCountFailed", error.to_string());
                self.write(&budget, &plan::fail_safe(&budget, error.to_string(), now())).await?;
                return Ok(Some(ASK_AGAIN));
            }
        };
        if budget.status.as_ref() != Some(&plan.status) {
            self.write(&budget, &plan.status).await?;
            self.remark(&budget, &pods, &plan.survivors);
        }
        Ok(plan.wake)
    }

    async fn write(&self, budget: &PodDisruptionBudget, status: &PodDisruptionBudgetStatus) -> Result<(), Error> {
        patch::status(&self.cluster.api::<PodDisruptionBudget>(), &budget.metadata, budget.status.as_ref(), status)
            .await
    }

    fn remark(&self, budget: &PodDisruptionBudget, pods: &[&Pod], survivors: &[&Pod]) {
        if pods.is_empty() {
            self.events.normal(reference(budget), "NoPods", "The selector matches no pod");
        }
        if let Some(pod) = pods.iter().find(|pod| plan::needs_scale(budget) && controller(&pod.metadata).is_none()) {
            let message =
                format!("Pod {} has no controller, so only a number in minAvailable counts it", pods::name(pod));
            self.events.warning(reference(budget), "UnmanagedPods", message);
        }
        for pod in survivors {
            let message = format!("Budget {} allowed its eviction, but it wasn't deleted", Key::of(&budget.metadata));
            self.events.warning(reference(*pod), "NotDeleted", message);
        }
    }

    /// The sum of the sizes of the pods' workloads.
    async fn total_scale(&self, namespace: &str, pods: &[&Pod]) -> Result<i64, ScaleError> {
        let owners: BTreeMap<_, _> =
            pods.iter().filter_map(|pod| controller(&pod.metadata)).map(|it| (&it.uid, it)).collect();
        let mut sizes = BTreeMap::new();
        for owner in owners.into_values() {
            let config = self.config_above(namespace, owner);
            let owner = config.as_ref().unwrap_or(owner);
            let (uid, size) = match self.built_in_size(namespace, owner) {
                Some((uid, size)) => (uid, size.unwrap_or(1)),
                None => {
                    let key = Key::new(namespace, &owner.name);
                    let found = Scalable::read(self.cluster, &owner.api_version, &owner.kind, key).await?;
                    if found.scale.metadata.uid.as_ref() != Some(&owner.uid) {
                        return Err(ScaleError::Missing { kind: owner.kind.clone(), name: owner.name.clone() });
                    }
                    (owner.uid.clone(), found.wanted())
                }
            };
            sizes.insert(uid, i64::from(size));
        }
        Ok(sizes.values().sum())
    }

    /// All ReplicationControllers of a DeploymentConfig are one workload.
    fn config_above(&self, namespace: &str, owner: &OwnerReference) -> Option<OwnerReference> {
        let rollout = cached(&self.replication_controllers, namespace, owner)?;
        controller(&rollout.metadata).filter(|parent| parent.kind == deployment_config::KIND).cloned()
    }

    /// The uid and size of a workload that the caches know. All ReplicaSets of a Deployment are one workload.
    fn built_in_size(&self, namespace: &str, owner: &OwnerReference) -> Option<(String, Option<i32>)> {
        let size = if let Some(set) = cached(&self.replica_sets, namespace, owner) {
            if let Some(parent) = controller(&set.metadata)
                && let Some(deployment) = cached(&self.deployments, namespace, parent)
            {
                return Some((parent.uid.clone(), deployment.spec.as_ref()?.replicas));
            }
            set.spec.as_ref()?.replicas
        } else if let Some(set) = cached(&self.stateful_sets, namespace, owner) {
            set.spec.as_ref()?.replicas
        } else {
            cached(&self.replication_controllers, namespace, owner)?.spec.as_ref()?.replicas
        };
        Some((owner.uid.clone(), size))
    }
}
