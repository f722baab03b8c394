//! Mirror pods: what the API shows of the pods that a node runs from its own files.

use serde_json::Value;

use crate::json::Json;

/// Marks a mirror pod, and holds the UID of the pod that it stands for.
pub const MIRROR: &str = "kubernetes.io/config.mirror";
/// The kinds of volume that need nothing from the API.
const SELF_CONTAINED: [&str; 5] = ["name", "downwardAPI", "emptyDir", "hostPath", "nfs"];

pub fn is_mirror(pod: &Value) -> bool {
    !pod["metadata"]["annotations"][MIRROR].is_null()
}

/// A field by which the pod depends on another object. A node may read what its pods refer to, so a pod of its own
/// making may refer to nothing.
pub fn reference(pod: &Value) -> Option<&str> {
    let spec = &pod["spec"];
    let lists = ["initContainers", "containers", "ephemeralContainers"];
    let containers = || lists.into_iter().flat_map(|list| spec[list].items());
    let sources = || containers().flat_map(|it| it["env"].items()).map(|variable| &variable["valueFrom"]);
    let mut volumes = spec["volumes"].items().iter().flat_map(|volume| volume.entries().map(|(kind, _)| &**kind));
    let own = ["serviceAccountName", "serviceAccount", "imagePullSecrets", "resourceClaims"];
    (own.into_iter().find(|field| !spec[field].is_blank()))
        .or_else(|| containers().any(|it| !it["envFrom"].is_blank()).then_some("envFrom"))
        .or_else(|| {
            ["configMapKeyRef", "secretKeyRef"].into_iter().find(|field| sources().any(|it| !it[field].is_null()))
        })
        .or_else(|| volumes.find(|kind| !SELF_CONTAINED.contains(kind)))
}
