//! The constraints that every cluster has.

use evenkeel_schema::patch;
use serde_json::{Value, json};

/// The kinds of volume that give a pod nothing of its node's.
pub(super) const HARMLESS_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

/// Each is `restricted` with some changes.
pub fn all() -> Vec<Value> {
    let strategy = |name: &str| json!({"type": name});
    let any = || strategy("RunAsAny");
    let volumes = |more: &[&str]| [&HARMLESS_VOLUMES[..], more].concat().into_iter().collect::<Value>();
    let v2 = json!({
        "requiredDropCapabilities": ["ALL"], "allowedCapabilities": ["NET_BIND_SERVICE"],
        "allowPrivilegeEscalation": false, "seccompProfiles": ["runtime/default"],
    });
    let v3 = json!({
        "userNamespaceLevel": "RequirePodLevel", "runAsUser": {"uidRangeMin": 1000, "uidRangeMax": 65534},
        "fsGroup": {"ranges": [{"min": 1000, "max": 65534}]},
        "supplementalGroups": {"type": "MustRunAs", "ranges": [{"min": 1000, "max": 65534}]},
    });
    let not_root = json!({"runAsUser": strategy("MustRunAsNonRoot"), "fsGroup": any()});
    let any_user = json!({"runAsUser": any(), "fsGroup": any(), "requiredDropCapabilities": ["MKNOD"]});
    let network = json!({"allowHostNetwork": true, "allowHostPorts": true});
    let own_groups = json!({"supplementalGroups": strategy("MustRunAs")});
    let folders = json!({"allowHostDirVolumePlugin": true, "volumes": volumes(&["hostPath"])});
    let namespaces = json!({"allowHostPID": true, "allowHostIPC": true});
    let preferred = json!({"priority": 10, "groups": ["system:cluster-admins"]});
    let mounts = json!({"volumes": volumes(&["hostPath", "nfs"])});
    let anything = json!({
        "allowPrivilegedContainer": true, "allowedCapabilities": ["*"], "requiredDropCapabilities": null,
        "seLinuxContext": any(), "seccompProfiles": ["*"], "allowedUnsafeSysctls": ["*"], "volumes": ["*"],
        "users": ["system:admin"], "groups": ["system:cluster-admins", "system:nodes", "system:masters"],
    });
    let table: [(&str, &str, &[&Value]); 11] = [
        ("restricted-v2", "The project's own IDs, no capability, no escalation and a seccomp filter.", &[&v2]),
        ("restricted-v3", "As restricted-v2, in a user namespace of the pod's own.", &[&v2, &v3]),
        ("restricted", "The project's own IDs, and nothing of the host's.", &[]),
        ("nonroot-v2", "As restricted-v2, with any user but root.", &[&not_root, &v2]),
        ("nonroot", "As restricted, with any user but root.", &[&not_root]),
        ("anyuid", "As restricted, with any user and group.", &[&any_user, &preferred]),
        ("hostnetwork-v2", "As restricted-v2, with the host's network and ports.", &[&network, &own_groups, &v2]),
        ("hostnetwork", "As restricted, with the host's network and ports.", &[&network, &own_groups]),
        (
            "hostmount-anyuid",
            "Any user, with the host's files: as good as root there.",
            &[&any_user, &folders, &mounts],
        ),
        (
            "hostaccess",
            "The project's own IDs, with all the host's namespaces and files.",
            &[&network, &folders, &namespaces],
        ),
        ("privileged", "Everything: root on the host.", &[&any_user, &network, &folders, &namespaces, &anything]),
    ];
    table.into_iter().map(|(name, description, changes)| restricted_with(name, description, changes)).collect()
}

fn restricted_with(name: &str, description: &str, changes: &[&Value]) -> Value {
    let mut constraints = json!({
        "apiVersion": "security.openshift.io/v1", "kind": "SecurityContextConstraints",
        "metadata": {"name": name, "annotations": {"kubernetes.io/description": description}},
        "runAsUser": {"type": "MustRunAsRange"}, "seLinuxContext": {"type": "MustRunAs"}, "fsGroup": {"type": "MustRunAs"},
        "requiredDropCapabilities": ["KILL", "MKNOD", "SETUID", "SETGID"],
    });
    changes.iter().for_each(|change| patch::merge(&mut constraints, change));
    constraints
}
