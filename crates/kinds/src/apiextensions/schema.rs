//! Which of OpenAPI's keywords a definition's schema may use, and whether its defaults fit it.

use std::collections::HashSet;

use evenkeel_schema::conform;
use serde_json::Value;

use super::{expressions, structure};
use crate::Nulls;
use crate::check::{At, Problem};
use crate::custom::defaults::MAX_BYTES;
use crate::custom::effort::Effort;
use crate::custom::schema::{EMBEDDED, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE_UNKNOWN, RULES, Schema, TYPES};
use crate::custom::{shape, validate};
use crate::json::Json;

const UNSUPPORTED: [&str; 7] =
    ["$ref", "$schema", "additionalItems", "definitions", "dependencies", "id", "patternProperties"];
/// With the `status` subresource, a write checks only a part of the object, so the root can't tie parts together.
const NOT_AT_ROOT_WITH_STATUS: [&str; 10] = [
    "additionalProperties",
    "allOf",
    "anyOf",
    "default",
    "enum",
    "maxProperties",
    "minProperties",
    "not",
    "oneOf",
    EMBEDDED,
];

pub(super) fn check(root: &At, has_status: bool, effort: &Effort) {
    // Each stage relies on those before it, and would only repeat their faults.
    let stages: [&dyn Fn(&At); 3] = [
        &|root| {
            at_root(root, has_status);
            keywords(root, effort);
            structure::check(root);
        },
        &|root| expressions::check(root, &Schema::of_resource(root), effort),
        &|root| defaults(root, &Schema::of_resource(root), true, effort),
    ];
    root.adopt(stages.iter().map(|stage| root.trial(stage)).find(|faults| !faults.is_empty()).unwrap_or_default());
}

/// The schema of the field that `names` lead to.
pub(super) fn find<'s>(schema: &'s Value, names: &[String]) -> Option<&'s Value> {
    names.iter().try_fold(schema, |it, name| it["properties"].get(name).or(it.get("additionalProperties")))
}

/// The schemas of what a value holds.
pub(super) fn children<'a>(schema: &At<'a>) -> Vec<At<'a>> {
    let others = ["additionalProperties", "items"].into_iter().filter_map(|keyword| schema.some(keyword));
    schema.get("properties").pairs().map(|(_, it)| it).chain(others.filter(|it| it.is_object())).collect()
}

/// The schemas that say more of the same value.
pub(super) fn junctors<'a>(schema: &At<'a>) -> Vec<At<'a>> {
    ["allOf", "anyOf", "oneOf"].iter().flat_map(|keyword| schema.each(keyword)).chain(schema.some("not")).collect()
}

fn at_root(root: &At, has_status: bool) {
    root.get("nullable").absent("the root may not be nullable");
    if let Some(keyword) = NOT_AT_ROOT_WITH_STATUS.iter().find(|keyword| has_status && !root[keyword].is_null()) {
        root.report(
            Problem::Invalid((*keyword).into()),
            "may not be used at the root when there is a status subresource",
        );
    }
    for name in shape::IDENTITY {
        no_defaults(&root.get("properties").key(name));
    }
}

fn no_defaults(schema: &At) {
    schema.get("default").absent("may not be set in the object's own apiVersion, kind or metadata");
    children(schema).iter().for_each(no_defaults);
}

fn keywords(schema: &At, effort: &Effort) {
    UNSUPPORTED.iter().for_each(|keyword| schema.get(keyword).absent(format!("{keyword} is not supported")));
    match schema["type"].text() {
        "null" => schema.get("type").forbidden("can't be null: use nullable"),
        _ => schema.get("type").one_of(&TYPES),
    }
    schema.get("uniqueItems").absent("can't be true: use x-kubernetes-list-type: set");
    if schema["items"].is_array() {
        schema.get("items").forbidden("must be one schema, not a list of them");
    }
    if !schema["properties"].is_null() && schema.get("additionalProperties").as_bool() != Some(true) {
        schema.get("additionalProperties").absent("may not be set together with properties");
    }
    if schema[PRESERVE_UNKNOWN] == false {
        schema.get(PRESERVE_UNKNOWN).invalid("must be true or absent");
    }
    if let Some(Err(cause)) =
        schema["pattern"].as_str().map(|it| evenkeel_cel::regex(it, &mut effort.budget.borrow_mut()))
    {
        schema.get("pattern").invalid(format!("must be a regular expression: {cause}"));
    }
    merge_rules(schema);
    schema.each(RULES).for_each(|rule| expressions::check_form(&rule, schema));
    children(schema).iter().chain(&junctors(schema)).for_each(|inner| keywords(inner, effort));
}

