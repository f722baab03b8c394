//! Who owns which fields of one object, and how a write changes that.

use serde_json::{Value, json};

use super::FieldSet;
use super::node::Node;
use super::walk::{self, Difference};
use crate::Shape;

/// Beyond this many, the oldest managers that only update are merged, so that the record stays small.
const MAX_UPDATERS: usize = 10;
/// Each write compares every manager with the others.
const MAX_MANAGERS: usize = 1000;
/// Conflicts are named until their paths are this long together.
const MAX_CONFLICT_BYTES: usize = 256 << 10;
const MERGED_UPDATERS: &str = "ancient-changes";

/// Fields that identify an object or that the server sets. Nobody owns them.
const UNOWNED: [&str; 10] = [
    "apiVersion",
    "kind",
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.creationTimestamp",
    "metadata.selfLink",
    "metadata.managedFields",
];

/// One write, as far as ownership cares.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub manager: &'a str,
    pub api_version: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    pub time: Option<&'a str>,
    pub shape: &'a Shape,
    /// Dotted paths that this write can't change, and so can't come to own.
    pub ignored: &'a [&'a str],
}

/// A field that an apply would change, and that another manager owns.
#[derive(Clone, Debug, PartialEq)]
pub struct Conflict {
    /// Such as `"helm"` or `"kubectl-edit" using apps/v1`.
    pub manager: String,
    pub path: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ApplyError {
    #[error("{} fields belong to other managers", .0.len())]
    Conflicts(Vec<Conflict>),
    #[error("{path}: an item lacks the fields that identify it in this list")]
    NoKey { path: String },
    #[error("{path}: the list has more than one such item")]
    RepeatedKey { path: String },
    #[error("an object can have at most {MAX_MANAGERS} managers")]
    TooManyManagers,
}

/// The decoded `metadata.managedFields`.
#[derive(Clone, Debug, Default)]
pub struct Managers(Vec<Entry>);

#[derive(Clone, Debug)]
struct Entry {
    manager: String,
    applies: bool,
    api_version: String,
    subresource: String,
    time: Option<String>,
    fields: FieldSet,
}

impl Entry {
    fn from_json(json: &Value) -> Option<Self> {
        let text = |key: &str| json[key].as_str().unwrap_or_default().to_owned();
        let applies = match json["operation"].as_str()? {
            "Apply" => true,
            "Update" => false,
            _ => return None,
        };
        let entry = Self {
            manager: text("manager"),
            applies,
            api_version: json["apiVersion"].as_str()?.to_owned(),
            subresource: text("subresource"),
            time: json["time"].as_str().map(String::from),
            fields: json.get("fieldsV1").map_or(Some(FieldSet::default()), FieldSet::from_json)?,
        };
        (json["fieldsType"] == "FieldsV1").then_some(entry)
    }

    fn to_json(&self) -> Value {
        let operation = if self.applies { "Apply" } else { "Update" };
        let mut json = json!({"operation": operation, "apiVersion": self.api_version, "fieldsType": "FieldsV1"});
        json["fieldsV1"] = self.fields.to_json();
        let optional =
            [("manager", Some(&self.manager)), ("subresource", Some(&self.subresource)), ("time", self.time.as_ref())];
        for (key, text) in optional {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                json[key] = text.as_str().into();
            }
        }
        json
    }

    /// An applier is the same through any version of the API. An updater is not.
    fn is(&self, writer: &Writer, applies: bool) -> bool {
        (self.manager == writer.manager && self.applies == applies && self.subresource == writer.subresource)
            && (applies || self.api_version == writer.api_version)
    }

    fn describe(&self) -> String {
        let through = if self.subresource.is_empty() {
            String::new()
        } else {
            format!(" with subresource {:?}", self.subresource)
        };
        let using = if self.applies { String::new() } else { format!(" using {}", self.api_version) };
        format!("{:?}{through}{using}", self.manager)
    }
}

