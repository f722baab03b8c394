//! From an OpenAPI v3 schema to one of v2.
//!
//! Clients validate with v2, which can say less. So whatever it can't say is loosened: nothing valid may be refused.

use serde_json::Value;

use crate::Object;

const INEXPRESSIBLE: [&str; 6] = ["allOf", "anyOf", "default", "not", "nullable", "oneOf"];

pub fn reduce(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    let wrapped = schema.get("allOf").and_then(|all| all[0].get("$ref"));
    if let Some(reference) = wrapped.or(schema.get("$ref")).and_then(Value::as_str) {
        schema.insert("$ref".into(), reference.replace("#/components/schemas/", "#/definitions/").into());
    }
    // Clients take any scalar for a string. Only built-in types can choose between types in this way.
    if schema.get("oneOf").is_some_and(|choices| choices[0].get("type").is_some()) {
        schema.insert("type".into(), "string".into());
    }
    loosen(schema);
    schema.retain(|key, _| !INEXPRESSIBLE.contains(&key.as_str()));
    for (key, below) in schema {
        match (key.as_str(), below) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(reduce),
            ("items" | "additionalProperties", below) => reduce(below),
            _ => {}
        }
    }
}

fn loosen(schema: &mut Object) {
    let is_set = |key| schema.get(key).is_some_and(|value| value == true);
    let (nullable, open) = (is_set("nullable"), is_set("x-kubernetes-preserve-unknown-fields"));
    // To a client, a field that is null is missing.
    let may_be_null = |name: &Value| {
        let own = schema.get("properties").and_then(|properties| properties.get(name.as_str()?));
        own.into_iter().chain(schema.get("additionalProperties")).any(|field| field["nullable"] == true)
    };
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let required: Vec<Value> = required.filter(|name| !may_be_null(name)).cloned().collect();
    schema.remove("required");
    schema.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
    if nullable || open {
        schema.retain(|key, value| match key.as_str() {
            "items" | "properties" => false,
            "type" => !nullable && value != "array" && value != "object",
            _ => true,
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn what_v2_cannot_say_is_loosened() {
        let open = "x-kubernetes-preserve-unknown-fields";
        for (mut schema, expected) in [
            (json!({"allOf": [{"$ref": "#/components/schemas/A"}], "default": {}}), json!({"$ref": "#/definitions/A"})),
            (json!({"oneOf": [{"type": "integer"}, {"type": "string"}]}), json!({"type": "string"})),
            (json!({"type": "object", "oneOf": [{"required": ["a"]}]}), json!({"type": "object"})),
            (json!({"type": "object", "properties": {"a": {}}, open: true}), json!({open: true})),
            (
                json!({"required": ["a", "not"], "properties": {"a": {"type": "string", "nullable": true}, "not": {}}}),
                json!({"required": ["not"], "properties": {"a": {}, "not": {}}}),
            ),
            (json!({"items": {"type": "array", "items": {}, "nullable": true}}), json!({"items": {}})),
        ] {
            super::reduce(&mut schema);
            assert_eq!(schema, expected);
        }
    }
}
