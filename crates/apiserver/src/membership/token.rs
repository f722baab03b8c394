//! The record of a join token: a Secret that holds its hash and its end. Deleting that revokes it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_kinds::json::Json;
use evenkeel_pki::JoinToken;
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

pub fn record(token: &JoinToken, expires: Timestamp) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "type": TYPE,
        "metadata": {"name": record_name(&token.id)},
        "stringData": {"sha256": token.hash(), "expires": time::format(expires)},
    })
}

pub fn expiry(record: &Value) -> Option<Timestamp> {
    time::parse(&field(record, "expires")?)
}

fn field(record: &Value, name: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(record["data"][name].text()).ok()?).ok()
}

pub(super) fn check(server: &Server, text: &str) -> Result<JoinToken, Failure> {
    let refused = |why: &str| refusal(401, "Unauthorized", &format!("{why}: `evenkeel token` prints a new one"));
    let token: JoinToken = text.parse().map_err(Failure::bad_request)?;
    let record = server.object("secrets", NAMESPACE, &record_name(&token.id))?;
    // Hashes are compared, so the time that this takes tells nothing of the secret.
    let record = record.filter(|it| it["type"] == TYPE && field(it, "sha256") == Some(token.hash()));
    match record.as_ref().and_then(expiry) {
        None => Err(refused("the token is wrong, was revoked, or expired long ago")),
        Some(end) if end <= Timestamp::now() => Err(refused(&format!("the token expired at {}", time::format(end)))),
        Some(_) => Ok(token),
    }
}
