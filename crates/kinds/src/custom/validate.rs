//! Checks a value against its schema.
//!
//! What an update leaves as it was is not checked again, so a stricter schema doesn't lock an object that breaks it.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::expressions;
use super::schema::{Identity, Limits, Schema};
use crate::check::{At, Fault, Problem, names};
use crate::json::Json;
use crate::meta;

/// Where clients expect a fault that belongs to no one field.
pub(super) const NO_FIELD: &str = "<nil>";

pub(crate) fn object(object: &At, old: Option<&Value>, schema: &Schema) {
    let faults = object.trial(|object| value(object, old, schema));
    // Expressions rely on the types and sizes that the schema promises.
    let is_sound = faults.iter().all(|fault| matches!(fault.problem, Problem::Invalid(_) | Problem::Duplicate(_)));
    object.adopt(faults);
    if is_sound {
        expressions::check(object, old, schema);
    }
}

fn value(at: &At, old: Option<&Value>, schema: &Schema) {
    if old == Some(at.value()) || (at.is_null() && schema.nullable) || !has_type(at, schema) {
        return;
    }
    if let Some(format) = schema.format.filter(|format| !(format.accepts)(at)) {
        let problem = if at.is_string() { Problem::Mistyped } else { Problem::Invalid };
        at.report(problem(at.value().clone()), format!("{} in body must be of type {}", at.path(), format.name));
    }
    if let Some(limits) = &schema.limits {
        own_limits(at, schema, limits);
        alternatives(at, limits);
    }
    if schema.is_resource && !at.path().is_empty() {
        embedded(at);
    }
    for (key, _) in at.entries() {
        if let Some(schema) = schema.child(key) {
            value(&at.field(key), old.and_then(|old| old.get(key)), schema);
        }
    }
    if let Some(item_schema) = schema.item() {
        at.clone().list().zip(earlier_items(at, old, schema)).for_each(|(item, old)| value(&item, old, item_schema));
        distinct_items(at, schema);
    }
}

/// For each item of a list, what it was before. Only the items of a keyed list can be recognised.
pub(super) fn earlier_items<'v>(list: &Value, old: Option<&'v Value>, schema: &Schema) -> Vec<Option<&'v Value>> {
    let (Identity::Keys(keys), Some(old)) = (&schema.identity, old) else { return vec![None; list.items().len()] };
    let by_key: HashMap<_, _> = old.items().iter().map(|item| (key_of(item, keys), item)).collect();
    list.items().iter().map(|item| by_key.get(&key_of(item, keys)).copied()).collect()
}

fn key_of(item: &Value, keys: &[String]) -> Value {
    keys.iter().filter_map(|key| Some((key.as_str(), item.get(key)?.clone()))).collect()
}

fn distinct_items(list: &At, schema: &Schema) {
    let mut seen = HashSet::new();
    for item in list.clone().list() {
        let identity = match &schema.identity {
            Identity::Position => return,
            Identity::Value => item.value().clone(),
            Identity::Keys(keys) => key_of(&item, keys),
        };
        if let Some(repeated) = seen.replace(identity) {
            item.report(Problem::Duplicate(repeated), "");
        }
    }
}

