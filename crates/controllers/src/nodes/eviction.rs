//! Deletes the pods that don't tolerate their node's `NoExecute` taints, or no longer do.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_cluster::{Cache, Cluster, Key, Queue, now, reference};
use evenkeel_placement::toleration;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use serde_json::json;
use tokio::time::Instant;

use super::{is_down, node_of, pods_on, taints_of};
use crate::memory::Memory;
use crate::ownership::is_deleting;
use crate::patch;
use crate::runner::{self, Outcome, trigger};

/// The administrator's word that a node is switched off, so that nobody need wait for it to end its pods.
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// Since when each pod has been living on a toleration that runs out. As upstream, a restart sets that clock back.
type Clocks = Memory<Option<Instant>>;

#[derive(Debug, PartialEq)]
enum Step<'a> {
    Wait(Duration),
    /// For the taint with this key.
    Evict(&'a str),
    Remove,
}

fn evicting(node: &Node) -> impl Iterator<Item = &Taint> {
    taints_of(node).iter().filter(|taint| taint.effect == "NoExecute")
}

fn is_out_of_service(node: &Node) -> bool {
    is_down(node) && taints_of(node).iter().any(|taint| taint.key == OUT_OF_SERVICE)
}

fn plan<'a>(pod: &Pod, node: &'a Node, endured: Duration) -> Option<Step<'a>> {
    if is_deleting(&pod.metadata) {
        return (is_out_of_service(node) && pod.metadata.deletion_grace_period_seconds != Some(0))
            .then_some(Step::Remove);
    }
    let spec = pod.spec.as_ref()?;
    let limit = |taint: &'a Taint| Some((toleration(spec, taint).map_or(Some(0), |it| it.toleration_seconds)?, taint));
    let (seconds, taint) = evicting(node).filter_map(limit).min_by_key(|(seconds, _)| *seconds)?;
    let left = Duration::from_secs(seconds.try_into().unwrap_or(0)).saturating_sub(endured);
    Some(if left.is_zero() { Step::Evict(&taint.key) } else { Step::Wait(left) })
}

pub(crate) async fn run(cluster: &Cluster) {
    let (nodes, pods) = tokio::join!(cluster.cache::<Node>(), cluster.cache::<Pod>());
    let (queue, clocks) = (Queue::default(), Arc::new(Clocks::default()));
    let (known_nodes, known_pods, kept) = (nodes.clone(), pods.clone(), clocks.clone());
    let threat = |node: &Node| (evicting(node).cloned().collect::<Vec<_>>(), is_out_of_service(node));
    let _triggers = [
        trigger(&nodes, &queue, move |change| {
            let [before, after] =
                [&change.old, &change.new].map(|node| node.as_deref().map(threat).unwrap_or_default());
            let pods = (before != after).then(|| pods_on(&known_pods, &change.key));
            pods.into_iter().flatten().map(|pod| Key::of(&pod.metadata)).collect::<Vec<_>>()
        }),
        trigger(&pods, &queue, move |change| {
            if change.new.is_none() {
                kept.forget(&change.key);
            }
            let node = known_nodes.get(&node_of(change.new.as_deref()?)?)?;
            (threat(&node) != Default::default()).then(|| change.key.clone())
        }),
    ];
    runner::work(&queue, &|key| reconcile(cluster, &nodes, &pods, &clocks, key).boxed()).await;
}

async fn reconcile(cluster: &Cluster, nodes: &Cache<Node>, pods: &Cache<Pod>, clocks: &Clocks, key: Key) -> Outcome {
    pods.settled().await?;
    let Some(pod) = pods.get(&key) else { return Ok(None) };
    let node = node_of(&pod).and_then(|name| nodes.get(&name)).unwrap_or_default();
    let endured = clocks.with(&pod.metadata, |since| since.get_or_insert_with(Instant::now).elapsed());
    let api = cluster.api::<Pod>();
    match plan(&pod, &node, endured) {
        None => clocks.forget(&key),
        Some(Step::Wait(left)) => return Ok(Some(left)),
        Some(Step::Evict(taint)) => {
            let why = format!("its node has the NoExecute taint {taint}");
            let mark = json!({
                "type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager", "message": why,
                "lastTransitionTime": now(),
            });
            api.patch_status(&key, &json!({"metadata": {"uid": pod.metadata.uid}, "status": {"conditions": [mark]}}))
                .await?;
            api.delete(&pod.metadata, json!({})).await?;
            let events = cluster.recorder("taint-eviction-controller");
            events.normal(reference(&*pod), "TaintManagerEviction", format!("Deleting the pod: {why}"));
        }
        Some(Step::Remove) => {
            if !pod_is_finished(&pod) {
                let failed = patch::unless_changed(&pod.metadata, json!({"status": {"phase": "Failed"}}));
                api.patch_status(&key, &failed).await?;
            }
            api.delete(&pod.metadata, json!({"gracePeriodSeconds": 0})).await?;
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, from};

    fn node(ready: &str, taints: &[(&str, &str)]) -> Node {
        let taints: Vec<_> = taints.iter().map(|(key, effect)| json!({"key": key, "effect": effect})).collect();
        from(json!({"spec": {"taints": taints}, "status": {"conditions": [{"type": "Ready", "status": ready}]}}))
    }

    #[test]
    fn the_shortest_toleration_decides() {
        let node = node("True", &[("a", "NoExecute"), ("b", "NoExecute"), ("c", "NoSchedule")]);
        let wait = |seconds| Some(Step::Wait(Duration::from_secs(seconds)));
        let cases = [
            (&[][..], Some(Step::Evict("a"))),
            (&[("a", None)], Some(Step::Evict("b"))),
            (&[("", None)], None),
            (&[("a", None), ("b", Some(30))], wait(20)),
            (&[("a", Some(15)), ("", Some(i64::MAX))], wait(5)),
            (&[("a", Some(300)), ("b", Some(10))], Some(Step::Evict("b"))),
            (&[("", Some(-1))], Some(Step::Evict("a"))),
        ];
        for (tolerations, expected) in cases {
            let each = tolerations
                .iter()
                .map(|(key, time)| json!({"key": key, "operator": "Exists", "tolerationSeconds": time}));
            let pod = from(json!({"spec": {"containers": [], "tolerations": each.collect::<Vec<_>>()}}));
            assert_eq!(plan(&pod, &node, Duration::from_secs(10)), expected, "{tolerations:?}");
        }
    }

    #[test]
    fn a_deleted_pod_is_removed_only_from_a_node_that_is_down_and_out_of_service() {
        for (ready, taint, grace, expected) in [
            ("Unknown", OUT_OF_SERVICE, 30, Some(Step::Remove)),
            ("Unknown", OUT_OF_SERVICE, 0, None),
            ("True", OUT_OF_SERVICE, 30, None),
            ("Unknown", "other", 30, None),
        ] {
            let pod = from(json!({"metadata": {"deletionTimestamp": at(1), "deletionGracePeriodSeconds": grace}}));
            assert_eq!(plan(&pod, &node(ready, &[(taint, "NoExecute")]), Duration::ZERO), expected, "{ready} {taint}");
        }
    }
}
