//! Reading a manifest, and the push of one, which makes an Image and moves a tag.

use std::collections::HashSet;
use std::time::Duration;

use evenkeel_door::Place;
use evenkeel_images::{Digest, Listing, PRIVATE};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::{describe, registry, stream};
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LOCATION};
use serde_json::json;

use crate::access::Right;
use crate::call::{Call, DIGEST, next_chunk, whole};
use crate::fault::Fault;
use crate::origin::{self, Origin};
use crate::target::{Version, parse_digest};
use crate::{Body, Response, blobs, uploads};

pub(crate) const MAX_BYTES: u64 = 4 << 20;
const UPLOAD_TIME: Duration = Duration::from_secs(120);
/// The blobs and manifests below one manifest or index.
const MAX_PARTS: usize = 10_000;

pub(crate) async fn get(call: &Call<'_>, version: &Version) -> Result<Response, Fault> {
    let (digest, origin) = match version {
        Version::Digest(digest) => (digest.clone(), origin::locate(call, digest).await?),
        Version::Tag(tag) => {
            let stream = call.stream().await?.ok_or(Fault::UnknownManifest)?;
            let event = stream::latest(&stream, tag).filter(|it| !it["image"].is_blank());
            let event = event.ok_or(Fault::UnknownManifest)?;
            (parse_digest(event["image"].text())?, Origin::of(&stream, tag, event))
        }
    };
    let (digest, origin, tag) = (&digest, origin.ok_or(Fault::UnknownManifest)?, format!("\"{digest}\""));
    let head = http::Response::builder().header(PRIVATE, &call.repository.project_uid);
    let head = head.header(DIGEST, digest.to_string()).header(ETAG, &tag);
    // This is how a node asks whether a pod may use an image that it has, which mustn't depend on the image's origin.
    if call.header(IF_NONE_MATCH) == Some(&tag) {
        return Ok(head.status(StatusCode::NOT_MODIFIED).body(Body::default())?);
    }
    let listing = match origin {
        Origin::Here => {
            crate::replicas::ensure(call.shared, digest).await;
            stored(call, digest).await?.ok_or(Fault::UnknownManifest)?
        }
        Origin::Elsewhere(remote) => remote.ask(call, |source| async move { source.listing(digest).await }).await?,
    };
    let head = head.header(CONTENT_TYPE, listing.media_type);
    Ok(head.header(CONTENT_LENGTH, listing.bytes.len()).body(whole(listing.bytes))?)
}

pub(crate) async fn put(call: &Call<'_>, version: &Version, body: Body) -> Result<Response, Fault> {
    call.shared.pruning.ask();
    let expected = if let Version::Digest(digest) = version { Some(digest) } else { None };
    let _charge = call.parts.extensions.get::<Place>().map(|place| place.charge(most_bytes(&body)));
    let bytes = tokio::time::timeout(UPLOAD_TIME, read(body)).await;
    let bytes = bytes.map_err(|_| Fault::Broken("the manifest took too long to arrive".into()))??;
    let listing = Listing::parse(bytes, expected).map_err(|error| match error {
        evenkeel_images::Error::DigestMismatch { expected, actual } => Fault::WrongDigest { expected, actual },
        other => Fault::Manifest(other.to_string()),
    })?;
    let mut parts = hold_parts(call, &listing).await?;
    ensure_stream(call).await?;
    let (key, digest) = (&call.repository.key, &listing.digest);
    uploads::store(call, digest, whole(listing.bytes.clone())).await?;
    parts.push(digest.clone());
    crate::replicas::spread(call.shared, parts).await?;
    let configuration = match listing.config.as_ref() {
        Some(config) => document(call, &config.digest).await?.unwrap_or_default(),
        None => Vec::new(),
    };
    let image =
        describe(&format!("{}/{key}@{digest}", registry::NAME), &listing.media_type, &listing.bytes, &configuration);
    match version {
        Version::Tag(tag) => {
            let mapping = json!({"metadata": {"name": key.name}, "tag": tag, "image": image});
            call.shared.api("ImageStreamMapping").create(&key.namespace, &mapping).await?;
        }
        Version::Digest(_) => unless_present(call.shared.api("Image").create("", &image).await)?,
    }
    let head = http::Response::builder().status(StatusCode::CREATED).header(DIGEST, digest.to_string());
    Ok(head.header(LOCATION, call.path(format_args!("manifests/{digest}"))).body(Body::default())?)
}

fn most_bytes(body: &Body) -> usize {
    hyper::body::Body::size_hint(body).upper().unwrap_or(MAX_BYTES).min(MAX_BYTES).try_into().unwrap_or(usize::MAX)
}

async fn read(mut body: Body) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    while let Some(chunk) = next_chunk(&mut body).await? {
        if (bytes.len() + chunk.len()) as u64 > MAX_BYTES {
            return Err(Fault::TooLarge(MAX_BYTES));
        }
        bytes.extend(chunk);
    }
    Ok(bytes)
}

/// An image gives its repository the right to all that it names, so the repository must have all of that already. An
/// index's manifests are looked into, since they may have come as plain blobs.
async fn hold_parts(call: &Call<'_>, top: &Listing) -> Result<Vec<Digest>, Fault> {
    let (mut waiting, mut seen, mut all) = (Vec::new(), HashSet::new(), Vec::new());
    let mut next = Some(top.clone());
    while let Some(listing) = next {
        all.extend(listing.blobs().chain(&listing.manifests).map(|part| part.digest.clone()));
        if all.len() > MAX_PARTS {
            return Err(Fault::Manifest(format!("it may have at most {MAX_PARTS} parts")));
        }
        for part in listing.blobs().chain(&listing.manifests) {
            if blobs::hold(call, &part.digest).await? != Some(part.size) {
                return Err(Fault::MissingPart(part.digest.clone()));
            }
        }
        waiting.extend(listing.manifests.into_iter().map(|it| it.digest).filter(|it| seen.insert(it.clone())));
        next = match waiting.pop() {
            Some(digest) => Some(stored(call, &digest).await?.ok_or(Fault::MissingPart(digest))?),
            None => None,
        };
    }
    Ok(all)
}

async fn ensure_stream(call: &Call<'_>) -> Result<(), Fault> {
    if call.stream().await?.is_some() {
        return Ok(());
    }
    let key = &call.repository.key;
    call.caller.require(&call.shared.cluster, Right::CreateStream, key).await?;
    unless_present(
        call.shared.api("ImageStream").create(&key.namespace, &stream::empty(&key.namespace, &key.name)).await,
    )
}

fn unless_present<T>(created: Result<T, evenkeel_cluster::Error>) -> Result<(), Fault> {
    match created {
        Err(error) if !error.is_conflict() => Err(error.into()),
        _ => Ok(()),
    }
}

async fn stored(call: &Call<'_>, digest: &Digest) -> Result<Option<Listing>, Fault> {
    Ok(document(call, digest).await?.and_then(|bytes| Listing::parse(bytes, Some(digest)).ok()))
}

async fn document(call: &Call<'_>, digest: &Digest) -> Result<Option<Vec<u8>>, Fault> {
    let digest = digest.clone();
    call.shared.storage.work(move |storage| Ok(storage.document(&digest, MAX_BYTES)?)).await
}
