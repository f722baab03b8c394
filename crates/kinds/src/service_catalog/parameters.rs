//! Checking parameters against a plan's JSON Schema.
//!
//! The schema is narrowed to what custom resources' validation knows. Whatever is left out can only let more pass, and
//! the broker has the last word.

use evenkeel_cel::Budget;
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
const MAX_BYTES: usize = 256 << 10;
/// What a node costs beside its text.
const NODE_BYTES: usize = 32;
const MOST_FAULTS: usize = 10;

/// What is wrong with `parameters`. No value is quoted, since it may have come from a Secret.
pub fn faults(parameters: &Value, schema: &Value) -> Vec<String> {
    let mut narrower = Narrower { root: schema, bytes: MAX_BYTES, patterns: Budget::new(Budget::PER_REQUEST) };
    let schema = Schema::new(&narrower.narrow(schema, 0));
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
    /// What the result may still grow by.
    bytes: usize,
    patterns: Budget,
}

impl Narrower<'_> {
    fn narrow(&mut self, schema: &Value, depth: usize) -> Value {
        self.bytes = self.bytes.saturating_sub(NODE_BYTES);
        if self.bytes == 0 || depth > MAX_DEPTH {
            return json!({});
        }
        if let Some(reference) = schema["$ref"].as_str() {
            self.bytes = self.bytes.saturating_sub(reference.len());
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            return self.narrow(target.unwrap_or_default(), depth + 1);
        }
        let (mut own, pattern) = (limits(schema), schema["pattern"].as_str());
        let names: usize = schema["properties"].entries().map(|(name, _)| name.len()).sum();
        self.bytes = self.bytes.saturating_sub(own.to_string().len() + names + pattern.map_or(0, str::len));
        own.set("pattern", pattern.filter(|it| evenkeel_cel::regex(it, &mut self.patterns).is_ok()));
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
