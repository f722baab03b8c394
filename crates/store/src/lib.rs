//! Revisioned keys with compare-and-swap, snapshots and watch.
//!
//! Every value is held in memory as shared, immutable bytes, so reads never touch the disk. Writes queue for one
//! thread, which commits them in groups. A write becomes visible, and is acknowledged, only once it is durable.
//!
//! Keys belong to named collections. One revision counter orders all changes, and each collection keeps a bounded
//! history of its own, so that a busy one doesn't expire the watchers of a quiet one.

mod collection;
mod sqlite;
mod store;
mod watch;
mod writer;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

pub use store::{Snapshot, Store};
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

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the store is damaged or can't be read: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("the store has format {found}, and this version of Evenkeel reads only up to {known}")]
    Newer { found: u32, known: u32 },
    #[error("no thread for the store: {0}")]
    Thread(#[from] std::io::Error),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the key is not at the expected revision")]
    Conflict,
    #[error("the write could not be made durable: {0}")]
    Disk(#[source] Arc<rusqlite::Error>),
    #[error("the store is closed")]
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ReadError {
    #[error("revision {asked} is too old: history starts at {oldest}")]
    Expired { asked: Revision, oldest: Revision },
    #[error("revision {asked} is in the future: the store is at {current}")]
    Future { asked: Revision, current: Revision },
}

#[cfg(test)]
mod tests;
