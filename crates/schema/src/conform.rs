//! Canonical form: exactly the JSON that upstream would answer with after reading a value into its Go type.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::Value;

use crate::path::Path;
use crate::{Declared, Field, Object, Quantity, Shape, Struct, time};

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

/// A value that can't be read as its field's type.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}: expected {expected}, but found {found}", if path.is_empty() { "the body" } else { path })]
pub struct Mismatch {
    pub path: String,
    pub expected: &'static str,
    pub found: String,
}

/// Brings `value` into canonical form, and returns the paths of the unknown fields that were dropped.
///
/// Empty optional fields go, absent mandatory ones get their zero value, and quantities, times and base64 are spelled
/// in their one way. Conforming twice changes nothing.
pub fn conform(value: &mut Value, shape: &Shape) -> Result<Vec<String>, Mismatch> {
    let mut unknown = Vec::new();
    conform_at(value, shape, &Path::Root, &mut unknown)?;
    Ok(unknown)
}

/// The canonical form of a value with nothing set.
pub fn zero(shape: &Shape) -> Value {
    match shape {
        Shape::String => "".into(),
        Shape::Bool => false.into(),
        Shape::Int32 | Shape::Int64 | Shape::Float64 | Shape::IntOrString => 0.into(),
        Shape::Quantity => "0".into(),
        _ => shape.as_struct().filter(|layout| !layout.union).map_or(Value::Null, |layout| {
            let mut object = Object::new();
            add_mandatory(&mut object, layout);
            object.into()
        }),
    }
}

/// Calls `visit` on each built-in struct within `value`, outermost first. What `visit` adds is visited too.
pub fn visit_structs(value: &mut Value, shape: &Shape, visit: &mut dyn FnMut(&Struct, &mut Value)) {
    if matches!(shape, Shape::Declared(_)) {
        return;
    }
    if let Some(layout) = shape.as_struct().filter(|layout| !layout.union && value.is_object()) {
        visit(layout, value);
    }
    match (value, shape) {
        (Value::Array(items), Shape::List(item)) => items.iter_mut().for_each(|each| visit_structs(each, item, visit)),
        (Value::Object(_), Shape::Raw) => {}
        (Value::Object(object), _) => {
            object.iter_mut().for_each(|(key, child)| visit_structs(child, shape.child(key), visit));
        }
        _ => {}
    }
}

fn conform_at(value: &mut Value, shape: &Shape, path: &Path, unknown: &mut Vec<String>) -> Result<(), Mismatch> {
    if let Shape::Declared(declared) = shape {
        return prune(value, declared, path, unknown);
    }
    if value.is_null() {
        *value = if matches!(shape, Shape::Bytes) { "".into() } else { zero(shape) };
        return Ok(());
    }
    match (&mut *value, shape.item(), shape.as_struct(), shape) {
        (_, _, _, Shape::Raw) => Ok(()),
        (Value::Array(items), Some(item), ..) => items
            .iter_mut()
            .enumerate()
            .try_for_each(|(i, each)| conform_at(each, item, &Path::Index(path, i), unknown)),
        (Value::Object(entries), _, _, Shape::Map(entry)) => {
            entries.iter_mut().try_for_each(|(key, each)| conform_at(each, entry, &Path::Field(path, key), unknown))
        }
        (_, _, Some(layout), _) if layout.union => match layout.fields.iter().find(|field| fits(value, &field.shape)) {
            // Upstream reads a union with code of its own, which doesn't notice unknown fields.
            Some(field) => conform_at(value, &field.shape, path, &mut Vec::new()),
            None => Err(mismatch(value, shape, path)),
        },
        (Value::Object(object), _, Some(layout), _) => conform_struct(object, layout, path, unknown),
        _ => conform_scalar(value, shape).ok_or_else(|| mismatch(value, shape, path)),
    }
}

fn conform_struct(
    object: &mut Object,
    layout: &Struct,
    path: &Path,
    unknown: &mut Vec<String>,
) -> Result<(), Mismatch> {
    let mut outcome = Ok(());
    object.retain(|key, value| {
        let path = Path::Field(path, key);
        let Some(field) = layout.field(key) else {
            path.report_to(unknown);
            return false;
        };
        if outcome.is_ok() && !value.is_null() {
            outcome = conform_at(value, &field.shape, &path, unknown);
        }
        !is_unset(value, field)
    });
    add_mandatory(object, layout);
    outcome
}

