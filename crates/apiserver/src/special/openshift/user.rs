//! What is a user's own: `users/~`, and their access tokens.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::oauth::ACCESS_TOKENS;
use evenkeel_kinds::openshift::user::USERS;
use http::StatusCode;
use serde_json::json;

use crate::access::Verb;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::{self, View};
use crate::write;

/// Service accounts and the holders of certificates have no stored User, and are shown as if they had.
pub(super) fn me(call: &Call) -> Result<Response, Failure> {
    let (resource, name) = (&call.resource, &call.user.name);
    let unstored = || json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}});
    let mut user = call.server.object(USERS, "", name)?.unwrap_or_else(unstored);
    user.set("groups", call.user.groups.clone());
    View::negotiate(call, resource.clone())?.respond_with_object(StatusCode::OK, user)
}

/// Gets or deletes one. Another user's seems not to exist.
pub(super) async fn own_token(call: &Call, verb: Verb, body: Body) -> Result<Response, Failure> {
    let token = call.server.summary(ACCESS_TOKENS, "", &call.name);
    if token.is_none_or(|token| token.selectable("userName") != Some(call.user.name.as_str())) {
        return Err(Failure::NotFound(call.subject(&call.name)));
    }
    if verb == Verb::Get { read::get(call).await } else { write::delete(call, body).await }
}
