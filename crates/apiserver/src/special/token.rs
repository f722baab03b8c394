//! `serviceaccounts/token`: issuing a token.

use evenkeel_kinds::core::pod::admission::TOKEN_SECONDS;
use evenkeel_kinds::json::Json;
use evenkeel_schema::time;
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::access::token;
use crate::admission::node_restriction;
use crate::call::Call;
use crate::failure::{Failure, Subject};
use crate::http::{Body, Response};
use crate::read::View;

const REPLACED: &str = "its UID is not the one asked for: it was deleted and made again";
const EXTENDED_LIFE: SignedDuration = SignedDuration::from_hours(365 * 24);

pub(crate) async fn create(call: &Call, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.body_kind())?;
    let (mut request, options) = super::read_request(call, body).await?;
    let account = call.object().await?;
    if request["metadata"].get("uid").is_some_and(|uid| *uid != account["metadata"]["uid"]) {
        return Err(Failure::Conflict(call.subject(&call.name), REPLACED.into()));
    }
    node_restriction::check_token(call, &request)?;
    let (now, spec) = (Timestamp::now(), &mut request["spec"]);
    spec.default_to("audiences", json!([token::ISSUER]));
    let bound = Some(&spec["boundObjectRef"])
        .filter(|it| !it.is_null())
        .map(|reference| bound_objects(call, reference))
        .transpose()?;
    let expires =
        now.checked_add(SignedDuration::from_secs(spec["expirationSeconds"].int())).map_err(Failure::bad_request)?;
    // Many programs read their pod's token only once. It is renewed on time, but goes on working while the pod lives.
    let automatic = spec["boundObjectRef"]["kind"] == "Pod"
        && spec["expirationSeconds"] == TOKEN_SECONDS
        && spec["audiences"] == json!([token::ISSUER]);
    let valid_until = if automatic { now.checked_add(EXTENDED_LIFE).unwrap_or(expires) } else { expires };
    let token = token::issue(&call.server, &account, &bound.unwrap_or_default(), &spec["audiences"], valid_until)?;
    let token = if options.dry_run { String::new() } else { token };
    request["metadata"].copy_from(&account["metadata"], "uid");
    request["metadata"].set("creationTimestamp", time::format(now));
    request.set("status", json!({"token": token, "expirationTimestamp": time::format(expires)}));
    view.respond_with_object(StatusCode::CREATED, request)
}

/// What the token's claims will name, each with its metadata.
fn bound_objects(call: &Call, reference: &Value) -> Result<Vec<(&'static str, Value)>, Failure> {
    let (claim, collection, namespace) = match (reference["apiVersion"].text(), reference["kind"].text()) {
        ("v1", "Pod") => ("pod", "pods", call.namespace.as_str()),
        ("v1", "Secret") => ("secret", "secrets", call.namespace.as_str()),
        ("v1", "Node") => ("node", "nodes", ""),
        _ => return Err(Failure::bad_request("a token can be bound only to a v1 Pod, Secret or Node")),
    };
    let subject = Subject::core(collection, reference["name"].text());
    let Some(mut object) = call.server.object(collection, namespace, &subject.name)? else {
        return Err(Failure::NotFound(subject));
    };
    if reference.get("uid").is_some_and(|uid| *uid != object["metadata"]["uid"]) {
        return Err(Failure::Conflict(subject, REPLACED.into()));
    }
    let mut bound = vec![(claim, object.unset("metadata"))];
    if claim == "pod" {
        if object["spec"]["serviceAccountName"] != call.name {
            return Err(Failure::BadRequest(format!("{subject} doesn't run as the service account {:?}", call.name)));
        }
        let node = call.server.object("nodes", "", object["spec"]["nodeName"].text())?;
        bound.extend(node.map(|mut node| ("node", node.unset("metadata"))));
    }
    Ok(bound)
}
