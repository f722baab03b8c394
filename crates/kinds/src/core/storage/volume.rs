//! PersistentVolume.

use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{UNSET, abbreviate, class_of, phase, source};
use crate::check::{At, Problem, names};
use crate::core::pod;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

/// Of two that are both set, the later is the one at fault.
const SOURCES: &[&str] = &[
    "hostPath",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "glusterfs",
    "flocker",
    "nfs",
    "rbd",
    "quobyte",
    "cephfs",
    "iscsi",
    "cinder",
    "fc",
    "flexVolume",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "scaleIO",
    "local",
    "storageos",
    "csi",
];

const RECLAIM_POLICY: &str = "persistentVolumeReclaimPolicy";
const TRANSITION: &str = "lastPhaseTransitionTime";

pub(crate) struct Volume;

impl Rules for Volume {
    fn defaults(&self, volume: &mut Value) {
        volume["status"].default_to("phase", "Pending");
        volume["spec"].default_to(RECLAIM_POLICY, "Retain");
        volume["spec"].default_to("volumeMode", "Filesystem");
    }

    fn prepare(&self, volume: &mut Value, old: Option<&Value>, context: &mut Context) {
        if old.is_none() {
            volume.set("status", json!({"phase": "Pending", TRANSITION: time::format(context.now)}));
        }
    }

    fn validate(&self, volume: &At) {
        let (spec, capacity) = (volume.get("spec"), volume.get("spec.capacity"));
        validate_spec(&spec);
        if capacity.need().is_some() && !capacity.entries().map(|(name, _)| name).eq(["storage"]) {
            capacity.report(Problem::Unsupported(capacity.value().clone()), "must have storage, and nothing else");
        }
        for (_, amount) in capacity.pairs().filter(|(_, amount)| amount.quantity() <= Default::default()) {
            amount.invalid("must be greater than zero");
        }
        spec.get(RECLAIM_POLICY).one_of(&["Delete", "Recycle", "Retain"]);
        let is_root = |path: &str| path.starts_with('/') && path.split('/').all(|part| matches!(part, "" | "."));
        if spec[RECLAIM_POLICY] == "Recycle" && is_root(spec["hostPath"]["path"].text()) {
            spec.get(RECLAIM_POLICY).forbidden("may not be Recycle for the host's root folder");
        }
        spec.get("storageClassName").check(names::subdomain);
        spec.get("volumeMode").one_of(&["Block", "Filesystem"]);
        match (spec.some("nodeAffinity"), spec.some("nodeAffinity.required")) {
            (_, Some(selector)) => pod::node_selector(&selector),
            (Some(affinity), None) => affinity.get("required").required("must say which nodes can use the volume"),
            (None, None) if !spec["local"].is_null() => spec.get("nodeAffinity").required("a local volume needs one"),
            (None, None) => {}
        }
        if let Some(class) = spec.some("volumeAttributesClassName") {
            class.must(names::subdomain);
            if spec["csi"].is_null() {
                spec.get("csi").required("only a CSI volume can have a volumeAttributesClassName");
            }
        }
    }

    fn validate_update(&self, volume: &At, old: &Value) {
        let (spec, before) = (volume.get("spec"), &old["spec"]);
        // A driver may gain the secret that it needs to expand the volume.
        let mut undone = spec.value().clone();
        if let Some(csi) = undone.get_mut("csi").filter(|_| before["csi"]["controllerExpandSecretRef"].is_null()) {
            csi.unset("controllerExpandSecretRef");
        }
        if let Some(sort) = SOURCES.iter().find(|sort| undone[sort] != before[sort]) {
            spec.under("persistentvolumesource").forbidden(format!("{sort} was changed, but the source is immutable"));
        }
        spec.at("").immutable(before, &["volumeMode"]);
        if !before["nodeAffinity"].is_null() {
            spec.at("").immutable(before, &["nodeAffinity"]);
        }
        if spec["volumeAttributesClassName"].is_null() && !before["volumeAttributesClassName"].is_null() {
            spec.get("volumeAttributesClassName").forbidden("can't be removed once it is set");
        }
    }

    fn stamp_status(&self, volume: &mut Value, old: &Value, now: Timestamp) {
        let (status, before) = (&mut volume["status"], &old["status"]);
        status.default_to(TRANSITION, before[TRANSITION].clone());
        if status["phase"] != before["phase"] && status[TRANSITION] == before[TRANSITION] {
            status.set(TRANSITION, time::format(now));
        }
    }

    fn advise(&self, volume: &At) {
        super::advise_on_class(volume);
        let spec = volume.get("spec");
        if spec[RECLAIM_POLICY] == "Recycle" {
            spec.get(RECLAIM_POLICY).warn("Recycle is deprecated: use dynamic provisioning");
        }
        source::advise(&spec);
    }

    fn columns(&self) -> Vec<Column> {
        let claim = |volume: &Value| {
            let claim = volume["spec"].get("claimRef");
            claim.map(|it| format!("{}/{}", it["namespace"].text(), it["name"].text())).unwrap_or_default()
        };
        vec![
            Column::field("Capacity", "/spec/capacity/storage", "0"),
            Column::text("Access Modes", |volume| abbreviate(&volume["spec"]["accessModes"])),
            Column::field("Reclaim Policy", "/spec/persistentVolumeReclaimPolicy", ""),
            Column::text("Status", phase),
            Column::text("Claim", claim),
            Column::text("StorageClass", |volume| class_of(volume).unwrap_or_default().into()),
            Column::field("VolumeAttributesClass", "/spec/volumeAttributesClassName", UNSET),
            Column::field("Reason", "/status/reason", ""),
            Column::age(),
            Column::field("VolumeMode", "/spec/volumeMode", UNSET).wide(),
        ]
    }
}

/// What the spec of a volume has in common with one that a VolumeAttachment holds.
pub(crate) fn validate_spec(spec: &At) {
    super::validate_access_modes(&spec.get("accessModes"));
    match source::choose(spec, SOURCES) {
        Some((sort, chosen)) => source::validate_persistent(sort, &chosen),
        None => spec.required("must have a volume type, such as csi, nfs, local or hostPath"),
    }
}
