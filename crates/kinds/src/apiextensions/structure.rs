//! Whether a schema is structural: it gives every value one type, outside of `allOf`, `anyOf`, `oneOf` and `not`.

use serde_json::json;

use super::schema::{children, junctors};
use crate::check::At;
use crate::custom::schema::{EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE_UNKNOWN, RULES};
use crate::json::Json;

/// What says how a value is built, as opposed to which values are valid.
const STRUCTURAL: [&str; 13] = [
    "additionalProperties",
    "default",
    "description",
    "nullable",
    "title",
    "type",
    EMBEDDED,
    INT_OR_STRING,
    LIST_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    PRESERVE_UNKNOWN,
    RULES,
];

pub(super) fn check(root: &At) {
    if root["type"] != "object" && !(root["type"].is_null() && root[PRESERVE_UNKNOWN] == true) {
        demand(&root.get("type"), "must be object at the root");
    }
    resource(root);
    let metadata = root.get("properties").key("metadata");
    let is_allowed = |keyword: &String| ["type", "properties", "default"].contains(&keyword.as_str());
    let names_only = metadata["properties"].entries().all(|(name, _)| name == "name" || name == "generateName");
    if !names_only || !metadata.entries().all(|(keyword, _)| is_allowed(keyword)) {
        metadata.forbidden("may restrict only name and generateName: the rest of metadata is the same for every kind");
    }
    inside(root);
}

/// Refuses a keyword that is absent or has another value than it must.
pub(super) fn demand(keyword: &At, why: impl Into<String>) {
    if keyword.is_null() { keyword.required(why) } else { keyword.invalid(why) }
}

fn resource(schema: &At) {
    schema.get("additionalProperties").absent("may not be set for a resource");
    for (name, sort) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        let property = schema.get("properties").key(name);
        if !property.is_null() && property["type"] != sort {
            property.get("type").invalid(format!("must be {sort}"));
        }
    }
}

fn node(schema: &At) {
    let is_open = schema[PRESERVE_UNKNOWN] == true;
    if schema[EMBEDDED] == true {
        if schema["type"] != "object" {
            demand(&schema.get("type"), format!("must be object when {EMBEDDED} is true"));
        }
        if !is_open && schema["properties"].is_null() {
            schema.get("properties").required(format!("an embedded resource needs them, or {PRESERVE_UNKNOWN}"));
        }
        resource(schema);
    } else if schema["type"].is_null() && !is_open && schema[INT_OR_STRING] != true {
        schema.get("type").required(format!("must be given, unless {INT_OR_STRING} or {PRESERVE_UNKNOWN} is true"));
    }
    inside(schema);
}

fn inside(schema: &At) {
    if schema["type"] == "array" && schema["items"].is_null() {
        schema.get("items").required("must be given for an array");
    }
    if schema[INT_OR_STRING] == true {
        for keyword in [PRESERVE_UNKNOWN, EMBEDDED].into_iter().filter_map(|keyword| schema.some(keyword)) {
            keyword.invalid(format!("can't be true together with {INT_OR_STRING}"));
        }
    }
    // Generators spell out an int-or-string in this way, and it is the one exception.
    let spelled_out = json!([{"type": "integer"}, {"type": "string"}]);
    let is_exempt = |junctor: &At| {
        (schema["anyOf"] == spelled_out && spelled_out.items().contains(junctor))
            || **junctor == json!({"anyOf": spelled_out})
    };
    junctors(schema).iter().filter(|junctor| !is_exempt(junctor)).for_each(|junctor| only_validates(junctor, schema));
    children(schema).iter().for_each(node);
}

/// `outer` is the schema that gives the same value its structure.
fn only_validates(junctor: &At, outer: &At) {
    for keyword in STRUCTURAL {
        junctor.get(keyword).absent("may not be set within allOf, anyOf, oneOf or not");
    }
    let properties =
        junctor.get("properties").pairs().map(|(name, it)| (it, outer.get("properties").key(name))).collect::<Vec<_>>();
    let item = junctor.some("items").map(|item| (item, outer.get("items")));
    for (inner, declared) in properties.into_iter().chain(item) {
        match declared.is_null() && outer["additionalProperties"].is_null() {
            true => declared.required(format!("must be declared, since {} names it", inner.path())),
            false => only_validates(&inner, &declared),
        }
    }
    junctors(junctor).iter().for_each(|nested| only_validates(nested, outer));
}
