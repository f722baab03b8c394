//! Whole objects: their encodings, their patches, and each kind's rules.

use evenkeel_kinds::openshift::template;
use evenkeel_kinds::{Context, Kind, built_in};
use evenkeel_schema::apply::{Managers, Writer};
use evenkeel_schema::codec::{Envelope, write_protobuf};
use evenkeel_schema::{Shape, conform, patch};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

fn kind(name: &str) -> Kind {
    built_in().into_iter().find(|it| it.kind == name).unwrap()
}

fn pod() -> Value {
    let container = json!({
        "name": "a", "image": "a:1", "args": ["x"], "env": [{"name": "A", "value": "1"}, {"name": "B"}],
        "ports": [{"containerPort": 80, "protocol": "TCP"}], "resources": {"limits": {"cpu": "100m"}},
        "livenessProbe": {"httpGet": {"port": "http"}},
    });
    let metadata = json!({
        "name": "p", "labels": {"a": "b"}, "finalizers": ["a/b"], "creationTimestamp": "2030-01-01T00:00:00Z",
    });
    let spec = json!({"containers": [container, {"name": "b"}], "volumes": [{"name": "v", "emptyDir": {}}]});
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    conform(&mut pod, &kind("Pod").shape).unwrap();
    pod
}

#[test]
fn fuzzed_protobuf() {
    let shape = kind("Pod").shape;
    let read = |bytes: &[u8]| {
        let mut object = Envelope::open(bytes).ok()?.decode(&shape).ok()?;
        conform(&mut object, &shape).ok().map(|_| object)
    };
    crate::bytes(&[write_protobuf(&pod(), &shape)], |bytes| {
        let Some(object) = read(bytes) else { return false };
        assert_eq!(read(&write_protobuf(&object, &shape)), Some(object));
        true
    });
}

#[test]
fn fuzzed_strategic_patches() {
    let (shape, pod) = (kind("Pod").shape, pod());
    let env = json!([{"name": "A", "$patch": "delete"}, {"name": "C"}]);
    let samples = [
        json!({"spec": {"$setElementOrder/containers": [{"name": "b"}, {"name": "a"}], "containers": [{"name": "a", "env": env}]}}),
        json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["a/b"], "labels": {"$patch": "replace", "c": "d"}}}),
        json!({"spec": {"volumes": [{"$retainKeys": ["name", "secret"], "name": "v", "secret": {}}], "nodeName": null}}),
    ];
    crate::json(&samples, |change| {
        let mut patched = pod.clone();
        patch::strategic(&mut patched, change, &shape).is_ok() && conform(&mut patched, &shape).is_ok()
    });
}

#[test]
fn fuzzed_json_patches() {
    let pod = pod();
    let sample = json!([
        {"op": "test", "path": "/kind", "value": "Pod"}, {"op": "copy", "from": "/spec", "path": "/spec/containers/-"},
        {"op": "move", "from": "/spec/containers/0", "path": "/a~1b"}, {"op": "remove", "path": "/spec/volumes/0"},
        {"op": "replace", "path": "/metadata/name", "value": null}, {"op": "add", "path": "/spec/containers/1", "value": {}},
    ]);
    crate::json(&[sample], |change| patch::json(&mut pod.clone(), change).is_ok());
}

#[test]
fn fuzzed_applies() {
    let (shape, pod) = (kind("Pod").shape, pod());
    let writer =
        |manager| Writer { manager, api_version: "v1", subresource: "", time: None, shape: &shape, ignored: &[] };
    let mut first = Managers::default();
    first.update(&writer("first"), &json!({}), &pod);
    crate::json(&[json!([pod, first.to_json()])], |input| {
        let (config, mut whole) = (&input[0], input[0].clone());
        // The API server refuses what doesn't fit its type before it merges.
        let fits = config.is_object() && conform(&mut whole, &shape).is_ok_and(|unknown| unknown.is_empty());
        let Some(mut managers) = Managers::from_json(&input[1]).filter(|_| fits) else { return false };
        let Ok(once) = managers.apply(&writer("second"), &pod, config, true, None) else { return false };
        let mut stored = Managers::from_json(&managers.to_json()).unwrap();
        assert_eq!(stored.apply(&writer("second"), &once, config, false, None), Ok(once));
        true
    });
}

