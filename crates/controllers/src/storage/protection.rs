//! Lets a deleted claim, volume or VolumeAttributesClass go once nothing uses it.
//!
//! Only metadata is watched. What uses an object is read live, and only while that object is being deleted.

use evenkeel_cluster::{Cache, Change, Cluster, Error, Key, Kind, Metadata, Queue};
use evenkeel_kinds::core::storage::protection_finalizer;
use evenkeel_kinds::json::Json;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::VolumeAttributesClass;
use serde_json::{Value, json};

use crate::ownership::is_deleting;
use crate::patch;
use crate::runner::{self, Outcome, itself, trigger};

/// Whether the second object uses the first.
type Uses = fn(&Value, &Value) -> bool;

pub(crate) async fn run(cluster: &Cluster) {
    let (claims, volumes) = (Kind::of::<PersistentVolumeClaim>(), Kind::of::<PersistentVolume>());
    tokio::join!(
        protect(cluster, claims.clone(), vec![Kind::of::<Pod>()], pod_uses_claim),
        protect(cluster, volumes.clone(), Vec::new(), |_, _| false),
        protect(cluster, Kind::of::<VolumeAttributesClass>(), vec![claims, volumes], has_class),
    );
}

async fn protect(cluster: &Cluster, kind: Kind, users: Vec<Kind>, uses: Uses) {
    let (cache, queue) = (cluster.metadata(kind.clone()).await, Queue::default());
    let mut triggers = vec![(trigger(&cache, &queue, itself), cache.clone())];
    for user in &users {
        let (watched, namespaced) = (cluster.metadata(user.clone()).await, kind.namespaced);
        // The key without a name stands for all that may be waiting.
        let observer = trigger(&watched, &queue, move |change| match namespaced {
            true => may_free_claims(change).then(|| Key::new(&change.key.namespace, "")),
            false => Some(Key::global("")),
        });
        triggers.push((observer, watched));
    }
    let this = Protector { cluster, kind, cache, queue, users, uses };
    runner::work(&this.queue, &|key| this.reconcile(key).boxed()).await;
}

/// A pod lets go of its ephemeral claims once it has stopped: deleted in the foreground, it then waits for them.
fn may_free_claims(pod: &Change<Metadata>) -> bool {
    let is_replaced = |new: &Metadata| pod.old.as_ref().is_some_and(|old| old.metadata.uid != new.metadata.uid);
    pod.new.as_ref().is_none_or(|new| new.metadata.deletion_grace_period_seconds == Some(0) || is_replaced(new))
}

struct Protector<'a> {
    cluster: &'a Cluster,
    kind: Kind,
    cache: Cache<Metadata>,
    queue: Queue,
    users: Vec<Kind>,
    uses: Uses,
}

impl Protector<'_> {
    async fn reconcile(&self, key: Key) -> Outcome {
        if key.name.is_empty() {
            let all = self.cache.in_namespace(&key.namespace);
            all.iter().filter(|it| is_deleting(&it.metadata)).for_each(|it| self.queue.add(Key::of(&it.metadata)));
            return Ok(None);
        }
        if !self.cache.get(&key).is_some_and(|it| is_deleting(&it.metadata)) {
            return Ok(None);
        }
        let api = self.cluster.api_for(self.kind.clone());
        let Some(reply) = api.get(&key).await? else { return Ok(None) };
        let (object, metadata) = (reply.decode::<Value>()?, reply.metadata()?);
        let held = metadata.finalizers.as_deref().unwrap_or_default();
        let others: Vec<_> =
            held.iter().filter(|it| Some(it.as_str()) != protection_finalizer(&self.kind.kind)).collect();
        let is_bound_volume = !self.kind.namespaced && object["status"]["phase"] == "Bound";
        if !is_deleting(&metadata) || others.len() == held.len() || is_bound_volume || self.is_used(&object).await? {
            return Ok(None);
        }
        api.merge(&key, &patch::unless_changed(&metadata, json!({"metadata": {"finalizers": others}})))
            .await
            .map(|_| None)
    }

    async fn is_used(&self, object: &Value) -> Result<bool, Error> {
        for kind in &self.users {
            let (api, mut token) = (self.cluster.api_for(kind.clone()), Some(String::new()));
            while let Some(next) = token {
                let page = api.list(object["metadata"]["namespace"].text(), "", &next).await?;
                for user in page.items() {
                    if (self.uses)(object, &serde_json::from_str(user)?) {
                        return Ok(true);
                    }
                }
                token = page.next().map(String::from);
            }
        }
        Ok(false)
    }
}

/// A pod that is on no node doesn't count: it can't be placed with a claim that is being deleted.
fn pod_uses_claim(claim: &Value, pod: &Value) -> bool {
    let (name, metadata) = (&claim["metadata"]["name"], &pod["metadata"]);
    let stopped = !metadata["deletionTimestamp"].is_null() && metadata["deletionGracePeriodSeconds"] == 0;
    let owned = claim["metadata"]["ownerReferences"].items().iter().any(|owner| owner["uid"] == metadata["uid"]);
    let names_it = |volume: &Value| match volume["ephemeral"].is_null() {
        true => volume["persistentVolumeClaim"]["claimName"] == *name,
        false => owned && !stopped && *name == format!("{}-{}", metadata["name"].text(), volume["name"].text()),
    };
    !pod["spec"]["nodeName"].is_null() && pod["spec"]["volumes"].items().iter().any(names_it)
}

fn has_class(class: &Value, user: &Value) -> bool {
    let (spec, status) = (&user["spec"], &user["status"]);
    let named = [
        &spec["volumeAttributesClassName"],
        &status["currentVolumeAttributesClassName"],
        &status["modifyVolumeStatus"]["targetVolumeAttributesClassName"],
    ];
    named.contains(&&class["metadata"]["name"])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn claims_are_looked_at_again_when_a_pod_has_stopped_or_gone() {
        for (new, expected) in [
            (json!(null), true),
            (json!({"metadata": {"uid": "1"}}), false),
            (json!({"metadata": {"uid": "1", "deletionGracePeriodSeconds": 30}}), false),
            (json!({"metadata": {"uid": "1", "deletionGracePeriodSeconds": 0}}), true),
            (json!({"metadata": {"uid": "2"}}), true),
        ] {
            let old = from(json!({"metadata": {"uid": "1"}}));
            let change = Change { key: Key::new("n", "p"), old, new: from(new.clone()) };
            assert_eq!(may_free_claims(&change), expected, "{new}");
        }
    }

    #[test]
    fn a_claim_is_used_by_placed_pods_that_mount_it() {
        let claim = json!({"metadata": {"name": "p-v", "ownerReferences": [{"uid": "1"}]}});
        let (named, ephemeral) =
            (json!({"persistentVolumeClaim": {"claimName": "p-v"}}), json!({"name": "v", "ephemeral": {}}));
        for (uid, node, volume, expected) in [
            ("2", Some("n"), &named, true),
            ("2", None, &named, false),
            ("2", Some("n"), &json!({"persistentVolumeClaim": {"claimName": "other"}}), false),
            ("1", Some("n"), &ephemeral, true),
            ("2", Some("n"), &ephemeral, false),
        ] {
            let pod = json!({"metadata": {"name": "p", "uid": uid}, "spec": {"nodeName": node, "volumes": [volume]}});
            assert_eq!(pod_uses_claim(&claim, &pod), expected, "{pod}");
        }
    }
}
