//! Writes that the server makes for itself. They take the same path as anybody's.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::json::Json;
use futures::future::BoxFuture;
use http::Request;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http_body_util::Full;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::access::{Caller, User};
use crate::failure::Failure;
use crate::http::boxed;
use crate::route;
use crate::server::Server;

/// How long to leave a write that failed before trying it again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(5);

const USER: &str = "system:apiserver";

/// Whether a request by this user is one of these.
pub(crate) fn is_author(user: &User) -> bool {
    user.name == USER && user.is_administrator()
}

/// Boxed, since a request may make another.
pub(crate) fn send(
    server: &Arc<Server>,
    request: http::request::Builder,
    body: &Value,
) -> BoxFuture<'static, Result<(), Failure>> {
    let request = request.header(USER_AGENT, "evenkeel").body(boxed(Full::from(body.to_string())));
    let caller = Arc::new(Caller::local(User::administrator(USER)));
    let server = server.clone();
    Box::pin(async {
        route::attempt(server, caller, request.map_err(Failure::internal)?, Arc::default()).await.map(drop)
    })
}

pub(crate) async fn merge(server: &Arc<Server>, path: &str, patch: &Value) -> Result<(), Failure> {
    send(server, Request::patch(path).header(CONTENT_TYPE, "application/merge-patch+json"), patch).await
}

/// Creates a cluster-scoped object or, if it has a resource version, replaces that version.
pub(crate) async fn save(server: &Arc<Server>, collection: &str, object: &Value) -> Result<(), Failure> {
    let request = match object["metadata"].get("resourceVersion") {
        Some(_) => Request::put(path_of(server, collection, object["metadata"]["name"].text())?),
        None => Request::post(path_of(server, collection, "")?),
    };
    send(server, request, object).await
}

/// Deletes a cluster-scoped object.
pub(crate) async fn delete(server: &Arc<Server>, collection: &str, name: &str) -> Result<(), Failure> {
    let request = Request::delete(path_of(server, collection, name)?);
    send(server, request, &json!({})).await
}

fn path_of(server: &Server, collection: &str, name: &str) -> Result<String, Failure> {
    let resource = server.catalog.collection(collection).ok_or(Failure::NoSuchPath)?;
    Ok(format!("{}/{}{}{}", resource.root(), resource.plural, if name.is_empty() { "" } else { "/" }, escaped(name)))
}

/// Text as one segment of a path.
pub(crate) fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Merges `patch` into the object at `path`, if that is still as `seen`. If it isn't, its change brings another look.
pub(crate) async fn amend(server: &Arc<Server>, path: &str, seen: &Value, mut patch: Value) -> Result<(), Failure> {
    patch["metadata"].copy_from(&seen["metadata"], "resourceVersion");
    match merge(server, path, &patch).await {
        Err(Failure::Conflict(..) | Failure::NotFound(_)) => Ok(()),
        outcome => outcome,
    }
}

pub(crate) fn condition(name: &str, holds: bool, reason: &str, message: &str) -> Value {
    json!({"type": name, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message})
}

/// Puts a condition into a `status`. Its time changes only with its truth.
pub(crate) fn set_condition(status: &mut Value, condition: Value) {
    let sort = condition["type"].text().to_owned();
    evenkeel_kinds::meta::set_condition(status, &sort, condition, Timestamp::now());
}

/// Waits until there has been a change after `since` to a key of `collection` that `matters`.
pub(crate) async fn change(server: &Server, collection: &str, since: u64, matters: impl Fn(&str) -> bool) {
    let mut watcher = server.store.watch(&collection.into(), since);
    while watcher.next().await.is_ok_and(|changes| !changes.iter().any(|change| matters(&change.entry.key))) {}
}
