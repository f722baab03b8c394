//! Lists, and their pages.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_store::ReadError;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::view::Encoding;
use super::{Filter, View, asked_revision};
use crate::access::sight;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Response, respond};
use crate::stored::Entry;

/// A list is sent in pieces of about this size, so that a long one is never in memory whole.
pub(super) const CHUNK_BYTES: usize = 64 << 10;

/// Where the next page starts. Every page is of the revision that the first was.
#[derive(Serialize, Deserialize)]
struct Continuation {
    /// `None` for the latest, once that revision has expired.
    revision: Option<u64>,
    after: String,
}

impl Continuation {
    fn parse(token: &str) -> Result<Option<Self>, Failure> {
        let parsed = URL_SAFE_NO_PAD.decode(token).ok().and_then(|json| serde_json::from_slice(&json).ok());
        if parsed.is_none() && !token.is_empty() {
            return Err(Failure::bad_request("continue is not a token that this server gave out"));
        }
        Ok(parsed)
    }

    fn token(revision: Option<u64>, after: &str) -> Result<String, Failure> {
        Ok(URL_SAFE_NO_PAD.encode(serde_json::to_vec(&Self { revision, after: after.into() })?))
    }
}

pub(crate) async fn list(call: &Call) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let (metadata, entries) = page(call).await?;
    respond_with_list(view, &metadata, entries)
}

/// The objects that a call's selectors, limit and continuation pick, with the list's metadata.
pub(crate) async fn page(call: &Call) -> Result<(Value, Vec<Arc<Entry>>), Failure> {
    let filter = Filter::of(call)?;
    check_options(call)?;
    let (continuation, asked) = (Continuation::parse(call.query.text("continue"))?, asked_revision(call)?);
    let limit = call.query.number::<i64>("limit")?.and_then(|it| usize::try_from(it).ok()).filter(|it| *it > 0);
    let exact = match (&continuation, call.query.text("resourceVersionMatch")) {
        (Some(_), _) if asked.is_some() => {
            return Err(Failure::bad_request("resourceVersion can't be given with continue"));
        }
        (Some(continuation), _) => continuation.revision,
        (None, "Exact") => asked,
        (None, "") => asked.filter(|_| limit.is_some()),
        (None, _) => None,
    };
    let (store, collection) = (&call.server.store, &call.resource.collection);
    let snapshot = match exact {
        Some(revision) => match (store.list_at(collection, &filter.prefix, revision), &continuation) {
            (Err(ReadError::Expired { .. }), Some(it)) => {
                return Err(Failure::ExpiredPage(Continuation::token(None, &it.after)?));
            }
            (listed, _) => listed?,
        },
        None => store.list(collection, &filter.prefix),
    };
    let start = continuation.map_or(0, |it| snapshot.entries.partition_point(|entry| *entry.key <= *it.after));
    let mut entries = snapshot.entries;
    entries.drain(..start);
    if sight::is_limited(call) {
        entries.retain(|entry| sight::sees(&call.server, &call.user, &entry.key));
    }
    if filter.needs_presented {
        entries = call.present(entries).await?;
    }
    let mut matching = entries.into_iter().filter(|entry| filter.matches(entry));
    let page: Vec<_> = matching.by_ref().take(limit.unwrap_or(usize::MAX)).collect();
    let mut metadata = json!({"resourceVersion": snapshot.revision.to_string()});
    if let (Some(last), Some(_)) = (page.last(), matching.next()) {
        metadata.set("continue", Continuation::token(Some(snapshot.revision), &last.key)?);
        metadata.set("remainingItemCount", (!filter.has_selectors()).then(|| matching.count() + 1));
    }
    Ok((metadata, if filter.needs_presented { page } else { call.present(page).await? }))
}

pub(crate) fn respond_with_list(view: View, metadata: &Value, entries: Vec<Arc<Entry>>) -> Result<Response, Failure> {
    let (list, field) = view.empty_list(metadata);
    let mut head = serde_json::to_vec(&list)?;
    head.pop();
    head.extend(format!(",\"{field}\":[").bytes());
    let mut chunks = Chunks { head: Some(head), items: Some(entries.into_iter().enumerate()), view };
    if chunks.view.encoding != Encoding::Json {
        let json = chunks.by_ref().collect::<Result<Vec<_>, _>>()?.concat();
        return chunks.view.respond_with_json(StatusCode::OK, json);
    }
    Ok(respond::stream(respond::JSON, futures::stream::iter(chunks)))
}

struct Chunks {
    view: View,
    head: Option<Vec<u8>>,
    /// `None` once the list is closed.
    items: Option<std::iter::Enumerate<std::vec::IntoIter<Arc<Entry>>>>,
}

impl Iterator for Chunks {
    type Item = Result<Vec<u8>, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut chunk = self.head.take().unwrap_or_else(|| Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4));
        for (index, entry) in self.items.as_mut()? {
            chunk.extend((index > 0).then_some(b','));
            if let Err(failure) = self.view.write_item(&mut chunk, &entry) {
                return Some(Err(failure));
            }
            if chunk.len() >= CHUNK_BYTES {
                return Some(Ok(chunk));
            }
        }
        self.items = None;
        chunk.extend(b"]}\n");
        Some(Ok(chunk))
    }
}

fn check_options(call: &Call) -> Result<(), Failure> {
    let query = &call.query;
    let forbid = |field, why| Err(Failure::invalid_options("ListOptions", Fault::new(field, Problem::Forbidden, why)));
    if query.choice("sendInitialEvents").is_some() {
        return forbid("sendInitialEvents", "is only for a watch");
    }
    match (query.text("resourceVersionMatch"), query.text("resourceVersion")) {
        ("", _) => Ok(()),
        (_, "") => forbid("resourceVersionMatch", "needs a resourceVersion"),
        _ if !query.text("continue").is_empty() => forbid("resourceVersionMatch", "can't be given with continue"),
        ("Exact", "0") => forbid("resourceVersionMatch", "can't be Exact for resourceVersion 0"),
        ("Exact" | "NotOlderThan", _) => Ok(()),
        _ => forbid("resourceVersionMatch", "must be Exact or NotOlderThan"),
    }
}
