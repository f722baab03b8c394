//! Strategic merge patch: a merge patch in which some lists are merged by a key, steered by `$` directives.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::{Field, Object, Shape};

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const ORDER_PREFIX: &str = "$setElementOrder/";
const DELETE_PREFIX: &str = "$deleteFromPrimitiveList/";

/// Each mention of an item walks the lists within it again.
const MAX_MENTIONS: usize = 8;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum StrategicError {
    #[error("a strategic merge patch must be an object")]
    NotAnObject,
    #[error("$patch must be \"replace\" or \"delete\", not {0}")]
    UnknownDirective(String),
    #[error("{0} must be a list")]
    NotAList(String),
    #[error("the patch sets {0}, which its $retainKeys doesn't list")]
    NotRetained(String),
    #[error("each item of {list} must have its merge key, {key}")]
    NoMergeKey { list: String, key: &'static str },
    #[error("the items of {0} are not in the order that $setElementOrder gives")]
    OrderDisagrees(String),
    #[error("the patch names one item of {0} more than {MAX_MENTIONS} times")]
    Repetitive(String),
}

type Result<T> = std::result::Result<T, StrategicError>;

/// On an error, `target` is left partly patched.
pub fn strategic(target: &mut Value, patch: &Value, shape: &Shape) -> Result<()> {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => merge_object(target, patch, shape),
        _ => Err(StrategicError::NotAnObject),
    }
}

fn merge_object(target: &mut Object, patch: &Object, shape: &Shape) -> Result<()> {
    if let Some(directive) = patch.get(DIRECTIVE) {
        *target = match directive.as_str() {
            Some("delete") => Object::new(),
            Some("replace") => without_directives(patch),
            _ => return Err(StrategicError::UnknownDirective(directive.to_string())),
        };
        return Ok(());
    }
    if let Some(retained) = patch.get(RETAIN_KEYS) {
        retain_keys(target, patch, retained)?;
    }
    for (key, value) in patch.iter().filter(|(key, _)| *key != RETAIN_KEYS) {
        if let Some(list) = key.strip_prefix(DELETE_PREFIX) {
            let unwanted: HashSet<&Value> = as_list(key, value)?.iter().collect();
            if let Some(Value::Array(items)) = target.get_mut(list) {
                items.retain(|item| !unwanted.contains(item));
            }
        } else if let Some(list) = key.strip_prefix(ORDER_PREFIX) {
            // A list that the patch also changes is put in order when its own key comes.
            if !patch.contains_key(list) && target.contains_key(list) {
                merge_field(target, list, &Value::Array(Vec::new()), Some(as_list(key, value)?), shape)?;
            }
        } else {
            let order = patch.get(&format!("{ORDER_PREFIX}{key}")).map(|order| as_list(key, order)).transpose()?;
            merge_field(target, key, value, order, shape)?;
        }
    }
    Ok(())
}

fn merge_field(target: &mut Object, key: &str, patch: &Value, order: Option<&[Value]>, shape: &Shape) -> Result<()> {
    let field = shape.field(key);
    let has = |strategy| field.is_some_and(|field| field.has_strategy(strategy));
    match (target.get_mut(key), patch, field) {
        (Some(Value::Object(inner)), Value::Object(patch), _) if !has("replace") => {
            return merge_object(inner, patch, shape.child(key));
        }
        (Some(Value::Array(items)), Value::Array(patch), Some(field)) if has("merge") => {
            return KeyedList(field).merge(items, patch, order);
        }
        (Some(_), Value::Array(patch), _) if patch.is_empty() && order.is_some() => {}
        _ => drop(match literal(patch) {
            Some(value) => target.insert(key.to_owned(), value),
            None => target.remove(key),
        }),
    }
    Ok(())
}

fn retain_keys(target: &mut Object, patch: &Object, retained: &Value) -> Result<()> {
    let retained: HashSet<&str> = as_list(RETAIN_KEYS, retained)?.iter().filter_map(Value::as_str).collect();
    let mut set = patch.iter().filter(|(key, value)| !value.is_null() && !is_directive(key));
    if let Some((stray, _)) = set.find(|(key, _)| !retained.contains(key.as_str())) {
        return Err(StrategicError::NotRetained(stray.clone()));
    }
    target.retain(|key, _| retained.contains(key.as_str()));
    Ok(())
}

