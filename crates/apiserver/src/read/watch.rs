//! Watches. Events are made only as the client reads them, so a slow client costs no memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_store::Change;
use futures::future::OptionFuture;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::list::CHUNK_BYTES;
use super::narrowed::Narrowed;
use super::view::Encoding;
use super::{Filter, View, asked_revision};
use crate::access::sight::{self, Sight};
use crate::call::Call;
use crate::catalog::Resource;
use crate::convert;
use crate::failure::Failure;
use crate::http::{Response, respond};
use crate::server::Server;
use crate::stored::{Entry, Summary};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// Without `timeoutSeconds`, a watch lasts between this and twice this, so that clients don't all return at once.
const DEFAULT_SECONDS: u64 = 30 * 60;
const EXISTING_AT_ONCE: usize = 64;
const MAX_SECONDS: u64 = 24 * 60 * 60;

pub(crate) fn watch(call: &Call) -> Result<Response, Failure> {
    let (view, filter) = (View::negotiate(call, call.resource.clone())?, Filter::of(call)?);
    let content_type = match view.encoding {
        Encoding::Json => respond::JSON,
        Encoding::Protobuf => "application/vnd.kubernetes.protobuf;stream=watch",
        Encoding::Yaml => return Err(Failure::NotAcceptable),
    };
    let (streamed_list, asked) = (streams_list(call)?, call.query.number("resourceVersion")?.filter(|it| *it != 0));
    let (store, collection) = (&call.server.store, &call.resource.collection);
    let (revision, existing) = if streamed_list.unwrap_or(asked.is_none()) {
        asked_revision(call)?;
        let snapshot = store.list(collection, &filter.narrowest_prefix());
        (snapshot.revision, snapshot.entries)
    } else {
        (asked.unwrap_or_else(|| store.revision()), Vec::new())
    };
    let seconds = call.query.number::<u64>("timeoutSeconds")?.filter(|seconds| *seconds > 0);
    let seconds = seconds.unwrap_or_else(|| fastrand::u64(DEFAULT_SECONDS..2 * DEFAULT_SECONDS)).min(MAX_SECONDS);
    let bookmarks = call.query.flag("allowWatchBookmarks");
    let sight = match sight::is_limited(call) {
        true if existing.is_empty() => Some(Box::new(Sight::resumed(call, revision)?)),
        true => Some(Box::new(Sight::new(call, revision))),
        false => None,
    };
    let changes = Narrowed::new(&call.server, &filter.resource, revision, filter.concern().filter(|_| sight.is_none()));
    let events = Events {
        server: call.server.clone(),
        resource: call.resource.clone(),
        view,
        filter,
        sight,
        existing: existing.into_iter(),
        mark_existing: bookmarks && streamed_list == Some(true),
        changes,
        backlog: VecDeque::new(),
        next_bookmark: bookmarks.then(|| Instant::now() + BOOKMARK_INTERVAL),
        deadline: Instant::now() + Duration::from_secs(seconds),
    };
    Ok(respond::stream(
        content_type,
        futures::stream::unfold(Some(events), async |events| {
            let (mut events, mut chunk) = (events?, Vec::new());
            let goes_on = events.fill(&mut chunk).await.unwrap_or_else(|failure| {
                write_event(&mut chunk, "ERROR", &failure.status());
                false
            });
            Some((events.view.encode_events(chunk), goes_on.then_some(events)))
        }),
    ))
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
    server: Arc<Server>,
    resource: Arc<Resource>,
    view: View,
    filter: Filter,
    /// For projects, which come and go with the user's rights too.
    sight: Option<Box<Sight>>,
    /// What was there when the watch began, and is still to be sent.
    existing: std::vec::IntoIter<Arc<Entry>>,
    /// Whether a bookmark is still to mark the end of those.
    mark_existing: bool,
    changes: Narrowed,
    /// What is to be sent next.
    backlog: VecDeque<Event>,
    next_bookmark: Option<Instant>,
    deadline: Instant,
}