/// Drops what isn't declared, and leaves the rest as it was sent.
fn prune(value: &mut Value, declared: &Declared, path: &Path, unknown: &mut Vec<String>) -> Result<(), Mismatch> {
    let mut outcome = Ok(());
    match (value, &declared.item) {
        (Value::Object(object), _) => object.retain(|key, value| {
            let path = Path::Field(path, key);
            let shape = declared.layout.field(key).map(|field| &field.shape).or(declared.others.as_ref());
            match shape {
                Some(shape) if outcome.is_ok() && !value.is_null() => {
                    outcome = conform_at(value, shape, &path, unknown)
                }
                Some(_) => {}
                None => path.report_to(unknown),
            }
            shape.is_some()
        }),
        (Value::Array(items), Some(shape)) => {
            for (index, item) in items.iter_mut().enumerate() {
                conform_at(item, shape, &Path::Index(path, index), unknown)?;
            }
        }
        _ => {}
    }
    outcome
}

/// Whether a field's value says no more than its absence would.
fn is_unset(value: &Value, field: &Field) -> bool {
    match (value, &field.shape) {
        (Value::Null, _) => true,
        _ if field.pointer => false,
        (_, Shape::Raw | Shape::IntOrString) => false,
        (Value::Array(items), _) => items.is_empty(),
        (Value::Object(entries), Shape::Map(_)) => entries.is_empty(),
        (Value::Object(_), shape) => field.omit_zero && *value == zero(shape),
        (Value::String(text), _) => text.is_empty(),
        (Value::Bool(flag), _) => !flag,
        (Value::Number(number), _) => number.as_f64() == Some(0.0),
    }
}

/// Adds the fields that are written even when unset. In Go, `omitempty` has no effect on a struct that is held by value.
fn add_mandatory(object: &mut Object, layout: &Struct) {
    for field in layout.fields.iter().filter(|field| !field.omit_zero) {
        let held_by_value = !field.pointer
            && matches!(
                field.shape,
                Shape::Named(_) | Shape::Time | Shape::MicroTime | Shape::Quantity | Shape::IntOrString | Shape::Raw
            );
        if (held_by_value || !field.omit_empty) && !object.contains_key(field.name.as_ref()) {
            object.insert(field.name.to_string(), if field.pointer { Value::Null } else { zero(&field.shape) });
        }
    }
}

fn conform_scalar(value: &mut Value, shape: &Shape) -> Option<()> {
    *value = match (shape, &*value) {
        (Shape::String | Shape::IntOrString, Value::String(_)) | (Shape::Bool, Value::Bool(_)) => return Some(()),
        // Go writes a whole number without a fraction.
        (Shape::Float64, Value::Number(_)) => integer(value).map_or_else(|| value.clone(), Value::from),
        (Shape::Int32 | Shape::IntOrString, _) => i32::try_from(integer(value)?).ok()?.into(),
        (Shape::Int64, _) => integer(value)?.into(),
        (Shape::Quantity, Value::String(text)) => Quantity::parse(text.trim()).ok()?.to_string().into(),
        (Shape::Quantity, Value::Number(number)) => Quantity::parse(&number.to_string()).ok()?.to_string().into(),
        (Shape::Time | Shape::MicroTime, Value::String(text)) if text == time::UNSET => Value::Null,
        (Shape::Time, Value::String(text)) if time::is_canonical(text) => return Some(()),
        (Shape::Time, Value::String(text)) => time::format(time::parse(text)?).into(),
        (Shape::MicroTime, Value::String(text)) => time::format_micro(time::parse(text)?).into(),
        (Shape::Bytes, Value::String(text)) => {
            BASE64.encode(BASE64.decode(text.replace(['\r', '\n'], "")).ok()?).into()
        }
        _ => return None,
    };
    Some(())
}

/// Some clients write every number with a fraction.
fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_f64()?.to_string().parse().ok())
}

fn fits(value: &Value, shape: &Shape) -> bool {
    matches!(
        (value, shape),
        (Value::Bool(_), Shape::Bool) | (Value::Array(_), Shape::List(_)) | (Value::Object(_), Shape::Named(_))
    )
}