fn as_list<'v>(name: &str, value: &'v Value) -> Result<&'v [Value]> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| StrategicError::NotAList(name.to_owned()))
}

fn is_directive(key: &str) -> bool {
    key == DIRECTIVE || key == RETAIN_KEYS || key.starts_with(ORDER_PREFIX) || key.starts_with(DELETE_PREFIX)
}

/// What a part of a patch amounts to when there is nothing to merge it with.
fn literal(patch: &Value) -> Option<Value> {
    match patch {
        Value::Null => None,
        Value::Object(object) if object.get(DIRECTIVE).is_some_and(|what| what == "delete" || object.len() == 1) => {
            None
        }
        Value::Object(object) => Some(without_directives(object).into()),
        Value::Array(items) => Some(items.iter().filter_map(literal).collect()),
        scalar => Some(scalar.clone()),
    }
}

fn without_directives(patch: &Object) -> Object {
    let fields = patch.iter().filter(|(key, _)| !is_directive(key));
    fields.filter_map(|(key, value)| Some((key.clone(), literal(value)?))).collect()
}

/// A list with the merge strategy. An item's identity is its merge key, or its value in a list of scalars.
struct KeyedList<'a>(&'a Field);

impl KeyedList<'_> {
    fn merge(&self, items: &mut Vec<Value>, patch: &[Value], order: Option<&[Value]>) -> Result<()> {
        let (directives, changes): (Vec<&Value>, Vec<&Value>) =
            patch.iter().partition(|it| it.get(DIRECTIVE).is_some());
        let mut deleted = HashSet::new();
        for directive in directives {
            match directive[DIRECTIVE].as_str() {
                Some("delete") => drop(deleted.insert(self.identity(directive)?)),
                Some("replace") => {
                    *items = changes.into_iter().filter_map(literal).collect();
                    return Ok(());
                }
                _ => return Err(StrategicError::UnknownDirective(directive[DIRECTIVE].to_string())),
            }
        }
        items.retain(|item| !self.identity(item).is_ok_and(|identity| deleted.contains(identity)));
        let wanted = match order {
            Some(order) => self.positions(order.iter())?,
            None => self.positions(changes.iter().copied())?,
        };
        let ranks: Option<Vec<_>> = changes.iter().map(|change| wanted.get(self.identity(change).ok()?)).collect();
        if order.is_some() && !ranks.is_some_and(|ranks| ranks.is_sorted()) {
            return Err(StrategicError::OrderDisagrees(self.0.name.to_string()));
        }
        let existing = items.len();
        self.merge_items(items, &changes)?;
        *items = self.arrange(std::mem::take(items), existing, &wanted);
        Ok(())
    }

    fn merge_items(&self, items: &mut Vec<Value>, changes: &[&Value]) -> Result<()> {
        let mut positions = self.positions(items.iter())?;
        let mut mentions: HashMap<usize, usize> = HashMap::new();
        for change in changes {
            let position = *positions.entry(self.identity(change)?.clone()).or_insert(items.len());
            if *mentions.entry(position).and_modify(|count| *count += 1).or_insert(1) > MAX_MENTIONS {
                return Err(StrategicError::Repetitive(self.0.name.to_string()));
            }
            match (items.get_mut(position), change) {
                (Some(Value::Object(item)), Value::Object(change)) => {
                    merge_object(item, change, self.0.shape.item().unwrap_or(&Shape::Raw))?;
                }
                (Some(_), _) => {}
                (None, _) => items.push(literal(change).unwrap_or_default()),
            }
        }
        Ok(())
    }

    /// Items that the patch names come in its order. Each other item stays ahead of the named ones that it was ahead
    /// of; a new item has no such relation, so it goes first.
    fn arrange(&self, items: Vec<Value>, existing: usize, wanted: &HashMap<Value, usize>) -> Vec<Value> {
        let rank = |item: &Value| self.identity(item).ok().and_then(|identity| wanted.get(identity)).copied();
        let (mut named, others): (Vec<_>, Vec<_>) =
            items.into_iter().enumerate().partition(|(_, it)| rank(it).is_some());
        named.sort_by_key(|(_, item)| rank(item));
        let (mut others, mut arranged) = (others.into_iter().peekable(), Vec::new());
        for (position, item) in named {
            while let Some((_, other)) = others.next_if(|(at, _)| *at < position && position < existing) {
                arranged.push(other);
            }
            arranged.push(item);
        }
        arranged.extend(others.map(|(_, item)| item));
        arranged
    }

    /// Where each identity first occurs.
    fn positions<'v>(&self, items: impl Iterator<Item = &'v Value>) -> Result<HashMap<Value, usize>> {
        let mut positions = HashMap::new();
        for (position, item) in items.enumerate() {
            positions.entry(self.identity(item)?.clone()).or_insert(position);
        }
        Ok(positions)
    }

    fn identity<'v>(&self, item: &'v Value) -> Result<&'v Value> {
        let Some(key) = self.0.merge_key else { return Ok(item) };
        item.get(key).ok_or_else(|| StrategicError::NoMergeKey { list: self.0.name.to_string(), key })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shape_of;

    fn patched(name: &str, mut target: Value, patch: &Value) -> Result<Value> {
        strategic(&mut target, patch, &shape_of(name).unwrap()).map(|()| target)
    }

    fn named(names: &str) -> Value {
        names.chars().map(|name| json!({"name": name.to_string()})).collect()
    }

    #[test]
    fn keyed_lists() {
        for (patch, expected) in [
            (json!({"env": named("b")}), "abc"),
            (json!({"env": named("x")}), "xabc"),
            (json!({"env": named("ca")}), "bca"),
            (json!({"env": [{"name": "b", "$patch": "delete"}]}), "ac"),
            (json!({"env": [{"name": "x"}, {"$patch": "replace"}]}), "x"),
            (json!({"$setElementOrder/env": named("cba")}), "cba"),
            (json!({"$setElementOrder/env": named("abxc"), "env": named("x")}), "abxc"),
        ] {
            let result = patched("core/v1.Container", json!({"env": named("abc")}), &patch);
            assert_eq!(result, Ok(json!({"env": named(expected)})), "{patch}");
        }
    }

    #[test]
    fn objects_and_scalar_lists() {
        let meta = json!({"finalizers": ["a", "b"], "labels": {"k": "v"}});
        for (patch, field, expected) in [
            (json!({"finalizers": ["c", "a"]}), "finalizers", json!(["c", "a", "b"])),
            (json!({"$deleteFromPrimitiveList/finalizers": ["a"]}), "finalizers", json!(["b"])),
            (json!({"labels": {"k": null, "n": "w"}}), "labels", json!({"n": "w"})),
            (json!({"labels": {"$patch": "replace", "n": "w"}}), "labels", json!({"n": "w"})),
            (json!({"annotations": {"k": null, "n": "w"}}), "annotations", json!({"n": "w"})),
            (json!({"$retainKeys": ["finalizers"]}), "labels", Value::Null),
        ] {
            assert_eq!(patched("meta/v1.ObjectMeta", meta.clone(), &patch).unwrap()[field], expected, "{patch}");
        }
        let replaced = patched("core/v1.Container", json!({"args": ["a"]}), &json!({"args": ["b"]}));
        assert_eq!(replaced, Ok(json!({"args": ["b"]})));
    }

    #[test]
    fn refusals() {
        for (patch, expected) in [
            (json!([]), StrategicError::NotAnObject),
            (json!({"env": named("aaaaaaaaa")}), StrategicError::Repetitive("env".into())),
            (json!({"env": [{"value": "1"}]}), StrategicError::NoMergeKey { list: "env".into(), key: "name" }),
            (json!({"$patch": "mend"}), StrategicError::UnknownDirective("\"mend\"".into())),
            (json!({"$retainKeys": [], "image": "a"}), StrategicError::NotRetained("image".into())),
            (
                json!({"$setElementOrder/env": named("a"), "env": named("x")}),
                StrategicError::OrderDisagrees("env".into()),
            ),
        ] {
            assert_eq!(patched("core/v1.Container", json!({"env": named("a")}), &patch), Err(expected));
        }
    }
}
