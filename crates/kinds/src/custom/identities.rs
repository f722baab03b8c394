//! Checks what has an identity of its own: the items of sets and keyed lists, and embedded resources.
//!
//! It is a walk apart from the other checks because clients know these faults by other paths: `map[key]`, not `map.key`.

use std::collections::HashMap;

use serde_json::Value;

use super::effort::Effort;
use super::schema::{Identity, Schema};
use crate::check::{At, Problem, names};
use crate::json::Json;
use crate::meta;

/// The work of finding one of an item's keys.
const KEY_STEPS: usize = 50;

pub(super) fn check(at: &At, old: Option<&Value>, schema: &Schema, effort: &Effort) {
    if !schema.has_identities || old == Some(at.value()) || !effort.pay(at.path().len() / 8) {
        return;
    }
    if schema.is_resource && at.is_object() && !at.path().is_empty() {
        embedded(at);
    }
    for (key, _) in at.entries() {
        let Some(child_schema) = schema.child(key).filter(|it| it.has_identities) else { continue };
        let child = if schema.others.is_some() { at.key(key) } else { at.field(key) };
        check(&child, old.and_then(|old| old.get(key)), child_schema, effort);
    }
    if let Some(item_schema) = schema.item().filter(|it| it.has_identities) {
        let items = at.clone().list().zip(earlier_items(at, old, schema, effort));
        items.for_each(|(item, old)| check(&item, old, item_schema, effort));
    }
    // A list that had repeats before it became a set can still be edited.
    let found = repeats(at, schema, effort);
    if !found.is_empty() && old.is_none_or(|old| repeats(old, schema, effort).is_empty()) {
        found.into_iter().for_each(|(index, identity)| at.index(index).report(Problem::Duplicate(identity), ""));
    }
}

/// For each item of a list, what it was before. Only the items of a keyed list can be recognised.
pub(super) fn earlier_items<'v>(
    list: &Value,
    old: Option<&'v Value>,
    schema: &Schema,
    effort: &Effort,
) -> Vec<Option<&'v Value>> {
    let (Identity::Keys(_), Some(old)) = (&schema.identity, old) else { return vec![None; list.items().len()] };
    let by_key: HashMap<_, _> = identities(old, schema, effort).zip(old.items()).collect();
    identities(list, schema, effort).map(|key| by_key.get(&key).copied()).collect()
}

fn identities(list: &Value, schema: &Schema, effort: &Effort) -> impl Iterator<Item = Value> {
    list.items().iter().map_while(|item| match &schema.identity {
        Identity::Position => None,
        Identity::Value => Some(item.clone()),
        Identity::Keys(keys) => (effort.pay(KEY_STEPS * keys.len()))
            .then(|| keys.iter().filter_map(|key| Some((key.as_str(), item.get(key)?.clone()))).collect()),
    })
}

/// Where each identity that is repeated comes for the second time.
fn repeats(list: &Value, schema: &Schema, effort: &Effort) -> Vec<(usize, Value)> {
    let mut counts = HashMap::<Value, usize>::new();
    let is_second = |(_, identity): &(usize, Value)| {
        *counts.entry(identity.clone()).and_modify(|count| *count += 1).or_insert(1) == 2
    };
    identities(list, schema, effort).enumerate().filter(is_second).collect()
}

/// A whole object of some kind, inside another.
fn embedded(at: &At) {
    at.get("apiVersion")
        .must(|text| names::require(text.matches('/').count() <= 1, "must be VERSION or GROUP/VERSION"));
    at.get("kind").must(|kind| names::letter_label(&kind.to_lowercase()));
    let metadata = at.get("metadata");
    metadata.get("name").check(names::path_segment);
    metadata.get("generateName").check(|prefix| names::path_segment(&format!("{prefix}a")));
    metadata.get("namespace").check(names::label);
    meta::contents(&metadata, false);
}