impl Managers {
    /// Reads `managedFields`; `None` if any entry is malformed, or if there are too many.
    pub fn from_json(json: &Value) -> Option<Self> {
        let entries = json.as_array().map_or(&[][..], Vec::as_slice);
        (entries.len() <= MAX_MANAGERS).then(|| entries.iter().map(Entry::from_json).collect::<Option<_>>())?.map(Self)
    }

    /// Null when nobody owns anything.
    pub fn to_json(&self) -> Value {
        let mut entries: Vec<&Entry> = self.0.iter().filter(|entry| !entry.fields.is_empty()).collect();
        entries.sort_by_key(|it| (!it.applies, &it.time, &it.manager, &it.api_version, &it.subresource));
        if entries.is_empty() { Value::Null } else { entries.into_iter().map(Entry::to_json).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Records an ordinary write, which takes every field that it changes.
    pub fn update(&mut self, writer: &Writer, old: &Value, new: &Value) {
        let difference = difference(writer, old, new);
        self.release(&difference, None);
        if !difference.changed.is_empty() {
            let own = self.position(writer, false);
            self.0[own].fields.extend(difference.changed);
            self.0[own].time = writer.time.map(String::from);
        }
        self.0.retain(|entry| !entry.fields.is_empty());
        self.merge_oldest_updaters();
    }

    /// Applies `config` to `live`, and returns the result, which still has to be conformed.
    ///
    /// With `force`, conflicting fields are taken. Without it, only those that `previous` also states with their live
    /// value are: it is the configuration that client-side apply last wrote, when the same tool now moves to this.
    pub fn apply(
        &mut self,
        writer: &Writer,
        live: &Value,
        config: &Value,
        force: bool,
        previous: Option<&Value>,
    ) -> Result<Value, ApplyError> {
        let root = Node::new(writer.shape);
        walk::check_keys(config, root)?;
        let own = self.position(writer, true);
        if self.0.iter().filter(|entry| entry.applies).count() > MAX_MANAGERS - MAX_UPDATERS {
            return Err(ApplyError::TooManyManagers);
        }
        let stated = ownable(walk::fields_of(config, root), writer);
        let before = std::mem::replace(&mut self.0[own].fields, stated);
        let mut merged = live.clone();
        walk::merge(&mut merged, config, root);
        let result = self.prune(merged, &before, config, root);
        let difference = difference(writer, live, &result);
        if !force {
            let mut contested = difference.changed.clone();
            if let Some(previous) = previous {
                let mut unchanged_since = walk::fields_of(previous, root);
                let since = walk::compare(Some(previous), Some(live), root);
                unchanged_since.subtract(&since.changed);
                unchanged_since.subtract(&since.removed);
                contested.subtract(&unchanged_since);
            }
            self.check_conflicts(&contested, own)?;
        }
        self.release(&difference, Some(own));
        if result != *live {
            self.0[own].time = writer.time.map(String::from);
        }
        self.0[own].api_version = writer.api_version.to_owned();
        self.0.retain(|entry| !entry.fields.is_empty());
        Ok(result)
    }

    /// The owners of the field at `from`, as owners of `to` alone. A subresource that shows one field of an object under
    /// another name works on this, and gives it back to [`Self::absorb`].
    pub fn project(&self, from: &[&str], to: &[&str]) -> Self {
        let owners = self.0.iter().filter(|entry| entry.fields.has(from));
        Self(owners.map(|entry| Entry { fields: FieldSet::of(to), ..entry.clone() }).collect())
    }

    pub fn absorb(&mut self, projected: Self, from: &[&str], to: &[&str]) {
        let field = FieldSet::of(from);
        self.0.iter_mut().for_each(|entry| entry.fields.subtract(&field));
        for owner in projected.0.into_iter().filter(|entry| entry.fields.has(to)) {
            let same = |it: &&mut Entry| {
                (&it.manager, it.applies, &it.subresource) == (&owner.manager, owner.applies, &owner.subresource)
            };
            match self.0.iter_mut().find(same) {
                Some(entry) => entry.fields.extend(field.clone()),
                None => self.0.push(Entry { fields: field.clone(), ..owner }),
            }
        }
        self.0.retain(|entry| !entry.fields.is_empty());
    }

    /// Removes what the applier stated `before`, unless somebody still owns it or something within it.
    fn prune(&self, merged: Value, before: &FieldSet, config: &Value, root: Node) -> Value {
        if before.is_empty() {
            return merged;
        }
        let fields = |value: &Value| walk::with_parents(&walk::fields_of(value, root), root);
        let before = walk::with_parents(before, root);
        let mut owned = fields(config);
        self.0.iter().for_each(|entry| owned.extend(walk::with_parents(&entry.fields, root)));
        let present = fields(&merged);
        let mut abandoned = present.clone();
        abandoned.subtract(&fields(&walk::without(&merged, &before, root)));
        abandoned.subtract(&owned);
        let mut gone = present;
        gone.subtract(&fields(&walk::without(&merged, &abandoned, root)));
        walk::without(&merged, &gone.intersection(&before), root)
    }

    fn check_conflicts(&self, contested: &FieldSet, own: usize) -> Result<(), ApplyError> {
        let others = self.0.iter().enumerate().filter(|(index, _)| *index != own);
        let mut room = MAX_CONFLICT_BYTES;
        let conflicts: Vec<Conflict> = others
            .flat_map(|(_, entry)| {
                let paths = entry.fields.intersection(contested).paths(&mut room);
                paths.into_iter().map(|path| Conflict { manager: entry.describe(), path })
            })
            .collect();
        if conflicts.is_empty() { Ok(()) } else { Err(ApplyError::Conflicts(conflicts)) }
    }

    fn release(&mut self, difference: &Difference, except: Option<usize>) {
        for (_, entry) in self.0.iter_mut().enumerate().filter(|(index, _)| Some(*index) != except) {
            entry.fields.subtract(&difference.changed);
            entry.fields.subtract(&difference.removed);
        }
    }

    /// The writer's entry, which is added if it has none.
    fn position(&mut self, writer: &Writer, applies: bool) -> usize {
        self.0.iter().position(|entry| entry.is(writer, applies)).unwrap_or_else(|| {
            self.0.push(Entry {
                manager: writer.manager.to_owned(),
                applies,
                api_version: writer.api_version.to_owned(),
                subresource: writer.subresource.to_owned(),
                time: None,
                fields: FieldSet::default(),
            });
            self.0.len() - 1
        })
    }

    fn merge_oldest_updaters(&mut self) {
        let updaters = self.0.iter().filter(|entry| !entry.applies).count();
        if updaters <= MAX_UPDATERS {
            return;
        }
        self.0.sort_by_key(|entry| (entry.applies, entry.manager != MERGED_UPDATERS, entry.time.clone()));
        let oldest = self.0.drain(..=updaters - MAX_UPDATERS).reduce(|mut merged, next| {
            merged.fields.extend(next.fields);
            Entry { manager: MERGED_UPDATERS.to_owned(), subresource: String::new(), time: next.time, ..merged }
        });
        self.0.extend(oldest);
    }
}

fn difference(writer: &Writer, old: &Value, new: &Value) -> Difference {
    let Difference { changed, removed } = walk::compare(Some(old), Some(new), Node::new(writer.shape));
    Difference { changed: ownable(changed, writer), removed: ownable(removed, writer) }
}

fn ownable(mut fields: FieldSet, writer: &Writer) -> FieldSet {
    UNOWNED.iter().chain(writer.ignored).for_each(|path| fields.cut(path));
    fields.subtract(&FieldSet { member: true, ..FieldSet::of(&["metadata"]) });
    fields
}

#[cfg(test)]
mod tests;
