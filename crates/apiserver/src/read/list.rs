//! Lists, and their pages.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_store::{ReadError, Span};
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
/// The fewest entries that are taken from the store at once, to be tried against a selector.
const LEAST_SPAN: usize = 512;

/// Where the next page starts. Every page is of the revision that the first was.
#[derive(Serialize, Deserialize)]
struct Continuation {
    /// `None` for the latest, once that revision has expired.
    revision: Option<u64>,
    after: String,
    /// How many follow, where that is known, so that they aren't counted again for each page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remaining: Option<usize>,
}

impl Continuation {
    fn parse(token: &str) -> Result<Option<Self>, Failure> {
        let parsed = URL_SAFE_NO_PAD.decode(token).ok().and_then(|json| serde_json::from_slice(&json).ok());
        if parsed.is_none() && !token.is_empty() {
            return Err(Failure::bad_request("continue is not a token that this server gave out"));
        }
        Ok(parsed)
    }

    fn token(revision: Option<u64>, after: &str, remaining: Option<usize>) -> Result<String, Failure> {
        Ok(URL_SAFE_NO_PAD.encode(serde_json::to_vec(&Self { revision, after: after.into(), remaining })?))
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
    let is_counted = !filter.has_selectors();
    let known = continuation.as_ref().and_then(|it| it.remaining).filter(|_| is_counted && !sight::is_limited(call));
    // Only the first page reads to the end. One more than the limit shows whether a page follows.
    let wanted =
        limit.filter(|_| continuation.is_some() && (known.is_some() || !is_counted)).map(|it| it.saturating_add(1));
    let (revision, mut page) = matching(call, &filter, exact, continuation.as_ref(), wanted).await?;
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if let Some(limit) = limit.filter(|limit| page.len() > *limit) {
        let remaining = is_counted.then(|| known.unwrap_or(page.len()).saturating_sub(limit));
        page.truncate(limit);
        metadata.set("continue", Continuation::token(Some(revision), &page[limit - 1].key, remaining)?);
        metadata.set("remainingItemCount", remaining);
    }
    Ok((metadata, if filter.needs_presented { page } else { call.present(page).await? }))
}

/// At least the first `wanted` of the matching entries after the continuation, with the revision that they are of.
async fn matching(
    call: &Call,
    filter: &Filter,
    mut revision: Option<u64>,
    continuation: Option<&Continuation>,
    wanted: Option<usize>,
) -> Result<(u64, Vec<Arc<Entry>>), Failure> {
    let (prefix, most) = (filter.narrowest_prefix(), wanted.map_or(usize::MAX, |it| it.max(LEAST_SPAN)));
    let (mut found, mut after) = (Vec::new(), continuation.map(|it| Arc::<str>::from(&*it.after)));
    loop {
        let span = Span { prefix: &prefix, after: after.as_deref(), most };
        let snapshot = match (call.server.store.span_at(&call.resource.collection, &span, revision), continuation) {
            (Err(ReadError::Expired { .. }), Some(it)) => {
                return Err(Failure::ExpiredPage(Continuation::token(None, &it.after, None)?));
            }
            (listed, _) => listed?,
        };
        let mut entries = snapshot.entries;
        let is_last = entries.len() < most;
        (revision, after) = (Some(snapshot.revision), entries.last().map(|it| it.key.clone()));
        if sight::is_limited(call) {
            entries.retain(|entry| sight::sees(&call.server, &call.user, &entry.key));
        }
        if filter.needs_presented {
            entries = call.present(entries).await?;
        }
        found.extend(entries.into_iter().filter(|entry| filter.matches(entry)));
        if is_last || wanted.is_some_and(|wanted| found.len() >= wanted) {
            return Ok((snapshot.revision, found));
        }
    }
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
