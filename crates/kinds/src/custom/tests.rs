use super::*;

/// The kind whose `spec` has this schema.
fn kind(spec: &Value) -> Kind {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let definition =
        json!({"spec": {"group": "a.io", "scope": "Cluster", "versions": [{"name": "v1", "schema": schema}]}});
    let source: Source = Arc::new(move || definition.clone());
    kinds(&source(), &json!({"kind": "A", "plural": "as"}), &source).remove(0)
}

fn object(spec: &Value) -> Value {
    json!({"metadata": {"name": "a"}, "spec": spec})
}

fn faults(schema: &Value, spec: &Value, old: Option<&Value>) -> Vec<String> {
    let faults = kind(schema).validate(&object(spec), old.map(object).as_ref(), None);
    faults.iter().map(|fault| format!("{} {}", fault.field, &fault.reason()["FieldValue".len()..])).collect()
}

fn record(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn with(mut schema: Value, keyword: &str, value: Value) -> Value {
    schema.set(keyword, value);
    schema
}

fn ruled(schema: Value, rule: Value) -> Value {
    with(schema, schema::RULES, json!([rule]))
}

#[test]
fn pruning_and_defaults() {
    let (text, open) = (json!({"type": "string"}), json!({"type": "object", schema::PRESERVE_UNKNOWN: true}));
    let three = json!({"type": "integer", "default": 3});
    for (schema, given, expected, unknown) in [
        (record(json!({"a": text})), json!({"a": "", "b": 1}), json!({"a": ""}), vec!["spec.b"]),
        (open.clone(), json!({"b": {"c": null}}), json!({"b": {"c": null}}), vec![]),
        (
            with(open.clone(), "properties", json!({"a": record(json!({}))})),
            json!({"a": {"x": 1}, "b": 1}),
            json!({"a": {}, "b": 1}),
            vec!["spec.a.x"],
        ),
        (record(json!({"a": text, "n": three})), json!({"a": null, "n": null}), json!({"n": 3}), vec![]),
        (
            record(json!({"n": with(three.clone(), "nullable", true.into())})),
            json!({"n": null}),
            json!({"n": null}),
            vec![],
        ),
        (
            record(json!({"a": with(record(json!({"n": three})), "default", json!({}))})),
            json!({}),
            json!({"a": {"n": 3}}),
            vec![],
        ),
        (json!({"type": "array", "items": three}), json!([null, 1.0]), json!([3, 1]), vec![]),
        (
            json!({"type": "object", "additionalProperties": record(json!({"n": three}))}),
            json!({"k": {"z": 0}}),
            json!({"k": {"n": 3}}),
            vec!["spec.k.z"],
        ),
        (
            with(open, schema::EMBEDDED, true.into()),
            json!({"metadata": {"nom": "a"}, "x": 1}),
            json!({"metadata": {}, "x": 1}),
            vec!["spec.metadata.nom"],
        ),
    ] {
        let mut normalized = object(&given);
        assert_eq!(kind(&schema).normalize(&mut normalized).unwrap(), unknown, "{schema}");
        assert_eq!(normalized["spec"], expected, "{schema}");
    }
}

#[test]
fn each_keyword_accepts_and_refuses() {
    let keyed = json!({"type": "array", "items": record(json!({"k": {}, "v": {}})), schema::LIST_TYPE: "map", schema::LIST_KEYS: ["k"]});
    let either = json!([{"required": ["a"]}, {"required": ["b"]}]);
    for (schema, good, bad, expected) in [
        (json!({"type": "integer"}), json!(1), json!(1.5), "spec TypeInvalid"),
        (json!({"type": "number", "minimum": 1, "exclusiveMinimum": true}), json!(2), json!(1), "spec Invalid"),
        (json!({"type": "number", "maximum": 1}), json!(1), json!(1.1), "spec Invalid"),
        (json!({"type": "number", "multipleOf": 0.1}), json!(0.3), json!(0.35), "spec Invalid"),
        (json!({"type": "integer", "format": "int32"}), json!(1), json!(1_i64 << 31), "spec Invalid"),
        (json!({schema::INT_OR_STRING: true}), json!("5%"), json!(true), "spec TypeInvalid"),
        (json!({"type": "string", "maxLength": 2}), json!("éé"), json!("abc"), "spec TooLong"),
        (json!({"type": "string", "pattern": r"^\d+$"}), json!("12"), json!("١٢"), "spec Invalid"),
        (json!({"type": "string", "format": "ipv4"}), json!("10.0.0.1"), json!("ten"), "spec TypeInvalid"),
        (json!({"type": "string", "enum": ["a"]}), json!("a"), json!("b"), "spec NotSupported"),
        (json!({"type": "array", "items": {"type": "string"}}), json!(["a"]), json!([null]), "spec[0] TypeInvalid"),
        (json!({"type": "array", "items": {}, "maxItems": 1}), json!([1]), json!([1, 2]), "spec TooMany"),
        (
            json!({"type": "array", "items": {}, schema::LIST_TYPE: "set"}),
            json!([1, 2]),
            json!([1, 1]),
            "spec[1] Duplicate",
        ),
        (keyed, json!([{"k": 1}, {"k": 2}]), json!([{"k": 1}, {"k": 1, "v": 2}]), "spec[1] Duplicate"),
        (json!({"type": "object", "required": ["a.b"]}), json!({"a.b": 1}), json!({}), "spec.a.b Required"),
        (json!({"type": "object", "minProperties": 1}), json!({"a": 1}), json!({}), "spec Invalid"),
        (json!({"type": "object", "oneOf": either}), json!({"a": 1}), json!({"a": 1, "b": 1}), "<nil> Invalid"),
        (
            json!({"type": "object", "anyOf": either}),
            json!({"a": 1, "b": 1}),
            json!({}),
            "<nil> Invalid, spec.a Required",
        ),
        (json!({"type": "string", "not": {"enum": ["a"]}}), json!("b"), json!("a"), "<nil> Invalid"),
        (
            json!({"type": "object", schema::EMBEDDED: true}),
            json!({"apiVersion": "v1", "kind": "A"}),
            json!({"kind": "A"}),
            "spec.apiVersion Required",
        ),
        (ruled(json!({"type": "number"}), json!({"rule": "self / 2.0 < 1.0"})), json!(1), json!(2), "spec Invalid"),
        (
            ruled(
                record(json!({"a-b": {"type": "integer"}})),
                json!({"rule": "self.a__dash__b > 0", "fieldPath": "['a-b']", "reason": "FieldValueForbidden"}),
            ),
            json!({"a-b": 1}),
            json!({"a-b": 0}),
            "spec.a-b Forbidden",
        ),
    ] {
        assert_eq!(faults(&schema, &good, None), [""; 0], "{schema}");
        assert_eq!(faults(&schema, &bad, None).join(", "), expected, "{schema}");
        assert_eq!(faults(&schema, &bad, Some(&good)).join(", "), expected, "{schema}");
        assert_eq!(faults(&schema, &bad, Some(&bad)), [""; 0], "an unchanged value passes: {schema}");
    }
}

#[test]
fn updates_are_judged_by_what_they_change() {
    let small = json!({"type": "integer", "maximum": 1});
    let item = record(json!({"k": {"type": "string"}, "n": ruled(small.clone(), json!({"rule": "self >= oldSelf"}))}));
    let keyed = json!({"type": "array", "items": item, schema::LIST_TYPE: "map", schema::LIST_KEYS: ["k"]});
    let once =
        ruled(json!({"type": "integer"}), json!({"rule": "oldSelf.hasValue() || self == 0", "optionalOldSelf": true}));
    let schema = record(json!({"keyed": keyed, "plain": {"type": "array", "items": small}, "once": once}));
    for (old, new, expected) in [
        (json!({"keyed": [{"k": "a", "n": 5}]}), json!({"keyed": [{"k": "b", "n": 0}, {"k": "a", "n": 5}]}), ""),
        (json!({"keyed": [{"k": "a", "n": 5}]}), json!({"keyed": [{"k": "b", "n": 5}]}), "spec.keyed[0].n Invalid"),
        (json!({"keyed": [{"k": "a", "n": 1}]}), json!({"keyed": [{"k": "a", "n": 0}]}), "spec.keyed[0].n Invalid"),
        (json!({"plain": [5]}), json!({"plain": [5], "once": 0}), ""),
        (json!({"plain": [5]}), json!({"plain": [5, 0]}), "spec.plain[0] Invalid"),
        (json!({}), json!({"once": 1}), "spec.once Invalid"),
        (json!({"once": 0}), json!({"once": 1}), ""),
    ] {
        assert_eq!(faults(&schema, &new, Some(&old)).join(", "), expected, "{old} to {new}");
    }
}

#[test]
fn a_rule_explains_itself_and_cannot_run_away() {
    let message = |rule: Value, spec: Value| {
        let schema = ruled(json!({"type": "array", "items": {"type": "integer"}}), rule);
        kind(&schema).validate(&object(&spec), None, None).remove(0).detail
    };
    assert_eq!(message(json!({"rule": "size(self) > 0"}), json!([])), "failed rule: size(self) > 0");
    assert_eq!(
        message(json!({"rule": "false", "message": "no", "messageExpression": "'got ' + string(self[0])"}), json!([7])),
        "got 7"
    );
    assert_eq!(
        message(json!({"rule": "false", "message": "no", "messageExpression": "string(self[0])"}), json!([])),
        "no"
    );
    let cubic = json!({"rule": "self.all(a, self.all(b, self.all(c, a + b + c >= 0)))"});
    assert!(message(cubic, (0..1000).collect()).contains("cost"));
}

#[test]
fn defaults_cannot_multiply_without_bound() {
    let list = |item: Value| json!({"type": "array", "items": item});
    let wide = list(record(json!({"a": {"type": "string", "default": "x".repeat(100_000)}})));
    let deep = (0..9).fold(json!({}), |item, _| with(list(item), "default", vec![Value::Null; 100].into()));
    for (schema, spec, fits) in [
        (&wide, json!(vec![json!({}); 30]), true),
        (&wide, json!(vec![json!({}); 60_000]), false),
        (&deep, Value::Null, false),
    ] {
        assert_eq!(kind(schema).normalize(&mut object(&spec)).is_ok(), fits);
    }
}

#[test]
fn a_schema_cannot_multiply_the_work_without_bound() {
    let (long, many) = (json!("x".repeat(1 << 20)), |it: Value| json!(vec![it; 200]));
    for (schema, spec) in [
        (json!({"allOf": many(json!({}))}), &long),
        (json!({"anyOf": many(json!({}))}), &long),
        // What is cut short inside a negation must not pass either.
        (json!({"not": {"not": {"allOf": many(json!({}))}}}), &long),
        (json!({"items": {"enum": ["x".repeat(1 << 20)]}}), &many(json!(0))),
    ] {
        let faults = kind(&schema).validate(&object(spec), None, None);
        assert!(matches!(&faults[..], [only] if only.detail.contains("too much work")), "{}", faults.len());
    }
    let below_a_long_key = json!({"k".repeat(1 << 20): [true]});
    let map = json!({"type": "object", "additionalProperties": {"type": "array", "items": {"type": "integer"}}});
    assert_eq!(faults(&map, &below_a_long_key, None), [format!("spec.{}[0] TypeInvalid", "k".repeat(320))]);
}

#[test]
fn items_and_embedded_resources_are_blamed_below_a_maps_key() {
    let map = |entry: Value| json!({"type": "object", "additionalProperties": entry});
    let sets = map(json!({"type": "array", "items": {"type": "integer"}, schema::LIST_TYPE: "set"}));
    let resources = map(json!({"type": "object", schema::EMBEDDED: true}));
    let described = |metadata: Value| json!({"k": {"apiVersion": "v1", "kind": "A", "metadata": metadata}});
    for (schema, old, new, expected) in [
        (&sets, None, json!({"k": [1, 1, 1]}), "spec[k][1] Duplicate"),
        (&sets, None, json!({"k": ["a"]}), "spec.k[0] TypeInvalid"),
        (&sets, Some(json!({"k": [1, 1]})), json!({"k": [1, 1, 2]}), ""),
        (&resources, None, json!({"k": {"kind": "A"}}), "spec[k].apiVersion Required"),
        (&resources, None, described(json!({"generateName": "."})), ""),
        (&resources, None, described(json!({"generateName": "/"})), "spec[k].metadata.generateName Invalid"),
        (&resources, None, described(json!({"finalizers": ["a b"]})), "spec[k].metadata.finalizers Invalid"),
    ] {
        assert_eq!(faults(schema, &new, old.as_ref()).join(", "), expected, "{new}");
    }
}

#[test]
fn patterns_may_repeat_unicode_classes() {
    for pattern in [r"^[\p{L}\p{Z}\p{N}_.:/=+\-@]{1,256}$", r"^[\P{^L}]+$", r"^\p{^P}+$"] {
        let schema = json!({"type": "string", "pattern": pattern});
        assert_eq!(faults(&schema, &json!("été"), None), [""; 0], "{pattern}");
        assert_eq!(faults(&schema, &json!("été!"), None), ["spec Invalid"], "{pattern}");
    }
}

#[test]
fn a_scale_needs_objects_on_the_way_to_its_fields() {
    let paths = ScalePaths::new(&json!({"specReplicasPath": ".spec.a.n", "statusReplicasPath": ".status.n"}));
    for (spec, expected) in
        [(json!({"a": {"n": 1}}), 0), (json!({"a": null}), 0), (json!({"a": [1]}), 1), (json!(3), 1)]
    {
        assert_eq!(At::faults_of(&object(&spec), |object| paths.validate(object)).len(), expected, "{spec}");
    }
}
