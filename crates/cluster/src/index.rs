//! A cache's objects, found by something other than their keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::{Cache, Key, Object, Observer};

type Entries<K> = BTreeMap<(Key, String), Arc<K>>;

/// Files each object under a term, within its namespace. Make it before any observer that reads it.
pub struct Index<K> {
    entries: Arc<RwLock<Entries<K>>>,
    _observer: Observer,
}

impl<K: Object> Index<K> {
    /// An object for which `term` gives nothing is left out.
    pub fn new(cache: &Cache<K>, term: fn(&K) -> Option<String>) -> Self {
        let entries = Arc::<RwLock<Entries<K>>>::default();
        let written = entries.clone();
        let _observer = cache.on_change(move |change| {
            let place = |object: &K| Some((Key::new(&change.key.namespace, term(object)?), change.key.name.clone()));
            let mut entries = written.write();
            if let Some(old) = change.old.as_deref().and_then(place) {
                entries.remove(&old);
            }
            entries.extend(change.new.as_deref().and_then(place).zip(change.new.clone()));
        });
        Self { entries, _observer }
    }

    pub fn get(&self, namespace: &str, term: &str) -> Vec<Arc<K>> {
        let (entries, first) = (self.entries.read(), (Key::new(namespace, term), String::new()));
        let found = entries.range(&first..).take_while(|((filed, _), _)| *filed == first.0);
        found.map(|(_, object)| object.clone()).collect()
    }
}
