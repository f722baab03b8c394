//! Publishing the schema that a CustomResourceDefinition gives.

use serde_json::{Value, json};

use super::{Components, META};
use crate::{Shape, shape_of};

impl Components {
    /// Adds what every object has, and what a definition therefore need not say.
    pub fn complete(&mut self, mut schema: Value) -> Value {
        if !schema.is_object() {
            schema = json!({"type": "object"});
        }
        self.complete_below(&mut schema);
        self.add_object_fields(&mut schema, "ObjectMeta");
        schema
    }

    /// Adds `apiVersion`, `kind` and `metadata`, which is of the type `metadata`.
    pub fn add_object_fields(&mut self, schema: &mut Value, metadata: &str) {
        if !schema["properties"].is_object() {
            schema["properties"] = json!({});
        }
        let mut property = self.nested(&shape_of(&format!("meta/v1.{metadata}")).unwrap_or(Shape::Raw));
        self.descriptions.add(&mut property, &format!("{META}.{metadata}"), "");
        schema["properties"]["metadata"] = property;
        for field in ["apiVersion", "kind"] {
            let mut property = json!({"type": "string"});
            self.descriptions.add(&mut property, &format!("{META}.Status"), field);
            schema["properties"][field] = property;
        }
    }

    fn complete_below(&mut self, schema: &mut Value) {
        for (key, below) in schema.as_object_mut().into_iter().flatten() {
            match (key.as_str(), below) {
                ("properties", Value::Object(all)) => all.values_mut().for_each(|it| self.complete_below(it)),
                ("items" | "additionalProperties", below) => self.complete_below(below),
                _ => {}
            }
        }
        if schema["x-kubernetes-embedded-resource"] == true {
            self.add_object_fields(schema, "ObjectMeta");
        }
        if schema["x-kubernetes-int-or-string"] == true && schema["anyOf"].is_null() {
            schema["anyOf"] = json!([{"type": "integer"}, {"type": "string"}]);
        }
    }
}
