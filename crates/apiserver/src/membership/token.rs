//! The record of a join token: a Secret that holds its hash and its end. Deleting that revokes it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_kinds::json::Json;
use evenkeel_pki::{JoinToken, secret};
use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::refusal;
use crate::failure::Failure;
use crate::server::Server;

pub const NAMESPACE: &str = "kube-system";
pub const TYPE: &str = "evenkeel.io/join-token";

pub fn record_name(id: &str) -> String {
    format!("join-token-{id}")
}

/// A server's token has the cluster's keys `sealed` with it.
pub fn record(token: &JoinToken, expires: Timestamp, sealed: Option<&[u8]>) -> Value {
    let mut record = json!({
        "apiVersion": "v1", "kind": "Secret", "type": TYPE,
        "metadata": {"name": record_name(&token.id)},
        "stringData": {"sha256": token.hash(), "expires": time::format(expires)},
    });
    record.set("data", sealed.map(|sealed| json!({"sealed": STANDARD.encode(sealed)})));
    record
}

pub fn expiry(record: &Value) -> Option<Timestamp> {
    time::parse(&field(record, "expires")?)
}

fn field(record: &Value, name: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(record["data"][name].text()).ok()?).ok()
}

pub(super) fn check(server: &Server, text: &str) -> Result<JoinToken, Failure> {
    let token: JoinToken = text.parse().map_err(Failure::bad_request)?;
    // A worker must not hold what opens the cluster's keys.
    match current(server, &token.id, &token.hash())?["data"]["sealed"].is_null() {
        true => Ok(token),
        false => {
            Err(refusal(403, "Forbidden", "this token is for a server: add --server, or use one from `evenkeel token`"))
        }
    }
}

pub(super) fn sealed(server: &Server, id: &str, hash: &str) -> Result<Vec<u8>, Failure> {
    let sealed = current(server, id, hash)?["data"]["sealed"].as_str().and_then(|text| STANDARD.decode(text).ok());
    sealed.ok_or_else(|| {
        refusal(403, "Forbidden", "this token is for a node, and can't join a server: use `evenkeel token --server`")
    })
}

fn current(server: &Server, id: &str, hash: &str) -> Result<Value, Failure> {
    let refused = |why: &str| refusal(401, "Unauthorized", &format!("{why}: `evenkeel token` prints a new one"));
    let record = server.object("secrets", NAMESPACE, &record_name(id))?;
    let record =
        record.filter(|it| it["type"] == TYPE && field(it, "sha256").is_some_and(|own| secret::same(&own, hash)));
    match record.and_then(|record| Some((expiry(&record)?, record))) {
        None => Err(refused("the token is wrong, was revoked, or expired long ago")),
        Some((end, _)) if end <= Timestamp::now() => {
            Err(refused(&format!("the token expired at {}", time::format(end))))
        }
        Some((_, record)) => Ok(record),
    }
}
