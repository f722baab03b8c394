//! The file on disk. It holds only each key's latest value, and each collection's latest revision.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Transaction, params};

use super::room::Room;
use super::writer::{Disk, Sealed};
use crate::seal::KEYS;
use crate::state::{FIRST_REVISION, Loader, Row, State};
use crate::{Config, OpenError, Record, Revision, WriteError};

/// In format 1 a value rests as it is, and from 2 on it is [sealed](crate::seal).
const FORMAT: u32 = 2;
/// In the table of collections: the revision at which the store was restored.
const ORIGIN: &str = "~";

/// The page cache is small, because reads are served from memory. It need only hold the index of keys, which each write
/// searches, and which is about a thirtieth of the file.
const LEAST_CACHE_KIB: u64 = 512;
const FILE_TO_CACHE: u64 = 16;

/// Exclusive locking keeps a second process out.
const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = 8388608;";

const TABLES: &str = "
    CREATE TABLE collections (name TEXT PRIMARY KEY, revision INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE entries (
        collection TEXT NOT NULL, key TEXT NOT NULL, revision INTEGER NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (collection, key)
    ) STRICT;";

pub(super) struct File {
    connection: Connection,
    /// Dropped second: closing any descriptor of a file ends this process's locks on it.
    room: Room,
    cache_kib: u64,
}

pub(super) fn remove(path: &Path) -> std::io::Result<()> {
    [super::room::journal_of(path), path.into()].iter().try_for_each(|file| match std::fs::remove_file(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    })
}

impl File {
    pub(super) fn open(path: &Path, config: &Config) -> Result<Self, OpenError> {
        // SQLite would take an empty file for a new store, and throw its journal away.
        if !config.may_create && !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Err(OpenError::Missing);
        }
        let mut connection = Connection::open(path)?;
        connection.execute_batch(SETTINGS)?;
        set_cache(&connection, LEAST_CACHE_KIB)?;
        let verdict: String = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            found if found > FORMAT => return Err(OpenError::Newer { found, known: FORMAT }),
            _ if verdict != "ok" => return Err(OpenError::Broken(verdict.replace('\n', " "))),
            0 if !config.may_create => return Err(OpenError::Missing),
            0 => connection.execute_batch(&format!("BEGIN; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT;"))?,
            1 => seal_all(&mut connection, config)?,
            _ => {}
        }
        Ok(Self { connection, room: Room::beside(path)?, cache_kib: LEAST_CACHE_KIB })
    }

    pub(super) fn load<D>(&mut self, config: &Config) -> Result<State<D>, OpenError> {
        let transaction = self.connection.transaction()?;
        let origin = transaction
            .query_row("SELECT revision FROM collections WHERE name = ?", [ORIGIN], |row| row.get(0))
            .optional()?;
        let mut loader = Loader::new(config, origin.map_or(FIRST_REVISION, i64::cast_unsigned));
        for only in ["collection = ? ORDER BY revision", "collection != ?"] {
            each_row(&transaction, only, |row| {
                loader.add(row);
                Ok(())
            })?;
        }
        let (mut state, damaged) = loader.finish(config.set_aside.as_deref())?;
        let read = |row: &rusqlite::Row| Ok((row.get::<_, Arc<str>>(0)?, row.get::<_, i64>(1)?.cast_unsigned()));
        let mut latest: Vec<_> = transaction
            .prepare("SELECT name, revision FROM collections")?
            .query_map([], read)?
            .collect::<Result<_, _>>()?;
        state.revision =
            latest.iter().map(|it| it.1).fold(state.revision, Revision::max) + Revision::from(!damaged.is_empty());
        for Row { collection, key, .. } in damaged {
            put(&transaction, &collection, &key, state.revision, None)?;
            mark(&transaction, &collection, state.revision)?;
            latest.push((collection, state.revision));
        }
        latest.iter().for_each(|(name, revision)| state.collection(name).reach(*revision));
        transaction.commit()?;
        Ok(state)
    }

    pub(super) fn fill(mut self, config: &Config, records: &[Record], revision: Revision) -> Result<(), OpenError> {
        let (transaction, state) = (self.connection.transaction()?, State::<()>::new(config, revision));
        for ((collection, key, value), back) in records.iter().zip(0..) {
            put(
                &transaction,
                collection,
                key,
                revision.saturating_sub(back),
                Some(&state.seal(collection, key, value)?.0),
            )?;
        }
        mark(&transaction, ORIGIN, revision)?;
        transaction.commit()?;
        Ok(self.connection.close().map_err(|(_, error)| error)?)
    }
}

