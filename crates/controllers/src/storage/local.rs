//! The provisioner of folders on nodes' own disks.
//!
//! A node makes the folder when a pod first mounts it. A node can't see volumes that none of its pods use, so it is asked
//! to delete one through an annotation on its Node, and answers there.

use std::sync::Arc;

use evenkeel_cluster::selector::annotation;
use evenkeel_cluster::{Change, Key, reference};
use evenkeel_placement::volumes::{self, DELETE_PREFIX, DELETED, LOCAL_DRIVER, SELECTED_NODE};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};

use super::Step;
use super::claim::IS_DEFAULT;
use super::volume::PROVISIONED_BY;
use crate::ownership::is_deleting;

/// Keeps a volume that was deleted before its claim until its reclaim policy has been carried out.
const FINALIZER: &str = "local.storage.evenkeel/data";

pub(super) fn default_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
        "metadata": {"name": "local", "annotations": {IS_DEFAULT: "true"}},
        "provisioner": LOCAL_DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true,
    })
}

pub(super) fn selected_node(claim: &PersistentVolumeClaim) -> Option<&str> {
    annotation(&claim.metadata, SELECTED_NODE)
}

pub(super) fn provision<'a>(claim: &'a PersistentVolumeClaim, class: &StorageClass, node: Option<&Node>) -> Step<'a> {
    let wants = claim.spec.clone().unwrap_or_default();
    let unsupported = [
        (!volumes::waits_for_consumer(class), "a class without volumeBindingMode: WaitForFirstConsumer"),
        (class.parameters.is_some() || class.mount_options.is_some(), "a class with parameters or mountOptions"),
        (wants.volume_mode.as_deref() == Some("Block"), "volumeMode: Block"),
        (wants.data_source.is_some() || wants.data_source_ref.is_some(), "a dataSource"),
        (wants.selector.is_some(), "a selector"),
        (wants.volume_attributes_class_name.as_ref().is_some_and(|it| !it.is_empty()), "a volumeAttributesClassName"),
    ];
    if let Some((_, what)) = unsupported.iter().find(|(asked, _)| *asked) {
        return Step::Warn(
            "ProvisioningFailed",
            format!("{LOCAL_DRIVER} makes empty folders, and doesn't support {what}"),
        );
    }
    // Taking the choice back has the scheduler make another.
    let Some(node) = node else {
        return Step::Claim(&claim.metadata, json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    };
    let name = format!("pvc-{}", claim.metadata.uid.as_deref().unwrap_or_default());
    let here = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.metadata.name]}]});
    Step::CreateVolume(json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: LOCAL_DRIVER}, "finalizers": [FINALIZER]},
        "spec": {
            "csi": {"driver": LOCAL_DRIVER, "volumeHandle": name},
            "capacity": size(claim), "accessModes": wants.access_modes, "claimRef": reference(claim),
            "storageClassName": class.metadata.name, "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        },
    }))
}

fn size(claim: &PersistentVolumeClaim) -> Value {
    json!(claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()))
}

/// A folder has no size of its own, so only the record grows.
pub(super) fn expand<'a>(claim: &PersistentVolumeClaim, volume: &'a PersistentVolume) -> Step<'a> {
    match volumes::request(claim) > volumes::capacity(volume) {
        true => Step::Volume(&volume.metadata, json!({"spec": {"capacity": size(claim)}})),
        false => Step::Rest,
    }
}

/// For a volume whose claim has gone, and whose data is to go too.
pub(super) fn delete<'a>(volume: &'a PersistentVolume, nodes: &'a [Arc<Node>]) -> Step<'a> {
    let Some(folder) = volumes::local_folder(volume) else { return Step::Rest };
    let key = format!("{DELETE_PREFIX}{folder}");
    let mut holders = nodes.iter().filter(|node| volumes::reaches(node, volume));
    match holders.find(|node| annotation(&node.metadata, &key) != Some(DELETED)) {
        Some(node) if annotation(&node.metadata, &key).is_some() => Step::Rest,
        Some(node) => Step::Node(&node.metadata, json!({"metadata": {"annotations": {key: "asked"}}})),
        None if is_deleting(&volume.metadata) => keep_data(volume),
        None => Step::DeleteVolume(&volume.metadata),
    }
}

/// Takes back a request to delete the data, which a node that is away would carry out much later. An answer goes too:
/// it would pass for that to the next request.
pub(super) fn spare<'a>(volume: &PersistentVolume, nodes: &'a [Arc<Node>]) -> Option<Step<'a>> {
    let key = format!("{DELETE_PREFIX}{}", volumes::local_folder(volume)?);
    let node = nodes.iter().find(|node| annotation(&node.metadata, &key).is_some())?;
    Some(Step::Node(&node.metadata, json!({"metadata": {"annotations": {key: null}}})))
}

/// Lets a deleted volume go, with nothing more done to its data.
pub(super) fn keep_data(volume: &PersistentVolume) -> Step<'_> {
    let held = volume.metadata.finalizers.as_deref().unwrap_or_default();
    let others: Vec<_> = held.iter().filter(|name| *name != FINALIZER).collect();
    match is_deleting(&volume.metadata) && others.len() < held.len() {
        true => Step::Volume(&volume.metadata, json!({"metadata": {"finalizers": others}})),
        false => Step::Rest,
    }
}

/// Removes a node's answer about a volume that no longer exists.
pub(super) fn forget<'a>(name: &str, nodes: &'a [Arc<Node>]) -> Step<'a> {
    let key = format!("{DELETE_PREFIX}{name}");
    let node = nodes.iter().find(|node| annotation(&node.metadata, &key) == Some(DELETED));
    node.map_or(Step::Rest, |node| Step::Node(&node.metadata, json!({"metadata": {"annotations": {key: null}}})))
}

pub(super) fn volumes_concerned(change: &Change<Node>) -> Vec<Key> {
    let annotations = change.versions().flat_map(|node| node.metadata.annotations.iter().flatten());
    annotations.filter_map(|(key, _)| key.strip_prefix(DELETE_PREFIX)).map(Key::global).collect()
}
