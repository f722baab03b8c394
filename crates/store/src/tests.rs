use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;

use super::*;
use crate::collection::HISTORY_BYTES;
use crate::sqlite::Disk;
use crate::store::State;

fn open(folder: &TempDir) -> Store<()> {
    Store::open(&folder.path().join("store.db")).unwrap()
}

fn put(key: &str, expected: Option<Revision>, value: impl Into<Bytes>) -> Write {
    Write { collection: "c".into(), key: key.into(), expected, value: value.into(), delete: false }
}

fn delete(key: &str, expected: Revision) -> Write {
    Write { delete: true, ..put(key, Some(expected), "last") }
}

fn contents(snapshot: &Snapshot<()>) -> BTreeMap<Arc<str>, Revision> {
    assert!(snapshot.entries.is_sorted_by_key(|entry| &entry.key));
    snapshot.entries.iter().map(|entry| (entry.key.clone(), entry.revision)).collect()
}

#[tokio::test]
async fn only_one_of_rival_writes_wins() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let (first, second) = tokio::join!(store.write(put("k", None, "1")), store.write(put("k", None, "2")));
    assert!(matches!(second, Err(WriteError::Conflict)));
    let revision = first.unwrap().revision;
    assert!(matches!(store.write(delete("k", revision + 1)).await, Err(WriteError::Conflict)));
    assert_eq!(store.get("c", "k").unwrap().value, "1");
}

#[tokio::test]
async fn a_reopened_store_has_its_entries_and_never_reuses_a_revision() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    store.write(put("a/kept", None, "1")).await.unwrap();
    let created = store.write(put("a/gone", None, "2")).await.unwrap().revision;
    let deleted = store.write(delete("a/gone", created)).await.unwrap().revision;
    store.close().await;
    assert!(matches!(store.write(put("late", None, "3")).await, Err(WriteError::Closed)));

    let store = open(&folder);
    assert_eq!(contents(&store.list("c", "a/")), [("a/kept".into(), created - 1)].into());
    assert!(matches!(store.watch(&"c".into(), created).take(), Err(ReadError::Expired { .. })));
    let mut resumed = store.watch(&"c".into(), deleted);
    store.write(put("b", None, "4")).await.unwrap();
    assert_eq!(resumed.next().await.unwrap()[0].entry.revision, deleted + 1);
}

#[test]
fn a_newer_or_damaged_file_is_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("store.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(Store::<()>::open(&path), Err(OpenError::Newer { found: 99, .. })));
    std::fs::write(&path, "x".repeat(4096)).unwrap();
    assert!(matches!(Store::<()>::open(&path), Err(OpenError::Sqlite(_))));
}

#[tokio::test]
async fn a_write_that_the_disk_refuses_is_never_seen() {
    struct Unreliable(Arc<AtomicBool>);
    impl Disk<()> for Unreliable {
        fn commit(&mut self, _: &[(Arc<str>, Change<()>)]) -> rusqlite::Result<()> {
            if self.0.load(Ordering::SeqCst) { Err(rusqlite::Error::InvalidQuery) } else { Ok(()) }
        }
    }
    let failing = Arc::new(AtomicBool::new(true));
    let state = State { collections: Default::default(), revision: 1 };
    let store = Store::start(Box::new(Unreliable(failing.clone())), state).unwrap();
    assert!(matches!(store.write(put("k", None, "1")).await, Err(WriteError::Disk(_))));
    assert!(store.get("c", "k").is_none());
    assert!(matches!(store.check().await, Err(WriteError::Disk(_))));
    failing.store(false, Ordering::SeqCst);
    assert_eq!(store.write(put("k", None, "2")).await.unwrap().revision, 2);
    store.check().await.unwrap();
}

#[tokio::test]
async fn a_watcher_that_falls_behind_is_told_so() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let (mut slow, mut elsewhere) = (store.watch(&"c".into(), 1), store.watch(&"other".into(), 1));
    let mut revision = None;
    for _ in 0..8 {
        revision = Some(store.write(put("k", revision, vec![0; HISTORY_BYTES / 4])).await.unwrap().revision);
    }
    assert!(matches!(slow.take(), Err(ReadError::Expired { asked: 1, .. })));
    assert!(matches!(store.list_at("c", "", 1), Err(ReadError::Expired { .. })));
    assert!(elsewhere.take().unwrap().is_empty());
    assert_eq!(Some(elsewhere.revision()), revision);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_and_its_watch_equal_every_later_list() {
    let folder = TempDir::new().unwrap();
    let store = Arc::new(open(&folder));
    let mut writers = tokio::task::JoinSet::new();
    for seed in 0..8 {
        let (store, mut random) = (store.clone(), fastrand::Rng::with_seed(seed));
        writers.spawn(async move {
            for _ in 0..100 {
                let key = random.u8(..12).to_string();
                let write = match store.get("c", &key) {
                    Some(entry) if random.bool() => delete(&key, entry.revision),
                    entry => put(&key, entry.map(|entry| entry.revision), "v"),
                };
                assert!(matches!(store.write(write).await, Ok(_) | Err(WriteError::Conflict)));
            }
        });
    }
    let start = store.list("c", "");
    let (mut model, mut watcher) = (contents(&start), store.watch(&"c".into(), start.revision));
    writers.join_all().await;
    while watcher.revision() < store.revision() {
        for Change { entry, previous, deleted } in watcher.next().await.unwrap() {
            let before =
                if deleted { model.remove(&entry.key) } else { model.insert(entry.key.clone(), entry.revision) };
            assert_eq!(before, previous.map(|previous| previous.revision));
            assert_eq!(model, contents(&store.list_at("c", "", entry.revision).unwrap()));
        }
    }
    assert_eq!(model, contents(&store.list("c", "")));
}
