//! The handle through which the store is read and written.

use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::seal::KEYS;
use crate::state::State;
use crate::{
    Config, Entry, Guard, Keys, OpenError, PRIVATE, Place, ReadError, Record, Revision, Watcher, Write, WriteError,
    etcd, sqlite,
};

const RESEALED_AT_ONCE: usize = 32;

pub(crate) type Outcome<D> = Result<Arc<Entry<D>>, WriteError>;

/// Makes writes durable, and then applies them to the [`State`].
pub(crate) trait Backend<D>: Send + Sync {
    fn write(&self, write: Write, guards: Vec<Guard>) -> BoxFuture<'_, Outcome<D>>;
    fn write_together(&self, writes: Vec<Write>) -> BoxFuture<'_, Vec<Outcome<D>>>;
    fn check(&self) -> BoxFuture<'_, Result<(), WriteError>>;
    fn close(&self) -> BoxFuture<'_, ()>;
    /// `None` if no other process writes.
    fn sharing(&self) -> Option<&dyn Sharing>;
}

pub(crate) trait Sharing: Send + Sync {
    fn catch_up(&self) -> BoxFuture<'_, Result<(), WriteError>>;
    fn out_of_touch(&self) -> BoxFuture<'_, ()>;
    fn failure(&self) -> BoxFuture<'_, String>;
}

/// `D` is what readers derive from a value: see [`Entry::derived`].
pub struct Store<D> {
    state: Arc<RwLock<State<D>>>,
    backend: Box<dyn Backend<D>>,
}

/// Entries in the order of their keys, as they all were at one revision.
pub struct Snapshot<D> {
    pub revision: Revision,
    pub entries: Vec<Arc<Entry<D>>>,
}

/// The first `most` of the keys that start with `prefix`, and come `after` another.
pub struct Span<'a> {
    pub prefix: &'a str,
    pub after: Option<&'a str>,
    pub most: usize,
}

impl<'a> Span<'a> {
    fn under(prefix: &'a str) -> Self {
        Self { prefix, after: None, most: usize::MAX }
    }
}

/// Makes a store of `records` alone, in place of whatever is there. Every watcher from before `revision` is told to list
/// again, so that must exceed all that any client has seen by at least the number of records.
pub async fn replace(config: &Config, records: Vec<Record>, revision: Revision) -> Result<(), OpenError> {
    match &config.place {
        Place::File(path) => sqlite::replace(path, config, &records, revision),
        Place::Etcd(etcd) => etcd::replace(etcd, config, &records, revision).await,
    }
}

impl<D: Send + Sync + 'static> Store<D> {
    /// Reads all of it into memory, and checks every value.
    pub async fn open(config: Config) -> Result<Self, OpenError> {
        let (state, backend) = match &config.place {
            Place::File(path) => sqlite::open(path, &config)?,
            Place::Etcd(etcd) => etcd::open(etcd, &config).await?,
        };
        Ok(Self::of(state, backend))
    }

    pub(crate) fn of(state: Arc<RwLock<State<D>>>, backend: Box<dyn Backend<D>>) -> Self {
        Self { state, backend }
    }

    pub fn revision(&self) -> Revision {
        self.state.read().revision
    }

    /// The revision of the collection's latest change. It is the same in every process.
    pub fn changed_at(&self, collection: &str) -> Revision {
        self.state.read().changed_at(collection)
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
        let entries = state.collections.get(collection).into_iter().flat_map(|it| it.under(prefix, None));
        Snapshot { revision: state.revision, entries: entries.cloned().collect() }
    }

    /// Those of the current entries under `prefix` that `wanted` picks. Writes wait meanwhile, so it must be quick.
    pub fn select(&self, collection: &str, prefix: &str, wanted: impl Fn(&Entry<D>) -> bool) -> Vec<Arc<Entry<D>>> {
        let state = self.state.read();
        let entries = state.collections.get(collection).into_iter().flat_map(|it| it.under(prefix, None));
        entries.filter(|entry| wanted(entry)).cloned().collect()
    }

    /// The entries under `prefix`, as they were at an earlier revision.
    pub fn list_at(&self, collection: &str, prefix: &str, revision: Revision) -> Result<Snapshot<D>, ReadError> {
        self.span_at(collection, &Span::under(prefix), Some(revision))
    }

    /// The entries of a span, as they were at a revision or else as they are. It costs no more than the span is long.
    pub fn span_at(&self, collection: &str, span: &Span, revision: Option<Revision>) -> Result<Snapshot<D>, ReadError> {
        let state = self.state.read();
        let revision = revision.unwrap_or(state.revision);
        if revision > state.revision {
            return Err(ReadError::Future { asked: revision, current: state.revision });
        }
        let entries = state.collections.get(collection).map(|it| it.entries_at(revision, span)).transpose()?;
        Ok(Snapshot { revision, entries: entries.unwrap_or_default() })
    }

    /// Follows the collection's changes after `revision`.
    pub fn watch(&self, collection: &Arc<str>, revision: Revision) -> Watcher<D> {
        let changed = self.state.write().collection(collection).changed.subscribe();
        Watcher { state: self.state.clone(), collection: collection.clone(), revision, changed }
    }

    /// Every collection but the [`PRIVATE`] ones, at one revision.
    pub fn copy(&self) -> (Revision, Vec<Record>) {
        let state = self.state.read();
        let public = state.collections.iter().filter(|(name, _)| !name.starts_with(PRIVATE));
        let records = public
            .flat_map(|(name, all)| all.entries.values().map(|it| (name.clone(), it.key.clone(), it.value.clone())));
        (state.revision, records.collect())
    }

    /// Returns once the write is durable and visible. After a conflict, the write that won is visible too.
    ///
    /// A write whose caller stops waiting may still be made.
    pub async fn write(&self, write: Write) -> Outcome<D> {
        self.write_guarded(write, Vec::new()).await
    }

    /// The same, if each of `guards` holds at the moment of the write.
    pub async fn write_guarded(&self, write: Write, guards: Vec<Guard>) -> Outcome<D> {
        self.backend.write(write, guards).await
    }

    /// As [`Self::write`], for several that can share a commit. Each still succeeds or conflicts by itself.
    pub async fn write_together(&self, writes: Vec<Write>) -> Vec<Outcome<D>> {
        self.backend.write_together(writes).await
    }

    /// Fails if a write would. It waits for those that are queued.
    pub async fn check(&self) -> Result<(), WriteError> {
        self.backend.check().await
    }

    /// Finishes the writes that are under way, and lets go of the file or the connection. Later writes are refused.
    pub async fn close(&self) {
        self.backend.close().await;
    }
}

