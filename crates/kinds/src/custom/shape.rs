//! What a schema says of pruning and merging.

use std::sync::{Arc, LazyLock};

use evenkeel_schema::{Declared, Field, ListType, Shape, Struct, shape_of};
use serde_json::Value;

use super::schema::{EMBEDDED, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE_UNKNOWN};
use crate::json::Json;

/// Most of a schema is scalars, which share this.
static NOTHING_INSIDE: LazyLock<Shape> = LazyLock::new(|| Shape::Declared(Arc::default()));

/// The fields that every resource has, whatever its schema says.
pub(crate) const IDENTITY: [&str; 3] = ["apiVersion", "kind", "metadata"];

pub(super) fn of_resource(schema: &Value) -> Shape {
    build(schema, true, false)
}

pub(crate) fn of(schema: &Value) -> Shape {
    build(schema, schema[EMBEDDED] == true, false)
}

fn build(schema: &Value, is_resource: bool, in_open_list: bool) -> Shape {
    let is_open = in_open_list || schema[PRESERVE_UNKNOWN] == true;
    let declared =
        schema["properties"].entries().filter(|(name, _)| !is_resource || !IDENTITY.contains(&name.as_str()));
    let mut fields: Vec<Field> = declared.map(|(name, schema)| field(name, schema)).collect();
    if is_resource {
        let shapes = [Shape::String, Shape::String, shape_of("meta/v1.ObjectMeta").unwrap_or(Shape::Raw)];
        fields.extend(IDENTITY.into_iter().zip(shapes).map(|(name, shape)| Field::new(name, shape)));
    }
    let others = schema.get("additionalProperties").map(of).or(is_open.then_some(Shape::Raw));
    let item = schema.get("items").map(|item| build(item, item[EMBEDDED] == true, is_open));
    if fields.is_empty() && others.is_none() && item.is_none() {
        return NOTHING_INSIDE.clone();
    }
    let list_type = match schema[LIST_TYPE].text() {
        "set" => Some(ListType::Set),
        "map" => Some(ListType::Map(schema[LIST_KEYS].texts().map(|key| key.to_owned().into()).collect())),
        _ => None,
    };
    let layout = Struct::of(fields, schema[MAP_TYPE] == "atomic");
    Shape::Declared(Arc::new(Declared { layout, others, item, list_type }))
}

fn field(name: &str, schema: &Value) -> Field {
    let mut field = Field::new(name.to_owned(), of(schema));
    // Merging needs the default of a list's key, and a key is a scalar.
    field.default = schema.get("default").filter(|default| !default.is_object() && !default.is_array()).cloned();
    field
}