fn mismatch(value: &Value, shape: &Shape, path: &Path) -> Mismatch {
    let expected = match shape {
        Shape::String => "a string",
        Shape::Bool => "true or false",
        Shape::Int32 => "a 32-bit integer",
        Shape::Int64 => "a 64-bit integer",
        Shape::Float64 => "a number",
        Shape::Bytes => "base64 text",
        Shape::Time | Shape::MicroTime => "a time such as 2006-01-02T15:04:05Z",
        Shape::Quantity => "a quantity such as 100m, 2 or 1.5Gi",
        Shape::IntOrString => "a 32-bit integer or a string",
        Shape::List(_) | Shape::Strings => "a list",
        Shape::Raw | Shape::Map(_) | Shape::Named(_) | Shape::Declared(_) => "an object",
    };
    let found = match value {
        Value::Object(_) => "an object".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        // It may be a secret.
        Value::String(text) if matches!(shape, Shape::Bytes) || text.len() > 64 => "other text".to_owned(),
        scalar => scalar.to_string(),
    };
    Mismatch { path: path.to_string(), expected, found }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shape_of;

    #[test]
    fn canonical_forms() {
        for (name, mut given, expected) in [
            ("core/v1.ContainerPort", json!({"hostPort": 0, "name": ""}), json!({"containerPort": 0})),
            ("core/v1.ServicePort", json!({"port": 80.0}), json!({"port": 80, "targetPort": 0})),
            ("core/v1.Container", json!({"args": [], "env": null}), json!({"name": "", "resources": {}})),
            ("core/v1.SecurityContext", json!({"runAsUser": 0}), json!({"runAsUser": 0})),
            ("core/v1.ResourceRequirements", json!({"limits": {"cpu": 0.5}}), json!({"limits": {"cpu": "500m"}})),
            ("core/v1.Secret", json!({"data": {"k": "YQ\n=="}}), json!({"data": {"k": "YQ=="}, "metadata": {}})),
            ("core/v1.Secret", json!({"data": {"k": null}}), json!({"data": {"k": ""}, "metadata": {}})),
            ("meta/v1.ObjectMeta", json!({"creationTimestamp": time::UNSET}), json!({})),
            (
                "core/v1.ContainerStateRunning",
                json!({"startedAt": "9999-12-31T23:59:59Z"}),
                json!({"startedAt": "9999-12-31T23:59:59Z"}),
            ),
            ("meta/v1.ObjectMeta", json!({"labels": {"a": null}}), json!({"labels": {"a": ""}})),
            (
                "meta/v1.ObjectMeta",
                json!({"creationTimestamp": "2020-01-01T01:00:00.9+01:00"}),
                json!({"creationTimestamp": "2020-01-01T00:00:00Z"}),
            ),
            (
                "apiextensions/v1.JSONSchemaProps",
                json!({"additionalProperties": false, "items": {"type": "string", "title": ""}}),
                json!({"additionalProperties": false, "items": {"type": "string"}}),
            ),
        ] {
            for _ in 0..2 {
                assert_eq!(conform(&mut given, &shape_of(name).unwrap()), Ok(vec![]), "{name}");
                assert_eq!(given, expected, "{name}");
            }
        }
    }

    #[test]
    fn unknown_fields_are_dropped_and_named() {
        let mut pod = json!({"Spec": 1, "spec": {"containers": [{"name": "a", "imagee": "b"}]}});
        let unknown = conform(&mut pod, &shape_of("core/v1.Pod").unwrap()).unwrap();
        assert_eq!(unknown, ["Spec", "spec.containers[0].imagee"]);
        assert_eq!(pod["spec"], json!({"containers": [{"name": "a", "resources": {}}]}));
    }

    #[test]
    fn mismatches_name_the_field() {
        for (mut given, message) in [
            (json!([]), "the body: expected an object, but found a list"),
            (json!({"spec": {"priority": 3e9}}), "spec.priority: expected a 32-bit integer, but found 3000000000.0"),
            (json!({"spec": {"hostPID": "yes"}}), "spec.hostPID: expected true or false, but found \"yes\""),
            (json!({"metadata": {"labels": {"a": 1}}}), "metadata.labels.a: expected a string, but found 1"),
        ] {
            assert_eq!(conform(&mut given, &shape_of("core/v1.Pod").unwrap()).unwrap_err().to_string(), message);
        }
    }
}
