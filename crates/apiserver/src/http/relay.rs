//! Passing a request on to another server, and its answer back.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyStream, StreamBody};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::{BoxError, Response, boxed};
use crate::server::Server;

const UPGRADE_TIME: Duration = Duration::from_secs(10);
/// For the other server to finish once the client has.
const CLOSING_TIME: Duration = Duration::from_secs(60);
const PIECE_BYTES: usize = 16 << 10;
/// These describe one connection, not the message.
const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "transfer-encoding"];
/// How a browser's WebSocket carries a token.
const BEARER_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

/// The headers that another server may see: none that proves or claims who is asking.
pub(crate) fn without_credentials(headers: &HeaderMap) -> HeaderMap {
    let is_passed = |name: &HeaderName| {
        ![AUTHORIZATION, CONTENT_LENGTH, SEC_WEBSOCKET_PROTOCOL].contains(name)
            && !HOP_BY_HOP.contains(&name.as_str())
            && !["x-remote-", "impersonate-"].iter().any(|prefix| name.as_str().starts_with(prefix))
    };
    let mut passed: HeaderMap =
        headers.iter().filter(|(name, _)| is_passed(name)).map(|(n, v)| (n.clone(), v.clone())).collect();
    // A client's own `Connection` could name our headers, for the next hop to drop.
    if passed.contains_key(UPGRADE) {
        passed.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
    let offers = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
    let offers: Vec<_> =
        offers.flat_map(|it| it.split(',')).map(str::trim).filter(|it| !it.starts_with(BEARER_PROTOCOL)).collect();
    if let Some(offers) = HeaderValue::try_from(offers.join(", ")).ok().filter(|offers| !offers.is_empty()) {
        passed.insert(SEC_WEBSOCKET_PROTOCOL, offers);
    }
    passed
}

/// In the extensions of an answer that has upgraded its connection.
#[derive(Clone, Default)]
pub(crate) struct Tunnel(CancellationToken);

impl Tunnel {
    /// Waits until it has closed, and closes it if `limit` comes first.
    pub(crate) async fn closed(self, limit: impl Future) {
        self.0.run_until_cancelled(limit).await;
        self.0.cancel();
    }
}

/// The other server's answer, as ours. After an upgrade, bytes pass both ways until either side or the server ends.
pub(crate) fn answer(server: &Server, client: Option<OnUpgrade>, mut answer: http::Response<Incoming>) -> Response {
    if let Some(client) = client.filter(|_| answer.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let (other, tunnel) = (hyper::upgrade::on(&mut answer), Tunnel::default());
        answer.extensions_mut().insert(tunnel.clone());
        let relaying = async move {
            if let Some(Err(cause)) = tunnel.0.run_until_cancelled(join(client, other)).await {
                tracing::debug!("a stream ended: {cause}");
            }
            tunnel.0.cancel();
        };
        server.connections.spawn(server.cutting.clone().run_until_cancelled_owned(relaying));
        return answer.map(boxed);
    }
    for name in HOP_BY_HOP {
        answer.headers_mut().remove(name);
    }
    *answer.version_mut() = http::Version::default();
    answer.map(boxed)
}

/// Ends the body with `end`, as if it were whole: right for a watch, and wrong for a download.
pub(crate) fn until(end: &CancellationToken, answer: Response) -> Response {
    let stopping = end.clone().cancelled_owned();
    answer.map(|body| boxed(StreamBody::new(BodyStream::new(body).take_until(stopping))))
}

async fn join(client: OnUpgrade, other: OnUpgrade) -> Result<(), BoxError> {
    let (client, other) = tokio::time::timeout(UPGRADE_TIME, futures::future::try_join(client, other)).await??;
    Ok(splice(TokioIo::new(client), TokioIo::new(other)).await?)
}

/// However the other server ends, the client gets all that it had sent.
async fn splice(client: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) -> io::Result<()> {
    let ((mut from_client, to_client), (from_other, to_other)) = (tokio::io::split(client), tokio::io::split(other));
    let mut download = std::pin::pin!(pass(from_other, to_client));
    let mut upload = std::pin::pin!(async {
        if pass(&mut from_client, to_other).await.is_err() {
            // Closing with input unread would reset the client's connection.
            let _ = tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await;
        }
    });
    tokio::select! {
        passed = &mut download => passed?,
        () = &mut upload => return tokio::time::timeout(CLOSING_TIME, download).await?,
    }
    upload.await;
    Ok(())
}

/// Only a write can fail. A broken read, as when TLS ends without notice, is the end.
async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut piece = vec![0; PIECE_BYTES];
    while let Ok(length @ 1..) = from.read(&mut piece).await {
        to.write_all(&piece[..length]).await?;
        to.flush().await?;
    }
    to.shutdown().await
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_that_still_writes_gets_all_that_the_other_sent() {
        let ((mut client, near), (far, mut other)) = (duplex(64), duplex(1 << 20));
        let spliced = tokio::spawn(splice(near, far));
        other.write_all(&[0; 100_000]).await.unwrap();
        drop(other);
        client.write_all(&[0; 1000]).await.unwrap();
        tokio::time::sleep(10 * CLOSING_TIME).await;
        assert_eq!(client.read_to_end(&mut Vec::new()).await.unwrap(), 100_000);
        drop(client);
        spliced.await.unwrap().unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_does_not_outlast_its_client() {
        let ((_, near), (far, _other)) = (duplex(64), duplex(64));
        assert!(tokio::time::timeout(2 * CLOSING_TIME, splice(near, far)).await.is_ok());
    }
}
