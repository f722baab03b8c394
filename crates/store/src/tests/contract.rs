//! What both backends must do.

use super::*;
use crate::collection::HISTORY_BYTES;

macro_rules! on_both {
    ($($test:ident)+) => {
        on_both!(@ in_a_file, file, $($test)+);
        on_both!(@ in_etcd, etcd, $($test)+);
    };
    (@ $module:ident, $site:ident, $($test:ident)+) => {
        mod $module {
            $(
                #[tokio::test(flavor = "multi_thread")]
                async fn $test() {
                    super::$test(super::Site::$site()).await;
                }
            )+
        }
    };
}

on_both! {
    only_one_of_rival_writes_wins
    a_reopened_store_has_its_entries_and_never_reuses_a_revision
    a_watcher_that_falls_behind_is_told_so
    a_list_and_its_watch_equal_every_later_list
    a_deletion_tells_watchers_its_last_value
    a_guard_stops_a_write_whose_grounds_have_changed
    secrets_rest_encrypted_and_the_key_can_be_changed
    what_cannot_be_read_is_named_and_goes_only_when_asked
    after_a_restore_revisions_are_higher_and_every_watcher_lists_again
}

async fn only_one_of_rival_writes_wins(site: Site) {
    let store = site.open().await;
    let (first, second) = tokio::join!(store.write(put("k", None, "1")), store.write(put("k", None, "1")));
    let (first, second) = if first.is_ok() { (first, second) } else { (second, first) };
    assert!(matches!(second, Err(WriteError::Conflict)));
    let revision = first.unwrap().revision;
    assert!(matches!(store.write(delete("k", revision + 1)).await, Err(WriteError::Conflict)));
    assert_eq!(store.get("c", "k").unwrap().value, "1");
}

async fn a_reopened_store_has_its_entries_and_never_reuses_a_revision(site: Site) {
    let store = site.open().await;
    store.write(put("a/kept", None, "1")).await.unwrap();
    let created = store.write(put("a/gone", None, "2")).await.unwrap().revision;
    let deleted = store.write(delete("a/gone", created)).await.unwrap().revision;
    store.close().await;
    assert!(matches!(store.write(put("late", None, "3")).await, Err(WriteError::Closed)));

    let store = site.open().await;
    assert_eq!(contents(&store.list("c", "a/")), [("a/kept".into(), created - 1)].into());
    assert!(matches!(store.watch(&"c".into(), created).take(), Err(ReadError::Expired { .. })));
    let mut resumed = store.watch(&"c".into(), deleted);
    store.write(put("b", None, "4")).await.unwrap();
    assert_eq!(resumed.next().await.unwrap()[0].entry.revision, deleted + 1);
}

async fn a_watcher_that_falls_behind_is_told_so(site: Site) {
    let store = site.open().await;
    let (mut slow, mut elsewhere) = (store.watch(&"c".into(), 1), store.watch(&"other".into(), 1));
    let mut revision = None;
    for _ in 0..12 {
        revision = Some(store.write(put("k", revision, vec![0; HISTORY_BYTES / 8])).await.unwrap().revision);
    }
    assert!(matches!(slow.take(), Err(ReadError::Expired { asked: 1, .. })));
    assert!(matches!(store.list_at("c", "", 1), Err(ReadError::Expired { .. })));
    assert!(elsewhere.take().unwrap().is_empty());
    assert_eq!(Some(elsewhere.revision()), revision);
}

async fn a_list_and_its_watch_equal_every_later_list(site: Site) {
    let store = Arc::new(site.open().await);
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
            let span = Span { prefix: "", after: Some(&entry.key), most: 2 };
            let following = model.iter().filter(|(key, _)| **key > entry.key).take(2);
            assert!(following.eq(&contents(&store.span_at("c", &span, Some(entry.revision)).unwrap())));
        }
    }
    assert_eq!(model, contents(&store.list("c", "")));
}

async fn a_deletion_tells_watchers_its_last_value(site: Site) {
    let store = site.open().await;
    let created = store.write(put("k", None, "1")).await.unwrap().revision;
    assert!(matches!(store.write(Write { delete: true, ..put("other", None, "") }).await, Err(WriteError::Conflict)));
    let deleted = store.write(delete("k", created)).await.unwrap().revision;
    let change = store.watch(&"c".into(), created).take().unwrap().remove(0);
    assert_eq!((change.deleted, &change.entry.value[..], change.entry.revision), (true, &b"last"[..], deleted));
    store.write(secret("later", "2")).await.unwrap();
    store.close().await;
    assert_eq!(site.open().await.changed_at("c"), deleted);
}

