//! What a node may do without any role: look after itself, and read what its own pods need.
//!
//! What it may write into those objects is `admission`'s business.

use evenkeel_kinds::json::Json;
use serde_json::Value;

use super::{Action, residents};
use crate::server::Server;
use crate::stored::{self, Summarized};

pub(crate) const LEASE_NAMESPACE: &str = "kube-node-lease";

/// Where a pod's `spec` names objects. A `*` is any item or field.
const SECRETS: &[&str] = &[
    "imagePullSecrets.*.name",
    "*.*.env.*.valueFrom.secretKeyRef.name",
    "*.*.envFrom.*.secretRef.name",
    "volumes.*.*.secretName",
    "volumes.*.*.secretRef.name",
    "volumes.*.csi.nodePublishSecretRef.name",
    "volumes.*.projected.sources.*.secret.name",
];
const CONFIG_MAPS: &[&str] = &[
    "*.*.env.*.valueFrom.configMapKeyRef.name",
    "*.*.envFrom.*.configMapRef.name",
    "volumes.*.configMap.name",
    "volumes.*.projected.sources.*.configMap.name",
];
const CLAIMS: &[&str] = &["volumes.*.persistentVolumeClaim.claimName"];
/// Where a PersistentVolume's `spec` refers to the Secrets that mounting it needs.
const VOLUME_SECRETS: &[&str] =
    &["*.secretRef", "csi.nodePublishSecretRef", "csi.nodeStageSecretRef", "csi.nodeExpandSecretRef"];

pub(super) fn allows(server: &Server, node: &str, action: &Action) -> bool {
    let Action { verb, namespace, name, .. } = *action;
    let (reads, changes) = (matches!(verb, "get" | "list" | "watch"), matches!(verb, "update" | "patch"));
    let (own, creates) = (Own { server, node }, verb == "create");
    match (action.group, action.resource, action.subresource) {
        _ if action.url.is_some() => false,
        ("", "nodes", "") => creates || ((reads || changes) && name == node),
        ("", "nodes", "status") => changes && name == node,
        ("", "pods", "") if reads => action.selected_node == node || own.has_pod(namespace, name),
        ("", "pods", "") => creates || (verb == "delete" && own.may_write_pod(namespace, name)),
        ("", "pods", "status") => changes && own.may_write_pod(namespace, name),
        ("", "pods", "eviction") => creates && own.may_write_pod(namespace, name),
        ("", "secrets", "") => reads && (own.uses("secrets", namespace, name) || own.mounts_with(namespace, name)),
        ("", "configmaps", "") => reads && own.uses("configmaps", namespace, name),
        ("", claims @ "persistentvolumeclaims", "") => verb == "get" && own.uses(claims, namespace, name),
        ("", claims @ "persistentvolumeclaims", "status") => changes && own.uses(claims, namespace, name),
        ("", "persistentvolumes", "") => verb == "get" && own.mounts(&own.object("persistentvolumes", name)),
        ("", accounts @ "serviceaccounts", "") => verb == "get" && own.uses(accounts, namespace, name),
        ("", accounts @ "serviceaccounts", "token") => creates && own.uses(accounts, namespace, name),
        ("", "services", "") | ("storage.k8s.io", "csidrivers", "") | ("node.k8s.io", "runtimeclasses", "") => reads,
        ("", "endpoints", "") => verb == "get",
        ("" | "events.k8s.io", "events", "") => creates || changes,
        ("coordination.k8s.io", "leases", "") if namespace != LEASE_NAMESPACE => false,
        ("coordination.k8s.io", "leases", "") | ("storage.k8s.io", "csinodes", "") => {
            creates || (name == node && (changes || verb == "get" || verb == "delete"))
        }
        ("storage.k8s.io", "volumeattachments", "") => {
            verb == "get" && own.object("volumeattachments.storage.k8s.io", name)["spec"]["nodeName"] == node
        }
        ("certificates.k8s.io", "certificatesigningrequests", "") => creates || reads,
        ("authentication.k8s.io", "tokenreviews", "")
        | ("authorization.k8s.io", "subjectaccessreviews" | "localsubjectaccessreviews", "") => creates,
        _ => false,
    }
}

