//! What can happen to a file.

use std::fs;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use super::*;
use crate::sqlite::writer::{self, Disk, Sealed};
use crate::state::State;

#[tokio::test]
async fn damage_anywhere_in_the_file_is_noticed_or_harmless() {
    let mut site = Site::file();
    let (store, path) = (site.open().await, site.folder.path().join("store.db"));
    store
        .write_together((0..200).map(|number| put(&format!("k{number}"), None, format!("{number:0300}"))).collect())
        .await;
    let mut expected = store.copy().1;
    expected.sort();
    store.close().await;
    site.config.may_create = false;
    let (whole, mut random, mut refused) = (fs::read(&path).unwrap(), fastrand::Rng::with_seed(9), 0);
    for round in 0..150 {
        let (mut bytes, at) = (whole.clone(), random.usize(..whole.len()));
        match round % 3 {
            0 => bytes[at] ^= 1 << random.u8(..8),
            1 => bytes[at & !4095..][..4096].fill(0),
            _ => bytes.truncate(if round == 2 { 0 } else { at }),
        }
        fs::write(&path, bytes).unwrap();
        let Ok(store) = Store::<()>::open(site.config.clone()).await.inspect_err(|_| refused += 1) else { continue };
        let mut found = store.copy().1;
        found.sort();
        assert!(found == expected, "round {round} lost or changed a value");
        store.close().await;
    }
    assert!(refused > 100, "{refused}");
}

#[tokio::test]
async fn the_first_format_is_migrated_and_a_newer_one_refused() {
    let site = Site::file();
    let path = site.folder.path().join("store.db");
    let first = "
        CREATE TABLE collections (name TEXT PRIMARY KEY, revision INTEGER NOT NULL) STRICT, WITHOUT ROWID;
        CREATE TABLE entries (
            collection TEXT NOT NULL, key TEXT NOT NULL, revision INTEGER NOT NULL, value BLOB NOT NULL,
            PRIMARY KEY (collection, key)
        ) STRICT;
        INSERT INTO collections VALUES ('c', 9), ('secret', 7);
        INSERT INTO entries VALUES ('c', 'k', 5, CAST('{}' AS BLOB)), ('secret', 'a', 6, CAST('opal-heron' AS BLOB)),
            ('secret', 'gone', 7, CAST('opal-heron, once' AS BLOB));
        DELETE FROM entries WHERE key = 'gone';
        PRAGMA user_version = 1;";
    rusqlite::Connection::open(&path).unwrap().execute_batch(first).unwrap();
    for _ in 0..2 {
        let store = site.open().await;
        assert_eq!((store.revision(), contents(&store.list("c", ""))), (9, [("k".into(), 5)].into()));
        assert!(store.get(SECRET, "a").unwrap().value == "opal-heron" && !site.holds("opal-heron"));
        store.close().await;
    }
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(site.refusal(|_| {}).await.contains("format 99"));
}

#[tokio::test]
async fn the_files_level_off_under_endless_updates() {
    let site = Site::file();
    let (store, mut sizes) = (site.open().await, Vec::new());
    for round in 0..120 {
        let update = |number: usize| {
            let key = format!("k{}", number + round % 3 * 10);
            put(&key, store.get("c", &key).map(|it| it.revision), vec![0; 4000 + (number * round) % 4000])
        };
        assert!(store.write_together((0..50).map(update).collect()).await.iter().all(Result::is_ok));
        sizes.push(
            site.folder.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>(),
        );
    }
    assert!(sizes[119] < sizes[59] + (1 << 20) && sizes[119] < 8 << 20, "{sizes:?}");
}

#[tokio::test]
async fn a_write_that_the_disk_refuses_is_never_seen_and_a_full_one_takes_deletions() {
    const WORKING: u8 = 0;
    const FAILING: u8 = 1;
    const FULL: u8 = 2;
    struct Unreliable(Arc<AtomicU8>);
    impl Disk<()> for Unreliable {
        fn commit(&mut self, _: &[Sealed<()>]) -> Result<(), WriteError> {
            if self.0.load(SeqCst) == FAILING {
                Err(WriteError::Disk(rusqlite::Error::InvalidQuery.into()))
            } else {
                Ok(())
            }
        }

        fn is_full(&mut self) -> bool {
            self.0.load(SeqCst) == FULL
        }
    }
    let mood = Arc::new(AtomicU8::new(FAILING));
    let (state, backend) =
        writer::start(Box::new(Unreliable(mood.clone())), State::new(&Site::file().config, 1)).unwrap();
    let store = Store::of(state, backend);
    assert!(matches!(store.write(put("k", None, "1")).await, Err(WriteError::Disk(_))));
    assert!(store.get("c", "k").is_none() && store.check().await.is_err());
    mood.store(WORKING, SeqCst);
    assert_eq!(store.write(put("k", None, "2")).await.unwrap().revision, 2);

    mood.store(FULL, SeqCst);
    let writes =
        vec![put("new", None, ""), put("k", Some(2), vec![0; 9000]), put("k", Some(2), "marked"), delete("k", 3)];
    assert_eq!(
        Vec::from_iter(store.write_together(writes).await.iter().map(Result::is_ok)),
        [false, false, true, true]
    );
    assert!(matches!(store.check().await, Err(WriteError::Full)));
    mood.store(WORKING, SeqCst);
    store.check().await.unwrap();
}
