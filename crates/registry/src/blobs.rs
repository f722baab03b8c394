//! Reading a blob.

use std::io::SeekFrom;
use std::ops::Range;

use bytes::Bytes;
use evenkeel_images::Digest;
use futures::{Stream, TryStreamExt};
use http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE};
use http::{Method, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use crate::call::{Call, DIGEST};
use crate::fault::Fault;
use crate::origin::{self, Origin};
use crate::storage::if_present;
use crate::{Body, Response, replicas};

pub(crate) const CHUNK_BYTES: usize = 128 << 10;

pub(crate) async fn get(call: &Call<'_>, digest: &Digest) -> Result<Response, Fault> {
    let head =
        http::Response::builder().header(CONTENT_TYPE, "application/octet-stream").header(DIGEST, digest.to_string());
    // This is how a push asks what it may leave out. So what isn't here counts as absent, and what is stays a while.
    if call.parts.method == Method::HEAD {
        let size = hold(call, digest).await?.ok_or(Fault::UnknownBlob)?;
        return Ok(head.header(CONTENT_LENGTH, size).body(Body::default())?);
    }
    if let Origin::Elsewhere(remote) = origin::locate(call, digest).await?.ok_or(Fault::UnknownBlob)? {
        let download = remote.ask(call, |source| async move { source.blob(digest).await }).await?;
        return Ok(head.body(streamed(download.into_stream()))?);
    }
    replicas::ensure(call.shared, digest).await;
    let mut file =
        if_present(tokio::fs::File::open(call.shared.storage.blob(digest)).await)?.ok_or(Fault::UnknownBlob)?;
    let size = file.metadata().await?.len();
    let (head, part) = match call.header(RANGE).and_then(|header| range(header, size)) {
        None => (head, 0..size),
        Some(part) if part.is_empty() => return Err(Fault::Range(size)),
        Some(part) => {
            let told = format!("bytes {}-{}/{size}", part.start, part.end - 1);
            (head.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, told), part)
        }
    };
    file.seek(SeekFrom::Start(part.start)).await?;
    let length = part.end - part.start;
    let body = streamed(ReaderStream::with_capacity(file.take(length), CHUNK_BYTES));
    Ok(head.header(ACCEPT_RANGES, "bytes").header(CONTENT_LENGTH, length).body(body)?)
}

/// The size of a blob that the repository has here, which is then kept as if it had just been pushed.
pub(crate) async fn hold(call: &Call<'_>, digest: &Digest) -> Result<Option<u64>, Fault> {
    if !call.shared.storage.blob(digest).exists() || !matches!(origin::locate(call, digest).await?, Some(Origin::Here))
    {
        return Ok(None);
    }
    let (repository, digest) = (call.repository.clone(), digest.clone());
    call.shared.storage.work(move |storage| Ok(storage.link(&repository, &digest)?)).await
}

pub(crate) fn streamed<E: std::error::Error + Send + Sync + 'static>(
    chunks: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
) -> Body {
    Body::new(StreamBody::new(chunks.map_ok(Frame::data).map_err(Into::into)))
}

/// `None` for a header that isn't one range of bytes, which gets the whole.
fn range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", last) => size.saturating_sub(last.parse().ok()?)..size,
        (start, "") => start.parse().ok()?..size,
        (start, end) => start.parse().ok()?..end.parse::<u64>().ok()?.saturating_add(1).min(size),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges() {
        let cases = [
            ("bytes=2-4", Some(2..5)),
            ("bytes=2-", Some(2..10)),
            ("bytes=-3", Some(7..10)),
            ("bytes=2-99", Some(2..10)),
        ];
        for (header, expected) in cases.into_iter().chain([("bytes=1-2,4-5", None), ("lines=1-2", None)]) {
            assert_eq!(range(header, 10), expected, "{header}");
        }
    }
}
