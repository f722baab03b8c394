//! The pod that runs a Build.

use std::collections::BTreeMap;

use evenkeel_cluster::Kind;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::{BUILD_NAME, as_label, pod, strategy};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::objects::Build;
use crate::ownership::controlled_by;

/// A week, as in OpenShift.
const DEADLINE_SECONDS: i64 = 604_800;

pub(super) fn of(build: &Build) -> Value {
    let (spec, (volumes, mounts)) = (&build.spec, volumes(&build.spec));
    let uploads = !spec["source"]["binary"].is_null();
    let pull_secrets = spec["source"]["images"].items().iter().chain([strategy(spec)]);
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
            "serviceAccountName": spec["serviceAccount"].as_str().unwrap_or("builder"),
            "imagePullSecrets": Value::from_iter(pull_secrets.filter_map(|it| it.get("pullSecret")).cloned()),
            "nodeSelector": spec["nodeSelector"],
            "activeDeadlineSeconds": spec["completionDeadlineSeconds"].as_i64().unwrap_or(DEADLINE_SECONDS),
        },
    })
}

fn variables(build: &Build) -> Vec<Value> {
    // Annotations can be large, and a variable can't.
    let ObjectMeta { name, namespace, uid, labels, .. } = &build.metadata;
    let metadata = json!({"name": name, "namespace": namespace, "uid": uid, "labels": labels});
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
fn volumes(spec: &Value) -> (Vec<Value>, Vec<Value>) {
    let secret = |reference: &Value| json!({"secret": {"secretName": reference["name"]}});
    let credentials = [
        (pod::SOURCE_SECRET, &spec["source"]["sourceSecret"]),
        (pod::PUSH_SECRET, &spec["output"]["pushSecret"]),
        (pod::PULL_SECRET, &strategy(spec)["pullSecret"]),
    ];
    let credentials = credentials.into_iter().filter(|(_, reference)| !reference.is_null());
    let mut places = BTreeMap::from_iter(credentials.map(|(at, it)| (at.to_owned(), secret(it))));
    for input in spec["source"]["secrets"].items() {
        places.insert(format!("{}/{}", pod::SECRETS, input["secret"]["name"].text()), secret(&input["secret"]));
    }
    for map in spec["source"]["configMaps"].items().iter().map(|input| &input["configMap"]) {
        places.insert(format!("{}/{}", pod::CONFIG_MAPS, map["name"].text()), json!({"configMap": map}));
    }
    let named = places.into_iter().enumerate().map(|(index, (place, mut volume))| {
        volume.set("name", format!("input-{index}"));
        let mount = json!({"name": volume["name"], "mountPath": place, "readOnly": true});
        (volume, mount)
    });
    named.unzip()
}