async fn a_guard_stops_a_write_whose_grounds_have_changed(site: Site) {
    let store = site.open().await;
    let since = store.write(put("term", None, "1")).await.unwrap().revision;
    let turn = |name: &str| Guard::Turn { name: name.into(), since };
    let term = Guard::Unchanged { collection: "c".into(), key: "term".into(), revision: since };
    let passes = async |key: &str, guard: Guard| match store.write_guarded(put(key, None, ""), vec![guard]).await {
        Err(WriteError::Overtaken) => store.get("c", key).is_some(),
        outcome => outcome.is_ok(),
    };
    assert_eq!(
        [passes("a", turn("x")).await, passes("b", turn("x")).await, passes("c", turn("y")).await],
        [true, false, true]
    );
    assert!(passes("d", term.clone()).await);
    store.write(delete("term", since)).await.unwrap();
    assert!(!passes("e", term).await);
}

async fn secrets_rest_encrypted_and_the_key_can_be_changed(mut site: Site) {
    let store = site.open().await;
    store.write_together(vec![secret("a", "opal-heron"), secret("b", "2"), put("k", None, "plain-heron")]).await;
    assert_eq!((store.add_key().await.unwrap(), site.holds("plain-heron"), site.holds("opal-heron")), (2, true, false));
    store.retire_keys(2).await.unwrap();
    store.close().await;

    // Interrupted before the new key was saved.
    let (store, old) = (site.open().await, site.config.keys.clone());
    store.reseal().await.unwrap();
    store.retire_keys(1).await.unwrap();
    assert_eq!(store.keys().borrow().oldest(), 1);
    store.retire_keys(2).await.unwrap();
    site.config.keys = store.keys().borrow().clone();
    store.close().await;
    assert!(site.refusal(|config| config.keys = old).await.contains("key number 2"));
    assert_eq!(
        (site.config.keys.oldest(), &site.open().await.get(SECRET, "a").unwrap().value[..]),
        (2, &b"opal-heron"[..])
    );
}

async fn what_cannot_be_read_is_named_and_goes_only_when_asked(mut site: Site) {
    assert!(site.refusal(|config| config.may_create = false).await.contains("missing or empty"));
    let store = site.open().await;
    store.write_together(vec![secret("a", "1"), put("k", None, "2")]).await;
    let before = store.revision();
    store.close().await;
    site.config.keys = Keys::generate().unwrap();
    assert!(site.refusal(|_| {}).await.contains(r#"secret "a""#));
    let folder = site.folder.path().join("damaged");
    let store = Store::<()>::open(Config { set_aside: Some(folder.clone()), ..site.config.clone() }).await.unwrap();
    assert_eq!((store.count(SECRET), store.count("c"), folder.read_dir().unwrap().count()), (0, 1, 1));
    assert!(store.watch(&SECRET.into(), before).take().is_err());
    store.close().await;
    site.open().await;
}

async fn after_a_restore_revisions_are_higher_and_every_watcher_lists_again(site: Site) {
    let store = site.open().await;
    let many = (0..250).map(|number| put(&format!("k{number}"), None, vec![7; 10_000]));
    store.write_together(many.chain([secret("a", "1")]).collect()).await;
    let (_, mut copy) = store.copy();
    let lost = store.write(Write { collection: "later".into(), ..put("k", None, "") }).await.unwrap().revision;
    store.close().await;

    replace(&site.config, copy.clone(), 5000).await.unwrap();
    let store = site.open().await;
    let (revision, mut restored) = store.copy();
    [&mut copy, &mut restored].into_iter().for_each(|records| records.sort());
    assert!(restored == copy && revision == 5000);
    assert!(store.list("c", "").entries.iter().all(|entry| (lost + 1..=5000).contains(&entry.revision)));
    assert!(["c", "later", "never"].into_iter().all(|name| store.watch(&name.into(), lost).take().is_err()));
    let known = store.get("c", "k7").unwrap().revision;
    assert_eq!(store.write(put("k7", Some(known), "")).await.unwrap().revision, 5001);
}
