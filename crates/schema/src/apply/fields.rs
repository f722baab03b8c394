//! Sets of field paths.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde_json::Value;

use crate::Object;

/// A tree of path steps, spelled as `FieldsV1` spells them: `f:NAME`, `k:{KEYS}` or `v:VALUE`.
///
/// A node can lead to members without being one. No node is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet {
    pub(super) member: bool,
    pub(super) children: BTreeMap<String, FieldSet>,
}

impl FieldSet {
    pub(super) const LEAF: Self = Self { member: true, children: BTreeMap::new() };

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    /// Reads `FieldsV1`.
    pub(super) fn from_json(json: &Value) -> Option<Self> {
        let mut set = Self::default();
        for (step, below) in json.as_object()? {
            if step == "." {
                set.member = true;
            } else {
                let child = Self::from_json(below)?;
                set.add(canonical_step(step)?, if child.is_empty() { Self::LEAF } else { child });
            }
        }
        Some(set)
    }

    pub(super) fn to_json(&self) -> Value {
        let mut json: Object = self.children.iter().map(|(step, child)| (step.clone(), child.to_json())).collect();
        if self.member && !json.is_empty() {
            json.insert(".".into(), Object::new().into());
        }
        json.into()
    }

    /// Adds what is in `child`, below `step`.
    pub(super) fn add(&mut self, step: String, child: Self) {
        if !child.is_empty() {
            match self.children.entry(step) {
                Entry::Vacant(place) => _ = place.insert(child),
                Entry::Occupied(known) => known.into_mut().extend(child),
            }
        }
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.member |= other.member;
        other.children.into_iter().for_each(|(step, child)| self.add(step, child));
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        self.children.retain(|step, child| {
            if let Some(unwanted) = other.children.get(step) {
                child.subtract(unwanted);
            }
            !child.is_empty()
        });
    }

    pub(super) fn intersection(&self, other: &Self) -> Self {
        let mut common = Self { member: self.member && other.member, ..Self::default() };
        for (step, child) in &self.children {
            if let Some(counterpart) = other.children.get(step) {
                common.add(step.clone(), child.intersection(counterpart));
            }
        }
        common
    }

    /// Whether the field at a path of names is a member.
    pub(super) fn has(&self, names: &[&str]) -> bool {
        names.iter().try_fold(self, |set, name| set.children.get(&format!("f:{name}"))).is_some_and(|set| set.member)
    }

    /// The set of one field, at a path of names.
    pub(super) fn of(names: &[&str]) -> Self {
        names.iter().rev().fold(Self::LEAF, |child, name| Self {
            member: false,
            children: BTreeMap::from([(format!("f:{name}"), child)]),
        })
    }

    /// Removes the field at a dotted path, and everything below it.
    pub(super) fn cut(&mut self, path: &str) {
        let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
        self.children.retain(|step, child| {
            step.strip_prefix("f:") != Some(name)
                || rest.is_some_and(|rest| {
                    child.cut(rest);
                    !child.is_empty()
                })
        });
    }

    /// Each member, as people read it: `.spec.containers[name="a"].image`. Every path repeats the steps that lead to it,
    /// so the list ends once it has used up the bytes of `room`.
    pub(super) fn paths(&self, room: &mut usize) -> Vec<String> {
        let mut paths = Vec::new();
        self.add_paths(&mut String::new(), room, &mut paths);
        paths
    }

    fn add_paths(&self, here: &mut String, room: &mut usize, paths: &mut Vec<String>) {
        if self.member && *room > 0 {
            *room = room.saturating_sub(here.len());
            paths.push(here.clone());
        }
        let length = here.len();
        for (step, child) in &self.children {
            here.push_str(&readable(step));
            child.add_paths(here, room, paths);
            here.truncate(length);
        }
    }
}

/// Other programs may order or escape a step's JSON differently.
fn canonical_step(step: &str) -> Option<String> {
    match step.split_once(':')? {
        ("f", _) => Some(step.to_owned()),
        (sort @ ("k" | "v" | "i"), json) => Some(format!("{sort}:{}", serde_json::from_str::<Value>(json).ok()?)),
        _ => None,
    }
}

pub(super) fn readable(step: &str) -> String {
    match step.split_once(':').unwrap_or_default() {
        ("f", name) => format!(".{name}"),
        ("k", json) => {
            let keys: Object = serde_json::from_str(json).unwrap_or_default();
            format!("[{}]", keys.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
        }
        ("v", json) => format!("[={json}]"),
        (_, index) => format!("[{index}]"),
    }
}
