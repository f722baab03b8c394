//! Shows in each ResourceQuota's status what is in use. The API server enforces quotas without it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cache, Change, Cluster, Error, Key, Object, Queue, Typed, now};
use evenkeel_kinds::core::quota::{Charge, collection_of};
use evenkeel_kinds::json::Json;
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, ResourceQuota, Service};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::runner::{self, Outcome, itself, trigger};
use crate::{discovery, patch};

/// Joins the changes of many objects into one count.
const SETTLE: Duration = Duration::from_millis(100);
/// How long to wait for a kind's objects, and how soon to look again for a kind that isn't served.
const PATIENCE: Duration = Duration::from_secs(30);

/// Gives the charges of one collection's objects in a namespace. It watches them for as long as it lives.
type Source = Arc<dyn Fn(&str) -> Vec<Charge> + Send + Sync>;

struct Controller<'a> {
    cluster: &'a Cluster,
    quotas: Cache<ResourceQuota>,
    queue: Queue,
    /// Only for the collections that some quota counts.
    sources: Mutex<HashMap<String, Source>>,
}

pub(crate) async fn run(cluster: &Cluster) {
    let this =
        Controller { cluster, quotas: cluster.cache().await, queue: Queue::default(), sources: Mutex::default() };
    let _trigger = trigger(&this.quotas, &this.queue, itself);
    runner::work(&this.queue, &|key| this.reconcile(key).boxed()).await;
}

fn collections(quota: &ResourceQuota) -> impl Iterator<Item = &str> {
    quota.spec.iter().flat_map(|spec| spec.hard.iter().flatten()).filter_map(|(name, _)| collection_of(name))
}

impl Controller<'_> {
    /// A key without a name stands for every quota of its namespace.
    async fn reconcile(&self, key: Key) -> Outcome {
        if key.name.is_empty() {
            self.quotas.in_namespace(&key.namespace).iter().for_each(|quota| self.queue.add(Key::of(&quota.metadata)));
            return Ok(None);
        }
        let Some(quota) = self.quotas.get(&key) else {
            let all = self.quotas.list();
            self.sources.lock().retain(|name, _| all.iter().flat_map(|it| collections(it)).any(|used| used == name));
            return Ok(None);
        };
        let (mut charges, mut again, now) = (HashMap::new(), None, now());
        for collection in collections(&quota) {
            if !charges.contains_key(collection) {
                let source = self.source(collection).await?;
                again = again.or(source.is_none().then_some(PATIENCE));
                charges.insert(collection, source.map(|source| source(&key.namespace)).unwrap_or_default());
            }
        }
        let (stored, status) = (json!(quota.status), plan(&json!(quota.spec), &charges, now));
        if ["hard", "used"].iter().any(|list| stored[list] != status[list]) {
            let patch = patch::unless_changed(&quota.metadata, json!({"status": patch::between(&stored, &status)}));
            self.cluster.api::<ResourceQuota>().merge_status(&key, &patch).await?;
        }
        let ends = charges.values().flatten().filter_map(|charge| runner::time_left(charge.until?, 0, now));
        Ok(ends.chain(again).min())
    }

    /// `None` while the collection isn't served.
    async fn source(&self, collection: &str) -> Result<Option<Source>, Error> {
        if let Some(source) = self.sources.lock().get(collection) {
            return Ok(Some(source.clone()));
        }
        let source = match collection {
            "pods" => self.itemize::<Pod>(pod_cost_may_differ).await,
            "services" => self.itemize::<Service>(|old, new| old.spec != new.spec).await,
            "persistentvolumeclaims" => self.itemize::<PersistentVolumeClaim>(|_, _| true).await,
            _ => {
                let (plural, group) = collection.split_once('.').unwrap_or((collection, ""));
                let mut kinds =
                    discovery::discover(self.cluster, &["list", "watch", "delete"]).await?.kinds.into_iter();
                let Some(kind) = kinds.find(|it| it.namespaced && it.plural == plural && it.group() == group) else {
                    return Ok(None);
                };
                let Ok(cache) = tokio::time::timeout(PATIENCE, self.cluster.metadata(kind)).await else {
                    return Ok(None);
                };
                self.follow(cache, |_, _| false, |_| Charge::default())
            }
        };
        Ok(Some(self.sources.lock().entry(collection.to_owned()).or_insert(source).clone()))
    }

    async fn itemize<K: Typed + Serialize>(&self, differ: fn(&K, &K) -> bool) -> Source {
        self.follow(self.cluster.cache().await, differ, |object| Charge::of(K::URL_PATH_SEGMENT, &json!(object)))
    }

    fn follow<K: Object>(&self, cache: Cache<K>, differ: fn(&K, &K) -> bool, charge: fn(&K) -> Charge) -> Source {
        let queue = self.queue.clone();
        let observer = cache.on_change(move |Change { key, old, new }| {
            if old.as_ref().zip(new.as_ref()).is_none_or(|(old, new)| differ(old, new)) {
                queue.add_after(Key::new(&key.namespace, ""), SETTLE);
            }
        });
        Arc::new(move |namespace| {
            let _kept = &observer;
            cache.in_namespace(namespace).iter().map(|object| charge(object)).collect()
        })
    }
}