fn set_cache(connection: &Connection, kib: u64) -> rusqlite::Result<()> {
    connection.pragma_update(None, "cache_size", -kib.cast_signed())
}

/// `only` is a condition that compares with [`KEYS`].
fn each_row(
    connection: &Connection,
    only: &str,
    mut take: impl FnMut(Row) -> Result<(), OpenError>,
) -> Result<(), OpenError> {
    let mut statement =
        connection.prepare(&format!("SELECT collection, key, revision, value FROM entries WHERE {only}"))?;
    let mut rows = statement.query([KEYS])?;
    while let Some(row) = rows.next()? {
        take(Row {
            collection: row.get(0)?,
            key: row.get(1)?,
            revision: row.get::<_, i64>(2)?.cast_unsigned(),
            sealed: row.get(3)?,
        })?;
    }
    Ok(())
}

/// From format 1, in one commit. The old pages are overwritten, since they hold the secrets as they were.
fn seal_all(connection: &mut Connection, config: &Config) -> Result<(), OpenError> {
    connection.execute_batch("PRAGMA secure_delete = ON")?;
    let (transaction, state, mut rows) =
        (connection.transaction()?, State::<()>::new(config, FIRST_REVISION), Vec::new());
    each_row(&transaction, "collection != ?", |row| {
        rows.push(row);
        Ok(())
    })?;
    for Row { collection, key, revision, sealed } in rows {
        put(&transaction, &collection, &key, revision, Some(&state.seal(&collection, &key, &sealed)?.0))?;
    }
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;
    if let Err(error) = connection.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA secure_delete = OFF")
    {
        tracing::warn!(
            "Secrets that were deleted before they were encrypted may linger in the store's free pages: {error}"
        );
    }
    Ok(())
}

/// Without a value, it deletes.
fn put(
    transaction: &Transaction,
    collection: &str,
    key: &str,
    revision: Revision,
    sealed: Option<&[u8]>,
) -> rusqlite::Result<()> {
    let upsert = "INSERT INTO entries VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET revision = ?3, value = ?4";
    match sealed {
        Some(sealed) => {
            transaction.prepare_cached(upsert)?.execute(params![collection, key, revision.cast_signed(), sealed])
        }
        None => transaction
            .prepare_cached("DELETE FROM entries WHERE collection = ? AND key = ?")?
            .execute([collection, key]),
    }
    .map(drop)
}

fn mark(transaction: &Transaction, collection: &str, revision: Revision) -> rusqlite::Result<()> {
    transaction
        .prepare_cached("REPLACE INTO collections VALUES (?, ?)")?
        .execute(params![collection, revision.cast_signed()])
        .map(drop)
}

impl<D> Disk<D> for File {
    fn commit(&mut self, changes: &[Sealed<D>]) -> Result<(), WriteError> {
        let mut commit = || {
            let wanted = (self.room.store_bytes() >> 10) / FILE_TO_CACHE;
            if wanted > self.cache_kib {
                set_cache(&self.connection, wanted)?;
                self.cache_kib = wanted;
            }
            let (transaction, mut latest) = (self.connection.transaction()?, HashMap::new());
            for Sealed { collection, change, bytes, .. } in changes {
                put(
                    &transaction,
                    collection,
                    &change.entry.key,
                    change.entry.revision,
                    (!change.deleted).then_some(bytes),
                )?;
                latest.insert(collection, change.entry.revision);
            }
            latest.into_iter().try_for_each(|(collection, revision)| mark(&transaction, collection, revision))?;
            transaction.commit()
        };
        commit().map_err(|cause| match cause.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => WriteError::Full,
            _ => WriteError::Disk(Arc::new(cause)),
        })
    }

    fn is_full(&mut self) -> bool {
        self.room.is_used_up()
    }
}
