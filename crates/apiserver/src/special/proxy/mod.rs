//! `proxy` of pods, Services and nodes: an HTTP request to the object's own address, without the client's credentials.

mod aim;
mod links;
mod path;

use std::sync::Arc;

use http::header::{ACCEPT, ACCEPT_ENCODING, LOCATION, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use serde_json::json;

use self::aim::Aim;
use super::node;
use crate::access::{self, Action, Verb};
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Request, Response, relay, respond};
use crate::{admission, outbound};

pub(crate) async fn answer(call: &Call, mut parts: Parts, body: Body) -> Result<Response, Failure> {
    let (prefix, below) = path::split(parts.uri.path(), !call.namespace.is_empty());
    let query = parts.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    admission::validate_connection(call, if below.is_empty() { json!({}) } else { json!({"path": below}) }).await?;
    let aim = Aim::of(call)?;
    let upgrades = call.headers.contains_key(UPGRADE);
    // Relative links in the page would miss the prefix.
    if below.is_empty() && !upgrades && [Method::GET, Method::HEAD].contains(&parts.method) {
        let mut moved = respond::bytes(StatusCode::MOVED_PERMANENTLY, respond::TEXT, "");
        moved.headers_mut().insert(LOCATION, header(format!("{prefix}/{query}"))?);
        return Ok(moved);
    }
    let below = if below.is_empty() { "/" } else { below };
    let mut request = Request::new(body);
    (*request.method_mut(), *request.headers_mut()) = (parts.method.clone(), relay::without_credentials(&call.headers));
    *request.uri_mut() = format!("{below}{query}").parse().map_err(Failure::bad_request)?;
    request.headers_mut().insert("x-forwarded-uri", header(format!("{prefix}{below}"))?);
    // The links of a compressed page couldn't be rewritten.
    if call.header(ACCEPT).contains(links::HTML) {
        request.headers_mut().remove(ACCEPT_ENCODING);
    }

    let (address, mut answer) = match aim {
        Aim::Node { name, address } => {
            // A stream on a node's port enters containers, which the right to read must not allow.
            if upgrades {
                access::require(
                    &call.server,
                    &call.user,
                    &Action { subresource: "proxy", ..call.action(Verb::Create) },
                )?;
            }
            (address, node::send(&call.server, name, request).await?)
        }
        Aim::Other { address, secure } => {
            let tls = secure.then(outbound::trusting_anybody).transpose().map_err(Failure::internal)?;
            let answer = outbound::send_to(address, tls.map(|tls| (Arc::new(tls), address.ip().into())), request).await;
            (address, answer.map_err(|cause| Failure::Unavailable(format!("error trying to reach service: {cause}")))?)
        }
    };
    if let Some(location) = answer.headers_mut().remove(LOCATION) {
        match location.to_str().ok().and_then(|location| path::resolve(below, location, address)) {
            Some(place) => _ = answer.headers_mut().insert(LOCATION, header(path::with_prefix(prefix, &place))?),
            // A client would follow it, with its credentials.
            None if answer.status().is_redirection() => {
                let why = format!("{address} redirected to {location:?}, which is not its own and isn't passed on");
                return Err(Failure::Unavailable(why));
            }
            None => {}
        }
    }
    Ok(links::rewrite(relay::answer(&call.server, parts.extensions.remove(), answer), prefix, address))
}

fn header(text: String) -> Result<HeaderValue, Failure> {
    text.try_into().map_err(Failure::bad_request)
}
