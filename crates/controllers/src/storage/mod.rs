//! Claims and volumes: binding them, making volumes on nodes' disks, and letting both go.
//!
//! Each plan gives one step. The change that it makes brings the next.

mod claim;
mod ephemeral;
mod local;
pub(crate) mod protection;
#[cfg(test)]
mod tests;
mod volume;

use evenkeel_cluster::{Api, Cache, Change, Cluster, Error, Key, Queue, Recorder, reference};
use evenkeel_placement::volumes::volume_of;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Node, ObjectReference, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

pub(crate) use ephemeral::run as run_ephemeral;

use crate::patch;
use crate::runner::{self, Outcome, itself, trigger};

/// What to do next for a claim or a volume. Each patch is for the object as it was seen.
#[derive(Debug, PartialEq)]
enum Step<'a> {
    Rest,
    /// An event's reason and message.
    Note(&'static str, String),
    Warn(&'static str, String),
    Claim(&'a ObjectMeta, Value),
    ClaimStatus(&'a ObjectMeta, Value),
    Volume(&'a ObjectMeta, Value),
    VolumeStatus(&'a ObjectMeta, Value),
    CreateVolume(Value),
    DeleteVolume(&'a ObjectMeta),
    Node(&'a ObjectMeta, Value),
}

struct Storage {
    cluster: Cluster,
    claims: Cache<PersistentVolumeClaim>,
    volumes: Cache<PersistentVolume>,
    classes: Cache<StorageClass>,
    nodes: Cache<Node>,
    events: Recorder,
}

pub(crate) async fn run(cluster: &Cluster) {
    let (claims, volumes, classes, nodes) =
        tokio::join!(cluster.cache(), cluster.cache(), cluster.cache(), cluster.cache());
    let events = cluster.recorder("persistentvolume-controller");
    let this = Storage { cluster: cluster.clone(), claims, volumes, classes, nodes, events };
    let (claim_queue, volume_queue) = (Queue::default(), Queue::default());
    let (claims, volumes) = (this.claims.clone(), this.volumes.clone());
    let unbound = move || -> Vec<Key> {
        let is_bound = |claim: &PersistentVolumeClaim| {
            claim.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Bound"))
        };
        claims.list().iter().filter(|claim| !is_bound(claim)).map(|claim| Key::of(&claim.metadata)).collect()
    };
    let unbound_too = unbound.clone();
    let _triggers = [
        trigger(&this.claims, &claim_queue, itself),
        trigger(&this.classes, &claim_queue, move |_| unbound()),
        trigger(&this.volumes, &claim_queue, move |change| match change.versions().any(|it| holder(it).is_none()) {
            true => unbound_too().into_iter().chain(change.versions().filter_map(holder_key)).collect(),
            false => change.versions().filter_map(holder_key).collect::<Vec<_>>(),
        }),
        trigger(&this.volumes, &volume_queue, itself),
        trigger(&this.nodes, &volume_queue, local::volumes_concerned),
        trigger(&this.claims, &volume_queue, move |change| volumes_of(change, &volumes)),
    ];
    let (tend_claim, tend_volume) = (|key| this.tend_claim(key).boxed(), |key| this.tend_volume(key).boxed());
    tokio::join!(
        runner::work(&claim_queue, &tend_claim),
        runner::work(&volume_queue, &tend_volume),
        this.offer_default_class()
    );
}

fn holder(volume: &PersistentVolume) -> Option<&ObjectReference> {
    volume.spec.as_ref()?.claim_ref.as_ref()
}

fn holder_key(volume: &PersistentVolume) -> Option<Key> {
    holder(volume).and_then(|claim| Some(Key::new(claim.namespace.clone()?, claim.name.clone()?)))
}

/// Only when a claim goes or gets its volume can that concern another volume than its own.
fn volumes_of(change: &Change<PersistentVolumeClaim>, volumes: &Cache<PersistentVolume>) -> Vec<Key> {
    let identity = |claim: &PersistentVolumeClaim| (claim.metadata.uid.clone(), volume_of(claim).map(String::from));
    if change.old.is_none() || change.old.as_deref().map(identity) == change.new.as_deref().map(identity) {
        return change.versions().filter_map(volume_of).map(Key::global).collect();
    }
    let held = volumes.list().into_iter().filter(|volume| holder_key(volume).as_ref() == Some(&change.key));
    held.map(|volume| Key::of(&volume.metadata)).collect()
}

impl Storage {
    async fn tend_claim(&self, key: Key) -> Outcome {
        self.volumes.settled().await?;
        let Some(claim) = self.claims.get(&key) else { return Ok(None) };
        let volumes = match volume_of(&claim) {
            Some(name) => self.volumes.get(&Key::global(name)).into_iter().collect(),
            None => self.volumes.list(),
        };
        let node = local::selected_node(&claim).and_then(|name| self.nodes.get(&Key::global(name)));
        let classes = self.classes.list();
        self.take(claim::plan(&claim, &volumes, &classes, node.as_deref()), reference(&*claim)).await
    }

    async fn tend_volume(&self, key: Key) -> Outcome {
        self.nodes.settled().await?;
        let (volume, nodes) = (self.volumes.get(&key), self.nodes.list());
        let Some(volume) = volume else { return self.take(local::forget(&key.name, &nodes), Default::default()).await };
        let mut claim = None;
        if let Some((key, uid)) = holder_key(&volume).zip(holder(&volume).map(|it| &it.uid)) {
            claim = self.claims.get(&key).filter(|claim| claim.metadata.uid == *uid);
            // Data may be deleted on the strength of this, so the cache's word isn't enough.
            if claim.is_none() && uid.is_some() {
                let live = self.cluster.api::<PersistentVolumeClaim>().get(&key).await?;
                claim = live.map(|reply| reply.decode()).transpose()?;
            }
        }
        self.take(volume::plan(&volume, claim.as_deref(), &nodes), reference(&*volume)).await
    }

    async fn take(&self, step: Step<'_>, about: ObjectReference) -> Outcome {
        let (claims, volumes) = (self.cluster.api::<PersistentVolumeClaim>(), self.cluster.api::<PersistentVolume>());
        match step {
            Step::Rest => {}
            Step::Note(reason, message) => self.events.normal(about, reason, message),
            Step::Warn(reason, message) => self.events.warning(about, reason, message),
            Step::Claim(seen, patch) => amend(&claims, seen, patch).await?,
            Step::ClaimStatus(seen, status) => amend(&claims, seen, json!({"status": status})).await?,
            Step::Volume(seen, patch) => amend(&volumes, seen, patch).await?,
            Step::VolumeStatus(seen, status) => amend(&volumes, seen, json!({"status": status})).await?,
            Step::Node(seen, patch) => amend(&self.cluster.api::<Node>(), seen, patch).await?,
            Step::DeleteVolume(seen) => {
                volumes.delete(seen, json!({"preconditions": {"resourceVersion": seen.resource_version}})).await?;
            }
            Step::CreateVolume(volume) => {
                let created = volumes.create("", &volume).await;
                let created = created
                    .inspect_err(|cause| self.events.warning(about.clone(), "ProvisioningFailed", cause.to_string()))?;
                let name = Key::of(&created.metadata()?).name;
                self.events.normal(about, "ProvisioningSucceeded", format!("Successfully provisioned volume {name}"));
            }
        }
        Ok(None)
    }

    /// Only a cluster with no class at all gets one, so an administrator can replace it.
    async fn offer_default_class(&self) {
        let queue = Queue::default();
        queue.add(Key::global("the default storage class"));
        let offer = async |_| {
            if self.classes.list().is_empty() {
                self.cluster.api::<StorageClass>().create("", &local::default_class()).await?;
            }
            Ok(None)
        };
        runner::work(&queue, &|key| offer(key).boxed()).await;
    }
}

async fn amend(api: &Api, seen: &ObjectMeta, patch: Value) -> Result<(), Error> {
    let (key, is_status) = (Key::of(seen), patch.get("status").is_some());
    let patch = patch::unless_changed(seen, patch);
    if is_status { api.merge_status(&key, &patch).await } else { api.merge(&key, &patch).await }.map(drop)
}
