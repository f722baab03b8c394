//! Passes an authorized request on to another server, saying who made it.

use http::header::LOCATION;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use super::Remote;
use crate::access::User;
use crate::failure::Failure;
use crate::http::{Body, Query, Response, relay};
use crate::outbound::{self, Destination};
use crate::server::{FrontProxy, Server};
use crate::write;

const USER_HEADER: &str = "X-Remote-User";
const UID_HEADER: &str = "X-Remote-Uid";
const GROUP_HEADER: &str = "X-Remote-Group";
const EXTRA_PREFIX: &str = "X-Remote-Extra-";

/// What a header's name can't hold.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The ConfigMap from which other servers learn how to tell who is asking, with the name of its collection.
pub(crate) fn trust(server: &Server) -> (&'static str, Value) {
    let (proxy, list) = (&server.config.front_proxy, |item: &str| json!([item]).to_string());
    let data = json!({
        "client-ca-file": proxy.user_authorities,
        "requestheader-client-ca-file": proxy.authority,
        "requestheader-allowed-names": list(FrontProxy::USER),
        "requestheader-username-headers": list(USER_HEADER),
        "requestheader-uid-headers": list(UID_HEADER),
        "requestheader-group-headers": list(GROUP_HEADER),
        "requestheader-extra-headers-prefix": list(EXTRA_PREFIX),
    });
    let metadata = json!({"namespace": "kube-system", "name": "extension-apiserver-authentication"});
    ("configmaps", json!({"metadata": metadata, "data": data}))
}

pub(crate) async fn forward(
    server: &Server,
    remote: &Remote,
    user: &User,
    mut parts: Parts,
    body: Body,
) -> Result<Response, Failure> {
    let unavailable = |why: &dyn std::fmt::Display| {
        let (group, version) = (&remote.spec["group"], &remote.spec["version"]);
        let name = [version, group].map(|it| it.as_str().unwrap_or_default()).join(".");
        Failure::Unavailable(format!("the server of the APIService {name} is unavailable: {why}"))
    };
    if let Some(fault) = &remote.health.read().fault {
        return Err(unavailable(fault));
    }
    // The other server might resolve these, and so serve a path that was never authorized.
    let path = parts.uri.path();
    if percent_decode_str(path).decode_utf8_lossy().split('/').any(|segment| segment == "..") {
        return Err(Failure::bad_request("a path may not have the segment \"..\""));
    }
    let (client, is_watch) =
        (parts.extensions.remove(), Query::parse(parts.uri.query().unwrap_or_default()).flag("watch"));
    // The body is held whole, so that it can be offered to another endpoint.
    let request =
        http::Request::builder().method(parts.method).uri(parts.uri.path_and_query().map_or("/", |it| it.as_str()));
    let mut request = request.body(write::read_bytes(body).await?.into()).map_err(Failure::bad_request)?;
    *request.headers_mut() = relay::without_credentials(&parts.headers);
    speak_for(user, request.headers_mut()).map_err(Failure::bad_request)?;
    let answer = outbound::send(server, &Destination::of_api_service(&remote.spec), request).await;
    let answer = answer.map_err(|cause| unavailable(&cause))?;
    // A client would follow it, with its credentials. OpenAPI redirects to another query only.
    let leads_away = |to: &HeaderValue| to.to_str().unwrap_or_default().split('?').next() != Some(path);
    if answer.status().is_redirection() && answer.headers().get_all(LOCATION).iter().any(leads_away) {
        return Err(unavailable(&"it answered with a redirect, which isn't passed on"));
    }
    // Its client can resume a watch, and nothing else.
    let end = if is_watch { &server.stopping } else { &server.cutting };
    Ok(relay::until(end, relay::answer(server, client, answer)))
}

pub(super) fn speak_for(user: &User, headers: &mut HeaderMap) -> Result<(), http::Error> {
    let own = [(USER_HEADER, &user.name), (UID_HEADER, &user.uid)].into_iter().filter(|(_, value)| !value.is_empty());
    let plain =
        own.chain(user.groups.iter().map(|group| (GROUP_HEADER, group))).map(|(name, it)| (name.to_owned(), it));
    let extra = user.extra.iter().flat_map(|(key, values)| {
        values.iter().map(move |value| (format!("{EXTRA_PREFIX}{}", utf8_percent_encode(key, ESCAPED)), value))
    });
    for (name, value) in plain.chain(extra) {
        headers.try_append(HeaderName::try_from(name)?, HeaderValue::from_bytes(value.as_bytes())?)?;
    }
    Ok(())
}
