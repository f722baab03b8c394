//! What is durable, in memory. Only a backend changes it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tokio::sync::watch;

use crate::collection::Collection;
use crate::seal::{Damage, KEYS};
use crate::{Change, Config, Entry, Guard, Keys, OpenError, Revision, Write, WriteError};

/// An empty store is at revision 1, since 0 means "any" to clients.
pub(crate) const FIRST_REVISION: Revision = 1;

pub(crate) struct State<D> {
    pub(crate) collections: HashMap<Arc<str>, Collection<D>>,
    pub(crate) revision: Revision,
    /// At this revision the store was made or restored, so nothing is known of any before it.
    origin: Revision,
    /// When each was last taken.
    pub(crate) turns: HashMap<Arc<str>, Revision>,
    pub(crate) keys: watch::Sender<Keys>,
    secret: &'static [&'static str],
    /// The collections and keys of the secret values that aren't under the newest key.
    pub(crate) stale: BTreeSet<(Arc<str>, Arc<str>)>,
}

/// A value as a backend holds it.
pub(crate) struct Row {
    pub(crate) collection: Arc<str>,
    pub(crate) key: Arc<str>,
    pub(crate) revision: Revision,
    pub(crate) sealed: Vec<u8>,
}

impl<D> State<D> {
    pub(crate) fn new(config: &Config, origin: Revision) -> Self {
        let (collections, turns, stale) = Default::default();
        Self {
            collections,
            revision: origin,
            origin,
            turns,
            keys: watch::Sender::new(config.keys.clone()),
            secret: config.secret,
            stale,
        }
    }

    pub(crate) fn collection(&mut self, name: &Arc<str>) -> &mut Collection<D> {
        self.collections.entry(name.clone()).or_insert_with(|| Collection::new(self.origin))
    }

    pub(crate) fn get(&self, collection: &str, key: &str) -> Option<Arc<Entry<D>>> {
        self.collections.get(collection)?.entries.get(key).cloned()
    }

    pub(crate) fn changed_at(&self, collection: &str) -> Revision {
        self.collections.get(collection).map_or(self.origin, Collection::changed_at)
    }

    /// Also gives the number of the key, if the value is secret.
    pub(crate) fn seal(&self, collection: &str, key: &str, value: &[u8]) -> Result<(Vec<u8>, Option<u32>), WriteError> {
        let (keys, is_secret) = (self.keys.borrow(), collection == KEYS || self.secret.contains(&collection));
        Ok((keys.seal(is_secret, collection, key, value)?, is_secret.then(|| keys.newest())))
    }

    pub(crate) fn apply(&mut self, collection: &Arc<str>, change: Change<D>, sealed_with: Option<u32>, now: Instant) {
        self.revision = change.entry.revision;
        self.follow_keys(collection, &change.entry, change.deleted, sealed_with);
        self.collection(collection).record(change, now);
    }

    /// Before a batch of changes, so that even an oversized one has until the next to be seen by watchers.
    pub(crate) fn trim(&mut self, now: Instant) {
        self.collections.values_mut().for_each(|collection| collection.trim(now));
    }

    fn follow_keys(&mut self, collection: &Arc<str>, entry: &Entry<D>, is_deleted: bool, sealed_with: Option<u32>) {
        if self.secret.contains(&&**collection) {
            let place = (collection.clone(), entry.key.clone());
            let is_stale = !is_deleted && sealed_with != Some(self.keys.borrow().newest());
            _ = if is_stale { self.stale.insert(place) } else { self.stale.remove(&place) };
        }
        match entry.key.parse().ok().filter(|_| &**collection == KEYS) {
            Some(number) if is_deleted => self.keys.send_modify(|keys| keys.forget_before(number)),
            Some(number) => {
                self.keys.send_modify(|keys| keys.learn(number, &entry.value));
                let secret = self.collections.iter().filter(|(name, _)| self.secret.contains(&&***name));
                self.stale
                    .extend(secret.flat_map(|(name, all)| all.entries.keys().map(|key| (name.clone(), key.clone()))));
            }
            None => {}
        }
    }

