//! Keeps the number of pods that each ReplicaSet and ReplicationController asks for.

pub(crate) mod plan;
mod replacement;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use evenkeel_acknowledge::replacement::CONDITION;
use evenkeel_cluster::{Cache, Change, Cluster, Error, Key, conditions, now};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetSpec};
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition, ReplicationController};
use serde_json::json;

use self::plan::{Failure, Step};
use self::replacement::Roster;
use crate::arrivals::Arrivals;
use crate::ownership::{Owner, controller, is_deleting};
use crate::runner::{self, Outcome, trigger};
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

struct Controller<K> {
    sets: Workloads<K>,
    nodes: Cache<Node>,
}

pub(crate) async fn run<K: Replicated>(cluster: &Cluster, arrivals: &Arrivals) {
    let sets = Workloads::<K>::once_needed(cluster, arrivals, K::COMPONENT).await;
    let (nodes, known) = (cluster.cache::<Node>().await, sets.pods.clone());
    let _trigger = trigger(&nodes, &sets.queue, move |Change { old, new, .. }| {
        let reopened = old.as_deref().is_some_and(is_cordoned) && !new.as_deref().is_some_and(is_cordoned);
        let asked =
            reopened.then(|| known.list()).into_iter().flatten().filter(|it| replacement::request(it).is_some());
        asked.filter_map(|pod| Some(Key::new(pod.metadata.namespace.as_ref()?, &controller(&pod.metadata)?.name)))
    });
    let this = Controller { sets, nodes };
    runner::work(&this.sets.queue, &|key| this.reconcile(key).boxed()).await;
}

fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

impl<K: Replicated> Controller<K> {
    async fn reconcile(&self, key: Key) -> Outcome {
        let sets = &self.sets;
        let Some(owner) = sets.get(&key).await? else { return Ok(None) };
        let Some(own) = sets.claim_pods(&owner, pods::is_active).await? else { return Ok(None) };
        let set = owner.as_set();
        let roster = self.roster(&set, &own);
        let step = match roster.spare.is_empty() || is_deleting(&set.metadata) {
            true => plan::step(&set, &roster.staying, Timestamp::now()),
            false => Step::Delete(roster.spare.clone()),
        };
        let failure = match step {
            Step::Rest => None,
            Step::Create(count) => {
                let recruits = roster.recruits(&plan::new_pod(sets.api.kind(), &set), count);
                sets.create(&owner, recruits.iter().collect()).await.err().map(|error| ("FailedCreate", error))
            }
            Step::Delete(doomed) => sets.delete(&owner, &doomed).await.err().map(|error| ("FailedDelete", error)),
        };
        // Counted after acting, so a status of this generation includes every pod that the generation made.
        sets.pods.settled().await?;
        let mut own = sets.controlled_by(&owner);
        own.retain(|pod| pods::is_active(pod));
        sets.arrivals.mask(&mut own);
        let (time, roster) = (Timestamp::now(), self.roster(&set, &own));
        let shown = failure.as_ref().map(|(reason, error)| Failure { reason, message: error.to_string() });
        let status = plan::status(&set, &roster.counted(), shown, time);
        patch::status(&sets.api, &set.metadata, set.status.as_ref(), &status).await?;
        let refusal = conditions::find(&status.conditions, plan::FAILURE).and_then(|it| it.message.as_deref());
        for (pod, condition) in roster.news(refusal) {
            self.tell(pod, condition).await?;
        }
        let wake = plan::availability(&set, time).next_change(&borrowed(&own));
        failure.map_or(Ok(wake), |(_, error)| Err(error))
    }

    fn roster<'a>(&self, set: &ReplicaSet, pods: &'a [Arc<Pod>]) -> Roster<'a> {
        let replicas = usize::try_from(plan::replicas(set)).unwrap_or(0);
        let is_cordoned = |name: &str| self.nodes.get(&Key::global(name)).is_some_and(|node| is_cordoned(&node));
        Roster::new(&borrowed(pods), replicas, plan::availability(set, Timestamp::now()), &is_cordoned)
    }

    /// Sets or removes the condition that an eviction reads.
    async fn tell(&self, pod: &Pod, condition: Option<PodCondition>) -> Result<(), Error> {
        let mut list = replacement::request(pod).cloned().map(|old| vec![old]);
        let list = match condition {
            Some(condition) => {
                conditions::set(&mut list, condition, now());
                json!(list)
            }
            None => json!([{"type": CONDITION, "$patch": "delete"}]),
        };
        let patch = patch::unless_changed(&pod.metadata, json!({"status": {"conditions": list}}));
        self.sets.pod_api.patch_status(&Key::of(&pod.metadata), &patch).await.map(drop)
    }
}