enum Event {
    /// The event's type, the object to show, and the revision to show it at.
    Object(&'static str, Arc<Entry>, u64),
    /// Tells the client how far it has come, so that it can resume there even if nothing that it selects has changed.
    Bookmark(Value),
    End,
}

impl Events {
    /// Waits for the next events, and appends them. False when the watch is over.
    async fn fill(&mut self, chunk: &mut Vec<u8>) -> Result<bool, Failure> {
        while self.backlog.is_empty() {
            self.advance().await?;
        }
        while let Some(event) = self.backlog.pop_front_if(|_| chunk.len() < CHUNK_BYTES) {
            match event {
                Event::Object(sort, entry, revision) => {
                    let start = chunk.len();
                    chunk.extend(["{\"type\":\"", sort, "\",\"object\":"].iter().flat_map(|part| part.bytes()));
                    self.view.write_one(chunk, &entry, revision).inspect_err(|_| chunk.truncate(start))?;
                    chunk.extend(b"}\n");
                }
                Event::Bookmark(metadata) => write_event(chunk, "BOOKMARK", &self.view.bookmark(&metadata)),
                Event::End => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Takes the watch one step further, which may add to the backlog.
    async fn advance(&mut self) -> Result<(), Failure> {
        if self.existing.len() > 0 {
            let added = self.existing.by_ref().take(EXISTING_AT_ONCE).map(|entry| Change {
                entry,
                previous: None,
                deleted: false,
            });
            let added = added.collect();
            return self.queue(added).await;
        }
        if std::mem::take(&mut self.mark_existing) {
            self.queue_bookmark(json!({"annotations": {"k8s.io/initial-events-end": "true"}}));
            return Ok(());
        }
        let ending = self.resource.custom.as_ref().map_or(&self.server.stopping, |custom| &custom.retired);
        let goes_on = tokio::select! {
            biased;
            () = self.server.stopping.cancelled() => false,
            () = self.server.store.out_of_touch() => false,
            () = sleep_until(self.deadline) => false,
            Some(changed) = OptionFuture::from(self.sight.as_deref_mut().map(Sight::changed)) => {
                changed?;
                let differences = self.sight.as_ref().map(|sight| sight.differences(self.changes.watcher.revision()));
                return self.queue(differences.transpose()?.unwrap_or_default()).await;
            }
            () = sleep_until(self.next_bookmark.unwrap_or(self.deadline)) => true,
            changes = self.changes.next() => return self.queue(changes?).await,
            () = ending.cancelled() => false,
        };
        if self.next_bookmark.is_some() {
            self.next_bookmark = Some(Instant::now() + BOOKMARK_INTERVAL);
            let changes = self.changes.watcher.take()?;
            self.queue(changes).await?;
            self.queue_bookmark(json!({}));
        }
        self.backlog.extend((!goes_on).then_some(Event::End));
        Ok(())
    }

    fn queue_bookmark(&mut self, mut metadata: Value) {
        metadata["resourceVersion"] = self.changes.watcher.revision().to_string().into();
        self.backlog.push_back(Event::Bookmark(metadata));
    }

    async fn queue(&mut self, mut changes: Vec<Change<Summary>>) -> Result<(), Failure> {
        changes.retain(|change| change.entry.key.starts_with(&self.filter.prefix));
        if let Some(sight) = &mut self.sight {
            changes = changes.into_iter().filter_map(|change| sight.sift(change)).collect();
        }
        if self.filter.needs_presented {
            let entries = changes.iter_mut().flat_map(|change| change.previous.iter_mut().chain([&mut change.entry]));
            self.present(entries.collect()).await?;
        }
        let mut events: Vec<_> = changes.into_iter().filter_map(|change| self.select(change)).collect();
        if !self.filter.needs_presented {
            self.present(events.iter_mut().map(|(_, entry, _)| entry).collect()).await?;
        }
        self.backlog.extend(events.into_iter().map(|(sort, entry, revision)| Event::Object(sort, entry, revision)));
        Ok(())
    }

    async fn present(&self, entries: Vec<&mut Arc<Entry>>) -> Result<(), Failure> {
        let stored = entries.iter().map(|entry| Arc::clone(entry)).collect();
        let shown = convert::present(&self.server, &self.resource, stored).await?;
        entries.into_iter().zip(shown).for_each(|(entry, shown)| *entry = shown);
        Ok(())
    }

    /// To the client, an object that enters its selection is added, and one that leaves it is deleted.
    fn select(&self, change: Change<Summary>) -> Option<(&'static str, Arc<Entry>, u64)> {
        let (revision, before) = (change.entry.revision, change.previous.filter(|it| self.filter.matches(it)));
        let (sort, shown) = match (before, !change.deleted && self.filter.matches(&change.entry)) {
            (None, false) => return None,
            (None, true) => ("ADDED", change.entry),
            (Some(_), true) => ("MODIFIED", change.entry),
            (Some(_), false) if change.deleted => ("DELETED", change.entry),
            (Some(before), false) => ("DELETED", before),
        };
        Some((sort, shown, revision))
    }
}

fn write_event(chunk: &mut Vec<u8>, sort: &str, object: &Value) {
    chunk.extend(format!("{{\"type\":\"{sort}\",\"object\":{object}}}\n").bytes());
}
