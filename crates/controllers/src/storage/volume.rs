//! The next step for a volume: its phase, and what becomes of it when its claim has gone.

use std::sync::Arc;

use evenkeel_cluster::selector::annotation;
use evenkeel_placement::volumes::{self, BOUND_BY_CONTROLLER};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use serde_json::json;

use super::{Step, holder, local};

pub(super) const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// `claim` is the one of the name that the volume holds.
pub(super) fn plan<'a>(
    volume: &'a PersistentVolume,
    claim: Option<&PersistentVolumeClaim>,
    nodes: &'a [Arc<Node>],
) -> Step<'a> {
    let meta = &volume.metadata;
    let policy =
        volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()).unwrap_or("Retain");
    let is_made = annotation(meta, PROVISIONED_BY).is_some();
    let uid = holder(volume).and_then(|holder| holder.uid.as_ref());
    let taken = claim.filter(|claim| claim.metadata.uid.as_ref() == uid).map(volumes::volume_of);
    let is_abandoned = uid.is_some() && taken.is_none_or(|named| named.is_some() && named != meta.name.as_deref());
    let is_doomed = is_abandoned && is_made && policy == "Delete";
    if !is_doomed && let Some(step) = local::spare(volume, nodes) {
        return step;
    } else if uid.is_none() {
        return enter(volume, "Available", None).unwrap_or_else(|| local::keep_data(volume));
    }
    match taken {
        // One that is deleted now can't be bound any more, and would keep its name from the claim's next volume.
        Some(None) => return local::keep_data(volume),
        Some(named) if named == meta.name.as_deref() => return enter(volume, "Bound", None).unwrap_or(Step::Rest),
        // The claim has taken another volume.
        Some(_) if is_doomed => {}
        Some(_) if annotation(meta, BOUND_BY_CONTROLLER).is_some() => {
            return Step::Volume(
                meta,
                json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: null}}, "spec": {"claimRef": null}}),
            );
        }
        Some(_) => return Step::Volume(meta, json!({"spec": {"claimRef": {"uid": null}}})),
        None => {}
    }
    let failure = match policy {
        "Recycle" => Some("the reclaim policy Recycle isn't supported: empty the volume and remove its claimRef"),
        "Delete" if !is_made => Some("no provisioner made this volume, so none will delete it: its data is untouched"),
        _ => None,
    };
    enter(volume, if failure.is_some() { "Failed" } else { "Released" }, failure).unwrap_or_else(|| match is_doomed {
        true => local::delete(volume, nodes),
        false => local::keep_data(volume),
    })
}

/// `None` if it is in that phase already.
fn enter<'a>(volume: &'a PersistentVolume, phase: &str, message: Option<&str>) -> Option<Step<'a>> {
    let is_there = volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some(phase));
    (!is_there).then(|| Step::VolumeStatus(&volume.metadata, json!({"phase": phase, "message": message})))
}
