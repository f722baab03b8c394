//! The handle through which the store is read and written.

use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use crate::collection::Collection;
use crate::sqlite::{Collections, Disk, Sqlite};
use crate::writer::{self, Job};
use crate::{Entry, OpenError, ReadError, Revision, Watcher, Write, WriteError};

/// An empty store is at revision 1, since 0 means "any" to clients.
const FIRST_REVISION: Revision = 1;
const QUEUE_LENGTH: usize = 1024;

/// What is durable. Only the writer thread changes its entries.
pub(crate) struct State<D> {
    pub(crate) collections: Collections<D>,
    pub(crate) revision: Revision,
}

impl<D> State<D> {
    pub(crate) fn collection(&mut self, name: &Arc<str>) -> &mut Collection<D> {
        self.collections.entry(name.clone()).or_insert_with(|| Collection::new(0))
    }

    pub(crate) fn get(&self, collection: &str, key: &str) -> Option<Arc<Entry<D>>> {
        self.collections.get(collection)?.entries.get(key).cloned()
    }
}

/// `D` is what readers derive from a value: see [`Entry::derived`].
pub struct Store<D> {
    state: Arc<RwLock<State<D>>>,
    jobs: mpsc::Sender<Job<D>>,
}

/// Entries in the order of their keys, as they all were at one revision.
pub struct Snapshot<D> {
    pub revision: Revision,
    pub entries: Vec<Arc<Entry<D>>>,
}

impl<D: Send + Sync + 'static> Store<D> {
    /// Opens or creates the SQLite file at `path`, and reads all of it into memory.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let disk = Sqlite::open(path)?;
        let (collections, revision) = disk.load()?;
        Ok(Self::start(Box::new(disk), State { collections, revision: revision.max(FIRST_REVISION) })?)
    }

    pub(crate) fn start(disk: Box<dyn Disk<D>>, state: State<D>) -> std::io::Result<Self> {
        let state = Arc::new(RwLock::new(state));
        let (jobs, queue) = mpsc::channel(QUEUE_LENGTH);
        let shared = state.clone();
        std::thread::Builder::new().name("store".into()).spawn(move || writer::run(disk, &shared, queue))?;
        Ok(Self { state, jobs })
    }

    pub fn revision(&self) -> Revision {
        self.state.read().revision
    }

    /// The revision of the collection's latest change, or that at which the store was opened if it has had none since.
    pub fn changed_at(&self, collection: &str) -> Revision {
        self.state.read().collections.get(collection).map_or(0, Collection::changed_at)
    }

    pub fn get(&self, collection: &str, key: &str) -> Option<Arc<Entry<D>>> {
        self.state.read().get(collection, key)
    }

    pub fn count(&self, collection: &str) -> usize {
        self.state.read().collections.get(collection).map_or(0, |it| it.entries.len())
    }

    /// The current entries whose keys start with `prefix`.
    pub fn list(&self, collection: &str, prefix: &str) -> Snapshot<D> {
        let state = self.state.read();
        let entries = state.collections.get(collection).and_then(|it| it.entries_at(state.revision, prefix).ok());
        Snapshot { revision: state.revision, entries: entries.unwrap_or_default() }
    }

    /// Those of the current entries under `prefix` that `wanted` picks. Writes wait meanwhile, so it must be quick.
    pub fn select(&self, collection: &str, prefix: &str, wanted: impl Fn(&Entry<D>) -> bool) -> Vec<Arc<Entry<D>>> {
        let state = self.state.read();
        let entries = state.collections.get(collection).into_iter().flat_map(|it| it.under(prefix));
        entries.filter(|entry| wanted(entry)).cloned().collect()
    }

    /// The entries under `prefix`, as they were at an earlier revision.
    pub fn list_at(&self, collection: &str, prefix: &str, revision: Revision) -> Result<Snapshot<D>, ReadError> {
        let state = self.state.read();
        if revision > state.revision {
            return Err(ReadError::Future { asked: revision, current: state.revision });
        }
        let entries = state.collections.get(collection).map(|it| it.entries_at(revision, prefix)).transpose()?;
        Ok(Snapshot { revision, entries: entries.unwrap_or_default() })
    }

    /// Follows the collection's changes after `revision`.
    pub fn watch(&self, collection: &Arc<str>, revision: Revision) -> Watcher<D> {
        let changed = self.state.write().collection(collection).changed.subscribe();
        Watcher { state: self.state.clone(), collection: collection.clone(), revision, changed }
    }

    /// Returns once the write is durable and visible. After a conflict, the write that won is visible too.
    ///
    /// A write whose caller stops waiting may still be made.
    pub async fn write(&self, write: Write) -> Result<Arc<Entry<D>>, WriteError> {
        let (reply, outcome) = oneshot::channel();
        self.jobs.send(Job::Write(write, reply)).await.map_err(|_| WriteError::Closed)?;
        outcome.await.map_err(|_| WriteError::Closed)?
    }

    /// As [`Self::write`], for several in one commit. Each still succeeds or conflicts by itself.
    pub async fn write_together(&self, writes: Vec<Write>) -> Vec<Result<Arc<Entry<D>>, WriteError>> {
        let (replies, pending): (Vec<_>, Vec<_>) = writes.iter().map(|_| oneshot::channel()).unzip();
        // If the store is closed, the replies are dropped, which says so below.
        let _ = self.jobs.send(Job::Writes(writes.into_iter().zip(replies).collect())).await;
        let mut outcomes = Vec::new();
        for outcome in pending {
            outcomes.push(outcome.await.unwrap_or(Err(WriteError::Closed)));
        }
        outcomes
    }

    /// Waits for the writes that are queued, and fails if the latest commit did.
    pub async fn check(&self) -> Result<(), WriteError> {
        let (reply, outcome) = oneshot::channel();
        self.jobs.send(Job::Check(reply)).await.map_err(|_| WriteError::Closed)?;
        outcome.await.map_err(|_| WriteError::Closed)?
    }

    /// Finishes the writes that are queued, and releases the file. Later writes are refused.
    pub async fn close(&self) {
        if self.jobs.send(Job::Close).await.is_ok() {
            self.jobs.closed().await;
        }
    }
}
