//! Compressing large answers.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, VARY};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame};

use super::{Body, BoxError, Response, accepted, boxed};

/// Below this, compressing costs more time than it saves.
const WORTHWHILE_BYTES: usize = 128 << 10;

pub(crate) fn is_accepted(headers: &HeaderMap) -> bool {
    match headers.get(ACCEPT_ENCODING).and_then(|value| value.to_str().ok()) {
        None => false,
        Some("gzip") => true,
        Some(codings) => accepted(codings)
            .iter()
            .any(|it| it.essence() == "gzip" && it.parameter("q").is_none_or(|q| q.parse() != Ok(0.0))),
    }
}

pub(crate) fn mark(response: &mut Response) {
    let headers = response.headers_mut();
    headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    headers.remove(CONTENT_LENGTH);
}

/// A body of unknown length counts as large if that much of it is ready at once. So nothing is ever held back.
pub(crate) fn if_large(response: Response) -> Response {
    let is_small = response.body().size_hint().upper().is_some_and(|bytes| bytes < WORTHWHILE_BYTES as u64);
    if is_small || response.headers().contains_key(CONTENT_ENCODING) {
        return response;
    }
    let (head, body) = response.into_parts();
    let (mut rest, mut start, mut bytes) = (body.into_data_stream().fuse(), Vec::new(), 0);
    while bytes < WORTHWHILE_BYTES
        && let Some(Some(piece)) = rest.next().now_or_never()
    {
        bytes += piece.as_ref().map_or(WORTHWHILE_BYTES, Bytes::len);
        start.push(piece);
    }
    if let ([Ok(whole)], true) = (&start[..], rest.is_done()) {
        return Response::from_parts(head, boxed(Full::new(whole.clone())));
    }
    let pieces = stream::iter(start).chain(rest);
    if bytes < WORTHWHILE_BYTES {
        return Response::from_parts(head, boxed(StreamBody::new(pieces.map_ok(Frame::data))));
    }
    let mut response = Response::from_parts(head, compress(pieces.boxed()));
    mark(&mut response);
    response
}

fn compress(pieces: stream::BoxStream<'static, Result<Bytes, BoxError>>) -> Body {
    let start = Some((pieces, GzEncoder::new(Vec::new(), Compression::fast())));
    let frames = stream::try_unfold(start, async |state| {
        let Some((mut pieces, mut encoder)) = state else { return Ok::<_, BoxError>(None) };
        let Some(piece) = pieces.try_next().await? else {
            return Ok(Some((Frame::data(Bytes::from(encoder.finish()?)), None)));
        };
        encoder.write_all(&piece)?;
        encoder.flush()?;
        Ok(Some((Frame::data(std::mem::take(encoder.get_mut()).into()), Some((pieces, encoder)))))
    });
    boxed(StreamBody::new(frames))
}
