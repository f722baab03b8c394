//! A watched copy of the objects of one kind.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::decode::decode;
use crate::watch::{Sink, Stage, Watch};
use crate::{Api, Change, Changes, Error, Key, Metadata, Object};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A complete copy of a kind's objects as they were a moment ago. Cheap to clone.
///
/// While the API is away, it keeps what it last knew.
pub struct Cache<K>(Arc<Running<K>>);

struct Running<K> {
    store: Arc<Store<K>>,
    progress: Progress,
    task: AbortHandle,
}

type Objects<K> = BTreeMap<Key, Arc<K>>;
type Callback<K> = dyn Fn(&Change<K>) + Send + Sync;

struct Store<K> {
    objects: RwLock<Objects<K>>,
    /// Held across each change and its callbacks, so that a new observer misses nothing and hears nothing twice.
    observers: Mutex<Vec<Weak<Callback<K>>>>,
}

/// Keeps a callback of [`Cache::on_change`] registered, and its cache running.
#[must_use = "the callback ends when this is dropped"]
pub struct Observer {
    _held: Box<dyn Send + Sync>,
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Drop for Running<K> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<K: Object> Cache<K> {
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.0.store.objects.read().get(key).cloned()
    }

    /// Every object, in the order of their keys.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.0.store.objects.read().values().cloned().collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let objects = self.0.store.objects.read();
        let found = objects.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        found.map(|(_, object)| object.clone()).collect()
    }

    /// Yields each present object as new, then every change. A slow reader gets an object's changes joined into one.
    pub fn subscribe(&self) -> Changes<K> {
        Changes::new(self)
    }

    /// Calls `callback` for each present object as new, then for every change, in order, once it can be read here.
    ///
    /// The callback holds up the watch, so it must be quick. It may read any cache, but not subscribe to one.
    pub fn on_change(&self, callback: impl Fn(&Change<K>) + Send + Sync + 'static) -> Observer {
        self.observe(Arc::new(callback))
    }

    /// Waits, for a few seconds at most, until the cache shows every write to its kind that this process has finished
    /// through [`Api`]. Work that starts with this never repeats a create. A narrowed cache doesn't wait.
    pub async fn settled(&self) -> Result<(), Error> {
        self.0.progress.settled().await
    }

    /// Every change up to this revision can be read, and its callbacks have run.
    pub fn revision(&self) -> u64 {
        self.0.progress.0.borrow().seen.unwrap_or(0)
    }

    /// Waits until [`Self::revision`] is no longer `revision`. Safe to cancel.
    pub async fn passed(&self, revision: u64) {
        // The sender is in `self`, so the wait can't fail.
        let _ = self.0.progress.0.subscribe().wait_for(|revisions| revisions.seen != Some(revision)).await;
    }

    fn observe(&self, callback: Arc<Callback<K>>) -> Observer {
        let mut observers = self.0.store.observers.lock();
        for object in self.list() {
            callback(&Change { key: Key::of(object.object_meta()), old: None, new: Some(object) });
        }
        observers.retain(|observer| observer.strong_count() > 0);
        observers.push(Arc::downgrade(&callback));
        Observer { _held: Box::new((callback, self.clone())) }
    }

    pub(crate) fn start(api: Api, fields: String, progress: Progress) -> Self {
        let store = Arc::new(Store { objects: RwLock::default(), observers: Mutex::default() });
        let watch = Watch { api, fields, sink: store.clone(), progress: progress.clone() };
        Self(Arc::new(Running { store, progress, task: tokio::spawn(watch.run()).abort_handle() }))
    }

    pub(crate) async fn filled(self) -> Self {
        self.0.progress.reached(0).await;
        self
    }

    pub(crate) fn downgrade(&self) -> Weak<dyn Any + Send + Sync> {
        Arc::<Running<K>>::downgrade(&self.0)
    }

    pub(crate) fn upgrade(weak: &Weak<dyn Any + Send + Sync>) -> Option<Self> {
        weak.upgrade()?.downcast().ok().map(Self)
    }
}

impl<K: Object> Sink for Store<K> {
    fn stage(&self) -> Box<dyn Stage + '_> {
        Box::new(Staged { store: self, objects: BTreeMap::new() })
    }

    fn put(&self, json: &str) -> Option<String> {
        let (key, new) = decode::<K>(json)?;
        let version = new.object_meta().resource_version.clone();
        let observers = self.observers.lock();
        let old = self.objects.write().insert(key.clone(), new.clone());
        announce(&observers, &Change { key, old, new: Some(new) });
        version
    }

    fn remove(&self, json: &str) {
        let Some((key, _)) = decode::<Metadata>(json) else { return };
        let observers = self.observers.lock();
        let old = self.objects.write().remove(&key);
        if old.is_some() {
            announce(&observers, &Change { key, old, new: None });
        }
    }
}

struct Staged<'a, K> {
    store: &'a Store<K>,
    objects: Objects<K>,
}

impl<K: Object> Stage for Staged<'_, K> {
    fn add(&mut self, json: &str) {
        self.objects.extend(decode(json));
    }

    fn commit(self: Box<Self>) {
        let observers = self.store.observers.lock();
        let mut before = std::mem::replace(&mut *self.store.objects.write(), self.objects.clone());
        for (key, new) in self.objects {
            let old = before.remove(&key);
            if old.as_ref().is_none_or(|old| old.object_meta() != new.object_meta()) {
                announce(&observers, &Change { key, old, new: Some(new) });
            }
        }
        for (key, old) in before {
            announce(&observers, &Change { key, old: Some(old), new: None });
        }
    }
}

fn announce<K>(observers: &[Weak<Callback<K>>], change: &Change<K>) {
    for callback in observers.iter().filter_map(Weak::upgrade) {
        if catch_unwind(AssertUnwindSafe(|| callback(change))).is_err() {
            tracing::error!(key = %change.key, "an observer of a cache panicked");
        }
    }
}

/// How far a cache has read, and how far this process has written. Resource versions are compared as numbers, which
/// they are both here and on etcd.
#[derive(Clone, Default)]
pub(crate) struct Progress(watch::Sender<Revisions>);

#[derive(Default)]
struct Revisions {
    /// `None` until the first list.
    seen: Option<u64>,
    written: u64,
}

impl Progress {
    pub(crate) fn written(&self) -> u64 {
        self.0.borrow().written
    }

    pub(crate) fn wrote(&self, revision: u64) {
        self.0.send_modify(|revisions| revisions.written = revisions.written.max(revision));
    }

    pub(crate) fn saw(&self, version: &str) {
        self.0.send_modify(|revisions| revisions.seen = Some(version.parse().unwrap_or(u64::MAX)));
    }

    /// A list holds every write made before it began, even if a restore has set the server's revision back.
    pub(crate) fn listed(&self, version: &str, written_before: u64) {
        self.0.send_modify(|revisions| {
            if revisions.written == written_before {
                revisions.written = 0;
            }
        });
        self.saw(version);
    }

    async fn reached(&self, revision: u64) {
        // The sender is `self`, so the wait can't fail.
        let _ = self.0.subscribe().wait_for(|revisions| revisions.seen >= Some(revision.min(revisions.written))).await;
    }

    async fn settled(&self) -> Result<(), Error> {
        tokio::time::timeout(SETTLE_TIMEOUT, self.reached(self.written())).await.map_err(|_| Error::Stale)
    }
}