struct Own<'a> {
    server: &'a Server,
    node: &'a str,
}

impl Own<'_> {
    fn runs(&self, pod: &Summarized) -> bool {
        pod.selectable("spec.nodeName") == Some(self.node)
    }

    fn has_pod(&self, namespace: &str, name: &str) -> bool {
        self.server.summary("pods", namespace, name).is_some_and(|pod| self.runs(&pod))
    }

    /// A node must be able to learn that a pod it ran is gone.
    fn may_write_pod(&self, namespace: &str, name: &str) -> bool {
        self.server.summary("pods", namespace, name).is_none_or(|pod| self.runs(&pod))
    }

    /// Whether a pod of this node refers to the object.
    fn uses(&self, plural: &str, namespace: &str, name: &str) -> bool {
        // An ephemeral volume's claim is named after the pod, and isn't in its text.
        let hint = if plural == "persistentvolumeclaims" { "" } else { name };
        let pods =
            (!namespace.is_empty() && !name.is_empty()).then(|| residents::of(self.server, self.node, namespace));
        let pods = pods.into_iter().flatten().filter(|pod| self.runs(pod));
        pods.filter_map(|pod| mentioning(&pod, hint)).any(|pod| referred(&pod, plural).iter().any(|it| it == name))
    }

    fn mounts(&self, volume: &Value) -> bool {
        let claim = &volume["spec"]["claimRef"];
        self.uses("persistentvolumeclaims", claim["namespace"].text(), claim["name"].text())
    }

    /// Whether mounting a volume of this node's pods needs the Secret.
    fn mounts_with(&self, namespace: &str, name: &str) -> bool {
        let volumes = self.server.summaries("persistentvolumes", "").filter(|_| !name.is_empty());
        volumes.filter_map(|volume| mentioning(&volume, name)).any(|volume| {
            let usual = &volume["spec"]["claimRef"]["namespace"];
            let is_it = |it: &&Value| it["name"] == name && it.get("namespace").unwrap_or(usual) == namespace;
            values_at(&volume["spec"], VOLUME_SECRETS).iter().any(is_it) && self.mounts(&volume)
        })
    }

    fn object(&self, collection: &str, name: &str) -> Value {
        self.server.object(collection, "", name).ok().flatten().unwrap_or_default()
    }
}

/// Most objects can be ruled out without parsing them.
fn mentioning(object: &Summarized, name: &str) -> Option<Value> {
    str::from_utf8(&object.entry.value).ok()?.contains(name).then(|| stored::decode(&object.entry).ok())?
}

/// The names of the objects of one resource that a pod refers to.
fn referred(pod: &Value, plural: &str) -> Vec<String> {
    let names = |paths| values_at(&pod["spec"], paths).into_iter().filter_map(Value::as_str).map(String::from);
    match plural {
        "secrets" => names(SECRETS).collect(),
        "configmaps" => names(CONFIG_MAPS).collect(),
        "serviceaccounts" => names(&["serviceAccountName"]).collect(),
        "persistentvolumeclaims" => {
            let ephemeral = pod["spec"]["volumes"].items().iter().filter(|volume| !volume["ephemeral"].is_null());
            let ephemeral = ephemeral.map(|it| format!("{}-{}", pod["metadata"]["name"].text(), it["name"].text()));
            names(CLAIMS).chain(ephemeral).collect()
        }
        _ => Vec::new(),
    }
}

pub(crate) fn values_at<'v>(root: &'v Value, paths: &[&str]) -> Vec<&'v Value> {
    let step = |values: Vec<&'v Value>, key: &str| match key {
        "*" => values.into_iter().flat_map(|it| it.items().iter().chain(it.entries().map(|entry| entry.1))).collect(),
        _ => values.into_iter().filter_map(|it| it.get(key)).collect(),
    };
    paths.iter().flat_map(|path| path.split('.').fold(vec![root], step)).collect()
}
