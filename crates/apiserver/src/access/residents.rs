//! Which pods each node has, so that a node's rights can be judged without reading its neighbours' pods.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use evenkeel_store::Watcher;
use parking_lot::Mutex;

use crate::catalog::Resource;
use crate::server::Server;
use crate::stored::{self, Entry, Summarized, Summary};

/// It is brought up to date by each question, so it is never behind the store.
#[derive(Default)]
pub(crate) struct Residents(Mutex<Option<Index>>);

struct Index {
    changes: Watcher<Summary>,
    /// The keys of each node's pods.
    by_node: HashMap<Box<str>, BTreeSet<Arc<str>>>,
}

fn node_of<'e>(pod: &'e Entry, pods: &Resource) -> Option<&'e str> {
    Summary::of(pod, pods).field("spec.nodeName", pods).filter(|name| !name.is_empty())
}

impl Index {
    fn new(server: &Server, pods: &Resource) -> Self {
        let all = server.store.list(&pods.collection, "");
        let mut index = Self { changes: server.store.watch(&pods.collection, all.revision), by_node: HashMap::new() };
        all.entries.iter().for_each(|pod| index.add(pod, pods));
        index
    }

    fn add(&mut self, pod: &Entry, pods: &Resource) {
        if let Some(node) = node_of(pod, pods) {
            self.by_node.entry(node.into()).or_default().insert(pod.key.clone());
        }
    }

    fn remove(&mut self, pod: &Entry, pods: &Resource) {
        let Some(node) = node_of(pod, pods) else { return };
        if self.by_node.get_mut(node).is_some_and(|keys| keys.remove(&pod.key) && keys.is_empty()) {
            self.by_node.remove(node);
        }
    }

    /// `None` if it has fallen behind the history.
    fn caught_up(mut self, pods: &Resource) -> Option<Self> {
        loop {
            let changes = self.changes.take().ok()?;
            if changes.is_empty() {
                return Some(self);
            }
            // A pod's node changes only when it is bound.
            for change in changes {
                match change.previous.filter(|_| change.deleted) {
                    Some(last) => self.remove(&last, pods),
                    None => self.add(&change.entry, pods),
                }
            }
        }
    }
}

/// The node's pods in a namespace. One may have been replaced since, so the caller checks its node.
pub(super) fn of(server: &Server, node: &str, namespace: &str) -> impl Iterator<Item = Summarized> {
    let (prefix, mut keys) = (stored::key(namespace, ""), Vec::new());
    if let Some(pods) = server.catalog.collection("pods") {
        let mut slot = server.residents.0.lock();
        let index = slot.take().and_then(|index| index.caught_up(&pods)).unwrap_or_else(|| Index::new(server, &pods));
        keys.extend(
            slot.insert(index).by_node.get(node).into_iter().flatten().filter(|key| key.starts_with(&prefix)).cloned(),
        );
    }
    keys.into_iter().filter_map(move |key| server.summary("pods", namespace, stored::split_key(&key).1))
}
