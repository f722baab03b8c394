//! Keeping the blobs on every server, so that the loss of one loses no image.
//!
//! A push is answered only once a second server has all of its image. The others are sent it meanwhile, and a server that
//! was away fetches what it lacks when it returns, or when it is asked for it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_images::Digest;
use futures::future::{BoxFuture, select_ok};
use futures::{FutureExt, TryFutureExt};
use http::{Method, Request, StatusCode};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use crate::blobs::{CHUNK_BYTES, streamed};
use crate::call::{next_chunk, whole};
use crate::fault::Fault;
use crate::storage::{Storage, if_present};
use crate::{Body, Response, Shared};

/// For a blob's time, in seconds of Unix time, so that a copy is pruned when the original is.
const TIME: &str = "evenkeel-blob-time";
const ANSWER_TIME: Duration = Duration::from_secs(5);
const SENDING_TIME: Duration = Duration::from_secs(600);
const MOST_LIST_BYTES: usize = 64 << 20;

/// The same registry on the cluster's other servers.
pub trait Peers: Send + Sync + 'static {
    fn addresses(&self) -> Vec<SocketAddr>;
    /// Whether this server is the one that clients are sent to.
    fn is_eldest(&self) -> bool;
    /// Completes when a server comes or goes after the call.
    fn change(&self) -> BoxFuture<'static, ()>;
    /// To that server's [`Registry::answer_peer`](crate::Registry::answer_peer).
    fn send(
        &self,
        to: SocketAddr,
        request: Request<Body>,
    ) -> BoxFuture<'_, Result<Response, Box<dyn std::error::Error + Send + Sync>>>;
}

/// The path ends in `/blobs` for their list, or in `/DIGEST`. HEAD renews a blob, and PUT brings one.
pub(crate) async fn answer(shared: Arc<Shared>, request: Request<Body>) -> Response {
    let answering = async {
        let (head, body) = request.into_parts();
        let Ok(digest) = head.uri.path().rsplit('/').next().unwrap_or_default().parse::<Digest>() else {
            let all = shared.storage.work(|storage| Ok(storage.digests()?)).await?;
            return Ok(Response::new(whole(String::from_iter(all.iter().map(|digest| format!("{digest}\n"))))));
        };
        match head.method {
            Method::PUT => receive(&shared, &digest, body, SystemTime::now()).await.map(|()| Response::default()),
            Method::HEAD => shared
                .storage
                .work(move |storage| storage.renew(&digest)?.ok_or(Fault::UnknownBlob))
                .await
                .map(|_| Response::default()),
            _ => {
                let (body, seconds) = content(&shared.storage, &digest).await?;
                Ok(http::Response::builder().header(TIME, seconds).body(body)?)
            }
        }
    };
    answering.await.unwrap_or_else(|fault: Fault| {
        let mut response = Response::new(whole(fault.to_string()));
        *response.status_mut() = fault.classify().0;
        response
    })
}

async fn content(storage: &Storage, digest: &Digest) -> Result<(Body, u64), Fault> {
    let file = if_present(tokio::fs::File::open(storage.blob(digest)).await)?.ok_or(Fault::UnknownBlob)?;
    let seconds =
        file.metadata().await?.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    Ok((streamed(ReaderStream::with_capacity(file, CHUNK_BYTES)), seconds))
}

async fn receive(shared: &Shared, digest: &Digest, mut body: Body, time: SystemTime) -> Result<(), Fault> {
    let path = shared.storage.work(Storage::begin_copy).await?;
    let mut file = tokio::fs::File::options().append(true).open(&path).await?;
    while let Some(chunk) = next_chunk(&mut body).await? {
        shared.storage.check_room()?;
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    let digest = digest.clone();
    shared.storage.work(move |storage| storage.finish_copy(&path, &digest, time)).await
}

async fn ask(
    shared: &Shared,
    peer: SocketAddr,
    method: Method,
    name: impl std::fmt::Display,
    body: Body,
) -> Result<Option<Response>, Fault> {
    let (patience, failed) =
        (if method == Method::PUT { SENDING_TIME } else { ANSWER_TIME }, |why: String| Fault::Peer(peer, why));
    let request = Request::builder().method(method).uri(format!("/{name}")).body(body)?;
    let answer =
        timeout(patience, shared.peers.send(peer, request)).await.map_err(|_| failed("no answer in time".into()))?;
    match answer.map_err(|cause| failed(cause.to_string()))? {
        answer if answer.status().is_success() => Ok(Some(answer)),
        answer if answer.status() == StatusCode::NOT_FOUND => Ok(None),
        answer => Err(failed(format!("it answered {}", answer.status()))),
    }
}

/// Returns once one other server has all of them, if there is any other.
pub(crate) async fn spread(shared: &Arc<Shared>, digests: Vec<Digest>) -> Result<(), Fault> {
    let send = |peer| {
        let (shared, digests) = (shared.clone(), digests.clone());
        let sending = async move {
            for digest in &digests {
                if ask(&shared, peer, Method::HEAD, digest, Body::default()).await?.is_none() {
                    let sent =
                        ask(&shared, peer, Method::PUT, digest, content(&shared.storage, digest).await?.0).await?;
                    sent.ok_or_else(|| Fault::Peer(peer, "it has no registry".into()))?;
                }
            }
            Ok(())
        };
        tokio::spawn(sending).unwrap_or_else(|cause| Err(std::io::Error::from(cause).into())).boxed()
    };
    let all: Vec<_> = shared.peers.addresses().into_iter().map(send).collect();
    if all.is_empty() { Ok(()) } else { select_ok(all).await.map(drop) }
}

async fn fetch(shared: &Shared, peer: SocketAddr, digest: &Digest) -> Result<(), Fault> {
    let Some(answer) = ask(shared, peer, Method::GET, digest, Body::default()).await? else { return Ok(()) };
    let seconds = answer.headers().get(TIME).and_then(|it| it.to_str().ok()?.parse().ok());
    let time = seconds.and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
    receive(shared, digest, answer.into_body(), time.unwrap_or_else(SystemTime::now)).await
}

/// For a blob that should be here.
pub(crate) async fn ensure(shared: &Shared, digest: &Digest) {
    for peer in shared.peers.addresses() {
        if !shared.storage.blob(digest).exists()
            && let Err(fault) = fetch(shared, peer, digest).await
        {
            tracing::info!("fetching {digest}: {fault}");
        }
    }
}

/// Fetches all that the others have.
pub(crate) async fn complete(shared: &Shared) -> Result<(), Fault> {
    for peer in shared.peers.addresses() {
        let Some(answer) = ask(shared, peer, Method::GET, "blobs", Body::default()).await? else { continue };
        let (mut body, mut list) = (answer.into_body(), Vec::new());
        while let Some(chunk) = next_chunk(&mut body).await? {
            list.extend_from_slice(&chunk);
            if list.len() > MOST_LIST_BYTES {
                return Err(Fault::Peer(peer, "its list of blobs is too long".into()));
            }
        }
        for digest in String::from_utf8_lossy(&list).lines().filter_map(|line| line.parse::<Digest>().ok()) {
            if !shared.storage.blob(&digest).exists() {
                fetch(shared, peer, &digest).await?;
            }
        }
    }
    Ok(())
}

pub(crate) async fn follow(shared: &Shared) {
    loop {
        let change = shared.peers.change();
        match complete(shared).await {
            Ok(()) => change.await,
            Err(fault) => {
                tracing::info!("fetching the other servers' blobs: {fault}");
                tokio::time::sleep(ANSWER_TIME).await;
            }
        }
    }
}
