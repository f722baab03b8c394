//! Reading and editing canonical JSON, in which what is absent counts as empty.

use std::collections::HashSet;

use serde_json::Value;

pub trait Json {
    /// The string, or "".
    fn text(&self) -> &str;
    /// The integer, or 0.
    fn int(&self) -> i64;
    /// The list's items, or none.
    fn items(&self) -> &[Value];
    /// The strings in a list.
    fn texts(&self) -> impl Iterator<Item = &str>;
    /// The list's items, to look many values up in.
    fn item_set(&self) -> HashSet<&Value>;
    fn items_mut(&mut self) -> &mut [Value];
    /// The object's entries, or none.
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Null, or an empty string, list or object.
    fn is_blank(&self) -> bool;
    /// Appends to a list, making it if it is absent.
    fn push(&mut self, item: impl Into<Value>);
    /// Sets `key` unless it is set.
    fn default_to(&mut self, key: &str, value: impl Into<Value>);
    /// Sets `key`, or removes it for null.
    fn set(&mut self, key: &str, value: impl Into<Value>);
    /// Removes `key`, and returns what it held.
    fn unset(&mut self, key: &str) -> Value;
    /// Makes `key` what it is in `source`.
    fn copy_from(&mut self, source: &Value, key: &str);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().map(Json::text)
    }

    fn item_set(&self) -> HashSet<&Value> {
        self.items().iter().collect()
    }

    fn items_mut(&mut self) -> &mut [Value] {
        self.as_array_mut().map_or(&mut [], Vec::as_mut_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn is_blank(&self) -> bool {
        match self {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(entries) => entries.is_empty(),
            Value::Bool(_) | Value::Number(_) => false,
        }
    }

    fn push(&mut self, item: impl Into<Value>) {
        match self {
            Value::Array(items) => items.push(item.into()),
            other => *other = Value::Array(vec![item.into()]),
        }
    }

    fn default_to(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_null() {
            self.set(key, value);
        }
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        match (value.into(), &mut *self) {
            (Value::Null, _) => drop(self.unset(key)),
            (value, Value::Object(entries)) => drop(entries.insert(key.to_owned(), value)),
            (value, other) => *other = Value::from_iter([(key, value)]),
        }
    }

    fn unset(&mut self, key: &str) -> Value {
        self.as_object_mut().and_then(|entries| entries.remove(key)).unwrap_or_default()
    }

    fn copy_from(&mut self, source: &Value, key: &str) {
        self.set(key, source[key].clone());
    }
}
