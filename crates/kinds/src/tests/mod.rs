//! Each case is an edit to a valid object, and the fields that are then at fault.

mod admission;

use evenkeel_schema::{Shape, conform, patch};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Context, Kind, built_in};

mod builds;
mod deployment_configs;
mod login;
mod networking;
mod policy;
mod routes;
mod service_catalog;
mod storage;
mod workloads;

fn kind(name: &str) -> Kind {
    built_in().into_iter().find(|kind| kind.kind == name).unwrap()
}

/// `object` as it would be stored.
fn prepared(kind: &Kind, mut object: Value, old: Option<&Value>) -> Value {
    patch::merge(&mut object, &json!({"metadata": {"namespace": "n", "uid": "u"}}));
    assert_eq!(kind.normalize(&mut object), Ok(vec![]));
    kind.rules.prepare(&mut object, old, &mut Context { now: Timestamp::UNIX_EPOCH, warnings: Vec::new() });
    conform(&mut object, &kind.shape).unwrap();
    object
}

fn edited(object: &Value, edit: &Value) -> Value {
    let mut object = object.clone();
    patch::merge(&mut object, edit);
    object
}

fn blamed(kind: &Kind, object: Value, old: Option<&Value>) -> String {
    let faults = kind.validate(&prepared(kind, object, old), old, None);
    faults.iter().map(|fault| fault.field.as_str()).collect::<Vec<_>>().join(" ")
}

fn check_creates(name: &str, valid: &Value, cases: &[(Value, &str)]) {
    let kind = kind(name);
    assert_eq!(blamed(&kind, valid.clone(), None), "");
    for (edit, expected) in cases {
        assert_eq!(blamed(&kind, edited(valid, edit), None), *expected, "{edit}");
    }
}

fn check_updates(name: &str, valid: &Value, cases: &[(Value, &str)]) {
    let kind = kind(name);
    let old = prepared(&kind, valid.clone(), None);
    for (edit, expected) in cases {
        assert_eq!(blamed(&kind, edited(&old, edit), Some(&old)), *expected, "{edit}");
    }
}

/// The fields at fault in a write of this status.
fn blamed_status(name: &str, valid: &Value, status: &Value) -> String {
    let kind = kind(name);
    let old = prepared(&kind, valid.clone(), None);
    let faults = kind.validate(&edited(&old, &json!({"status": status})), Some(&old), Some(crate::Subresource::Status));
    faults.iter().map(|fault| fault.field.as_str()).collect::<Vec<_>>().join(" ")
}

fn spec(fields: Value) -> Value {
    Value::from_iter([("spec", fields)])
}

fn with_spec(fields: Value) -> Value {
    edited(&spec(fields), &json!({"metadata": {"name": "x"}}))
}

fn pod() -> Value {
    json!({"metadata": {"name": "p"}, "spec": {"containers": [{"name": "a", "image": "a:1"}]}})
}

fn container(fields: Value) -> Value {
    json!({"spec": {"containers": [edited(&pod()["spec"]["containers"][0], &fields)]}})
}

#[test]
fn every_kind_has_a_type_and_survives_an_empty_object() {
    for kind in built_in().into_iter().filter(|kind| kind.group != crate::metrics::GROUP) {
        assert!(matches!(kind.shape, Shape::Named(_)), "{}", kind.kind);
        let object = prepared(&kind, json!({}), None);
        let needs_no_name = kind.traits.review || kind.kind == "LimitRange";
        assert_eq!(needs_no_name, !blamed(&kind, object.clone(), None).contains("metadata.name"), "{}", kind.kind);
        for column in kind.rules.columns() {
            assert!(!column.cell(&object, Timestamp::UNIX_EPOCH).is_null(), "{} {}", kind.kind, column.name);
        }
    }
}

#[test]
fn metadata() {
    let cases = [
        (json!({"metadata": {"name": "Upper"}}), "metadata.name"),
        (json!({"metadata": {"generateName": "fine-"}}), ""),
        (json!({"metadata": {"labels": {"a": "not valid"}}}), "metadata.labels"),
        (json!({"metadata": {"annotations": {"a": "x".repeat(300_000)}}}), "metadata.annotations"),
        (json!({"metadata": {"finalizers": ["bare"]}}), "metadata.finalizers[0]"),
        (json!({"data": {"../x": ""}}), "data[../x]"),
    ];
    check_creates("ConfigMap", &json!({"metadata": {"name": "c"}}), &cases);
}

