//! A subscription that joins the changes that its reader hasn't taken yet.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Cache, Key, Object, Observer, Pulse};

/// Beyond this backlog, an object that came and went unread is no longer reported.
const BACKLOG: usize = 4096;

/// What happened to the object at `key`. If it was deleted and made again, `old` and `new` differ in `uid`.
#[derive(Debug)]
pub struct Change<K> {
    pub key: Key,
    /// `None` if it is new.
    pub old: Option<Arc<K>>,
    /// `None` if it is gone.
    pub new: Option<Arc<K>>,
}

impl<K> Change<K> {
    /// The old object, then the new one, where they exist.
    pub fn versions(&self) -> impl Iterator<Item = &K> {
        self.old.as_deref().into_iter().chain(self.new.as_deref())
    }
}

/// Holds at most one change for each object, from what the reader last saw to the latest, so it never outgrows the
/// cache by more than a constant.
pub struct Changes<K> {
    inbox: Arc<Inbox<K>>,
    /// Keys are served in rotation from here, so that a busy object can't starve the rest.
    last: Key,
    _observer: Observer,
}

struct Inbox<K> {
    pending: Mutex<BTreeMap<Key, Change<K>>>,
    arrived: Notify,
    pulse: OnceLock<Pulse>,
}

impl<K: Object> Changes<K> {
    pub(crate) fn new(cache: &Cache<K>) -> Self {
        let inbox = Arc::new(Inbox { pending: Mutex::default(), arrived: Notify::new(), pulse: OnceLock::new() });
        let writer = inbox.clone();
        Self { inbox, last: Key::default(), _observer: cache.on_change(move |change| writer.push(change)) }
    }

    /// Has the reader's part count as stuck if it leaves changes waiting. `name` says of what, such as "pods".
    #[must_use]
    pub fn watched(self, name: &str) -> Self {
        self.inbox.pulse.get_or_init(|| Pulse::new(name));
        self.inbox.note_taken(&self.inbox.pending.lock());
        self
    }

    /// Waits for a change. Safe to cancel, as in `select!`.
    pub async fn next(&mut self) -> Change<K> {
        loop {
            if let Some(change) = self.try_next() {
                return change;
            }
            self.inbox.arrived.notified().await;
        }
    }

    /// Takes a change if one is waiting.
    pub fn try_next(&mut self) -> Option<Change<K>> {
        let mut pending = self.inbox.pending.lock();
        let later = pending.range((Bound::Excluded(&self.last), Bound::Unbounded)).next();
        self.last = later.or_else(|| pending.first_key_value())?.0.clone();
        let change = pending.remove(&self.last);
        self.inbox.note_taken(&pending);
        change
    }

    /// Waits for a change, then takes all that are waiting, in the order of their keys. Safe to cancel.
    pub async fn batch(&mut self) -> Vec<Change<K>> {
        loop {
            let pending = self.inbox.take_all();
            if !pending.is_empty() {
                return pending.into_values().collect();
            }
            self.inbox.arrived.notified().await;
        }
    }
}

impl<K> Inbox<K> {
    fn take_all(&self) -> BTreeMap<Key, Change<K>> {
        let mut pending = self.pending.lock();
        let all = std::mem::take(&mut *pending);
        self.note_taken(&pending);
        all
    }

    fn note_taken(&self, left: &BTreeMap<Key, Change<K>>) {
        self.pulse.get().inspect(|pulse| pulse.work_taken(!left.is_empty()));
    }

    fn push(&self, change: &Change<K>) {
        let mut pending = self.pending.lock();
        let crowded = pending.len() > BACKLOG;
        match pending.entry(change.key.clone()) {
            Entry::Vacant(slot) => {
                slot.insert(Change { key: change.key.clone(), old: change.old.clone(), new: change.new.clone() });
            }
            Entry::Occupied(mut slot) => {
                let joined = slot.get_mut();
                joined.new.clone_from(&change.new);
                if joined.old.is_none() && joined.new.is_none() {
                    // The reader may have met the object in the cache, so it is told that it went.
                    joined.old.clone_from(&change.old);
                    if crowded {
                        slot.remove();
                    }
                }
            }
        }
        self.pulse.get().inspect(|pulse| pulse.work_arrived());
        self.arrived.notify_one();
    }
}
