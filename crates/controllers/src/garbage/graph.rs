//! Who owns whom, by uid.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use evenkeel_cluster::{Change, Kind, Metadata};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::plan::{FOREGROUND, awaits};
use crate::ownership::{is_deleting, owners};

#[derive(Clone)]
pub(super) struct Item {
    pub(super) kind: Arc<Kind>,
    pub(super) object: Arc<Metadata>,
}

impl Item {
    pub(super) fn meta(&self) -> &ObjectMeta {
        &self.object.metadata
    }
}

#[derive(Default)]
pub(super) struct Graph {
    /// What is served, even if it can't be watched at the moment.
    kinds: Vec<Arc<Kind>>,
    items: HashMap<String, Item>,
    /// Owners that were seen to go, for as long as they have dependents. Their kind may go right after them.
    gone: HashSet<String>,
    /// Also under owners that are gone or were never seen.
    dependents: HashMap<String, BTreeSet<String>>,
}

impl Graph {
    pub(super) fn kinds(&self) -> &[Arc<Kind>] {
        &self.kinds
    }

    /// Forgets the objects of other kinds. Returns the uids whose owners may only now be looked up.
    pub(super) fn set_kinds(&mut self, kinds: Vec<Arc<Kind>>) -> Vec<String> {
        let unserved: Vec<_> = self.items.values().filter(|item| !kinds.contains(&item.kind)).cloned().collect();
        unserved.iter().for_each(|item| self.remove(item.meta()));
        self.kinds = kinds;
        let unseen = self.dependents.iter().filter(|(owner, _)| !self.items.contains_key(*owner));
        unseen.flat_map(|(_, dependents)| dependents).cloned().collect()
    }

    pub(super) fn saw_go(&self, uid: &str) -> bool {
        self.gone.contains(uid)
    }

    pub(super) fn get(&self, uid: &str) -> Option<Item> {
        self.items.get(uid).cloned()
    }

    pub(super) fn dependents(&self, uid: &str) -> Vec<Item> {
        self.dependents.get(uid).into_iter().flatten().filter_map(|uid| self.get(uid)).collect()
    }

    /// Records a change, and returns the uids that need a look because of it.
    pub(super) fn apply(&mut self, kind: &Arc<Kind>, change: &Change<Metadata>) -> Vec<String> {
        let (old, new) = (change.old.as_ref().map(|it| &it.metadata), change.new.as_ref().map(|it| &it.metadata));
        let stayed = old.zip(new).filter(|(old, new)| old.uid == new.uid);
        let mut due = Vec::new();
        if let Some(old) = old {
            self.remove(old);
            let waiting = |uid: &String| self.items.get(uid).is_some_and(|owner| is_deleting(owner.meta()));
            due.extend(owners(old).iter().map(|owner| owner.uid.clone()).filter(waiting));
            if let Some(dependents) = self.dependents.get(uid(old)).filter(|_| stayed.is_none()) {
                due.extend(dependents.iter().cloned());
                self.gone.insert(uid(old).into());
            }
        }
        if let Some(object) = &change.new {
            let new = &object.metadata;
            self.insert(Item { kind: kind.clone(), object: object.clone() });
            let newly_owned = !owners(new).is_empty() && stayed.is_none_or(|(old, _)| owners(old) != owners(new));
            if newly_owned || is_deleting(new) {
                due.push(uid(new).into());
            }
            if awaits(new, FOREGROUND) {
                due.extend(self.dependents.get(uid(new)).into_iter().flatten().cloned());
            }
        }
        for owner in old.into_iter().flat_map(owners).filter(|owner| !self.dependents.contains_key(&owner.uid)) {
            self.gone.remove(&owner.uid);
        }
        due
    }

    fn insert(&mut self, item: Item) {
        for owner in owners(item.meta()) {
            self.dependents.entry(owner.uid.clone()).or_default().insert(uid(item.meta()).into());
        }
        self.gone.remove(uid(item.meta()));
        self.items.insert(uid(item.meta()).into(), item);
    }

    fn remove(&mut self, meta: &ObjectMeta) {
        self.items.remove(uid(meta));
        for owner in owners(meta) {
            if let Some(siblings) = self.dependents.get_mut(&owner.uid)
                && siblings.remove(uid(meta))
                && siblings.is_empty()
            {
                self.dependents.remove(&owner.uid);
            }
        }
    }
}

fn uid(meta: &ObjectMeta) -> &str {
    meta.uid.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use evenkeel_cluster::Key;
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, from};

    #[test]
    fn a_change_wakes_those_that_it_concerns() {
        let (none, owner, reborn) = (Value::Null, json!({"uid": "owner"}), json!({"uid": "reborn"}));
        let waiting = json!({"uid": "owner", "deletionTimestamp": at(1), "finalizers": [FOREGROUND]});
        let child = json!({"uid": "child", "ownerReferences": [{"uid": "owner"}]});
        let mut graph = Graph::default();
        for (old, new, expected) in [
            (&none, &owner, vec![]),
            (&none, &child, vec!["child"]),
            (&child, &child, vec![]),
            (&owner, &waiting, vec!["owner", "child"]),
            (&child, &child, vec!["owner"]),
            (&waiting, &reborn, vec!["child"]),
            (&child, &none, vec![]),
            (&reborn, &none, vec![]),
        ] {
            let object = |meta: &Value| meta.is_object().then(|| from(json!({"metadata": meta})));
            let change = Change { key: Key::default(), old: object(old), new: object(new) };
            assert_eq!(graph.apply(&Arc::new(Kind::of::<Pod>()), &change), expected, "{old} to {new}");
        }
        assert!(graph.items.is_empty() && graph.dependents.is_empty() && graph.gone.is_empty());
    }
}
