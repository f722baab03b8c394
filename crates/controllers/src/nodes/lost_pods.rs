//! Removes pods that are bound to a node that doesn't exist, since no node will ever confirm their end.

use std::time::Duration;

use evenkeel_cluster::conditions::{self, Condition, pod_is_finished};
use evenkeel_cluster::{Cache, Cluster, Key, Queue, now, selector};
use evenkeel_kinds::core::JOINED_WITH;
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};
use serde_json::{Value, json};

use super::{node_of, pods_on};
use crate::patch;
use crate::runner::{self, Outcome};

/// Time for a node that was deleted to register again, and keep its pods. One that had joined can't.
const GRACE: Duration = Duration::from_secs(40);

pub(crate) async fn run(cluster: &Cluster) {
    let (nodes, pods) = tokio::join!(cluster.cache::<Node>(), cluster.cache::<Pod>());
    let queue = Queue::default();
    let (from_nodes, from_pods, known) = (queue.clone(), queue.clone(), nodes.clone());
    let _triggers = [
        nodes.on_change(move |change| {
            if change.new.is_none() {
                let had_joined =
                    change.versions().any(|node| selector::annotation(&node.metadata, JOINED_WITH).is_some());
                from_nodes.add_after(change.key.clone(), if had_joined { Duration::ZERO } else { GRACE });
            }
        }),
        pods.on_change(move |change| {
            if let Some(node) = change.new.as_deref().and_then(node_of).filter(|node| known.get(node).is_none()) {
                from_pods.add_after(node, GRACE);
            }
        }),
    ];
    runner::work(&queue, &|node| reconcile(cluster, &pods, node).boxed()).await;
}

async fn reconcile(cluster: &Cluster, pods: &Cache<Pod>, node: Key) -> Outcome {
    if cluster.api::<Node>().metadata_only().get(&node).await?.is_some() {
        return Ok(None);
    }
    let api = cluster.api::<Pod>();
    for pod in pods_on(pods, &node) {
        if let Some(patch) = fail(&pod, now()) {
            api.merge_status(&Key::of(&pod.metadata), &patch).await?;
        }
        api.delete(&pod.metadata, json!({"gracePeriodSeconds": 0})).await?;
    }
    Ok(None)
}

/// Marks the pod as failed, for whatever holds it by a finalizer.
fn fail(pod: &Pod, now: Timestamp) -> Option<Value> {
    let mut list = pod.status.as_ref().and_then(|status| status.conditions.clone());
    conditions::set(
        &mut list,
        PodCondition::new("DisruptionTarget", true, "DeletionByPodGC", "its node does not exist"),
        now,
    );
    let patch = json!({"status": {"phase": "Failed", "conditions": list}});
    (!pod_is_finished(pod)).then(|| patch::unless_changed(&pod.metadata, patch))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, from};

    #[test]
    fn only_an_unfinished_pod_is_failed() {
        let outcome = |phase: &str| fail(&from(json!({"status": {"phase": phase}})), at(1));
        assert_eq!(outcome("Running").unwrap()["status"]["phase"], "Failed");
        assert_eq!(outcome("Succeeded"), None);
    }
}