    /// Takes the place of `older`, and keeps those who follow that.
    pub(crate) fn succeed(&mut self, older: &mut Self) {
        older.collections.drain().for_each(|(name, collection)| self.collection(&name).succeed(collection));
        older.keys.send_replace(self.keys.borrow().clone());
        self.keys = older.keys.clone();
    }
}

/// Whether a write may be made, given the present `revision_of` each key and `turn_of` each name.
pub(crate) fn judge(
    write: &Write,
    guards: &[Guard],
    revision_of: impl Fn(&Arc<str>, &Arc<str>) -> Option<Revision>,
    turn_of: impl Fn(&str) -> Option<Revision>,
) -> Result<(), WriteError> {
    let holds = |guard: &Guard| match guard {
        Guard::Unchanged { collection, key, revision } => revision_of(collection, key) == Some(*revision),
        Guard::Turn { name, since } => turn_of(name).is_none_or(|taken| taken <= *since),
    };
    let present = revision_of(&write.collection, &write.key);
    match () {
        () if !guards.iter().all(holds) => Err(WriteError::Overtaken),
        () if present != write.expected || (write.delete && present.is_none()) => Err(WriteError::Conflict),
        () => Ok(()),
    }
}

/// Fills a new [`State`]. The rows of [`KEYS`] must come first, oldest first.
pub(crate) struct Loader<D> {
    pub(crate) state: State<D>,
    damaged: Vec<(Row, Damage)>,
}

impl<D> Loader<D> {
    pub(crate) fn new(config: &Config, origin: Revision) -> Self {
        Self { state: State::new(config, origin), damaged: Vec::new() }
    }

    pub(crate) fn add(&mut self, row: Row) {
        let opened = self.state.keys.borrow().open(&row.collection, &row.key, &row.sealed);
        let (value, sealed_with) = match opened {
            Ok(opened) => opened,
            Err(damage) => return self.damaged.push((row, damage)),
        };
        let entry = Entry { key: row.key, revision: row.revision, value, derived: OnceLock::new() };
        self.state.follow_keys(&row.collection, &entry, false, sealed_with);
        self.state.revision = self.state.revision.max(row.revision);
        self.state.collection(&row.collection).load(entry);
    }

    /// Also returns the damaged rows, which are now in the folder for them, and which the backend is to delete.
    pub(crate) fn finish(self, set_aside: Option<&Path>) -> Result<(State<D>, Vec<Row>), OpenError> {
        let Self { state, damaged } = self;
        if state.stale.is_empty()
            && damaged.is_empty()
            && state.collections.get(KEYS).is_none_or(|it| it.entries.is_empty())
        {
            state.keys.send_modify(|keys| keys.forget_before(keys.newest()));
        }
        match (set_aside, damaged.first()) {
            (_, None) => {}
            (Some(folder), _) => damaged.iter().try_for_each(|(row, damage)| keep(folder, row, damage))?,
            (None, Some((_, first @ Damage::NoKey(number))))
                if damaged.len() > 1 && damaged.iter().all(|it| it.1 == *first) =>
            {
                return Err(OpenError::NoKey(*number));
            }
            (None, _) => {
                let named = damaged.iter().map(|(row, damage)| format!("{} {:?} ({damage})", row.collection, row.key));
                return Err(OpenError::Damaged(named.collect()));
            }
        }
        Ok((state, damaged.into_iter().map(|(row, _)| row).collect()))
    }
}

fn keep(folder: &Path, row: &Row, damage: &Damage) -> std::io::Result<()> {
    let name = format!("{}-{}-{}", row.revision, row.collection, row.key);
    let name: String =
        name.chars().map(|it| if it.is_ascii_alphanumeric() || it == '.' { it } else { '-' }).take(200).collect();
    std::fs::create_dir_all(folder)?;
    std::fs::write(folder.join(&name), &row.sealed)?;
    tracing::warn!("{} {:?} is set aside as {name}, because {damage}", row.collection, row.key);
    std::fs::File::open(folder.join(name))?.sync_all()
}