fn has_type(at: &At, schema: &Schema) -> bool {
    let found = match at.value() {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_i64() => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let (wanted, fits) = match schema.sort {
        _ if schema.int_or_string => ("integer,string", ["integer", "string"].contains(&found)),
        wanted => (wanted, wanted.is_empty() || wanted == found || (wanted, found) == ("number", "integer")),
    };
    if !fits {
        at.report(
            Problem::Mistyped(found.into()),
            format!("{} in body must be of type {wanted}: {found:?}", at.path()),
        );
    }
    fits
}

/// The wording is that of OpenAPI validators, which the tests of many operators match on.
fn own_limits(at: &At, schema: &Schema, limits: &Limits) {
    let should = |what: String| at.invalid(format!("{} in body should {what}", at.path()));
    let is_same = |choice: &Value| choice == at.value() || choice.as_f64().is_some_and(|it| Some(it) == at.as_f64());
    if !limits.choices.is_empty() && !limits.choices.iter().any(is_same) {
        let choices: Vec<_> = limits.choices.iter().map(Value::to_string).collect();
        at.report(Problem::Unsupported(at.value().clone()), format!("supported values: {}", choices.join(", ")));
    }
    let size = |count: usize, [least, most]: [Option<usize>; 2], unit: &str| {
        match most.filter(|most| count > *most) {
            Some(most) if at.is_string() => at.report(Problem::TooLong, format!("may not be more than {most} bytes")),
            Some(most) => at.report(Problem::TooMany, format!("{count}: must have at most {most} items")),
            None => {}
        }
        match least.filter(|least| count < *least) {
            Some(least) if at.is_string() => should(format!("be at least {least} chars long")),
            Some(least) => should(format!("have at least {least} {unit}")),
            None => {}
        }
    };
    match at.value() {
        Value::String(text) => {
            size(text.chars().count(), limits.length, "");
            if let Some(pattern) = limits.pattern.as_ref().filter(|pattern| !pattern.matches(text)) {
                should(format!("match '{}'", pattern.source));
            }
        }
        Value::Array(items) => size(items.len(), limits.item_count, "items"),
        Value::Object(object) => {
            size(object.len(), limits.property_count, "properties");
            limits.required.iter().filter(|name| !object.contains_key(*name)).for_each(|it| at.field(it).required(""));
            for key in object.keys().filter(|key| limits.closed && schema.child(key).is_none()) {
                at.report(Problem::Invalid(key.as_str().into()), "is not a property that the schema allows");
            }
        }
        other => other.as_f64().into_iter().flat_map(|number| broken_bounds(number, limits)).for_each(should),
    }
}

fn broken_bounds(number: f64, limits: &Limits) -> impl Iterator<Item = String> {
    let describe =
        |side: &str, (bound, excluded)| format!("be {side} than {}{bound}", if excluded { "" } else { "or equal to " });
    let low = limits.minimum.filter(|(bound, excluded)| number < *bound || (*excluded && number == *bound));
    let high = limits.maximum.filter(|(bound, excluded)| number > *bound || (*excluded && number == *bound));
    // Decimal fractions have no exact binary form, so 0.3 must pass for a multiple of 0.1.
    let divides = |factor: f64| (number / factor - (number / factor).round()).abs() < 1e-9;
    let factor = limits.multiple_of.filter(|factor| !divides(*factor));
    [
        low.map(|it| describe("greater", it)),
        high.map(|it| describe("less", it)),
        factor.map(|it| format!("be a multiple of {it}")),
    ]
    .into_iter()
    .flatten()
}

fn alternatives(at: &At, limits: &Limits) {
    let trial = |schema: &Schema| at.trial(|at| value(at, None, schema));
    let must =
        |what: &str| at.at(NO_FIELD).report(Problem::Invalid(Value::Null), format!("{:?} must {what}", at.path()));
    limits.all_of.iter().for_each(|schema| value(at, None, schema));
    if limits.not.as_ref().is_some_and(|schema| trial(schema).is_empty()) {
        must("not validate the schema (not)");
    }
    for (schemas, most, demand) in [
        (&limits.any_of, usize::MAX, "validate at least one schema (anyOf)"),
        (&limits.one_of, 1, "validate one and only one schema (oneOf)"),
    ] {
        let outcomes: Vec<_> = schemas.iter().map(trial).collect();
        let matches = outcomes.iter().filter(|faults| faults.is_empty()).count();
        if !schemas.is_empty() && !(1..=most).contains(&matches) {
            must(demand);
            // The nearest miss is the one with the fewest faults, among those that can name a field.
            let distance = |faults: &Vec<Fault>| (faults.iter().all(|it| it.field == NO_FIELD), faults.len());
            at.adopt(outcomes.into_iter().filter(|_| matches == 0).min_by_key(distance).unwrap_or_default());
        }
    }
}

/// A whole object of some kind, inside another.
fn embedded(at: &At) {
    at.get("apiVersion")
        .must(|text| names::require(text.matches('/').count() <= 1, "must be VERSION or GROUP/VERSION"));
    at.get("kind").must(|kind| names::letter_label(&kind.to_lowercase()));
    let metadata = at.get("metadata");
    metadata.get("name").check(names::path_segment);
    metadata.get("namespace").check(names::label);
    meta::labels_and_annotations(&metadata);
}