#[test]
fn pods() {
    let cases = [
        (json!({"spec": {"containers": null}}), "spec.containers"),
        (container(json!({"image": " a"})), "spec.containers[0].image"),
        (container(json!({"ports": [{"containerPort": 70000}]})), "spec.containers[0].ports[0].containerPort"),
        (
            container(json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]})),
            "spec.containers[0].volumeMounts[0].name",
        ),
        (container(json!({"livenessProbe": {}})), "spec.containers[0].livenessProbe"),
        (
            container(json!({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}})),
            "spec.containers[0].resources.requests",
        ),
        (container(json!({"env": [{"name": "A", "valueFrom": {}}]})), "spec.containers[0].env[0].valueFrom"),
        (
            json!({"spec": {"volumes": [{"name": "v", "secret": {"secretName": "s"}, "emptyDir": {}}]}}),
            "spec.volumes[0].secret",
        ),
        (
            json!({"spec": {"volumes": [{"name": "v", "configMap": {"name": "c", "items": [{"key": "k", "path": "../k"}]}}]}}),
            "spec.volumes[0].configMap.items[0].path",
        ),
        (json!({"spec": {"tolerations": [{"value": "x"}]}}), "spec.tolerations[0].operator"),
        (
            json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "m"}}}),
            "metadata.annotations[kubernetes.io/config.mirror]",
        ),
        (container(json!({"securityContext": {"windowsOptions": {"hostProcess": true}}})), "spec.hostNetwork"),
        (
            edited(
                &container(json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]})),
                &spec(json!({"volumes": [{"name": "v", "image": {}}]})),
            ),
            "",
        ),
    ];
    check_creates("Pod", &pod(), &cases);
    let cases = [
        (container(json!({"image": "a:2"})), ""),
        (json!({"spec": {"tolerations": [{"operator": "Exists"}]}}), ""),
        (json!({"spec": {"hostname": "h"}}), "spec"),
    ];
    check_updates("Pod", &pod(), &cases);
}

#[test]
fn a_pod_requests_its_limits_and_gets_its_class() {
    for (resources, class) in [
        (json!({}), "BestEffort"),
        (json!({"limits": {"cpu": 1}}), "Burstable"),
        (json!({"limits": {"cpu": 1, "memory": "1Gi"}}), "Guaranteed"),
    ] {
        let pod = prepared(&kind("Pod"), edited(&pod(), &container(json!({"resources": resources}))), None);
        let resources = &pod["spec"]["containers"][0]["resources"];
        assert_eq!((&resources["requests"], &pod["status"]["qosClass"]), (&resources["limits"], &json!(class)));
    }
}

#[test]
fn deployments() {
    let labels = json!({"app": "a"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod()["spec"]});
    let valid = json!({"metadata": {"name": "d"}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    let rolling = |update| json!({"spec": {"strategy": {"rollingUpdate": update}}});
    let cases = [
        (json!({"spec": {"replicas": -1}}), "spec.replicas"),
        (json!({"spec": {"selector": {"matchLabels": {"app": "b"}}}}), "spec.template.metadata.labels"),
        (json!({"spec": {"template": {"spec": {"restartPolicy": "Never"}}}}), "spec.template.spec.restartPolicy"),
        (rolling(json!({"maxSurge": 0, "maxUnavailable": "0%"})), "spec.strategy.rollingUpdate.maxUnavailable"),
        (rolling(json!({"maxSurge": "many"})), "spec.strategy.rollingUpdate.maxSurge"),
    ];
    check_creates("Deployment", &valid, &cases);
    let narrower = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
    check_updates("Deployment", &valid, &[(json!({"spec": {"selector": narrower}}), "spec.selector")]);
}

#[test]
fn services() {
    let spec = json!({"type": "NodePort", "clusterIP": "172.30.0.5", "ports": [{"port": 80, "nodePort": 30080}]});
    let valid = json!({"metadata": {"name": "s"}, "spec": spec});
    let cases = [
        (json!({"spec": {"ports": null}}), "spec.ports"),
        (json!({"spec": {"ports": [{"port": 1}, {"port": 2, "name": "b"}]}}), "spec.ports[0].name"),
        (json!({"spec": {"clusterIP": "None"}}), "spec.clusterIPs[0]"),
        (json!({"spec": {"type": "ClusterIP"}}), "spec.ports[0].nodePort"),
    ];
    check_creates("Service", &valid, &cases);
    let cases = [
        (json!({"spec": {"clusterIP": "172.30.0.6"}}), "spec.clusterIPs[0]"),
        (json!({"spec": {"type": "ClusterIP"}}), ""),
        (json!({"spec": {"type": "ExternalName", "externalName": "example.com"}}), ""),
    ];
    check_updates("Service", &valid, &cases);

    let (kind, again) = (kind("Service"), json!({"spec": {"clusterIP": null, "ports": [{"port": 80}]}}));
    let old = prepared(&kind, valid.clone(), None);
    assert_eq!(prepared(&kind, edited(&valid, &again), Some(&old)), old);
}

#[test]
fn a_secrets_content_is_never_in_a_fault() {
    let secret =
        json!({"metadata": {"name": "s"}, "type": "kubernetes.io/dockercfg", "stringData": {".dockercfg": "hunter2"}});
    let kind = kind("Secret");
    let faults = kind.validate(&prepared(&kind, secret, None), None, None);
    let expected = "data[.dockercfg]: Invalid value: \"<secret contents redacted>\": must be a JSON object";
    assert_eq!(faults.iter().map(ToString::to_string).collect::<Vec<_>>(), [expected]);
}
