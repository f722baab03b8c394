//! Which volume suits a claim, and which nodes can reach it. The scheduler and the binder must agree on this.

use std::collections::BTreeMap;

use evenkeel_schema::Quantity;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;

use crate::affinity;
use crate::selector::{self, annotation, label};

/// On a claim: the node for which its volume is to be made.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a claim: both it and its volume name the other.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// On either: the other was chosen for it, and not by its author.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// The provisioner, and the driver, of folders on nodes' own disks.
pub const LOCAL_DRIVER: &str = "local.storage.evenkeel";
/// On a Node, before a volume's name: asks it to delete that folder. It answers by making the value [`DELETED`].
pub const DELETE_PREFIX: &str = "delete.local.storage.evenkeel/";
pub const DELETED: &str = "deleted";
/// The older way to name a class.
const CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// A claim that a pod mounts.
pub struct ClaimUse {
    pub name: String,
    /// It is made from a template in the pod, and must belong to the pod.
    pub is_ephemeral: bool,
}

pub fn claims(pod: &Pod) -> impl Iterator<Item = ClaimUse> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| claim_of(pod, volume))
}

pub fn claim_of(pod: &Pod, volume: &Volume) -> Option<ClaimUse> {
    let name = match &volume.persistent_volume_claim {
        Some(source) => source.claim_name.clone(),
        None => {
            volume.ephemeral.as_ref().and(pod.metadata.name.as_ref()).map(|pod| format!("{pod}-{}", volume.name))?
        }
    };
    Some(ClaimUse { name, is_ephemeral: volume.ephemeral.is_some() })
}

pub fn belongs_to(claim: &PersistentVolumeClaim, pod: &Pod) -> bool {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    owners.any(|owner| owner.controller == Some(true) && Some(&owner.uid) == pod.metadata.uid.as_ref())
}

/// `None` if the claim leaves it open, and empty if it wants none.
pub fn class_of(claim: &PersistentVolumeClaim) -> Option<&str> {
    annotation(&claim.metadata, CLASS).or(claim.spec.as_ref()?.storage_class_name.as_deref())
}

/// The volume that the claim names.
pub fn volume_of(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

pub fn waits_for_consumer(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

pub fn can_provision(class: &StorageClass) -> bool {
    class.provisioner != "kubernetes.io/no-provisioner"
}

pub fn can_provision_on(class: &StorageClass, node: &Node) -> bool {
    let terms = class.allowed_topologies.as_deref().unwrap_or_default();
    let allows = terms.iter().any(|term| {
        let mut wanted = term.match_label_expressions.iter().flatten();
        wanted.all(|it| it.values.iter().any(|value| label(&node.metadata, &it.key) == Some(value)))
    });
    can_provision(class) && (terms.is_empty() || allows)
}

/// The `storage` in a list of resources, in bytes.
pub fn bytes(resources: Option<&BTreeMap<String, Text>>) -> i64 {
    resources.and_then(|all| Quantity::parse(&all.get("storage")?.0).ok()).map_or(0, |it| it.whole())
}

pub fn capacity(volume: &PersistentVolume) -> i64 {
    bytes(volume.spec.as_ref().and_then(|spec| spec.capacity.as_ref()))
}

pub fn request(claim: &PersistentVolumeClaim) -> i64 {
    bytes(claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()))
}

/// For a volume of [`LOCAL_DRIVER`], the name of its folder: its own, which can't lead anywhere else.
pub fn local_folder(volume: &PersistentVolume) -> Option<&str> {
    volume
        .spec
        .as_ref()?
        .csi
        .as_ref()
        .filter(|source| source.driver == LOCAL_DRIVER)
        .and(volume.metadata.name.as_deref())
}

pub fn reaches(node: &Node, volume: &PersistentVolume) -> bool {
    let required = volume.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    required.is_none_or(|required| affinity::meets(required, node))
}

/// Whether the volume names this claim, and not an earlier one of its name.
pub fn is_reserved_for(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let (holder, meta) = (volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()), &claim.metadata);
    holder.is_some_and(|it| {
        (&it.namespace, &it.name) == (&meta.namespace, &meta.name) && (it.uid.is_none() || it.uid == meta.uid)
    })
}

/// Why the volume can't serve the claim.
pub fn mismatch(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> Option<&'static str> {
    let (has, wants) = (volume.spec.as_ref()?, claim.spec.as_ref()?);
    let class = annotation(&volume.metadata, CLASS).or(has.storage_class_name.as_deref()).unwrap_or_default();
    let has_mode = |mode| has.access_modes.as_ref().is_some_and(|modes| modes.contains(mode));
    let attributes = [&has.volume_attributes_class_name, &wants.volume_attributes_class_name]
        .map(|it| it.as_deref().unwrap_or_default());
    [
        (volume.metadata.deletion_timestamp.is_some(), "it is being deleted"),
        (capacity(volume) < request(claim), "it is too small"),
        (has.volume_mode != wants.volume_mode, "its volumeMode differs"),
        (!wants.access_modes.iter().flatten().all(has_mode), "it lacks an access mode"),
        (attributes[0] != attributes[1], "its volumeAttributesClassName differs"),
        // Whoever reserves a volume for a claim has overruled classes.
        (
            class != class_of(claim).unwrap_or_default() && !is_reserved_for(volume, claim),
            "its storageClassName differs",
        ),
    ]
    .into_iter()
    .find_map(|(fails, why)| fails.then_some(why))
}

/// The volume that is reserved for the claim.
pub fn reserved<'v>(
    claim: &PersistentVolumeClaim,
    mut volumes: impl Iterator<Item = &'v PersistentVolume>,
) -> Option<&'v PersistentVolume> {
    volumes.find(|volume| is_reserved_for(volume, claim) && mismatch(volume, claim).is_none())
}

/// The free volumes that suit the claim, the least wasteful first.
pub fn candidates<'v>(
    claim: &PersistentVolumeClaim,
    volumes: impl Iterator<Item = &'v PersistentVolume>,
) -> Vec<&'v PersistentVolume> {
    let wanted = claim.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    let is_free = |volume: &PersistentVolume| volume.spec.as_ref().is_some_and(|spec| spec.claim_ref.is_none());
    let is_selected =
        |volume: &PersistentVolume| wanted.is_none_or(|wanted| selector::matches(wanted, &volume.metadata));
    let mut found: Vec<_> =
        volumes.filter(|it| is_free(it) && is_selected(it) && mismatch(it, claim).is_none()).collect();
    let modes = |volume: &PersistentVolume| {
        volume.spec.as_ref().and_then(|spec| spec.access_modes.as_ref()).map_or(0, Vec::len)
    };
    found.sort_by_cached_key(|volume| (modes(volume), capacity(volume), &volume.metadata.name));
    found
}
