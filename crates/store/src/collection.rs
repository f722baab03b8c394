//! One collection in memory: its current entries, and its recent changes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::{Change, Entry, ReadError, Revision, Span};

/// How long a change is remembered, and so how long a paged list or a broken watch can be resumed.
const HISTORY_AGE: Duration = Duration::from_secs(5 * 60);
/// How much memory a collection's history may hold, beyond its current entries.
pub(crate) const HISTORY_BYTES: usize = 8 << 20;

pub(crate) struct Collection<D> {
    pub(crate) entries: BTreeMap<Arc<str>, Arc<Entry<D>>>,
    history: VecDeque<(Instant, Change<D>)>,
    history_bytes: usize,
    /// Every change after this revision is in the history.
    floor: Revision,
    pub(crate) changed: watch::Sender<()>,
}

impl<D> Collection<D> {
    pub(crate) fn new(floor: Revision) -> Self {
        Self {
            entries: BTreeMap::new(),
            history: VecDeque::new(),
            history_bytes: 0,
            floor,
            changed: watch::Sender::new(()),
        }
    }

    pub(crate) fn record(&mut self, change: Change<D>, now: Instant) {
        if change.deleted {
            self.entries.remove(&change.entry.key);
        } else {
            self.entries.insert(change.entry.key.clone(), change.entry.clone());
        }
        self.history_bytes += weight(&change);
        self.history.push_back((now, change));
        self.changed.send_replace(());
    }

    /// Takes the place of `older`, whose watchers are woken to find out what they have missed.
    pub(crate) fn succeed(&mut self, older: Self) {
        self.changed = older.changed;
        self.changed.send_replace(());
    }

    /// For an entry that was there before any history.
    pub(crate) fn load(&mut self, entry: Entry<D>) {
        self.reach(entry.revision);
        self.entries.insert(entry.key.clone(), Arc::new(entry));
    }

    /// For a change that was made before any history.
    pub(crate) fn reach(&mut self, revision: Revision) {
        self.floor = self.floor.max(revision);
    }

    /// Forgets the oldest changes until the history is within its bounds.
    pub(crate) fn trim(&mut self, now: Instant) {
        while let Some((time, change)) = self.history.front() {
            if self.history_bytes <= HISTORY_BYTES && now.duration_since(*time) < HISTORY_AGE {
                return;
            }
            self.history_bytes -= weight(change);
            self.floor = change.entry.revision;
            self.history.pop_front();
        }
        self.history.shrink_to_fit();
    }

    pub(crate) fn changed_at(&self) -> Revision {
        self.history.back().map_or(self.floor, |(_, change)| change.entry.revision)
    }

    pub(crate) fn changes_after(&self, revision: Revision) -> Result<impl Iterator<Item = &Change<D>>, ReadError> {
        if revision < self.floor {
            return Err(ReadError::Expired { asked: revision, oldest: self.floor });
        }
        let first = self.history.partition_point(|(_, change)| change.entry.revision <= revision);
        Ok(self.history.range(first..).map(|(_, change)| change))
    }

    pub(crate) fn under(&self, prefix: &str, after: Option<&str>) -> impl Iterator<Item = &Arc<Entry<D>>> {
        let start = after.filter(|after| *after >= prefix).map_or(Bound::Included(prefix), Bound::Excluded);
        let from_start = self.entries.range::<str, _>((start, Bound::Unbounded));
        from_start.take_while(move |(key, _)| key.starts_with(prefix)).map(|(_, entry)| entry)
    }

    /// The entries of a span as they were at `revision`, found by undoing the changes since.
    pub(crate) fn entries_at(&self, revision: Revision, span: &Span) -> Result<Vec<Arc<Entry<D>>>, ReadError> {
        let Span { prefix, after, most } = *span;
        let is_within = |key: &str| key.starts_with(prefix) && after.is_none_or(|after| key > after);
        let mut undone = BTreeMap::new();
        for change in self.changes_after(revision)?.filter(|change| is_within(&change.entry.key)) {
            undone.entry(&change.entry.key).or_insert(&change.previous);
        }
        let unchanged = self.under(prefix, after).filter(|it| !undone.contains_key(&it.key));
        let mut entries: Vec<_> = unchanged.take(most).cloned().collect();
        if !undone.is_empty() {
            entries.extend(undone.into_values().flatten().cloned());
            entries.sort_by(|a, b| a.key.cmp(&b.key));
            entries.truncate(most);
        }
        Ok(entries)
    }
}

/// The memory that remembering a change keeps alive.
fn weight<D>(change: &Change<D>) -> usize {
    let superseded = change.previous.iter().chain(change.deleted.then_some(&change.entry));
    size_of::<(Instant, Change<D>)>() + superseded.map(|it| size_of::<Entry<D>>() + it.value.len()).sum::<usize>()
}
