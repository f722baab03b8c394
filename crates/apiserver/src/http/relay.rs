//! Passing a request on to another server, and its answer back.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyStream, StreamBody};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::Notify;

use super::{BoxError, Response, boxed};
use crate::server::Server;

const UPGRADE_TIME: Duration = Duration::from_secs(10);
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
pub(crate) struct Tunnel(Arc<Notify>);

impl Tunnel {
    pub(crate) async fn closed(self) {
        self.0.notified().await;
    }
}

/// The other server's answer, as ours. After an upgrade, bytes pass both ways until either side or the server ends.
pub(crate) fn answer(server: &Server, client: Option<OnUpgrade>, mut answer: http::Response<Incoming>) -> Response {
    if let Some(client) = client.filter(|_| answer.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let (other, tunnel) = (hyper::upgrade::on(&mut answer), Tunnel::default());
        answer.extensions_mut().insert(tunnel.clone());
        server.spawn(async move {
            if let Err(cause) = join(client, other).await {
                tracing::debug!("a stream ended: {cause}");
            }
            tunnel.0.notify_one();
        });
        return answer.map(boxed);
    }
    for name in HOP_BY_HOP {
        answer.headers_mut().remove(name);
    }
    *answer.version_mut() = http::Version::default();
    let stopping = server.stopping.clone().cancelled_owned();
    answer.map(|body| boxed(StreamBody::new(BodyStream::new(body).take_until(stopping))))
}

async fn join(client: OnUpgrade, other: OnUpgrade) -> Result<(), BoxError> {
    let (client, other) = tokio::time::timeout(UPGRADE_TIME, futures::future::try_join(client, other)).await??;
    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(other)).await?;
    Ok(())
}
