//! What exec, attach, port-forward and logs share: a request that becomes a stream.

use std::time::Duration;

use evenkeel_streams::{Handshake, Protocol, Purpose, Wanted};
use futures::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;

use super::{Body, Query, Refusal, whole};

/// How long output may pause once no more is expected.
pub(super) const LINGER: Duration = Duration::from_millis(500);

/// Takes what a connection is to do once it has been upgraded.
pub(super) type Sessions = mpsc::Sender<BoxFuture<'static, ()>>;

pub(super) struct Upgrade {
    headers: HeaderMap,
    socket: OnUpgrade,
    sessions: Sessions,
}

impl Upgrade {
    pub(super) fn of<B>(mut request: Request<B>, sessions: &Sessions) -> Self {
        let socket = hyper::upgrade::on(&mut request);
        Self { headers: request.into_parts().0.headers, socket, sessions: sessions.clone() }
    }

    pub(super) fn is_asked_for(&self) -> bool {
        self.headers.contains_key(http::header::UPGRADE)
    }

    /// Answers the handshake, and has `session` run after that.
    pub(super) fn accept<F: Future<Output = Result<(), evenkeel_streams::Error>> + Send>(
        self,
        purpose: Purpose,
        session: impl FnOnce(TokioIo<Upgraded>, Protocol) -> F + Send + 'static,
    ) -> Result<Response<Body>, Refusal> {
        let handshake = Handshake::read(&self.headers, purpose)?;
        let running = async move {
            if let Ok(socket) = self.socket.await
                && let Err(cause) = session(TokioIo::new(socket), handshake.protocol).await
            {
                tracing::debug!("a stream ended: {cause}");
            }
        };
        self.sessions.try_send(Box::pin(running)).map_err(|_| Refusal::Method)?;
        Ok(handshake.response().map(whole))
    }
}

pub(super) fn wanted(query: &Query) -> Result<Wanted, Refusal> {
    let [stdin, stdout, stderr, terminal] = ["input", "output", "error", "tty"].map(|name| query.flag(name));
    (stdin || stdout || stderr).then_some(Wanted { stdin, stdout, stderr, terminal }).ok_or(Refusal::NoStream)
}
