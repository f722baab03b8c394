//! OpenAPI schemas for shapes.

mod custom;
mod descriptions;
pub mod gnostic;
pub mod v2;

use serde_json::{Value, json};

use self::descriptions::Descriptions;
use crate::{Field, ListType, Object, Shape, Struct};

const META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1";

/// The named schemas of one OpenAPI v3 document, collected as they are referred to.
#[derive(Default)]
pub struct Components {
    schemas: Object,
    descriptions: Descriptions,
}

impl Components {
    /// The schema to use for a value of this shape. Whatever it refers to is added to the components.
    pub fn schema(&mut self, shape: &Shape) -> Value {
        let date_time = || json!({"type": "string", "format": "date-time"});
        match shape {
            Shape::String => json!({"type": "string"}),
            Shape::Bool => json!({"type": "boolean"}),
            Shape::Int32 => json!({"type": "integer", "format": "int32"}),
            Shape::Int64 => json!({"type": "integer", "format": "int64"}),
            Shape::Float64 => json!({"type": "number", "format": "double"}),
            Shape::Bytes => json!({"type": "string", "format": "byte"}),
            Shape::Time => self.define(&format!("{META}.Time"), |_| date_time()),
            Shape::MicroTime => self.define(&format!("{META}.MicroTime"), |_| date_time()),
            Shape::Quantity => self.define(
                "io.k8s.apimachinery.pkg.api.resource.Quantity",
                |_| json!({"oneOf": [{"type": "string"}, {"type": "number"}]}),
            ),
            Shape::IntOrString => self.define(
                "io.k8s.apimachinery.pkg.util.intstr.IntOrString",
                |_| json!({"format": "int-or-string", "oneOf": [{"type": "integer"}, {"type": "string"}]}),
            ),
            Shape::Raw => self.define("io.k8s.apimachinery.pkg.runtime.RawExtension", |_| json!({"type": "object"})),
            Shape::Strings => json!({"type": "array", "items": {"type": "string"}}),
            Shape::List(item) => json!({"type": "array", "items": self.nested(item)}),
            Shape::Map(value) => json!({"type": "object", "additionalProperties": self.nested(value)}),
            Shape::Named(_) | Shape::Declared(_) => shape.as_struct().map_or(json!({}), |layout| {
                self.define(&layout.openapi_name, |components| components.describe(layout))
            }),
        }
    }

    /// A reference to the schema `name`, which is made only the first time.
    pub fn define(&mut self, name: &str, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if !self.schemas.contains_key(name) {
            // Taking the name first ends the recursion of types that hold themselves.
            self.schemas.insert(name.to_owned(), Value::Null);
            let mut schema = make(self);
            self.descriptions.add(&mut schema, name, "");
            self.schemas.insert(name.to_owned(), schema);
        }
        json!({"$ref": format!("#/components/schemas/{name}")})
    }

    /// Says which kind the schema behind `reference` is, which is how clients find it.
    pub fn mark_kind(&mut self, reference: &Value, group_version_kind: Value) {
        let name = reference["$ref"].as_str().and_then(|reference| reference.rsplit('/').next());
        if let Some(Value::Object(schema)) = name.and_then(|name| self.schemas.get_mut(name)) {
            // Two kinds of a group can share a type. A custom kind can have a built-in one's name, and is no such pair.
            let is_sibling = |it: &Value| *it != group_version_kind && it["group"] == group_version_kind["group"];
            if let Value::Array(known) = schema.entry("x-kubernetes-group-version-kind").or_insert_with(|| json!([]))
                && known.iter().all(is_sibling)
            {
                known.push(group_version_kind);
            }
        }
    }

    pub fn into_schemas(self) -> Object {
        self.schemas
    }

    /// A reference may have no siblings, so one that may get some is wrapped.
    fn nested(&mut self, shape: &Shape) -> Value {
        let schema = self.schema(shape);
        if schema.get("$ref").is_some() { json!({"allOf": [schema]}) } else { schema }
    }

    /// Three Go types share the raw shape. The one in a definition's schema holds any value, not only an object.
    fn raw(&mut self, owner: &Struct) -> Value {
        let package = owner.openapi_name.rsplit_once('.').unwrap_or_default().0;
        let reference = match owner.name.as_str() {
            "apiextensions/v1.JSONSchemaProps" => self.define(&format!("{package}.JSON"), |_| json!({})),
            "meta/v1.ManagedFieldsEntry" => self.define(&format!("{package}.FieldsV1"), |_| json!({"type": "object"})),
            _ => self.schema(&Shape::Raw),
        };
        json!({"allOf": [reference]})
    }

    fn describe(&mut self, layout: &Struct) -> Value {
        if layout.union {
            return json!({});
        }
        let properties: Object =
            layout.fields.iter().map(|it| (it.name.to_string(), self.property(layout, it))).collect();
        let required: Vec<&str> = layout.fields.iter().filter(|it| it.required).map(|it| it.name.as_ref()).collect();
        let mut schema = json!({"type": "object", "properties": properties});
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        if layout.atomic {
            schema["x-kubernetes-map-type"] = "atomic".into();
        }
        schema
    }

    fn property(&mut self, owner: &Struct, field: &Field) -> Value {
        let mut schema = match (&field.shape, field.shape.item()) {
            (Shape::Raw, _) => self.raw(owner),
            (_, Some(Shape::Raw)) => json!({"type": "array", "items": self.raw(owner)}),
            (shape, _) => self.nested(shape),
        };
        self.descriptions.add(&mut schema, &owner.openapi_name, &field.name);
        let (list_type, keys) = match &field.list_type {
            None => (None, None),
            Some(ListType::Atomic) => (Some("atomic"), None),
            Some(ListType::Set) => (Some("set"), None),
            Some(ListType::Map(keys)) => (Some("map"), Some(json!(keys))),
        };
        for (key, value) in [
            ("default", field.default.clone()),
            ("x-kubernetes-list-type", list_type.map(Value::from)),
            ("x-kubernetes-list-map-keys", keys),
            ("x-kubernetes-map-type", field.atomic.then(|| "atomic".into())),
            ("x-kubernetes-patch-merge-key", field.merge_key.map(Value::from)),
            ("x-kubernetes-patch-strategy", Some(field.patch_strategy).filter(|it| !it.is_empty()).map(Value::from)),
        ] {
            if let Some(value) = value {
                schema[key] = value;
            }
        }
        schema
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape_of;

    #[test]
    fn merge_rules_are_published_and_every_reference_resolves() {
        let mut components = Components::default();
        components.schema(&shape_of("apps/v1.Deployment").unwrap());
        components.schema(&shape_of("apiextensions/v1.CustomResourceDefinition").unwrap());
        let schemas = Value::from(components.into_schemas());
        let ports = &schemas["io.k8s.api.core.v1.Container"]["properties"]["ports"];
        assert_eq!(ports["x-kubernetes-patch-merge-key"], "containerPort");
        assert_eq!(ports["x-kubernetes-list-map-keys"], json!(["containerPort", "protocol"]));
        assert!(ports["description"].as_str().unwrap().contains("\"0.0.0.0\""));
        let any = &schemas["io.k8s.apiextensions-apiserver.pkg.apis.apiextensions.v1.JSON"];
        assert!(any["description"].is_string() && any["type"].is_null());
        for reference in schemas.to_string().split("#/components/schemas/").skip(1) {
            assert!(schemas[reference.split('"').next().unwrap()].is_object(), "{reference:.60}");
        }
    }
}
