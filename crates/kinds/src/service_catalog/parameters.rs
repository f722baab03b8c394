//! Checking parameters against a plan's JSON Schema.
//!
//! The schema is narrowed to what custom resources' validation knows. Whatever is left out can only let more pass, and
//! the broker has the last word.

use serde_json::{Value, json};

use crate::check::{At, Problem};
use crate::custom::effort::Effort;
use crate::custom::schema::Schema;
use crate::custom::validate;
use crate::json::Json;

const KEPT: [&str; 11] = [
    "enum",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "required",
];
/// References may form a cycle, or multiply.
const MAX_DEPTH: usize = 24;
const MAX_NODES: usize = 10_000;
const MOST_FAULTS: usize = 10;

/// What is wrong with `parameters`. No value is quoted, since it may have come from a Secret.
pub fn faults(parameters: &Value, schema: &Value) -> Vec<String> {
    let schema = Schema::new(&Narrower { root: schema, nodes: MAX_NODES }.narrow(schema, 0));
    let found = At::faults_of(parameters, |at| {
        let at = at.under("parameters");
        Effort::bound(&at, |effort| validate::object(&at, None, &schema, effort));
    });
    let texts = found.into_iter().take(MOST_FAULTS).map(|fault| match fault.problem {
        Problem::Required => format!("{} is required", fault.field),
        Problem::Invalid(Value::String(key)) if fault.detail == validate::UNKNOWN_PROPERTY => {
            format!("{}.{key} {}", fault.field, fault.detail)
        }
        _ if fault.detail.contains(" in body ") || fault.field == validate::NO_FIELD => {
            fault.detail.replacen(" in body ", " ", 1)
        }
        _ => format!("{}: {}", fault.field, fault.detail),
    });
    texts.collect()
}

struct Narrower<'s> {
    root: &'s Value,
    nodes: usize,
}

impl Narrower<'_> {
    fn narrow(&mut self, schema: &Value, depth: usize) -> Value {
        self.nodes = self.nodes.saturating_sub(1);
        if self.nodes == 0 || depth > MAX_DEPTH {
            return json!({});
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            return self.narrow(target.unwrap_or_default(), depth + 1);
        }
        let mut own = limits(schema);
        let mut below = |schema: &Value| self.narrow(schema, depth + 1);
        own.set("properties", schema["properties"].entries().map(|(name, it)| (name, below(it))).collect::<Value>());
        own.set("items", schema["items"].is_object().then(|| below(&schema["items"])));
        match &schema["additionalProperties"] {
            _ if !schema["patternProperties"].is_null() => {}
            others @ Value::Object(_) => own.set("additionalProperties", below(others)),
            allowed => own.set("additionalProperties", allowed.as_bool()),
        }
        schema["allOf"].items().iter().for_each(|it| own["allOf"].push(below(it)));
        // Narrowed alternatives may overlap where the originals don't.
        for choices in ["anyOf", "oneOf"].map(|keyword| schema[keyword].items()).into_iter().filter(|it| !it.is_empty())
        {
            own["allOf"].push(json!({"anyOf": Value::from_iter(choices.iter().map(&mut below))}));
        }
        own
    }
}

/// The keywords that hold no schema.
fn limits(schema: &Value) -> Value {
    let mut own = json!({});
    KEPT.iter().for_each(|keyword| own.copy_from(schema, keyword));
    own.set("pattern", schema["pattern"].as_str().filter(|it| regex::Regex::new(it).is_ok()));
    if let Some(only) = schema.get("const") {
        own.set("enum", json!([only]));
    }
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        own.set(flag, schema[flag].is_number() || schema[flag] == true);
        if schema[flag].is_number() {
            own.set(bound, schema[flag].clone());
        }
    }
    own.set("nullable", schema["type"].texts().any(|it| it == "null"));
    let types: Vec<_> = schema["type"].texts().chain(schema["type"].as_str()).filter(|it| *it != "null").collect();
    match types[..] {
        [] => {}
        [only] => own.set("type", only),
        _ => own.set("anyOf", Value::from_iter(types.iter().map(|it| json!({"type": it})))),
    }
    own
}
