//! Tidies what nobody else would: too many finished pods, deleted pods that no node will ever confirm, and the marks
//! of disruptions that never came.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::conditions::{self, pod_is_finished};
use evenkeel_cluster::{Api, Cache, Change, Cluster, Key, Queue, now};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::json;

use crate::ownership::is_deleting;
use crate::runner::{self, Outcome, time_left, trigger};
use crate::{patch, pods};

/// Each finished pod costs memory in every cache, and its logs cost disk.
const FINISHED_PODS: usize = 1000;
const DISRUPTION: &str = "DisruptionTarget";
/// A pod that was marked for disruption is deleted within this time, or not at all.
const DISRUPTION_SECONDS: i32 = 120;

/// The finished pods, in the order of removal: evicted ones, then the oldest.
#[derive(Default)]
struct Finished(BTreeSet<Rank>);

type Rank = (bool, Option<Timestamp>, Key);

fn rank(pod: &Pod) -> Option<Rank> {
    let was_evicted = pod.status.as_ref()?.reason.as_deref() == Some("Evicted");
    let created = pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
    (pod_is_finished(pod) && !is_deleting(&pod.metadata)).then(|| (!was_evicted, created, Key::of(&pod.metadata)))
}

impl Finished {
    fn apply(&mut self, change: &Change<Pod>) {
        if let Some(old) = change.old.as_deref().and_then(rank) {
            self.0.remove(&old);
        }
        self.0.extend(change.new.as_deref().and_then(rank));
    }

    fn surplus(&self, limit: usize) -> Vec<Key> {
        self.0.iter().take(self.0.len().saturating_sub(limit).min(pods::BURST)).map(|(.., key)| key.clone()).collect()
    }
}

#[derive(Debug, PartialEq)]
enum Chore {
    /// It was deleted before it had a node, and a finalizer may wait for its end.
    Fail,
    Unmark,
    Wait(Duration),
}

fn chore(pod: &Pod, now: Timestamp) -> Option<Chore> {
    if pods::is_terminating(pod) {
        return pods::node(pod).is_none().then_some(Chore::Fail);
    }
    let mark = conditions::find(&pod.status.as_ref()?.conditions, DISRUPTION)?;
    let is_pending = mark.status == "True" && mark.reason.as_deref() != Some("TerminationByKubelet");
    let since = mark.last_transition_time.as_ref().filter(|_| is_pending && pods::is_active(pod))?;
    Some(time_left(since.0, DISRUPTION_SECONDS, now).map_or(Chore::Unmark, Chore::Wait))
}

pub(crate) async fn run(cluster: &Cluster) {
    let (pods, api, queue) = (cluster.cache::<Pod>().await, cluster.api::<Pod>(), Queue::default());
    let finished = Arc::new(Mutex::new(Finished::default()));
    let tracked = finished.clone();
    let _trigger = trigger(&pods, &queue, move |change| {
        let mut finished = tracked.lock();
        finished.apply(change);
        let own = change.new.as_deref().and_then(|pod| chore(pod, Timestamp::MIN)).map(|_| change.key.clone());
        own.into_iter().chain((finished.0.len() > FINISHED_PODS).then(Key::default))
    });
    // The key without a name stands for all finished pods.
    let reconcile = |key: Key| match key.name.as_str() {
        "" => trim(&api, &pods, &finished).boxed(),
        _ => tidy(&api, &pods, key).boxed(),
    };
    runner::work(&queue, &reconcile).await;
}

async fn trim(api: &Api, pods: &Cache<Pod>, finished: &Mutex<Finished>) -> Outcome {
    let surplus = finished.lock().surplus(FINISHED_PODS);
    let doomed: Vec<_> = surplus.iter().filter_map(|key| pods.get(key)).filter(|pod| pod_is_finished(pod)).collect();
    runner::all(doomed.iter().map(|pod| api.delete(&pod.metadata, json!({})).boxed()).collect()).await?;
    Ok(None)
}

async fn tidy(api: &Api, pods: &Cache<Pod>, key: Key) -> Outcome {
    let Some(pod) = pods.get(&key) else { return Ok(None) };
    let cleared =
        || json!({"type": DISRUPTION, "status": "False", "reason": null, "message": null, "lastTransitionTime": now()});
    let status = match chore(&pod, Timestamp::now()) {
        None => return Ok(None),
        Some(Chore::Wait(wait)) => return Ok(Some(wait)),
        Some(Chore::Unmark) => json!({"conditions": [cleared()]}),
        Some(Chore::Fail) => json!({"phase": "Failed"}),
    };
    api.patch_status(&key, &patch::unless_changed(&pod.metadata, json!({"status": status}))).await?;
    if is_deleting(&pod.metadata) {
        api.delete(&pod.metadata, json!({"gracePeriodSeconds": 0})).await?;
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, from};

    #[test]
    fn evicted_pods_go_first_and_then_the_oldest() {
        let pod = |name: &str, created: i64, phase: &str, reason: &str| {
            let metadata = json!({"name": name, "creationTimestamp": at(created)});
            Some(from(json!({"metadata": metadata, "status": {"phase": phase, "reason": reason}})))
        };
        let mut finished = Finished::default();
        for (old, new) in [
            (None, pod("new", 4, "Succeeded", "")),
            (None, pod("old", 2, "Failed", "")),
            (None, pod("evicted", 5, "Failed", "Evicted")),
            (None, pod("running", 1, "Running", "")),
            (None, pod("gone", 1, "Failed", "")),
            (pod("gone", 1, "Failed", ""), None),
        ] {
            finished.apply(&Change { key: Key::default(), old, new });
        }
        assert_eq!(finished.surplus(1), ["evicted", "old"].map(Key::global));
        assert_eq!(finished.surplus(3), []);
    }

    #[test]
    fn chores() {
        for (node, deleted, marked, expected) in [
            (None, Some(at(1)), None, Some(Chore::Fail)),
            (Some("a"), Some(at(1)), Some(("EvictionByEvictionAPI", 0)), None),
            (Some("a"), None, Some(("EvictionByEvictionAPI", 0)), Some(Chore::Unmark)),
            (Some("a"), None, Some(("EvictionByEvictionAPI", 90)), Some(Chore::Wait(Duration::from_secs(10)))),
            (Some("a"), None, Some(("TerminationByKubelet", 0)), None),
            (None, None, None, None),
        ] {
            let conditions = marked.map(|(reason, since)| {
                json!([{"type": DISRUPTION, "status": "True", "reason": reason, "lastTransitionTime": at(since)}])
            });
            let (metadata, status) = (json!({"deletionTimestamp": deleted}), json!({"conditions": conditions}));
            let pod = from(json!({"metadata": metadata, "spec": {"nodeName": node}, "status": status}));
            assert_eq!(chore(&pod, at(200)), expected, "{marked:?}");
        }
    }
}
