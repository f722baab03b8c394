//! A new claim or Ingress that names no class gets the cluster's default.

use std::cmp::Reverse;

use evenkeel_kinds::core::storage::class_of;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::{networking, storage};
use serde_json::Value;

use crate::call::Call;
use crate::failure::Failure;

pub(super) fn give(call: &Call, object: &mut Value) -> Result<(), Failure> {
    let annotated = !object["metadata"]["annotations"][networking::CLASS_ANNOTATION].is_null();
    let (classes, field, is_default): (_, _, fn(&Value) -> bool) = match &*call.resource.collection {
        "persistentvolumeclaims" if class_of(object).is_none() => {
            ("storageclasses.storage.k8s.io", "storageClassName", storage::is_default)
        }
        "ingresses.networking.k8s.io" if !annotated => {
            ("ingressclasses.networking.k8s.io", "ingressClassName", networking::is_default)
        }
        _ => return Ok(()),
    };
    // Of several, the newest wins, and then the first by name.
    let defaults = call.server.objects(classes, "")?.into_iter().filter(is_default);
    let chosen = defaults.min_by_key(|class| Reverse(class["metadata"]["creationTimestamp"].text().to_owned()));
    object["spec"].default_to(field, chosen.map(|mut class| class["metadata"].unset("name")));
    Ok(())
}
