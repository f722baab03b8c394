//! What is added to a new pod from the objects around it. The API server looks those up.

use serde_json::{Value, json};

use super::for_each_container;
use crate::json::Json;
use crate::openshift::service_ca;

const TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const ROOT_BUNDLE_MAP: &str = "kube-root-ca.crt";
const TOKEN_VOLUME_PREFIX: &str = "kube-api-access-";
/// The odd number marks the token that a pod gets without asking.
pub const TOKEN_SECONDS: i64 = 3607;
const TOLERATION_SECONDS: i64 = 300;

/// The name of the account that the pod runs as.
pub fn account_name(pod: &Value) -> &str {
    pod["spec"]["serviceAccountName"].as_str().unwrap_or("default")
}

/// Gives the pod its account's name, pull secrets and token. `suffix` ends the name of the token's volume.
pub fn use_account(pod: &mut Value, account: &Value, suffix: &str, has_service_ca: bool) {
    let spec = &mut pod["spec"];
    for field in ["serviceAccountName", "serviceAccount"] {
        spec.set(field, account["metadata"]["name"].clone());
    }
    spec.default_to("imagePullSecrets", account["imagePullSecrets"].clone());
    let asked = [&*spec, account].iter().find_map(|it| it["automountServiceAccountToken"].as_bool());
    if asked.unwrap_or(true) {
        mount_token(spec, suffix, has_service_ca);
    }
}

fn mount_token(spec: &mut Value, suffix: &str, has_service_ca: bool) {
    let mut names = spec["volumes"].items().iter().map(|volume| volume["name"].text());
    let existing = names.find(|name| name.starts_with(TOKEN_VOLUME_PREFIX)).map(String::from);
    let name = existing.clone().unwrap_or_else(|| format!("{TOKEN_VOLUME_PREFIX}{suffix}"));
    let mut needed = false;
    for_each_container(spec, |container| {
        if !container["volumeMounts"].items().iter().any(|mount| mount["mountPath"] == TOKEN_FOLDER) {
            container["volumeMounts"].push(json!({"name": name, "readOnly": true, "mountPath": TOKEN_FOLDER}));
            needed = true;
        }
    });
    if needed && existing.is_none() {
        let namespace =
            json!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
        let mut sources = json!([
            {"serviceAccountToken": {"path": "token", "expirationSeconds": TOKEN_SECONDS}},
            {"configMap": {"name": ROOT_BUNDLE_MAP, "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [namespace]}},
        ]);
        if has_service_ca {
            let items = json!([{"key": service_ca::BUNDLE_KEY, "path": service_ca::BUNDLE_KEY}]);
            sources.push(json!({"configMap": {"name": service_ca::BUNDLE_MAP, "items": items}}));
        }
        spec["volumes"].push(json!({"name": name, "projected": {"defaultMode": 0o644, "sources": sources}}));
    }
}

/// Whether a projected volume holds no more than the one that a pod gets with its account.
pub(crate) fn is_token_volume(projected: &Value) -> bool {
    let mut sources = projected["sources"].items().iter().flat_map(Json::entries);
    sources.all(|(kind, source)| match kind.as_str() {
        "serviceAccountToken" => source["audience"].is_blank(),
        "configMap" => [ROOT_BUNDLE_MAP, service_ca::BUNDLE_MAP].contains(&source["name"].text()),
        "downwardAPI" => source["items"].items().iter().all(|it| it["fieldRef"]["fieldPath"] == "metadata.namespace"),
        _ => false,
    })
}

/// Lets the pod stay a while on a node that has stopped answering, unless it says otherwise.
pub fn tolerate_brief_outages(pod: &mut Value) {
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let tolerations = &mut pod["spec"]["tolerations"];
        let covers =
            |it: &Value| [key, ""].contains(&it["key"].text()) && ["NoExecute", ""].contains(&it["effect"].text());
        if !tolerations.items().iter().any(covers) {
            tolerations.push(
                json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": TOLERATION_SECONDS}),
            );
        }
    }
}

/// A pod that states a priority or a preemption policy other than its class's.
#[derive(Debug, thiserror::Error)]
#[error("spec.{field} comes from the priority class, which gives {given}: leave it out")]
pub struct PriorityError {
    field: &'static str,
    given: Value,
}

/// Gives the pod the priority of `class`: the one it names, or else the cluster's default, or else null.
pub fn use_priority(pod: &mut Value, class: &Value) -> Result<(), PriorityError> {
    let spec = &mut pod["spec"];
    spec.default_to("priorityClassName", class["metadata"]["name"].clone());
    let policy = class["preemptionPolicy"].as_str().unwrap_or("PreemptLowerPriority");
    for (field, given) in [("priority", Value::from(class["value"].int())), ("preemptionPolicy", policy.into())] {
        if !spec[field].is_null() && spec[field] != given {
            return Err(PriorityError { field, given });
        }
        spec.set(field, given);
    }
    Ok(())
}

/// An update that leaves out what the class gave keeps it.
pub fn keep_priority(pod: &mut Value, old: &Value) {
    for field in ["priority", "preemptionPolicy"] {
        pod["spec"].default_to(field, old["spec"][field].clone());
    }
}
