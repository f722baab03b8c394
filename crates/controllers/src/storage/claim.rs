//! The next step for a claim. Binding writes the volume first, so that of two claims that want it, one loses early.

use std::sync::Arc;

use evenkeel_cluster::reference;
use evenkeel_cluster::selector::annotation;
use evenkeel_placement::volumes::{self, BIND_COMPLETED, BOUND_BY_CONTROLLER, LOCAL_DRIVER};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::json;

use super::{Step, holder, local};
use crate::ownership::is_deleting;

pub(super) const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
/// Provisioners of any age watch for one of these.
const PROVISIONER: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];

/// `all` has the volume that the claim names, or every volume if it names none. `node` is the one selected for it.
pub(super) fn plan<'a>(
    claim: &'a PersistentVolumeClaim,
    all: &'a [Arc<PersistentVolume>],
    classes: &[Arc<StorageClass>],
    node: Option<&Node>,
) -> Step<'a> {
    let Some(name) = volumes::volume_of(claim) else { return find(claim, all, classes, node) };
    let was_bound = annotation(&claim.metadata, BIND_COMPLETED).is_some();
    let volume = all.iter().find(|volume| volume.metadata.name.as_deref() == Some(name));
    match volume.filter(|volume| holder(volume).is_none() || volumes::is_reserved_for(volume, claim)) {
        Some(volume) => match volumes::mismatch(volume, claim).filter(|_| !was_bound && holder(volume).is_none()) {
            Some(why) => Step::Warn("VolumeMismatch", format!("Cannot bind to requested volume {name:?}: {why}")),
            None => bind(claim, volume),
        },
        None if was_bound && claim.status.as_ref().is_none_or(|status| status.phase.as_deref() != Some("Lost")) => {
            Step::ClaimStatus(&claim.metadata, json!({"phase": "Lost", "accessModes": null, "capacity": null}))
        }
        None if was_bound => {
            Step::Warn("ClaimLost", format!("Its volume {name:?} is gone, or belongs to another claim"))
        }
        None if volume.is_some() => {
            Step::Warn("FailedBinding", format!("volume {name:?} already bound to a different claim."))
        }
        None => Step::Note("FailedBinding", format!("waiting for the volume {name:?} to be created")),
    }
}

fn find<'a>(
    claim: &'a PersistentVolumeClaim,
    all: &'a [Arc<PersistentVolume>],
    classes: &[Arc<StorageClass>],
    node: Option<&Node>,
) -> Step<'a> {
    let (all, wanted) = (|| all.iter().map(AsRef::as_ref), volumes::class_of(claim));
    let class = classes.iter().find(|class| class.metadata.name.as_deref() == wanted);
    let waits = class.is_some_and(|class| volumes::waits_for_consumer(class));
    let free = || volumes::candidates(claim, all().filter(|_| !waits)).first().copied();
    if is_deleting(&claim.metadata) {
        return Step::Rest;
    } else if let Some(volume) = volumes::reserved(claim, all()).or_else(free) {
        return bind(claim, volume);
    }
    let defaults = classes.iter().filter(|class| annotation(&class.metadata, IS_DEFAULT) == Some("true"));
    match (wanted, class, defaults.max_by_key(|class| &class.metadata.creation_timestamp)) {
        (None, _, Some(default)) => {
            Step::Claim(&claim.metadata, json!({"spec": {"storageClassName": default.metadata.name}}))
        }
        (None | Some(""), ..) => Step::Note(
            "FailedBinding",
            "no persistent volumes available for this claim and no storage class is set".into(),
        ),
        (Some(name), None, _) => {
            Step::Warn("ProvisioningFailed", format!("storageclass.storage.k8s.io {name:?} not found"))
        }
        (_, Some(_), _) if waits && local::selected_node(claim).is_none() => {
            Step::Note("WaitForFirstConsumer", "waiting for first consumer to be created before binding".into())
        }
        (_, Some(class), _) => provision(claim, class, node),
    }
}

fn provision<'a>(claim: &'a PersistentVolumeClaim, class: &StorageClass, node: Option<&Node>) -> Step<'a> {
    let by = class.provisioner.as_str();
    if !volumes::can_provision(class) {
        Step::Note("FailedBinding", "no persistent volume suits this claim, and its storage class makes none".into())
    } else if annotation(&claim.metadata, PROVISIONER[0]) != Some(by) {
        Step::Claim(&claim.metadata, json!({"metadata": {"annotations": {PROVISIONER[0]: by, PROVISIONER[1]: by}}}))
    } else if by == LOCAL_DRIVER {
        local::provision(claim, class, node)
    } else {
        Step::Note("ExternalProvisioning", format!("Waiting for a volume to be created by the provisioner {by:?}"))
    }
}

fn bind<'a>(claim: &'a PersistentVolumeClaim, volume: &'a PersistentVolume) -> Step<'a> {
    if holder(volume).is_none_or(|holder| holder.uid.is_none()) {
        let mut patch = json!({"spec": {"claimRef": reference(claim)}});
        if holder(volume).is_none() {
            patch["metadata"]["annotations"][BOUND_BY_CONTROLLER] = "yes".into();
        }
        return Step::Volume(&volume.metadata, patch);
    }
    if annotation(&claim.metadata, BIND_COMPLETED).is_none() || volumes::volume_of(claim).is_none() {
        let mut annotations = json!({BIND_COMPLETED: "yes"});
        if volumes::volume_of(claim).is_none() {
            annotations[BOUND_BY_CONTROLLER] = "yes".into();
        }
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": volume.metadata.name}});
        return Step::Claim(&claim.metadata, patch);
    }
    let (spec, status) = (volume.spec.clone().unwrap_or_default(), claim.status.clone().unwrap_or_default());
    let is_local = volumes::local_folder(volume).is_some();
    // A bound claim's capacity changes only by resizing, which is its provisioner's job.
    if status.phase.as_deref() != Some("Bound") || (is_local && status.capacity != spec.capacity) {
        let bound = json!({"phase": "Bound", "accessModes": spec.access_modes, "capacity": spec.capacity});
        return Step::ClaimStatus(&claim.metadata, bound);
    }
    if is_local { local::expand(claim, volume) } else { Step::Rest }
}
