//! Responses, and the headers that confine them.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use maud::Markup;

use crate::{Body, Response};

pub(crate) const TEXT: &str = "text/plain; charset=utf-8";

const CONFINEMENT: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    // An application's Route is of the same site, so what goes by sites doesn't keep it out.
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("origin-agent-cluster", "?1"),
    ("cache-control", "no-store"),
];

pub(crate) fn body(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(Into::into).boxed_unsync()
}

pub(crate) fn with(status: StatusCode, format: &'static str, content: Body) -> Response {
    let mut response = Response::new(content);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(format));
    response
}

pub(crate) fn html(status: StatusCode, document: Markup) -> Response {
    with(status, "text/html; charset=utf-8", body(document.into_string()))
}

pub(crate) fn redirect(path: &str) -> Response {
    let mut response = with(StatusCode::SEE_OTHER, TEXT, Body::default());
    response.headers_mut().insert(LOCATION, HeaderValue::try_from(path).unwrap_or(HeaderValue::from_static("/")));
    response
}

pub(crate) fn for_good(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("max-age=31536000, immutable"));
    response
}

/// Adds what a response hasn't decided for itself.
pub(crate) fn confine(mut response: Response) -> Response {
    for (name, value) in CONFINEMENT {
        response.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}
