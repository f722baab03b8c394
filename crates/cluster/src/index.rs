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
        Self::under_each(cache, move |object| Vec::from_iter(term(object)))
    }

    /// Files each object under all of its `terms`.
    pub fn under_each(cache: &Cache<K>, terms: impl Fn(&K) -> Vec<String> + Send + Sync + 'static) -> Self {
        let entries = Arc::<RwLock<Entries<K>>>::default();
        let written = entries.clone();
        let _observer = cache.on_change(move |change| {
            let place = |term| (Key::new(&change.key.namespace, term), change.key.name.clone());
            let [old, new] = [&change.old, &change.new].map(|it| it.as_deref().map(&terms).unwrap_or_default());
            let mut entries = written.write();
            old.into_iter().filter(|term| !new.contains(term)).for_each(|term| drop(entries.remove(&place(term))));
            entries.extend(new.into_iter().filter_map(|term| Some((place(term), change.new.clone()?))));
        });
        Self { entries, _observer }
    }

    pub fn get(&self, namespace: &str, term: &str) -> Vec<Arc<K>> {
        let (entries, first) = (self.entries.read(), (Key::new(namespace, term), String::new()));
        let found = entries.range(&first..).take_while(|((filed, _), _)| *filed == first.0);
        found.map(|(_, object)| object.clone()).collect()
    }
}
