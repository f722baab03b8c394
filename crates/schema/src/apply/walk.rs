//! The four walks that ownership is made of: list a value's fields, compare two values, merge them, remove fields.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::fields::readable;
use super::node::Node;
use super::{ApplyError, FieldSet};

/// The fields that `value` states.
pub(super) fn fields_of(value: &Value, node: Node) -> FieldSet {
    if !node.is_divisible(value) {
        return FieldSet::LEAF;
    }
    let mut set = FieldSet::default();
    for part in node.parts(value) {
        let mut child = fields_of(part.value, part.node);
        child.member |= !part.node.is_declared() || part.value.as_object().is_some_and(|object| object.is_empty());
        set.add(part.step, child);
    }
    set
}

/// `set`, with each struct field that leads to a member made a member too.
pub(super) fn with_parents(set: &FieldSet, node: Node) -> FieldSet {
    let children = set.children.iter().map(|(step, child)| (step.clone(), with_parents(child, node.follow(step))));
    FieldSet { member: set.member || node.is_declared(), children: children.collect() }
}

/// Refuses a configuration with list items that can't be told apart.
pub(super) fn check_keys(value: &Value, node: Node) -> Result<(), ApplyError> {
    let parts = node.parts(value);
    if node.is_divisible(value) && value.as_array().is_some_and(|items| items.len() != parts.len()) {
        return Err(ApplyError::NoKey { path: String::new() });
    }
    let mut seen = HashSet::new();
    for part in &parts {
        let outcome = match seen.insert(&part.step) {
            true => check_keys(part.value, part.node),
            false => Err(ApplyError::RepeatedKey { path: String::new() }),
        };
        outcome.map_err(|mut error| {
            if let ApplyError::NoKey { path } | ApplyError::RepeatedKey { path } = &mut error {
                path.insert_str(0, &readable(&part.step));
            }
            error
        })?;
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Difference {
    /// Added or modified.
    pub(super) changed: FieldSet,
    pub(super) removed: FieldSet,
}

pub(super) fn compare(old: Option<&Value>, new: Option<&Value>, node: Node) -> Difference {
    let mut difference = Difference::default();
    if old == new {
        return difference;
    }
    let mut pairs: BTreeMap<String, (Node, [Vec<&Value>; 2])> = BTreeMap::new();
    for (side, value) in [old, new].into_iter().enumerate() {
        for part in value.map(|value| node.parts(value)).unwrap_or_default() {
            pairs.entry(part.step).or_insert((part.node, Default::default())).1[side].push(part.value);
        }
    }
    let is_whole = |value: Option<&Value>| value.is_some_and(|value| !value.is_null() && !node.is_divisible(value));
    difference.removed.member = new.is_none();
    difference.changed.member = new.is_some() && (old.is_none() || pairs.is_empty() || is_whole(old) || is_whole(new));
    for (step, (node, [old, new])) in pairs {
        let below = match (&old[..], &new[..]) {
            ([] | [_], [] | [_]) => compare(old.first().copied(), new.first().copied(), node),
            // Items that share a key can only be owned together.
            _ if old == new => continue,
            (_, []) => Difference { removed: FieldSet::LEAF, ..Difference::default() },
            _ => Difference { changed: FieldSet::LEAF, ..Difference::default() },
        };
        difference.changed.add(step.clone(), below.changed);
        difference.removed.add(step, below.removed);
    }
    difference
}

/// Lays `config` over `live`.
pub(super) fn merge(live: &mut Value, config: &Value, node: Node) {
    let divisible = node.is_divisible(live);
    let has_parts = divisible && !node.parts(live).is_empty();
    match (live, config) {
        (Value::Object(live), Value::Object(config)) if divisible => {
            for (key, value) in config {
                merge(live.entry(key).or_insert(Value::Null), value, node.child(key));
            }
        }
        (Value::Array(live), Value::Array(config)) if divisible => *live = merge_items(live, config, node),
        (_, Value::Null) if has_parts => {}
        (live, config) => *live = config.clone(),
    }
}

/// The configuration's items come in its order. The others stay ahead of the shared item that they preceded.
fn merge_items(live: &[Value], config: &[Value], node: Node) -> Vec<Value> {
    let steps = |items: &[Value]| items.iter().map(|item| node.step_to(item)).collect::<Vec<_>>();
    let (live_steps, config_steps) = (steps(live), steps(config));
    let configured: HashSet<_> = config_steps.iter().collect();
    let mut existing: HashMap<_, Vec<&Value>> = HashMap::new();
    live_steps.iter().zip(live).for_each(|(step, item)| existing.entry(step).or_default().push(item));
    let mut shared = config_steps.iter().filter(|step| existing.contains_key(step)).peekable();
    let mut rest = live_steps.iter().zip(live).peekable();
    let mut merged = Vec::new();
    for (step, item) in config_steps.iter().zip(config) {
        while let Some((passed, other)) = rest.next_if(|(step, _)| Some(step) != shared.peek()) {
            merged.extend((!configured.contains(passed)).then(|| other.clone()));
        }
        shared.next_if_eq(&step);
        let mut base = match existing.get(step).map(Vec::as_slice) {
            Some([only]) => (*only).clone(),
            _ => Value::Null,
        };
        merge(&mut base, item, node.item());
        merged.push(base);
    }
    merged.extend(rest.filter(|(step, _)| !configured.contains(step)).map(|(_, item)| item.clone()));
    merged
}

/// `value` without the members of `unwanted`. What is emptied by that becomes null.
pub(super) fn without(value: &Value, unwanted: &FieldSet, node: Node) -> Value {
    let keep = |step: Option<String>, child: &Value, node| match step.and_then(|step| unwanted.children.get(&step)) {
        Some(below) if below.member => None,
        Some(below) => Some(without(child, below, node)),
        None => Some(child.clone()),
    };
    match value {
        Value::Object(entries) if node.is_divisible(value) => {
            let kept = entries.iter().filter_map(|(key, child)| {
                Some((key.clone(), keep(Some(format!("f:{key}")), child, node.child(key))?))
            });
            Some(kept.collect::<crate::Object>()).filter(|kept| !kept.is_empty()).into()
        }
        Value::Array(items) if node.is_divisible(value) => {
            let kept = items.iter().filter_map(|item| keep(node.step_to(item), item, node.item()));
            Some(kept.collect::<Vec<_>>()).filter(|kept| !kept.is_empty()).into()
        }
        _ => value.clone(),
    }
}
