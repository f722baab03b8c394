//! Sending a blob: whole, in chunks, or by naming another repository that has it.

use std::fs::File;

use evenkeel_images::Digest;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, LOCATION, RANGE};
use http::{Method, StatusCode};
use tokio::io::{AsyncWriteExt, BufWriter};
use uuid::Uuid;

use crate::access::Right;
use crate::call::{Call, DIGEST, next_chunk, parameter};
use crate::fault::Fault;
use crate::storage::if_present;
use crate::target::{self, parse_digest};
use crate::{Body, Response, blobs};

const MAX_BYTES: u64 = 64 << 30;
const CHECK_ROOM_EVERY: u64 = 8 << 20;

pub(crate) async fn begin(call: &Call<'_>, body: Body) -> Result<Response, Fault> {
    call.shared.pruning.ask();
    if let (Some(digest), Some(from)) = (parameter(call.parts, "mount"), parameter(call.parts, "from")) {
        let digest = parse_digest(&digest)?;
        // Whatever keeps it from being mounted, the client is told only to send it.
        if mount(call, &digest, &from).await.unwrap_or(false) {
            return created(call, &digest);
        }
    }
    match parameter(call.parts, "digest").as_deref().map(parse_digest).transpose()? {
        Some(digest) => store(call, &digest, body).await.and_then(|()| created(call, &digest)),
        None => progress(call, StatusCode::ACCEPTED, open(call).await?, 0),
    }
}

/// What arrives of a request that breaks off stays in the upload, which the client can ask about and resume.
pub(crate) async fn go_on(call: &Call<'_>, id: Uuid, body: Body) -> Result<Response, Fault> {
    let path = call.shared.storage.upload(&call.repository, id);
    let file = if_present(File::options().append(true).open(&path))?.ok_or(Fault::UnknownUpload)?;
    if call.parts.method == Method::GET {
        return progress(call, StatusCode::NO_CONTENT, id, file.metadata()?.len());
    }
    file.try_lock().map_err(|_| Fault::Busy)?;
    // Another request may have made a blob of this very file since it was opened.
    let size = if_present(path.metadata())?.ok_or(Fault::UnknownUpload)?.len();
    if call.parts.method == Method::DELETE {
        std::fs::remove_file(path)?;
        return Ok(http::Response::builder().status(StatusCode::NO_CONTENT).body(Body::default())?);
    }
    if call.header(CONTENT_RANGE).is_some_and(|range| !continues(range, size, call.header(CONTENT_LENGTH))) {
        return progress(call, StatusCode::RANGE_NOT_SATISFIABLE, id, size);
    }
    if call.parts.method == Method::PATCH {
        return progress(call, StatusCode::ACCEPTED, id, append(call, &file, body).await?);
    }
    let digest = parse_digest(&parameter(call.parts, "digest").unwrap_or_default())?;
    append(call, &file, body).await?;
    finish(call, id, file, &digest).await.and_then(|()| created(call, &digest))
}

/// Whether a chunk begins where the upload ends, and is as long as its range says.
fn continues(range: &str, size: u64, length: Option<&str>) -> bool {
    let mut numbers = range.trim_start_matches("bytes ").split(['-', '/']).map(|it| it.parse::<u64>().ok());
    let (start, last, length) =
        (numbers.next().flatten(), numbers.next().flatten(), length.and_then(|it| it.parse::<u64>().ok()));
    start == Some(size) && length.filter(|it| *it > 0).is_none_or(|it| size.checked_add(it - 1) == last)
}

/// Stores a blob that comes in one piece.
pub(crate) async fn store(call: &Call<'_>, digest: &Digest, body: Body) -> Result<(), Fault> {
    let id = open(call).await?;
    let path = call.shared.storage.upload(&call.repository, id);
    let file = File::options().append(true).open(&path)?;
    file.try_lock().map_err(|_| Fault::Busy)?;
    match append(call, &file, body).await {
        Ok(_) => finish(call, id, file, digest).await,
        Err(fault) => std::fs::remove_file(path).map_err(Fault::from).and(Err(fault)),
    }
}

async fn mount(call: &Call<'_>, digest: &Digest, from: &str) -> Result<bool, Fault> {
    let other = Call::open(call.shared, call.caller, call.parts, target::repository(from)?, Right::Pull).await?;
    if blobs::hold(&other, digest).await?.is_none() {
        return Ok(false);
    }
    let (repository, digest) = (call.repository.clone(), digest.clone());
    call.shared.storage.work(move |storage| Ok(storage.link(&repository, &digest)?.is_some())).await
}

async fn open(call: &Call<'_>) -> Result<Uuid, Fault> {
    let repository = call.repository.clone();
    call.shared.storage.work(move |storage| storage.begin_upload(&repository)).await
}

/// Returns the upload's new size.
async fn append(call: &Call<'_>, file: &File, mut body: Body) -> Result<u64, Fault> {
    let mut size = file.metadata()?.len();
    // The copy shares the lock, which so outlasts a write that is still under way when the request is dropped.
    let mut out = BufWriter::with_capacity(256 << 10, tokio::fs::File::from_std(file.try_clone()?));
    let receiving = async {
        while let Some(chunk) = next_chunk(&mut body).await? {
            let grown = size + chunk.len() as u64;
            if grown > MAX_BYTES {
                return Err(Fault::TooLarge(MAX_BYTES));
            } else if grown / CHECK_ROOM_EVERY != size / CHECK_ROOM_EVERY {
                call.shared.storage.check_room()?;
            }
            out.write_all(&chunk).await?;
            size = grown;
        }
        Ok(size)
    };
    let received = receiving.await;
    out.flush().await?;
    received
}

async fn finish(call: &Call<'_>, id: Uuid, locked: File, digest: &Digest) -> Result<(), Fault> {
    let (repository, digest) = (call.repository.clone(), digest.clone());
    call.shared
        .storage
        .work(move |storage| storage.finish_upload(&repository, id, &digest).map(|()| drop(locked)))
        .await
}

fn progress(call: &Call<'_>, status: StatusCode, id: Uuid, size: u64) -> Result<Response, Fault> {
    let head = http::Response::builder().status(status).header(LOCATION, call.path(format_args!("blobs/uploads/{id}")));
    let head = head.header(RANGE, format!("0-{}", size.saturating_sub(1))).header("docker-upload-uuid", id.to_string());
    Ok(head.body(Body::default())?)
}

fn created(call: &Call<'_>, digest: &Digest) -> Result<Response, Fault> {
    let head = http::Response::builder().status(StatusCode::CREATED).header(DIGEST, digest.to_string());
    Ok(head.header(LOCATION, call.path(format_args!("blobs/{digest}"))).body(Body::default())?)
}
