//! Making responses.

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WARNING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use http_body_util::{Full, StreamBody};
use hyper::body::Frame;
use serde_json::Value;

use super::{Body, Response, boxed};
use crate::failure::Failure;

pub(crate) const JSON: &str = "application/json";
pub(crate) const TEXT: &str = "text/plain; charset=utf-8";

const MAX_WARNINGS: usize = 32;
/// Warnings that are longer than this together are each cut short.
const MAX_UNCUT_BYTES: usize = 4 << 10;
const MAX_WARNING_CHARS: usize = 256;

pub(crate) fn with_body(code: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    for (name, value) in
        [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache, private"), (X_CONTENT_TYPE_OPTIONS, "nosniff")]
    {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub(crate) fn bytes(code: StatusCode, content_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    with_body(code, content_type, boxed(Full::new(bytes.into())))
}

pub(crate) fn json(code: StatusCode, value: &Value) -> Response {
    bytes(code, JSON, format!("{value}\n"))
}

/// A body that is made as the client reads it. A failure cuts the response short.
pub(crate) fn stream(
    content_type: &'static str,
    chunks: impl Stream<Item = Result<Vec<u8>, Failure>> + Send + 'static,
) -> Response {
    let frames = chunks.map(|chunk| chunk.map(|chunk| Frame::data(Bytes::from(chunk))));
    with_body(StatusCode::OK, content_type, boxed(StreamBody::new(frames)))
}

pub(crate) fn failure(failure: &Failure) -> Response {
    if matches!(failure, Failure::Internal(_)) {
        tracing::error!("{failure}");
    }
    let status = failure.status();
    let mut response = json(failure.code(), &status);
    if let Some(seconds) = status["details"]["retryAfterSeconds"].as_u64() {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

/// Warnings quote what users wrote, so they are escaped and cut to fit a header.
pub(crate) fn add_warnings(response: &mut Response, warnings: &[String]) {
    let mut sent = Vec::new();
    let fit = warnings.iter().map(String::len).sum::<usize>() <= MAX_UNCUT_BYTES;
    for warning in warnings.iter().take(MAX_WARNINGS) {
        let printable = warning.chars().map(|c| if c.is_ascii_graphic() { c } else { ' ' });
        let text: String = printable.take(if fit { MAX_UNCUT_BYTES } else { MAX_WARNING_CHARS }).collect();
        if let Ok(value) = HeaderValue::try_from(format!("299 - {text:?}"))
            && !sent.contains(&value)
        {
            sent.push(value.clone());
            response.headers_mut().append(WARNING, value);
        }
    }
}
