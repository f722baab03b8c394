//! `GET /releases/DIGEST/FILE`: a file of a release, for another machine.

use http::Response;
use tokio_util::io::ReaderStream;

use super::{Body, Refusal, streamed};
use crate::context::Shared;

const FILES: [&str; 2] = ["evenkeel", "signed.json"];

pub(super) async fn answer(context: &Shared, digest: &str, file: &str) -> Result<Response<Body>, Refusal> {
    let is_known = FILES.contains(&file) && digest.bytes().all(|it| it.is_ascii_hexdigit());
    let folder = context.config.releases.as_ref().filter(|_| is_known).ok_or(Refusal::Path)?;
    let file = tokio::fs::File::open(folder.join(digest).join(file)).await.map_err(|_| Refusal::Path)?;
    Ok(Response::new(streamed(ReaderStream::with_capacity(file, 256 << 10))))
}