#[test]
fn fuzzed_templates() {
    let kind = kind("Template");
    let parameters = json!([
        {"name": "A", "value": "7", "required": true}, {"name": "B", "generate": "expression", "from": r"x[a-z0-9]{8}[\w]{2}"},
    ]);
    let object =
        json!({"kind": "ConfigMap", "metadata": {"name": "${A}-${B}", "namespace": "n"}, "data": {"${A}": "${{A}}"}});
    let sample = json!({"objects": [object], "parameters": parameters, "labels": {"a": "${A}"}, "message": "${B}"});
    crate::json(&[sample], |given| {
        let mut processed = given.clone();
        given.is_object() && kind.normalize(&mut processed).is_ok() && template::process(&mut processed).is_ok()
    });
}

/// A value of that type, with texts that some rule takes and numbers at the edges.
fn make(shape: &Shape, depth: u32, random: &mut Rng) -> Value {
    #[rustfmt::skip]
    const TEXTS: &[&str] = &[
        "", "a", "b", "*", "é", "/", "a.b/c", "10.0.0.1", "10.0.0.0/8", "::1", "50%", "0-2,4", "1h", "* * * * *", "TCP", "In",
        "Always", "Never", "Indexed", "RollingUpdate", "Rolling", "NodePort", "Resource", "object", "cpu", "https://a",
    ];
    const AMOUNTS: &[&str] = &["0", "1", "-1", "1n", "8Ei", "1e30"];
    let mut text = |all: &[&str]| all[random.usize(..all.len())].into();
    match shape {
        Shape::String | Shape::Raw | Shape::Declared(_) => text(TEXTS),
        Shape::Bytes => text(&["", "YQ=="]),
        Shape::Time => text(&["0001-01-01T00:00:00Z", "2030-01-01T00:00:00Z", "9999-12-30T00:00:00Z"]),
        Shape::MicroTime => text(&["2030-01-01T00:00:00.000000Z"]),
        Shape::Quantity => text(AMOUNTS),
        Shape::Bool => random.bool().into(),
        Shape::IntOrString => make(if random.bool() { &Shape::String } else { &Shape::Int32 }, depth, random),
        Shape::Int32 | Shape::Float64 => [0, 1, 2, -1, i32::MAX, i32::MIN][random.usize(..6)].into(),
        Shape::Int64 => [0, 1, -1, i64::MAX, i64::MIN][random.usize(..5)].into(),
        Shape::Strings => json!([text(TEXTS)]),
        Shape::List(item) => (0..random.usize(..3)).map(|_| make(item, depth, random)).collect(),
        Shape::Map(item) => {
            (0..random.usize(..3)).map(|_| (TEXTS[random.usize(..TEXTS.len())], make(item, depth, random))).collect()
        }
        Shape::Named(_) => {
            let layout = shape.as_struct().unwrap();
            // Sparser with depth and breadth, so that types that hold themselves end.
            let chosen = Vec::from_iter(
                layout
                    .fields
                    .iter()
                    .filter(|_| depth < 9 && random.usize(..layout.fields.len()) < 8 - depth as usize / 2),
            );
            chosen.into_iter().map(|field| (field.name.to_string(), make(&field.shape, depth + 1, random))).collect()
        }
    }
}

#[test]
fn fuzzed_objects_of_every_kind() {
    let kinds = Vec::from_iter(built_in().into_iter().filter(|it| it.shape.as_struct().is_some()));
    let change = |(index, versions): &mut (usize, [Value; 2]), _: &_, random: &mut Rng| {
        *index = random.usize(..kinds.len());
        *versions = [(); 2].map(|()| make(&kinds[*index].shape, 0, random));
    };
    crate::run(vec![Default::default()], change, |(index, versions)| {
        let (kind, mut old, mut is_valid) = (&kinds[*index], None, false);
        for mut object in versions.clone() {
            object["metadata"] = json!({"name": "a", "uid": "u"});
            if !kind.traits.cluster_scoped {
                object["metadata"]["namespace"] = "n".into();
            }
            if kind.normalize(&mut object).is_err() {
                continue;
            }
            kind.rules.prepare(
                &mut object,
                old.as_ref(),
                &mut Context { now: Timestamp::UNIX_EPOCH, warnings: Vec::new() },
            );
            let faults = kind.validate(&object, old.as_ref(), None);
            for subresource in kind.subresources.iter().filter(|_| old.is_some()) {
                kind.validate(&object, old.as_ref(), Some(*subresource));
            }
            kind.advice(&object).for_each(drop);
            kind.rules.columns().iter().for_each(|column| drop(column.cell(&object, Timestamp::UNIX_EPOCH)));
            (old, is_valid) = (Some(object), is_valid || faults.is_empty());
        }
        is_valid
    });
}
