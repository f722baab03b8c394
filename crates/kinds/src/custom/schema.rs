//! A structural schema, read for defaulting and validation.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use regex::Regex;
use serde_json::Value;

use super::effort::Effort;
use super::expressions::Expressions;
use super::formats::{self, Format};
use crate::json::Json;

pub(crate) const EMBEDDED: &str = "x-kubernetes-embedded-resource";
pub(crate) const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub(crate) const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
pub(crate) const LIST_TYPE: &str = "x-kubernetes-list-type";
pub(crate) const MAP_TYPE: &str = "x-kubernetes-map-type";
pub(crate) const PRESERVE_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
pub(crate) const RULES: &str = "x-kubernetes-validations";

pub(crate) const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];

#[derive(Default)]
pub(crate) struct Schema {
    /// One of [`TYPES`], or empty.
    pub(super) sort: &'static str,
    pub(super) int_or_string: bool,
    pub(super) nullable: bool,
    /// It has `apiVersion`, `kind` and `metadata`.
    pub(super) is_resource: bool,
    pub(super) format: Option<Format>,
    pub(super) default: Option<Box<Value>>,
    /// The properties that have a default.
    pub(super) defaulted: Box<[Box<str>]>,
    pub(super) properties: BTreeMap<Box<str>, Box<Schema>>,
    pub(super) others: Option<Box<Schema>>,
    pub(super) items: Option<Box<Schema>>,
    pub(super) identity: Identity,
    pub(super) limits: Option<Box<Limits>>,
    pub(super) expressions: Option<Box<Expressions>>,
    /// Whether there are expressions here or below.
    pub(super) has_expressions: bool,
    /// Whether there is a set, a keyed list or a resource here or below.
    pub(super) has_identities: bool,
}

/// What tells a list's items apart.
#[derive(Default)]
pub(super) enum Identity {
    #[default]
    Position,
    Value,
    Keys(Vec<String>),
}

/// What a value must satisfy besides its type.
#[derive(Default)]
pub(super) struct Limits {
    pub(super) required: Vec<String>,
    /// `additionalProperties: false`.
    pub(super) closed: bool,
    pub(super) choices: Vec<Value>,
    /// Each with whether the bound itself is excluded.
    pub(super) minimum: Option<(f64, bool)>,
    pub(super) maximum: Option<(f64, bool)>,
    pub(super) multiple_of: Option<f64>,
    /// The least and the most.
    pub(super) length: [Option<usize>; 2],
    pub(super) item_count: [Option<usize>; 2],
    pub(super) property_count: [Option<usize>; 2],
    pub(super) pattern: Option<Pattern>,
    pub(super) all_of: Vec<Schema>,
    pub(super) any_of: Vec<Schema>,
    pub(super) one_of: Vec<Schema>,
    pub(super) not: Option<Schema>,
}

/// Compiled when it is first matched.
pub(super) struct Pattern {
    pub(super) source: String,
    compiled: OnceLock<Arc<Regex>>,
}

impl Pattern {
    pub(super) fn matches(&self, text: &str, effort: &Effort) -> bool {
        let compile = || {
            let regex = evenkeel_cel::regex(&self.source, &mut effort.budget.borrow_mut()).ok()?;
            Some(self.compiled.get_or_init(|| regex))
        };
        // It compiled when the definition was written, so only the budget can be at fault.
        let Some(regex) = self.compiled.get().or_else(compile) else {
            effort.give_up();
            return true;
        };
        regex.is_match(text)
    }
}

impl Schema {
    pub(crate) fn of_resource(json: &Value) -> Self {
        Self::read(json, true)
    }

    pub(crate) fn new(json: &Value) -> Self {
        Self::read(json, json[EMBEDDED] == true)
    }

    fn read(json: &Value, is_resource: bool) -> Self {
        let boxed = |json: &Value| Box::new(Self::new(json));
        let mut schema = Self {
            sort: TYPES.into_iter().find(|sort| json["type"] == *sort).unwrap_or_default(),
            int_or_string: json[INT_OR_STRING] == true,
            nullable: json["nullable"] == true,
            is_resource,
            format: formats::named(json["format"].text(), json["type"].text()),
            default: json.get("default").cloned().map(Box::new),
            properties: json["properties"].entries().map(|(name, it)| (name.as_str().into(), boxed(it))).collect(),
            others: json.get("additionalProperties").filter(|it| it.is_object()).map(boxed),
            items: json.get("items").map(boxed),
            identity: match json[LIST_TYPE].text() {
                "set" => Identity::Value,
                "map" => Identity::Keys(json[LIST_KEYS].texts().map(String::from).collect()),
                _ => Identity::Position,
            },
            limits: Limits::read(json).map(Box::new),
            expressions: json.get(RULES).map(|rules| Box::new(Expressions::new(rules))),
            ..Self::default()
        };
        let below = || schema.properties.values().chain(&schema.others).chain(&schema.items);
        let is_identified = is_resource || !matches!(schema.identity, Identity::Position);
        schema.has_identities = is_identified || below().any(|it| it.has_identities);
        schema.has_expressions = schema.expressions.is_some() || below().any(|it| it.has_expressions);
        let defaulted = schema.properties.iter().filter(|(_, it)| it.default.is_some());
        schema.defaulted = defaulted.map(|(name, _)| name.clone()).collect();
        schema
    }

    /// The schema of what an object holds under `key`.
    pub(crate) fn child(&self, key: &str) -> Option<&Schema> {
        self.properties.get(key).or(self.others.as_ref()).map(AsRef::as_ref)
    }

    pub(crate) fn item(&self) -> Option<&Schema> {
        self.items.as_deref()
    }

    /// The schema of a map's values.
    pub(crate) fn entry(&self) -> Option<&Schema> {
        self.others.as_deref()
    }
}

impl Limits {
    const KEYWORDS: [&str; 16] = [
        "allOf",
        "anyOf",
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
        "not",
        "oneOf",
        "pattern",
        "required",
    ];

    fn read(json: &Value) -> Option<Self> {
        let closed = json["additionalProperties"] == false;
        if !closed && Self::KEYWORDS.iter().all(|keyword| json[keyword].is_null()) {
            return None;
        }
        let counts = |keywords: [&str; 2]| keywords.map(|it| json[it].as_i64().map(|it| it.try_into().unwrap_or(0)));
        let schemas = |keyword: &str| json[keyword].items().iter().map(Schema::new).collect();
        Some(Self {
            required: json["required"].texts().map(String::from).collect(),
            closed,
            choices: json["enum"].items().to_vec(),
            minimum: json["minimum"].as_f64().map(|bound| (bound, json["exclusiveMinimum"] == true)),
            maximum: json["maximum"].as_f64().map(|bound| (bound, json["exclusiveMaximum"] == true)),
            multiple_of: json["multipleOf"].as_f64(),
            length: counts(["minLength", "maxLength"]),
            item_count: counts(["minItems", "maxItems"]),
            property_count: counts(["minProperties", "maxProperties"]),
            pattern: json["pattern"]
                .as_str()
                .map(|source| Pattern { source: source.into(), compiled: OnceLock::new() }),
            all_of: schemas("allOf"),
            any_of: schemas("anyOf"),
            one_of: schemas("oneOf"),
            not: json.get("not").map(Schema::new),
        })
    }
}
