//! The audit log: which requests it records, and in what form.
//!
//! It holds no body, no header but `User-Agent`, and no failure's message, since each of those can quote a Secret.

use std::collections::BTreeMap;
use std::net::IpAddr;

use http::{HeaderValue, StatusCode};
use jiff::Timestamp;
use serde::Serialize;

use super::Exchange;
use crate::access::{User, Verb};
use crate::call::Notes;
use crate::http::Target;
use crate::login;

pub(super) const FILE_BYTES: u64 = 20 << 20;
pub(super) const ANONYMOUS_FILE_BYTES: u64 = 5 << 20;
const MAX_TEXT_BYTES: usize = 2048;
/// `/apis/GROUP/VERSION/namespaces/NAMESPACE/buildconfigs/NAME/webhooks`.
const WEBHOOK_SEGMENTS: usize = 8;

/// An `Event` of `audit.k8s.io/v1`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    kind: &'a str,
    api_version: &'a str,
    level: &'a str,
    #[serde(rename = "auditID")]
    id: &'a str,
    stage: &'a str,
    #[serde(rename = "requestURI")]
    uri: &'a str,
    verb: &'a str,
    user: &'a User,
    #[serde(skip_serializing_if = "Option::is_none")]
    impersonated_user: Option<&'a User>,
    #[serde(rename = "sourceIPs", skip_serializing_if = "<[_]>::is_empty")]
    sources: &'a [IpAddr],
    user_agent: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    object_ref: Option<BTreeMap<&'a str, &'a str>>,
    response_status: Status,
    request_received_timestamp: String,
    stage_timestamp: String,
    annotations: BTreeMap<&'a str, &'a str>,
}

#[derive(Serialize)]
struct Status {
    metadata: BTreeMap<(), ()>,
    status: &'static str,
    code: u16,
}

pub(super) fn is_wanted(exchange: &Exchange, notes: &Notes, code: StatusCode) -> bool {
    match code {
        // A client that is told to slow down must not be able to flush the log.
        StatusCode::TOO_MANY_REQUESTS if exchange.allowed_by.is_some() && exchange.seat.is_none() => return false,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => return true,
        _ if exchange.impersonated.is_some() || !notes.annotations.lock().is_empty() => return true,
        _ => {}
    }
    let by_platform = exchange.caller.is_local() || exchange.user.as_ref().is_some_and(|user| user.node().is_some());
    let resource = exchange.resource.as_ref();
    match (exchange.verb, resource.map_or("", |resource| &resource.collection)) {
        (None, _) | (_, "events") => false,
        _ if resource.is_some_and(|resource| resource.traits.review) => false,
        (Some(Verb::Create | Verb::Delete | Verb::DeleteCollection), _) => true,
        _ if by_platform => false,
        // The other server's own log, if it has one, goes with its pods.
        _ if exchange.is_aggregated => true,
        (Some(Verb::Update | Verb::Patch), collection) => collection != "leases.coordination.k8s.io",
        (_, collection) => collection == "secrets" || exchange.connects(),
    }
}

/// Returns the record's ID.
pub(super) fn record(exchange: &Exchange, notes: &Notes, code: StatusCode) -> Option<HeaderValue> {
    let (id, now, nobody) = (uuid::Uuid::new_v4().to_string(), Timestamp::now(), User::default());
    let (target, method) = (Target::parse(exchange.uri.path()).ok().flatten(), exchange.method.as_str().to_lowercase());
    let (noted, created) = (notes.annotations.lock(), notes.created.lock());
    let mut annotations: BTreeMap<_, _> = noted.iter().map(|(key, value)| (key.as_str(), cut(value))).collect();
    if let Some(reason) = &exchange.allowed_by {
        annotations.extend([("authorization.k8s.io/decision", "allow"), ("authorization.k8s.io/reason", cut(reason))]);
    } else if code == StatusCode::FORBIDDEN {
        annotations.insert("authorization.k8s.io/decision", "forbid");
    }
    let event = Event {
        kind: "Event",
        api_version: "audit.k8s.io/v1",
        level: "Metadata",
        id: &id,
        stage: if exchange.lasts() && code.as_u16() < 300 { "ResponseStarted" } else { "ResponseComplete" },
        uri: cut(uri(exchange)),
        verb: exchange.verb.map_or(cut(&method), |verb| verb.name()),
        user: exchange.user.as_deref().unwrap_or(&nobody),
        impersonated_user: exchange.impersonated.as_deref(),
        sources: exchange.caller.address.as_slice(),
        user_agent: cut(exchange.agent.as_ref().and_then(|agent| agent.to_str().ok()).unwrap_or_default()),
        object_ref: target.as_ref().map(|target| object_reference(target, &created)),
        response_status: Status {
            metadata: BTreeMap::new(),
            status: if code.as_u16() < 400 { "Success" } else { "Failure" },
            code: code.as_u16(),
        },
        request_received_timestamp: format!("{:.6}", now.checked_sub(exchange.began.elapsed()).unwrap_or(now)),
        stage_timestamp: format!("{now:.6}"),
        annotations,
    };
    let mut line = Vec::with_capacity(1024);
    serde_json::to_writer(&mut line, &event).ok()?;
    let operations = &exchange.server.operations;
    let is_stranger = exchange.allowed_by.is_none() && exchange.user.as_ref().is_none_or(|user| user.is_anonymous());
    let has_logged_in = noted.get(login::DECISION).is_some_and(|decision| decision == "allow");
    let log = if is_stranger && !has_logged_in { &operations.anonymous_audit } else { &operations.audit };
    log.add(&line);
    id.try_into().ok()
}

/// A login's query can hold a code, and a webhook's path holds its secret.
fn uri<'e>(exchange: &'e Exchange) -> &'e str {
    let path = exchange.uri.path();
    if exchange.subresource == "webhooks" {
        let ends = path.match_indices('/').nth(WEBHOOK_SEGMENTS);
        return ends.map_or(path, |(end, _)| &path[..end]);
    }
    exchange.uri.path_and_query().filter(|_| !login::serves(path)).map_or(path, |it| it.as_str())
}

fn object_reference<'t>(target: &'t Target, created: &'t str) -> BTreeMap<&'t str, &'t str> {
    let parts: [(&str, &str); 6] = [
        ("apiGroup", &target.group),
        ("apiVersion", &target.version),
        ("resource", &target.plural),
        ("subresource", &target.subresource),
        ("namespace", &target.namespace),
        ("name", if target.name.is_empty() { created } else { &target.name }),
    ];
    parts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key, cut(text))).collect()
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
