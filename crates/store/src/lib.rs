//! Revisioned keys with compare-and-swap, snapshots and watch.
//!
//! Every value is held in memory as shared, immutable bytes, so reads never leave the process. A write becomes visible,
//! and is acknowledged, only once it is durable: in a SQLite file, or in an etcd that several processes share.
//!
//! Keys belong to named collections. One revision counter orders all changes, and each collection keeps a bounded
//! history of its own, so that a busy one doesn't expire the watchers of a quiet one.

mod collection;
mod error;
mod etcd;
mod seal;
mod sqlite;
mod state;
mod store;
mod watch;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

pub use error::{OpenError, ReadError, WriteError};
pub use etcd::Etcd;
pub use seal::Keys;
pub use store::{Snapshot, Span, Store, replace};
pub use watch::Watcher;

/// The number of a change. It only ever grows, across restarts too.
pub type Revision = u64;

/// One version of one key's value.
#[derive(Debug)]
pub struct Entry<D> {
    pub key: Arc<str>,
    pub revision: Revision,
    pub value: Bytes,
    /// Room for what a reader works out from the value, so that it is worked out once.
    pub derived: OnceLock<D>,
}

/// What happened to a key at `entry.revision`.
#[derive(Debug)]
pub struct Change<D> {
    /// The new value or, for a deletion, the last one.
    pub entry: Arc<Entry<D>>,
    /// `None` when the key was created.
    pub previous: Option<Arc<Entry<D>>>,
    pub deleted: bool,
}

impl<D> Clone for Change<D> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), previous: self.previous.clone(), deleted: self.deleted }
    }
}

/// A conditional change to one key.
#[derive(Debug)]
pub struct Write {
    pub collection: Arc<str>,
    pub key: Arc<str>,
    /// The revision that the key must have; `None` if it must be absent.
    pub expected: Option<Revision>,
    /// For a deletion, what watchers are told that the last value was.
    pub value: Bytes,
    pub delete: bool,
}

/// What else must hold for a write to be made.
#[derive(Clone, Debug)]
pub enum Guard {
    /// Another key still has this revision.
    Unchanged { collection: Arc<str>, key: Arc<str>, revision: Revision },
    /// No other write has taken the turn of this name after `since`. So writers that share a name can each decide by all
    /// that the others did, as under a lock, but none has to wait for a process that has died.
    Turn { name: Arc<str>, since: Revision },
}

#[derive(Clone)]
pub enum Place {
    File(PathBuf),
    Etcd(Etcd),
}

#[derive(Clone)]
pub struct Config {
    pub place: Place,
    /// One word that tells this cluster from any other that an etcd may hold.
    pub identity: String,
    pub keys: Keys,
    /// The collections whose values are encrypted.
    pub secret: &'static [&'static str],
    /// Otherwise a store that isn't there is an error.
    pub may_create: bool,
    /// Damaged values are moved into this folder. Without it, they keep the store from opening.
    pub set_aside: Option<PathBuf>,
}

/// A collection, a key and its value, apart from any store.
pub type Record = (Arc<str>, Arc<str>, Bytes);

/// Collections whose names start with this are the servers' own notes, and are no part of a copy.
pub const PRIVATE: char = '~';

#[cfg(test)]
mod tests;
