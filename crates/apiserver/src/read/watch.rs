//! Watches. Events are made only as the client reads them, so a slow client costs no memory.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_store::{Change, Watcher};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::list::CHUNK_BYTES;
use super::{Filter, View, asked_revision};
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Response, respond};
use crate::stored::{Entry, Summary};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// Without `timeoutSeconds`, a watch lasts between this and twice this, so that clients don't all return at once.
const DEFAULT_SECONDS: u64 = 30 * 60;
const MAX_SECONDS: u64 = 24 * 60 * 60;

pub(crate) fn watch(call: &Call) -> Result<Response, Failure> {
    let (view, filter) = (View::negotiate(call, call.resource.clone())?, Filter::of(call)?);
    if view.yaml {
        return Err(Failure::NotAcceptable);
    }
    let (streamed_list, asked) = (streams_list(call)?, call.query.number("resourceVersion")?.filter(|it| *it != 0));
    let (store, collection) = (&call.server.store, &call.resource.collection);
    let (revision, existing) = if streamed_list.unwrap_or(asked.is_none()) {
        asked_revision(call)?;
        let snapshot = store.list(collection, &filter.prefix);
        (snapshot.revision, snapshot.entries)
    } else {
        (asked.unwrap_or_else(|| store.revision()), Vec::new())
    };
    let seconds = call.query.number::<u64>("timeoutSeconds")?.filter(|seconds| *seconds > 0);
    let seconds = seconds.unwrap_or_else(|| fastrand::u64(DEFAULT_SECONDS..2 * DEFAULT_SECONDS)).min(MAX_SECONDS);
    let bookmarks = call.query.flag("allowWatchBookmarks");
    let events = Events {
        view,
        filter,
        existing: existing.into_iter(),
        mark_existing: bookmarks && streamed_list == Some(true),
        watcher: store.watch(collection, revision),
        taken: Vec::new().into_iter(),
        next_bookmark: bookmarks.then(|| Instant::now() + BOOKMARK_INTERVAL),
        deadline: Instant::now() + Duration::from_secs(seconds),
        stopping: call.server.stopping.clone(),
    };
    Ok(respond::stream(futures::stream::unfold(Some(events), async |events| {
        let (mut events, mut chunk) = (events?, Vec::new());
        let goes_on = events.fill(&mut chunk).await.unwrap_or_else(|failure| {
            write_event(&mut chunk, "ERROR", &failure.status());
            false
        });
        Some((Ok(chunk), goes_on.then_some(events)))
    })))
}

/// `sendInitialEvents`, which goes with one value of `resourceVersionMatch` only.
fn streams_list(call: &Call) -> Result<Option<bool>, Failure> {
    match (call.query.choice("sendInitialEvents"), call.query.text("resourceVersionMatch")) {
        (choice @ Some(_), "NotOlderThan") | (choice @ None, "") => Ok(choice),
        _ => {
            let why = "for a watch, it must be NotOlderThan with sendInitialEvents, and absent without";
            Err(Failure::invalid_options("ListOptions", Fault::new("resourceVersionMatch", Problem::Forbidden, why)))
        }
    }
}

struct Events {
    view: View,
    filter: Filter,
    /// What was there when the watch began, and is still to be sent.
    existing: std::vec::IntoIter<Arc<Entry>>,
    /// Whether a bookmark is still to mark the end of those.
    mark_existing: bool,
    watcher: Watcher<Summary>,
    /// Changes that the watcher has returned, and that are still to be sent.
    taken: std::vec::IntoIter<Change<Summary>>,
    next_bookmark: Option<Instant>,
    deadline: Instant,
    stopping: CancellationToken,
}

impl Events {
    /// Waits for the next events, and appends them. False when the watch is over.
    async fn fill(&mut self, chunk: &mut Vec<u8>) -> Result<bool, Failure> {
        loop {
            self.write_backlog(chunk)?;
            if !chunk.is_empty() {
                return Ok(true);
            }
            let goes_on = tokio::select! {
                biased;
                () = self.stopping.cancelled() => false,
                () = sleep_until(self.deadline) => false,
                () = sleep_until(self.next_bookmark.unwrap_or(self.deadline)) => true,
                changes = self.watcher.next() => {
                    self.taken = changes?.into_iter();
                    continue;
                }
            };
            self.write_bookmark(chunk)?;
            return Ok(goes_on);
        }
    }

    fn write_backlog(&mut self, chunk: &mut Vec<u8>) -> Result<(), Failure> {
        while chunk.len() < CHUNK_BYTES {
            let change = if let Some(entry) = self.existing.next() {
                Change { entry, previous: None, deleted: false }
            } else if std::mem::take(&mut self.mark_existing) {
                let annotations = json!({"k8s.io/initial-events-end": "true"});
                let metadata =
                    json!({"resourceVersion": self.watcher.revision().to_string(), "annotations": annotations});
                write_event(chunk, "BOOKMARK", &self.view.bookmark(&metadata));
                continue;
            } else if let Some(change) = self.taken.next() {
                change
            } else {
                break;
            };
            self.write_change(chunk, &change)?;
        }
        Ok(())
    }

    /// To the client, an object that enters its selection is added, and one that leaves it is deleted.
    fn write_change(&self, chunk: &mut Vec<u8>, change: &Change<Summary>) -> Result<(), Failure> {
        let before = change.previous.as_ref().filter(|previous| self.filter.matches(previous));
        let (sort, shown) = match (before, !change.deleted && self.filter.matches(&change.entry)) {
            (None, false) => return Ok(()),
            (None, true) => ("ADDED", &change.entry),
            (Some(_), true) => ("MODIFIED", &change.entry),
            (Some(_), false) if change.deleted => ("DELETED", &change.entry),
            (Some(before), false) => ("DELETED", before),
        };
        let start = chunk.len();
        chunk.extend(["{\"type\":\"", sort, "\",\"object\":"].iter().flat_map(|part| part.bytes()));
        self.view.write_one(chunk, shown, change.entry.revision).inspect_err(|_| chunk.truncate(start))?;
        chunk.extend(b"}\n");
        Ok(())
    }

    /// Tells the client how far it has come, so that it can resume there even if nothing that it selects has changed.
    fn write_bookmark(&mut self, chunk: &mut Vec<u8>) -> Result<(), Failure> {
        let Some(next) = &mut self.next_bookmark else { return Ok(()) };
        *next = Instant::now() + BOOKMARK_INTERVAL;
        self.watcher.take()?.iter().try_for_each(|change| self.write_change(chunk, change))?;
        write_event(
            chunk,
            "BOOKMARK",
            &self.view.bookmark(&json!({"resourceVersion": self.watcher.revision().to_string()})),
        );
        Ok(())
    }
}

fn write_event(chunk: &mut Vec<u8>, sort: &str, object: &Value) {
    chunk.extend(format!("{{\"type\":\"{sort}\",\"object\":{object}}}\n").bytes());
}