fn merge_rules(schema: &At) {
    for (keyword, sort, allowed) in
        [(MAP_TYPE, "object", &["atomic", "granular"][..]), (LIST_TYPE, "array", &["atomic", "map", "set"])]
    {
        schema.get(keyword).one_of(allowed);
        if !schema[keyword].is_null() && schema["type"] != sort {
            structure::demand(&schema.get("type"), format!("must be {sort} when {keyword} is set"));
        }
    }
    let (item, list_type) = (schema.get("items"), schema[LIST_TYPE].text());
    if list_type != "map" && !schema[LIST_KEYS].is_null() {
        structure::demand(&schema.get(LIST_TYPE), format!("must be map when {LIST_KEYS} is set"));
    }
    if ["map", "set"].contains(&list_type) {
        item.get("nullable").absent(format!("can't be true when {LIST_TYPE} is {list_type}"));
    }
    match (list_type, item["type"].text()) {
        ("map", "object") => list_keys(schema, &item),
        ("map", _) if !item.is_null() => item.get("type").invalid(format!("must be object when {LIST_TYPE} is map")),
        ("set", "object") if item[MAP_TYPE] != "atomic" => item.get(MAP_TYPE).invalid("must be atomic in a set's item"),
        ("set", "array") if !["", "atomic"].contains(&item[LIST_TYPE].text()) => {
            item.get(LIST_TYPE).invalid("must be atomic in a set's item");
        }
        _ => {}
    }
}

fn list_keys(list: &At, item: &At) {
    let keys = list.get(LIST_KEYS);
    if keys.need().is_some() && keys.texts().collect::<HashSet<_>>().len() < keys.items().len() {
        keys.invalid("must not repeat a name");
    }
    for name in keys.texts() {
        let key = item.get("properties").key(name);
        if key.is_null() {
            keys.invalid("must all be properties of the items");
            continue;
        }
        if ["array", "object"].contains(&key["type"].text()) {
            key.get("type").invalid("must be a scalar type in a list's key");
        }
        if key["default"].is_null() && !item["required"].texts().any(|required| required == name) {
            key.get("default").required("a list's key must have a default, or be required");
        }
        key.get("nullable").absent("a list's key can't be nullable");
    }
}

fn defaults(json: &At, schema: &Schema, is_pruned: bool, effort: &Effort) {
    if let Some(default) = json.some("default").filter(|_| effort.pay(0)) {
        let mut pruned = default.value().clone();
        let unknown = conform(&mut pruned, &shape::of(json));
        let added = schema.fill(&mut pruned, Nulls::Drop);
        effort.pay(*added.as_ref().unwrap_or(&MAX_BYTES));
        match added.and(unknown) {
            Ok(unknown) if is_pruned && !unknown.is_empty() => {
                default.invalid(format!("must not have fields that the schema lacks: {}", unknown.join(", ")));
            }
            Ok(_) => validate::object(&default, None, schema, effort),
            Err(mismatch) => default.invalid(mismatch.to_string()),
        }
    }
    for (name, property) in json.get("properties").pairs() {
        let is_metadata = json[EMBEDDED] == true && name == "metadata";
        schema.child(name).iter().for_each(|schema| defaults(&property, schema, is_pruned && !is_metadata, effort));
    }
    for (keyword, schema) in [("items", schema.item()), ("additionalProperties", schema.entry())] {
        schema.iter().for_each(|schema| defaults(&json.get(keyword), schema, is_pruned, effort));
    }
}
