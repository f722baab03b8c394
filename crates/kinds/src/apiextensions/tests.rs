use super::*;
use crate::custom::schema::{EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, RULES};

fn definition(spec: &Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    let spec =
        json!({"group": "a.io", "scope": "Cluster", "names": {"plural": "as", "kind": "A"}, "versions": versions});
    json!({"metadata": {"name": "as.a.io"}, "spec": spec})
}

fn blamed(mut object: Value, old: Option<&Value>) -> String {
    let kind = kinds().remove(0);
    kind.normalize(&mut object).unwrap();
    kind.rules.prepare(&mut object, old, &mut Context { now: Timestamp::UNIX_EPOCH, warnings: Vec::new() });
    let faults = kind.validate(&object, old, None);
    let fields: Vec<_> =
        faults.iter().map(|it| it.field.replace("spec.validation.openAPIV3Schema.properties[spec]", "")).collect();
    fields.join(" ")
}

#[test]
fn schemas() {
    let list = |item: Value| json!({"type": "array", "items": item});
    let keyed = |item: Value| json!({"type": "array", "items": item, LIST_TYPE: "map", LIST_KEYS: ["k"]});
    let ruled = |rule: Value| json!({"type": "integer", RULES: [rule]});
    for (schema, expected) in [
        (json!({INT_OR_STRING: true, "anyOf": [{"type": "integer"}, {"type": "string"}]}), ""),
        (json!({}), ".type"),
        (json!({"type": "array"}), ".items"),
        (json!({"type": "string", "$ref": "#/a"}), ".$ref"),
        (json!({"type": "string", "pattern": "("}), ".pattern"),
        (json!({"type": "string", "anyOf": [{"type": "string"}]}), ".anyOf[0].type"),
        (json!({"type": "object", "not": {"properties": {"a": {}}}}), ".properties[a]"),
        (json!({"type": "object", EMBEDDED: true}), ".properties"),
        (
            json!({"type": "object", "properties": {"a": {"type": "string"}}, "additionalProperties": false}),
            ".additionalProperties",
        ),
        (json!({"type": "integer", "default": "a"}), ".default"),
        (json!({"type": "object", "default": {"a": 1}}), ".default"),
        (keyed(json!({"type": "string"})), ".items.type"),
        (keyed(json!({"type": "object", "properties": {"k": {"type": "string"}}})), ".items.properties[k].default"),
        (ruled(json!({"rule": "self >= oldSelf", "messageExpression": "string(self)"})), ""),
        (ruled(json!({"rule": "self + 1"})), ".x-kubernetes-validations[0].rule"),
        (ruled(json!({"rule": "self.a > 1"})), ".x-kubernetes-validations[0].rule"),
        (ruled(json!({"rule": "true", "messageExpression": "self"})), ".x-kubernetes-validations[0].messageExpression"),
        (ruled(json!({"rule": "true", "fieldPath": ".a"})), ".x-kubernetes-validations[0].fieldPath"),
        (ruled(json!({"rule": "true", "optionalOldSelf": true})), ".x-kubernetes-validations[0].optionalOldSelf"),
        (list(ruled(json!({"rule": "self == oldSelf"}))), ".items.x-kubernetes-validations[0].rule"),
    ] {
        assert_eq!(blamed(definition(&schema), None), expected, "{schema}");
    }
}

#[test]
fn a_version_stays_while_objects_may_be_stored_in_it() {
    let mut old = definition(&json!({"type": "string"}));
    old["status"] = json!({"storedVersions": ["v1"], "conditions": [{"type": "Established", "status": "True"}]});
    let changed = |pointer: &str, value: &str| {
        let mut new = old.clone();
        *new.pointer_mut(pointer).unwrap() = value.into();
        blamed(new, Some(&old))
    };
    assert_eq!(changed("/spec/versions/0/name", "v2"), "status.storedVersions[0]");
    assert_eq!(changed("/spec/scope", "Namespaced"), "spec.scope");
}

#[test]
fn versions_in_the_order_of_preference() {
    let expected = ["v10", "v2", "v1", "v11beta2", "v10beta3", "v3beta1", "v12alpha1", "v11alpha2", "foo1", "foo10"];
    let mut versions = expected;
    versions.reverse();
    versions.sort_by_key(|version| version_order(version));
    assert_eq!(versions, expected);
}

#[test]
fn defaults_share_one_budget_and_must_fit_once_filled_in() {
    let nested = (0..4).fold(json!({"type": "object"}), |item, _| {
        let list = json!({"type": "array", "items": item, "default": vec![json!({}); 100]});
        json!({"type": "object", "properties": {"a": list}})
    });
    assert!(blamed(definition(&nested), None).starts_with(".properties[a].default"));
    // Each costs half of what one rule may.
    let costly = json!({"type": "string", "default": "x".repeat(2500), RULES: [{"rule": "self.replace('x', self.substring(500)) != ''"}]});
    for (count, fits) in [(10, true), (30, false)] {
        let properties: Value = (0..count).map(|it| (format!("p{it}"), costly.clone())).collect();
        assert_eq!(blamed(definition(&json!({"type": "object", "properties": properties})), None).is_empty(), fits);
    }
}
