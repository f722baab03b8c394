//! Empties a namespace that is being deleted, then lets it go.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_cluster::conditions::{self, Condition};
use evenkeel_cluster::{Cache, Cluster, Error, Key, Kind, Queue, now};
use evenkeel_kinds::openshift::image;
use futures::FutureExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{Namespace, NamespaceCondition, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::ownership::is_deleting;
use crate::runner::{self, Outcome, itself, trigger};
use crate::{discovery, patch};

const FINALIZER: &str = "kubernetes";
/// How soon to look again at objects that others' finalizers hold.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// Joins the ends of many pods into one look.
const AFTER_POD: Duration = Duration::from_millis(100);

/// What one pass over a namespace left behind.
#[derive(Default)]
struct Remains {
    undiscovered: Vec<String>,
    undeleted: Vec<String>,
    resources: BTreeMap<String, usize>,
    finalizers: BTreeMap<String, usize>,
}

impl Remains {
    fn add(&mut self, kind: &Kind, object: &ObjectMeta) {
        *self.resources.entry(format!("{}.{}", kind.plural, kind.group())).or_default() += 1;
        for finalizer in object.finalizers.iter().flatten() {
            *self.finalizers.entry(finalizer.clone()).or_default() += 1;
        }
    }

    fn note(&mut self, kind: &Kind, left: Result<Vec<ObjectMeta>, Error>) {
        match left {
            Ok(left) => left.iter().for_each(|object| self.add(kind, object)),
            Err(error) => self.undeleted.push(format!("{}: {error}", kind.plural)),
        }
    }

    fn is_empty(&self) -> bool {
        self.undiscovered.is_empty() && self.undeleted.is_empty() && self.resources.is_empty()
    }

    fn conditions(&self) -> [NamespaceCondition; 5] {
        let condition = |name: &str, (fine, faulty): (&str, &str), lead: &str, faults: &[String]| match faults {
            [] => NamespaceCondition::new(name, false, fine, ""),
            _ => NamespaceCondition::new(name, true, faulty, &format!("{lead}: {}", faults.join(", "))),
        };
        let counted = |counts: &BTreeMap<String, usize>, verb: &str| -> Vec<_> {
            counts.iter().map(|(name, count)| format!("{name} {verb} {count} resource instances")).collect()
        };
        let (resources, finalizers) = (counted(&self.resources, "has"), counted(&self.finalizers, "in"));
        [
            condition(
                "NamespaceDeletionDiscoveryFailure",
                ("ResourcesDiscovered", "DiscoveryFailed"),
                "Discovery failed",
                &self.undiscovered,
            ),
            NamespaceCondition::new("NamespaceDeletionGroupVersionParsingFailure", false, "ParsedGroupVersions", ""),
            condition(
                "NamespaceDeletionContentFailure",
                ("ContentDeleted", "ContentDeletionFailed"),
                "Deletion failed",
                &self.undeleted,
            ),
            condition(
                "NamespaceContentRemaining",
                ("ContentRemoved", "SomeResourcesRemain"),
                "Some resources are remaining",
                &resources,
            ),
            condition(
                "NamespaceFinalizersRemaining",
                ("ContentHasNoFinalizers", "SomeFinalizersRemain"),
                "Finalizers remain",
                &finalizers,
            ),
        ]
    }
}

pub(crate) async fn run(cluster: &Cluster) {
    let (namespaces, pods) = tokio::join!(cluster.cache::<Namespace>(), cluster.cache::<Pod>());
    let queue = Queue::default();
    let later = queue.clone();
    let _triggers = [
        trigger(&namespaces, &queue, itself),
        pods.on_change(move |change| {
            if change.new.is_none() {
                later.add_after(Key::global(&change.key.namespace), AFTER_POD);
            }
        }),
    ];
    runner::work(&queue, &|key| reconcile(cluster, &namespaces, key).boxed()).await;
}

async fn reconcile(cluster: &Cluster, namespaces: &Cache<Namespace>, key: Key) -> Outcome {
    if !namespaces.get(&key).is_some_and(|namespace| is_deleting(&namespace.metadata)) {
        return Ok(None);
    }
    // The cache may be describing an earlier namespace of the same name.
    let api = cluster.api::<Namespace>();
    let Some(reply) = api.get(&key).await? else { return Ok(None) };
    let mut namespace: Namespace = reply.decode()?;
    let finalizers = namespace.spec.as_ref().and_then(|spec| spec.finalizers.clone()).unwrap_or_default();
    if !is_deleting(&namespace.metadata) || !finalizers.iter().any(|held| held == FINALIZER) {
        return Ok(None);
    }
    let remains = empty(cluster, &key.name).await?;
    let before = namespace.status.as_ref().and_then(|status| status.conditions.clone());
    let mut after = before.clone();
    for condition in remains.conditions() {
        conditions::set(&mut after, condition, now());
    }
    if after != before {
        let patch = json!({"status": {"phase": "Terminating", "conditions": after}});
        namespace = api.merge_status(&key, &patch::unless_changed(&namespace.metadata, patch)).await?.decode()?;
    }
    if !remains.is_empty() {
        return Ok(Some(LOOK_AGAIN));
    }
    namespace.spec.get_or_insert_default().finalizers =
        Some(finalizers.into_iter().filter(|held| held != FINALIZER).collect());
    api.replace(&key, "finalize", &json!(namespace)).await.map(|_| None)
}

async fn empty(cluster: &Cluster, namespace: &str) -> Result<Remains, Error> {
    let mut remains = Remains::default();
    // Pods go first, so that none runs without the policies and credentials that it was given.
    let pods = Kind::of::<Pod>();
    remains.note(&pods, delete_all(cluster, &pods, namespace).await);
    if remains.is_empty() {
        let served = discovery::discover(cluster, &["list", "delete"]).await?;
        remains.undiscovered.extend(served.failures.iter().map(|(version, error)| format!("{version}: {error}")));
        // Side by side, so that a kind that doesn't answer keeps no other from being emptied.
        let is_view = |kind: &Kind| kind.group() == image::GROUP && kind.kind != "ImageStream";
        let kinds = served.kinds.iter().filter(|kind| kind.namespaced && !is_view(kind));
        for (kind, left) in join_all(kinds.map(async |kind| (kind, delete_all(cluster, kind, namespace).await))).await {
            remains.note(kind, left);
        }
    }
    Ok(remains)
}

/// Returns what is still there afterwards.
async fn delete_all(cluster: &Cluster, kind: &Kind, namespace: &str) -> Result<Vec<ObjectMeta>, Error> {
    let objects = discovery::live(cluster, kind, namespace).await?;
    if objects.iter().all(is_deleting) {
        return Ok(objects);
    }
    let api = cluster.api_for(kind.clone());
    let untouched = objects.iter().filter(|object| !is_deleting(object));
    runner::all(
        untouched.map(|object| api.delete(object, json!({"propagationPolicy": "Background"})).boxed()).collect(),
    )
    .await?;
    discovery::live(cluster, kind, namespace).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn conditions_name_what_remains() {
        let faults = |remains: &Remains| -> Vec<_> {
            remains.conditions().into_iter().filter(|it| it.status == "True").filter_map(|it| it.message).collect()
        };
        let mut remains = Remains::default();
        assert!(remains.is_empty() && faults(&remains).is_empty());
        remains.add(&Kind::of::<Pod>(), &from(json!({"finalizers": ["a.io/hold"]})));
        remains.add(&Kind::of::<Pod>(), &ObjectMeta::default());
        let expected = [
            "Some resources are remaining: pods. has 2 resource instances",
            "Finalizers remain: a.io/hold in 1 resource instances",
        ];
        assert_eq!(faults(&remains), expected);
        assert!(!Remains { undiscovered: vec!["a.io/v1: down".into()], ..Remains::default() }.is_empty());
    }
}
