use super::*;
use crate::custom::json_path::expand;
use crate::service_catalog::parameters::faults;

#[test]
fn brokers() {
    let basic = |secret: Value| spec(json!({"authInfo": {"basic": {"secretRef": secret}}}));
    let restricted = |text: &str| spec(json!({"catalogRestrictions": {"servicePlan": [text]}}));
    let cases = [
        (spec(json!({"url": "broker.example.com"})), "spec.url"),
        (spec(json!({"url": "https://ada:secret@example.com"})), "spec.url"),
        (spec(json!({"url": "https://example.com/a?b"})), "spec.url"),
        (spec(json!({"relistBehavior": "Never"})), "spec.relistBehavior"),
        (spec(json!({"relistDuration": "0s"})), "spec.relistDuration"),
        (spec(json!({"relistDuration": "1h30m"})), ""),
        (spec(json!({"insecureSkipTLSVerify": true, "caBundle": "YQ=="})), "spec.caBundle"),
        (spec(json!({"authInfo": {}})), "spec.authInfo"),
        (basic(json!({"name": "login"})), "spec.authInfo.basic.secretRef.namespace"),
        (restricted("spec.free=true"), ""),
        (restricted("spec.price in (low)"), "spec.catalogRestrictions.servicePlan[0]"),
    ];
    check_creates("ClusterServiceBroker", &with_spec(json!({"url": "http://broker.shop.svc:8080/base"})), &cases);
}

#[test]
fn instances_and_bindings() {
    let instance = with_spec(json!({"clusterServiceClassExternalName": "db"}));
    let cases = [
        (spec(json!({"clusterServiceClassExternalName": null})), "spec.clusterServiceClassExternalName"),
        (spec(json!({"serviceClassName": "db"})), "spec.serviceClassName"),
        (spec(json!({"servicePlanName": "small"})), "spec.servicePlanName"),
        (spec(json!({"externalID": "a/../b"})), "spec.externalID spec.externalID"),
        (spec(json!({"parameters": ["a"]})), "spec.parameters"),
        (spec(json!({"parametersFrom": [{"secretKeyRef": {"name": "a"}}]})), "spec.parametersFrom[0].secretKeyRef.key"),
    ];
    check_creates("ServiceInstance", &instance, &cases);
    let other_class = spec(json!({"clusterServiceClassExternalName": "cache"}));
    let cases = [(spec(json!({"externalID": null})), ""), (spec(json!({"externalID": "b"})), "spec.externalID")];
    check_updates("ServiceInstance", &instance, &[&cases[..], &[(other_class.clone(), "")]].concat());
    let row = kind("ServiceInstance");
    let sent = edited(&prepared(&row, instance, None), &json!({"status": {"deprovisionStatus": "Required"}}));
    assert_eq!(blamed(&row, edited(&sent, &other_class), Some(&sent)), "spec.clusterServiceClassExternalName");

    let binding = with_spec(json!({"instanceRef": {"name": "db"}}));
    check_creates("ServiceBinding", &binding, &[(spec(json!({"secretTransforms": [{}]})), "spec.secretTransforms[0]")]);
    let cases = [(spec(json!({"secretName": null})), ""), (spec(json!({"secretName": "other"})), "spec")];
    check_updates("ServiceBinding", &binding, &cases);
}

#[test]
fn parameters_are_held_to_their_schema_and_never_quoted() {
    let schema = json!({
        "type": "object", "required": ["size"], "additionalProperties": false,
        "definitions": {"word": {"type": "string", "pattern": "^[a-z]+$"}},
        "properties": {
            "size": {"type": "integer", "exclusiveMinimum": 0}, "name": {"$ref": "#/definitions/word"},
            "note": {"type": ["string", "null"]}, "tier": {"const": "gold"}, "more": {"$ref": "#"},
            "odd": {"type": "string", "pattern": "(?<=a)b"},
            "either": {"oneOf": [{"format": "uri"}, {"format": "email"}]},
            "labels": {"additionalProperties": false, "patternProperties": {"^x": {}}},
        },
    });
    for (given, expected) in [
        (json!({"note": null, "odd": "c", "either": "a@b", "labels": {"x": 1}, "more": {"size": 1}}), ""),
        (json!({"size": null}), "parameters.size must be of type integer"),
        (json!({"size": 0}), "parameters.size should be greater than 0"),
        (json!({"name": "SECRET"}), "parameters.name should match '^[a-z]+$'"),
        (json!({"tier": "SECRET"}), r#"parameters.tier: supported values: "gold""#),
        (json!({"more": {}}), "parameters.more.size is required"),
        (json!({"sise": "SECRET"}), "parameters.sise is not a property"),
    ] {
        let parameters: Value =
            [("size".to_owned(), json!(1))].into_iter().chain(given.as_object().cloned().unwrap()).collect();
        let found = faults(&parameters, &schema).join("; ");
        assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{given}: {found}");
        assert!(!found.contains("SECRET"), "{found}");
    }
}

#[test]
fn the_finalizer_survives_a_replacement_but_not_a_deletion() {
    let (row, instance) = (kind("ServiceInstance"), with_spec(json!({"clusterServiceClassExternalName": "db"})));
    let stored = prepared(&row, instance.clone(), None);
    let deleted = edited(&stored, &json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    let held = |old| prepared(&row, instance.clone(), Some(old))["metadata"]["finalizers"].clone();
    assert_eq!([held(&stored), held(&deleted)], [json!([crate::service_catalog::FINALIZER]), Value::Null]);
}

#[test]
fn references_that_multiply_a_large_schema_are_followed_only_so_far() {
    let many = Value::from_iter((0..5000).map(|n| (format!("{n:04}"), json!({"$ref": "#/definitions/large"}))));
    let schema = json!({"definitions": {"large": {"enum": ["x".repeat(1 << 20)]}}, "properties": many});
    assert_eq!([json!({"0000": "y"}), json!({"4999": "y"})].map(|it| faults(&it, &schema).len()), [1, 0]);
}

#[test]
fn paths_within_a_text() {
    let service = json!({"metadata": {"name": "db"}, "spec": {"ports": [{"name": "sql", "port": 5432}]}});
    for (template, expected) in [
        (r#"tcp://{.metadata.name}:{.spec.ports[?(.name=="sql")].port}/"#, Ok(r#"tcp://"db":5432/"#)),
        ("{$.spec['ports'][0].port}", Ok("5432")),
        ("{.spec.clusterIP}", Err(".spec.clusterIP")),
        ("{.spec", Err(".spec")),
    ] {
        let found = expand(template, &service, |_, value| value.to_string().into());
        assert_eq!(found, expected.map(Vec::from), "{template}");
    }
}
