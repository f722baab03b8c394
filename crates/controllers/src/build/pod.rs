//! The pod that runs a Build.

use std::collections::BTreeMap;

use evenkeel_cluster::Kind;
use evenkeel_kinds::check::names;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::{BUILD_NAME, as_label, pod, strategy};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::objects::Build;
use crate::ownership::controlled_by;

/// A week, as in OpenShift.
const DEADLINE_SECONDS: i64 = 604_800;

/// `account` is the ServiceAccount that it runs as.
pub(super) fn of(build: &Build, account: &Value) -> Value {
    let (spec, (volumes, mounts)) = (&build.spec, volumes(&build.spec, account));
    let uploads = !spec["source"]["binary"].is_null();
    let container = json!({
        "name": pod::CONTAINER, "image": pod::IMAGE, "imagePullPolicy": "IfNotPresent",
        "env": variables(build), "resources": spec["resources"], "volumeMounts": mounts,
        "stdin": uploads, "stdinOnce": uploads, "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    json!({
        "metadata": {
            "name": pod::name(build.name()),
            "labels": {BUILD_NAME: as_label(build.name())},
            "annotations": {BUILD_NAME: build.name()},
            "ownerReferences": [controlled_by(&Kind::of::<Build>(), &build.metadata)],
        },
        "spec": {
            "containers": [container], "volumes": volumes, "restartPolicy": "Never", "enableServiceLinks": false,
            "serviceAccountName": build.account(), "automountServiceAccountToken": true,
            "nodeSelector": spec["nodeSelector"],
            "activeDeadlineSeconds": spec["completionDeadlineSeconds"].as_i64().unwrap_or(DEADLINE_SECONDS),
        },
    })
}

fn variables(build: &Build) -> Vec<Value> {
    // Annotations can be large, and a variable can't.
    let ObjectMeta { name, namespace, uid, labels, owner_references: owners, .. } = &build.metadata;
    let metadata =
        json!({"name": name, "namespace": namespace, "uid": uid, "labels": labels, "ownerReferences": owners});
    let Kind { api_version, kind, .. } = Kind::of::<Build>();
    let whole = json!({
        "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": build.spec, "status": build.status,
    });
    let referring = strategy(&build.spec)["env"].items().iter().enumerate().filter_map(|(index, variable)| {
        Some(json!({"name": pod::variable(index), "valueFrom": variable.get("valueFrom")?}))
    });
    // A pod's variables may refer to each other by `$`.
    [json!({"name": pod::BUILD, "value": whole.to_string().replace('$', "$$")})].into_iter().chain(referring).collect()
}

/// The volumes, and their mounts.
fn volumes(spec: &Value, account: &Value) -> (Vec<Value>, Vec<Value>) {
    let secret = |reference: &Value| json!({"secret": {"secretName": reference["name"]}});
    let mut places = BTreeMap::from([(pod::SCRATCH.to_owned(), json!({"emptyDir": {}}))]);
    places.extend(spec["source"].get("sourceSecret").map(|it| (pod::SOURCE_SECRET.to_owned(), secret(it))));
    // An account may list Secrets that are absent, or are for something else.
    let keys = [".dockerconfigjson", ".dockercfg"].map(|key| json!({"key": key, "path": key}));
    let linked = ["secrets", "imagePullSecrets"].into_iter().flat_map(|list| account[list].items());
    let linked = linked.map(|it| (it, json!({"secret": {"secretName": it["name"], "optional": true, "items": keys}})));
    let pulling = spec["source"]["images"].items().iter().chain([strategy(spec)]).filter_map(|it| it.get("pullSecret"));
    let named = pulling.chain(spec["output"].get("pushSecret")).map(|it| (it, secret(it)));
    for (reference, volume) in linked.filter(|(it, _)| names::subdomain(it["name"].text()).is_ok()).chain(named) {
        places.insert(format!("{}/{}", pod::REGISTRY_SECRETS, reference["name"].text()), volume);
    }
    for input in spec["source"]["secrets"].items() {
        places.insert(format!("{}/{}", pod::SECRETS, input["secret"]["name"].text()), secret(&input["secret"]));
    }
    for map in spec["source"]["configMaps"].items().iter().map(|input| &input["configMap"]) {
        places.insert(format!("{}/{}", pod::CONFIG_MAPS, map["name"].text()), json!({"configMap": map}));
    }
    let named = places.into_iter().enumerate().map(|(index, (place, mut volume))| {
        volume.set("name", format!("input-{index}"));
        let mount = json!({"name": volume["name"], "mountPath": place, "readOnly": place != pod::SCRATCH});
        (volume, mount)
    });
    named.unzip()
}