/// A change of spec, and a deletion, each begin a generation.
fn pod_cost_may_differ(old: &Pod, new: &Pod) -> bool {
    let essence = |pod: &Pod| {
        let metadata = &pod.metadata;
        (
            metadata.uid.clone(),
            metadata.generation,
            metadata.deletion_grace_period_seconds,
            evenkeel_cluster::conditions::pod_is_finished(pod),
        )
    };
    essence(old) != essence(new)
}

/// The status of the quota with this spec. `charges` has the namespace's objects, by collection.
fn plan(spec: &Value, charges: &HashMap<&str, Vec<Charge>>, now: Timestamp) -> Value {
    let mut status = json!({});
    status.copy_from(spec, "hard");
    for (name, _) in spec["hard"].entries() {
        let Some(charges) = collection_of(name).and_then(|collection| charges.get(collection)) else { continue };
        let amounts = charges.iter().filter(|charge| charge.is_within(spec)).map(|charge| charge.amount(name, now));
        status["used"].set(name, amounts.reduce(|sum, more| sum + more).unwrap_or_default().to_string());
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn only_live_pods_in_scope_use_a_quota() {
        let pod = |memory: &str, phase: &str, deleted: Option<i64>| {
            let resources = if memory.is_empty() { json!({}) } else { json!({"requests": {"memory": memory}}) };
            let metadata = json!({"deletionTimestamp": deleted.map(at), "deletionGracePeriodSeconds": 30});
            Charge::of(
                "pods",
                &json!({"metadata": metadata, "spec": {"containers": [{"resources": resources}]}, "status": {"phase": phase}}),
            )
        };
        let pods = vec![
            pod("1Gi", "Running", None),
            pod("512Mi", "Running", Some(90)),
            pod("4Gi", "Running", Some(60)),
            pod("8Gi", "Succeeded", None),
            pod("", "Running", None),
        ];
        let charges = HashMap::from([("pods", pods), ("secrets", vec![Charge::default()])]);
        for (spec, used) in [
            (
                json!({"hard": {"pods": "9", "count/pods": "9", "memory": "9Gi"}}),
                json!({"pods": "3", "count/pods": "5", "memory": "1536Mi"}),
            ),
            (json!({"hard": {"pods": "9"}, "scopes": ["BestEffort"]}), json!({"pods": "1"})),
            (
                json!({"hard": {"secrets": "9", "limits.cpu": "1", "example.com/x": "1"}}),
                json!({"secrets": "1", "limits.cpu": "0"}),
            ),
        ] {
            assert_eq!(plan(&spec, &charges, at(100)), json!({"hard": spec["hard"], "used": used}));
        }
    }
}