/// Where other processes write too.
impl<D: Send + Sync + 'static> Store<D> {
    pub fn is_shared(&self) -> bool {
        self.backend.sharing().is_some()
    }

    /// Returns once every write that any process had acknowledged before the call is visible here.
    pub async fn catch_up(&self) -> Result<(), WriteError> {
        let Some(sharing) = self.backend.sharing() else { return Ok(()) };
        sharing.catch_up().await
    }

    /// Completes when others' writes may be going unseen.
    pub async fn out_of_touch(&self) {
        let Some(sharing) = self.backend.sharing() else { return std::future::pending().await };
        sharing.out_of_touch().await;
    }

    /// Completes, with the reason, when only opening the store again can help.
    pub async fn failure(&self) -> String {
        let Some(sharing) = self.backend.sharing() else { return std::future::pending().await };
        sharing.failure().await
    }
}

/// Changing the key. A new one is stored under the old, so that every process learns it before any value needs it. Once
/// all have saved it, and nothing is left under the old, that record goes, and with it the use of the old key.
impl<D: Send + Sync + 'static> Store<D> {
    /// What must be saved, for the store to be opened again.
    pub fn keys(&self) -> watch::Receiver<Keys> {
        self.state.read().keys.subscribe()
    }

    /// Returns the new key's number.
    pub async fn add_key(&self) -> Result<u32, WriteError> {
        let number = self.keys().borrow().newest().saturating_add(1);
        let value = crate::seal::random::<32>()?.to_vec().into();
        self.write(Write {
            collection: KEYS.into(),
            key: number.to_string().into(),
            expected: None,
            value,
            delete: false,
        })
        .await?;
        Ok(number)
    }

    /// Writes again each value that isn't under the newest key.
    pub async fn reseal(&self) -> Result<(), WriteError> {
        let stale = self.state.read().stale.clone();
        let writes = stale.into_iter().filter_map(|(collection, key)| {
            let entry = self.get(&collection, &key)?;
            Some(Write { collection, key, expected: Some(entry.revision), value: entry.value.clone(), delete: false })
        });
        let writes: Vec<_> = writes.map(|write| self.backend.write(write, Vec::new())).collect();
        let outcomes: Vec<_> = futures::stream::iter(writes).buffer_unordered(RESEALED_AT_ONCE).collect().await;
        outcomes.into_iter().filter_map(Result::err).find(|it| !matches!(it, WriteError::Conflict)).map_or(Ok(()), Err)
    }

    /// Ends the use of the keys before `saved`, which every process must be able to open the store with. It does
    /// nothing while a value may need one of them.
    pub async fn retire_keys(&self, saved: u32) -> Result<(), WriteError> {
        let is_needed = !self.state.read().stale.is_empty();
        let mut records = self.list(KEYS, "").entries;
        records.retain(|it| !is_needed && it.key.parse().is_ok_and(|number: u32| number <= saved));
        records.sort_by_key(|it| it.revision);
        for it in records {
            self.write(Write {
                collection: KEYS.into(),
                key: it.key.clone(),
                expected: Some(it.revision),
                value: Default::default(),
                delete: true,
            })
            .await?;
        }
        Ok(())
    }
}
