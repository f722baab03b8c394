//! What the router reads in a message's headers, and what it changes there.

use std::borrow::Cow;
use std::net::IpAddr;

use evenkeel_kinds::openshift::route::settings::Forwarded;
use http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, EXPECT, FORWARDED, HOST, SET_COOKIE, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Version};

use crate::fault::Fault;
use crate::routing::{Edits, Site};

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const PROTOCOL: HeaderName = HeaderName::from_static("x-forwarded-proto");
const VERSION: HeaderName = HeaderName::from_static("x-forwarded-proto-version");

/// What the forwarded headers say of a connection.
pub(super) struct Origin {
    client: HeaderValue,
    port: HeaderValue,
    scheme: &'static str,
}

impl Origin {
    pub(super) fn new(client: IpAddr, port: u16, is_secure: bool) -> Self {
        let client = HeaderValue::try_from(client.to_string()).unwrap_or(HeaderValue::from_static("unknown"));
        Self { client, port: port.into(), scheme: if is_secure { "https" } else { "http" } }
    }

    pub(super) fn tell(&self, head: &mut Parts, authority: &HeaderValue, policy: Forwarded) {
        let (host, headers) = (authority.as_bytes(), &mut head.headers);
        let quote: &[u8] = if host.contains(&b':') { b"\"" } else { b"" };
        let all = [b"for=", self.client.as_bytes(), b";host=", quote, host, quote, b";proto=", self.scheme.as_bytes()];
        let all = HeaderValue::try_from(all.concat()).ok();
        let version = (head.version == Version::HTTP_2).then(|| HeaderValue::from_static("h2"));
        let mut put = |name: HeaderName, value: Option<HeaderValue>| match (policy, value) {
            (Forwarded::Append, Some(value)) => _ = headers.append(name, value),
            (Forwarded::Replace, Some(value)) => _ = headers.insert(name, value),
            (Forwarded::Replace, None) => _ = headers.remove(name),
            (Forwarded::IfNone, Some(value)) => _ = headers.entry(name).or_insert(value),
            _ => {}
        };
        put(FOR, Some(self.client.clone()));
        put(FORWARDED_HOST, Some(authority.clone()));
        put(PORT, Some(self.port.clone()));
        put(PROTOCOL, Some(HeaderValue::from_static(self.scheme)));
        put(VERSION, version);
        put(FORWARDED, all);
    }
}

/// The host and port that a request is for. The pod is told the same, whatever else the request says.
pub(super) fn authority(head: &Parts) -> Result<HeaderValue, Fault> {
    let mut hosts = head.headers.get_all(HOST).iter();
    let found = match (head.uri.authority(), hosts.next(), hosts.next()) {
        (Some(authority), _, None) => HeaderValue::from_str(authority.as_str()).ok(),
        (None, host, None) => host.cloned(),
        _ => None,
    };
    found.ok_or(Fault::BadHost)
}

/// As the table has it.
pub(super) fn host(authority: &HeaderValue) -> Result<Cow<'_, str>, Fault> {
    let text = authority.to_str().map_err(|_| Fault::BadHost)?;
    let (host, port) = text.split_once(':').unwrap_or((text, ""));
    let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'));
    if !is_name || host.is_empty() || host.starts_with('.') || !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Fault::BadHost);
    }
    let host = host.strip_suffix('.').unwrap_or(host);
    Ok(if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() })
}

fn items(headers: &HeaderMap, name: HeaderName, separator: u8) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(move |value| value.as_bytes().split(move |byte| *byte == separator)).map(<[u8]>::trim_ascii)
}

pub(super) fn cookie(headers: &HeaderMap, name: &str) -> Option<Vec<u8>> {
    items(headers, COOKIE, b';').find_map(|pair| Some(pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec()))
}

pub(super) fn is_grpc(head: &Parts) -> bool {
    let sort = || head.headers.get(CONTENT_TYPE)?.as_bytes().strip_prefix(b"application/grpc");
    head.version == Version::HTTP_2 && sort().is_some_and(|rest| !rest.starts_with(b"-"))
}

/// Removes the headers that concern only one connection. Chunks are framed anew, by whichever protocol follows.
pub(super) fn end_hop(headers: &mut HeaderMap) {
    let is_own =
        |name: &HeaderName| matches!(name.as_str(), "connection" | "keep-alive" | "proxy-connection" | "upgrade");
    if headers.keys().any(is_own) {
        let named = items(headers, CONNECTION, b',').filter_map(|name| HeaderName::from_bytes(name).ok());
        let named = named.filter(|name| ![CONTENT_LENGTH, TRANSFER_ENCODING, TE].contains(name));
        for name in Vec::from_iter(named.chain(headers.keys().filter(|name| is_own(name)).cloned())) {
            headers.remove(name);
        }
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
}

/// The protocol that a request asks to switch to. Never `h2c`, whose later requests the router would not see.
pub(super) fn upgrade(head: &Parts) -> Option<HeaderValue> {
    let wanted = head.headers.get(UPGRADE).filter(|_| head.version == Version::HTTP_11)?;
    let is_asked = items(&head.headers, CONNECTION, b',').any(|it| it.eq_ignore_ascii_case(b"upgrade"));
    let is_h2c = items(&head.headers, UPGRADE, b',').any(|it| it.eq_ignore_ascii_case(b"h2c"));
    (is_asked && !is_h2c).then(|| wanted.clone())
}

pub(super) fn switch_to(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
}

pub(super) fn clean_request(head: &mut Parts) {
    let headers = &mut head.headers;
    end_hop(headers);
    // hyper answers the first itself. CGI programs would take the second for the address of a proxy to use.
    headers.remove(EXPECT);
    headers.remove("proxy");
    if headers.contains_key(TE) {
        let takes_trailers = items(headers, TE, b',').any(|it| it.eq_ignore_ascii_case(b"trailers"));
        headers.remove(TE);
        headers.extend(takes_trailers.then(|| (TE, HeaderValue::from_static("trailers"))));
    }
    // HTTP/2 may split them, and HTTP/1 may not.
    if head.version == Version::HTTP_2 && headers.get_all(COOKIE).iter().nth(1).is_some() {
        let joined = Vec::from_iter(items(headers, COOKIE, b';')).join(&b"; "[..]);
        if let Ok(joined) = HeaderValue::try_from(joined) {
            headers.insert(COOKIE, joined);
        }
    }
}

pub(super) fn edit(headers: &mut HeaderMap, edits: &Edits) {
    for (name, value) in edits {
        match value {
            Some(value) => headers.insert(name, value.clone()),
            None => headers.remove(name),
        };
    }
}

/// Tells the client which pod to come back to, and shared caches not to hand that on.
pub(super) fn stick(headers: &mut HeaderMap, site: &Site, token: &str) {
    let cookie = site.cookie.as_ref().map(|it| [&it.name, "=", token, "; ", &it.attributes].concat());
    if let Some(Ok(cookie)) = cookie.map(HeaderValue::try_from) {
        headers.append(SET_COOKIE, cookie);
        headers.append(CACHE_CONTROL, HeaderValue::from_static("private"));
    }
}
