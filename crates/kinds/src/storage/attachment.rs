//! VolumeAttachment.

use serde_json::Value;

use super::class::{MAX_MAP_BYTES, map_bytes};
use crate::check::{At, Problem, names};
use crate::core::storage::volume;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

pub(super) struct VolumeAttachment;

impl Rules for VolumeAttachment {
    fn prepare(&self, attachment: &mut Value, old: Option<&Value>, _: &mut Context) {
        if old.is_none() {
            attachment.unset("status");
        }
    }

    fn validate(&self, attachment: &At) {
        let (spec, source) = (attachment.get("spec"), attachment.get("spec.source"));
        spec.get("attacher").must(names::csi_driver);
        spec.get("nodeName").check(names::subdomain);
        match (source.some("persistentVolumeName"), source.some("inlineVolumeSpec")) {
            (Some(name), None) => name.must(names::subdomain),
            (None, Some(inline)) => inline_volume(&inline),
            _ => source.required("must have exactly one of `persistentVolumeName` and `inlineVolumeSpec`"),
        }
    }

    fn validate_update(&self, attachment: &At, old: &Value) {
        attachment.immutable(old, &["spec"]);
    }

    fn prepare_status(&self, attachment: &mut Value, old: &Value) {
        crate::meta::keep(attachment, old);
        for error in ["/status/attachError", "/status/detachError"] {
            attachment.pointer_mut(error).map(|error| error.unset("errorCode"));
        }
    }

    fn validate_status(&self, attachment: &At, _: &Value) {
        let status = attachment.get("status");
        if map_bytes(&status["attachmentMetadata"]) > MAX_MAP_BYTES {
            status
                .get("attachmentMetadata")
                .report(Problem::TooLong, format!("may not be more than {MAX_MAP_BYTES} bytes"));
        }
        ["attachError.message", "detachError.message"].iter().for_each(|message| status.get(message).max_bytes(1024));
    }

    fn unowned_by_status(&self) -> &'static [&'static str] {
        &["metadata"]
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::field("Attacher", "/spec/attacher", ""),
            Column::field("PV", "/spec/source/persistentVolumeName", ""),
            Column::field("Node", "/spec/nodeName", ""),
            Column::flag("Attached", "/status/attached"),
            Column::age(),
        ]
    }
}

/// A volume that a pod describes itself, and that no claim stands for.
fn inline_volume(spec: &At) {
    volume::validate_spec(spec);
    if spec["csi"].is_null() {
        spec.get("csi").required("only a CSI volume can be attached inline");
    }
    for field in ["claimRef", "capacity", "nodeAffinity", "storageClassName"] {
        spec.get(field).absent("can't be set for an inline volume");
    }
    for (field, only) in [("persistentVolumeReclaimPolicy", "Retain"), ("volumeMode", "Filesystem")] {
        spec.some(field)
            .filter(|it| it.str() != only)
            .inspect(|it| it.forbidden(format!("must be {only} for an inline volume")));
    }
}
