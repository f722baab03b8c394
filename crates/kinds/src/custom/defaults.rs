//! Filling in a schema's defaults.

use evenkeel_schema::Mismatch;
use serde_json::Value;

use super::schema::Schema;
use crate::Nulls;

/// What defaults may add to one object. In lists they multiply, so a few bytes could otherwise ask for any amount.
pub(crate) const MAX_BYTES: usize = 3 << 20;
/// An object takes far more room in memory than its braces do in JSON.
const OBJECT_BYTES: usize = 32;

impl Schema {
    /// Fills in defaults, also in the place of a null where none is allowed. Returns about how many bytes that added.
    pub(crate) fn fill(&self, value: &mut Value, nulls: Nulls) -> Result<usize, Mismatch> {
        let mut room = MAX_BYTES;
        self.fill_within(value, nulls, &mut room).map(|()| MAX_BYTES - room).ok_or_else(|| Mismatch {
            path: String::new(),
            expected: "an object that needs at most 3 MiB of defaults",
            found: "one that needs more".into(),
        })
    }

    fn fill_within(&self, value: &mut Value, nulls: Nulls, room: &mut usize) -> Option<()> {
        if let Some(default) = self.default.as_deref().filter(|_| value.is_null() && !self.nullable) {
            *room = room.checked_sub(size(default))?;
            *value = default.clone();
        }
        match value {
            Value::Object(object) => {
                for name in &self.defaulted {
                    if !object.contains_key(&**name) {
                        let default = self.child(name).and_then(|it| it.default.as_deref()).unwrap_or_default();
                        *room = room.checked_sub(name.len() + size(default))?;
                        object.insert(name.to_string(), default.clone());
                    }
                }
                for (key, value) in &mut *object {
                    self.child(key).map_or(Some(()), |schema| schema.fill_within(value, nulls, room))?;
                }
                if nulls == Nulls::Drop {
                    object.retain(|key, value| !value.is_null() || self.child(key).is_none_or(|it| it.nullable));
                }
            }
            Value::Array(items) => {
                if let Some(schema) = self.item() {
                    items.iter_mut().try_for_each(|item| schema.fill_within(item, nulls, room))?;
                }
            }
            // Go can't tell 1.0 from 1 once it is stored, so neither may make an object differ from the other.
            Value::Number(number) if number.is_f64() => {
                if let Some(whole) = number.as_f64().and_then(|number| number.to_string().parse::<i64>().ok()) {
                    *value = whole.into();
                }
            }
            _ => {}
        }
        Some(())
    }
}

/// About the length of the value's JSON.
fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 4,
        Value::Array(items) => items.iter().map(size).sum::<usize>() + 4,
        Value::Object(object) => object.iter().map(|(key, it)| key.len() + size(it)).sum::<usize>() + OBJECT_BYTES,
        _ => 4,
    }
}
