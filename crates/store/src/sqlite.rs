//! The file on disk. It holds only each key's latest value, and each collection's latest revision.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rusqlite::{Connection, params};

use crate::collection::Collection;
use crate::{Change, Entry, OpenError, Revision};

const FORMAT: u32 = 1;

/// Exclusive locking keeps a second process out. The page cache is small because reads are served from memory.
const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -512;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = 8388608;";

const TABLES: &str = "
    CREATE TABLE collections (name TEXT PRIMARY KEY, revision INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE entries (
        collection TEXT NOT NULL, key TEXT NOT NULL, revision INTEGER NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (collection, key)
    ) STRICT;";

/// Where changes are made durable.
pub(crate) trait Disk<D>: Send {
    /// Commits all of the changes, each to the collection named beside it, or none.
    fn commit(&mut self, changes: &[(Arc<str>, Change<D>)]) -> rusqlite::Result<()>;
}

pub(crate) type Collections<D> = HashMap<Arc<str>, Collection<D>>;

pub(crate) struct Sqlite(Connection);

impl Sqlite {
    pub(crate) fn open(path: &Path) -> Result<Self, OpenError> {
        let connection = Connection::open(path)?;
        connection.execute_batch(SETTINGS)?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => connection.execute_batch(&format!("BEGIN; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT;"))?,
            FORMAT => {}
            found => return Err(OpenError::Newer { found, known: FORMAT }),
        }
        Ok(Self(connection))
    }

    /// Everything stored, and the latest revision.
    pub(crate) fn load<D>(&self) -> rusqlite::Result<(Collections<D>, Revision)> {
        let (mut collections, mut latest) = (Collections::new(), 0);
        let mut names = self.0.prepare("SELECT name, revision FROM collections")?;
        let mut entries = self.0.prepare("SELECT key, revision, value FROM entries WHERE collection = ?")?;
        let mut rows = names.query([])?;
        while let Some(row) = rows.next()? {
            let (name, changed): (Arc<str>, _) = (row.get(0)?, row.get::<_, i64>(1)?.cast_unsigned());
            let read = |row: &rusqlite::Row| {
                let (key, revision): (Arc<str>, _) = (row.get(0)?, row.get::<_, i64>(1)?.cast_unsigned());
                let value = row.get::<_, Vec<u8>>(2)?.into();
                Ok((key.clone(), Arc::new(Entry { key, revision, value, derived: OnceLock::new() })))
            };
            let mut collection = Collection::new(changed);
            collection.entries = entries.query_map([&name], read)?.collect::<Result<_, _>>()?;
            collections.insert(name, collection);
            latest = latest.max(changed);
        }
        Ok((collections, latest))
    }
}

impl<D> Disk<D> for Sqlite {
    fn commit(&mut self, changes: &[(Arc<str>, Change<D>)]) -> rusqlite::Result<()> {
        let transaction = self.0.transaction()?;
        let mut latest = HashMap::new();
        for (collection, Change { entry, deleted, .. }) in changes {
            let revision = entry.revision.cast_signed();
            if *deleted {
                let mut delete = transaction.prepare_cached("DELETE FROM entries WHERE collection = ? AND key = ?")?;
                delete.execute(params![collection, entry.key])?;
            } else {
                let mut put = transaction.prepare_cached(
                    "INSERT INTO entries VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET revision = ?3, value = ?4",
                )?;
                put.execute(params![collection, entry.key, revision, &entry.value[..]])?;
            }
            latest.insert(collection, revision);
        }
        for (collection, revision) in latest {
            transaction
                .prepare_cached("REPLACE INTO collections VALUES (?, ?)")?
                .execute(params![collection, revision])?;
        }
        transaction.commit()
    }
}
