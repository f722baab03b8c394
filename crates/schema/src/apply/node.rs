//! A position in a type, as ownership sees it: a whole, or parts that can be owned one by one.

use serde_json::Value;

use crate::{Field, ListType, Object, Shape, zero};

/// A shape, with the field that holds it, since merge rules are declared on either.
#[derive(Clone, Copy)]
pub(super) struct Node<'s> {
    pub(super) shape: &'s Shape,
    field: Option<&'s Field>,
}

/// One separately owned part of a value.
pub(super) struct Part<'s, 'v> {
    pub(super) step: String,
    pub(super) node: Node<'s>,
    pub(super) value: &'v Value,
}

impl<'s> Node<'s> {
    pub(super) fn new(shape: &'s Shape) -> Self {
        Self { shape, field: None }
    }

    pub(super) fn child(self, key: &str) -> Self {
        Self { shape: self.shape.child(key), field: self.shape.field(key) }
    }

    pub(super) fn item(self) -> Self {
        Self::new(self.shape.item().unwrap_or(&Shape::Raw))
    }

    /// Where a step leads.
    pub(super) fn follow(self, step: &str) -> Self {
        step.strip_prefix("f:").map_or(self.item(), |name| self.child(name))
    }

    /// Whether this is a struct's own field, not a map's key or a list's item.
    pub(super) fn is_declared(self) -> bool {
        self.field.is_some()
    }

    fn list_type(self) -> Option<&'s ListType> {
        match self.shape {
            Shape::Declared(declared) => declared.list_type.as_ref(),
            _ => self.field?.list_type.as_ref(),
        }
    }

    /// Whether `value` has parts with owners of their own.
    pub(super) fn is_divisible(self, value: &Value) -> bool {
        match value {
            Value::Object(_) if self.field.is_some_and(|field| field.granular) => true,
            // What a built-in type embeds without a schema has one owner.
            Value::Object(_) if matches!(self.shape, Shape::Raw) && self.field.is_some_and(|it| it.number != 0) => {
                false
            }
            Value::Object(_) => {
                !self.field.is_some_and(|field| field.atomic) && !self.shape.as_struct().is_some_and(|it| it.atomic)
            }
            Value::Array(_) => match self.list_type() {
                Some(list_type) => *list_type != ListType::Atomic,
                None => self.field.is_some_and(|field| field.has_strategy("merge")),
            },
            _ => false,
        }
    }

    /// The parts of a divisible value, in order. An item that lacks its keys is left out.
    pub(super) fn parts<'v>(self, value: &'v Value) -> Vec<Part<'s, 'v>> {
        match value {
            _ if !self.is_divisible(value) => Vec::new(),
            Value::Object(entries) => entries
                .iter()
                .map(|(key, value)| Part { step: format!("f:{key}"), node: self.child(key), value })
                .collect(),
            Value::Array(items) => items
                .iter()
                .filter_map(|value| Some(Part { step: self.step_to(value)?, node: self.item(), value }))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The step to an item of this list. A key that the item omits counts as its default.
    pub(super) fn step_to(self, item: &Value) -> Option<String> {
        let keys: Vec<&str> = match (self.list_type(), self.field.and_then(|field| field.merge_key)) {
            (Some(ListType::Map(keys)), _) => keys.iter().map(AsRef::as_ref).collect(),
            (None, Some(key)) => vec![key],
            _ => return Some(format!("v:{item}")),
        };
        let default = |key: &Field| key.default.clone().or((!key.omit_empty && !key.pointer).then(|| zero(&key.shape)));
        let value_of = |key: &str| item.get(key).cloned().or_else(|| default(self.item().shape.field(key)?));
        let keys: Object = keys.into_iter().filter_map(|key| Some((key.to_owned(), value_of(key)?))).collect();
        (item.is_object() && !keys.is_empty()).then(|| format!("k:{}", Value::from(keys)))
    }
}
