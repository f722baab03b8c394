//! Checks a value against its schema.
//!
//! What an update leaves as it was is not checked again, so a stricter schema doesn't lock an object that breaks it.

use serde_json::Value;

use super::effort::Effort;
use super::expressions;
use super::identities::{self, earlier_items};
use super::schema::{Limits, Schema};
use crate::check::{At, Fault, Problem};
use crate::json::Json;

/// Where clients expect a fault that belongs to no one field.
pub(crate) const NO_FIELD: &str = "<nil>";
pub(crate) const UNKNOWN_PROPERTY: &str = "is not a property that the schema allows";

/// The work of reaching a value, of looking a name up, and of reporting a fault, apart from their text.
const VISIT_STEPS: usize = 30;
const NAME_STEPS: usize = 5;
pub(super) const FAULT_STEPS: usize = 200;
const MAX_SHOWN_CHARS: usize = 256;
const MAX_SHOWN_CHOICES: usize = 100;

pub(crate) fn object(object: &At, old: Option<&Value>, schema: &Schema, effort: &Effort) {
    let faults = object.trial(|object| {
        value(object, old, schema, effort);
        identities::check(object, old, schema, effort);
    });
    // Expressions rely on the types and sizes that the schema promises.
    let is_sound = faults.iter().all(|fault| matches!(fault.problem, Problem::Invalid(_) | Problem::Duplicate(_)));
    // A check that was cut short may have taken the wrong alternative.
    if effort.pay(0) {
        object.adopt(faults);
        if is_sound {
            expressions::check(object, old, schema, effort);
        }
    }
}

fn value(at: &At, old: Option<&Value>, schema: &Schema, effort: &Effort) {
    let (names, items) = (at.as_object().map_or(0, |object| object.len()), at.items().len());
    if !effort.pay(VISIT_STEPS + at.path().len() / 8 + at.text().len() + NAME_STEPS * names + items)
        || old == Some(at.value())
        || (at.is_null() && schema.nullable)
        || !has_type(at, schema, effort)
    {
        return;
    }
    if let Some(format) = schema.format.filter(|format| !(format.accepts)(at)) {
        let problem = if at.is_string() { Problem::Mistyped } else { Problem::Invalid };
        report(at, problem(shown(at)), format!("{} in body must be of type {}", at.path(), format.name), effort);
    }
    if let Some(limits) = &schema.limits {
        own_limits(at, schema, limits, effort);
        alternatives(at, limits, effort);
    }
    for (key, _) in at.entries() {
        if let Some(schema) = schema.child(key) {
            value(&at.field(key), old.and_then(|old| old.get(key)), schema, effort);
        }
    }
    if let Some(item_schema) = schema.item() {
        let items = at.clone().list().zip(earlier_items(at, old, schema, effort));
        items.for_each(|(item, old)| value(&item, old, item_schema, effort));
    }
}

fn report(at: &At, problem: Problem, detail: String, effort: &Effort) {
    if effort.pay(FAULT_STEPS + at.path().len() + detail.len()) {
        at.report(problem, detail);
    }
}

/// What a fault says that the value is. One value may have many faults, so none holds a copy of a large one.
pub(super) fn shown(value: &Value) -> Value {
    match value {
        Value::Object(_) => "object".into(),
        Value::Array(_) => "array".into(),
        Value::String(text) => format!("{text:.MAX_SHOWN_CHARS$}").into(),
        scalar => scalar.clone(),
    }
}

fn has_type(at: &At, schema: &Schema, effort: &Effort) -> bool {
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
        let detail = format!("{} in body must be of type {wanted}: {found:?}", at.path());
        report(at, Problem::Mistyped(found.into()), detail, effort);
    }
    fits
}

/// The wording is that of OpenAPI validators, which the tests of many operators match on.
fn own_limits(at: &At, schema: &Schema, limits: &Limits, effort: &Effort) {
    if !effort.pay(limits.choices.len() + NAME_STEPS * limits.required.len()) {
        return;
    }
    let refuse = |problem, detail| report(at, problem, detail, effort);
    let should = |what: String| refuse(Problem::Invalid(shown(at)), format!("{} in body should {what}", at.path()));
    let is_same = |choice: &Value| choice == at.value() || choice.as_f64().is_some_and(|it| Some(it) == at.as_f64());
    if !limits.choices.is_empty() && !limits.choices.iter().any(is_same) {
        let mut choices: Vec<_> = limits.choices.iter().take(MAX_SHOWN_CHOICES).map(Value::to_string).collect();
        choices.extend((choices.len() < limits.choices.len()).then(|| "…".into()));
        effort.pay(VISIT_STEPS * choices.len());
        refuse(Problem::Unsupported(shown(at)), format!("supported values: {}", choices.join(", ")));
    }
    let size = |count: usize, [least, most]: [Option<usize>; 2], unit: &str| {
        match most.filter(|most| count > *most) {
            Some(most) if at.is_string() => refuse(Problem::TooLong, format!("may not be more than {most} bytes")),
            Some(most) => refuse(Problem::TooMany, format!("{count}: must have at most {most} items")),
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
            if let Some(pattern) = limits.pattern.as_ref().filter(|pattern| !pattern.matches(text, effort)) {
                should(format!("match '{}'", pattern.source));
            }
        }
        Value::Array(items) => size(items.len(), limits.item_count, "items"),
        Value::Object(object) => {
            size(object.len(), limits.property_count, "properties");
            for name in limits.required.iter().filter(|name| !object.contains_key(*name)) {
                report(&at.field(name), Problem::Required, String::new(), effort);
            }
            for key in object.keys().filter(|key| limits.closed && schema.child(key).is_none()) {
                refuse(Problem::Invalid(key.as_str().into()), UNKNOWN_PROPERTY.into());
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

fn alternatives(at: &At, limits: &Limits, effort: &Effort) {
    let trial = |schema: &Schema| at.trial(|at| value(at, None, schema, effort));
    let must = |what: &str| {
        report(&at.at(NO_FIELD), Problem::Invalid(Value::Null), format!("{:?} must {what}", at.path()), effort);
    };
    limits.all_of.iter().for_each(|schema| value(at, None, schema, effort));
    if limits.not.as_ref().is_some_and(|schema| trial(schema).is_empty()) {
        must("not validate the schema (not)");
    }
    for (schemas, most, demand) in [
        (&limits.any_of, usize::MAX, "validate at least one schema (anyOf)"),
        (&limits.one_of, 1, "validate one and only one schema (oneOf)"),
    ] {
        // The nearest miss is the one with the fewest faults, among those that can name a field.
        let distance = |faults: &Vec<Fault>| (faults.iter().all(|it| it.field == NO_FIELD), faults.len());
        let mut matches = 0;
        let outcomes = schemas.iter().map(trial).inspect(|faults| matches += usize::from(faults.is_empty()));
        let nearest = outcomes.min_by_key(distance);
        if !schemas.is_empty() && !(1..=most).contains(&matches) {
            must(demand);
            at.adopt(nearest.filter(|_| matches == 0).unwrap_or_default());
        }
    }
}
