//! Connections whose bytes the router only carries: WebSockets, and TLS that is passed through.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::deadline::Deadline;
use super::exchange::MOST_ENDPOINTS;
use super::screen::Screen;
use super::{HEAD_TIME, Visit};
use crate::Duplex;
use crate::endpoint::Lease;
use crate::routing::{Site, Wish};

const PIECE: usize = 16 << 10;

/// Once the pod has agreed to another protocol.
pub(super) async fn switch(visit: Arc<Visit>, patience: Duration, client: OnUpgrade, pod: OnUpgrade, mut lease: Lease) {
    lease.let_go();
    let Ok(Ok((client, pod))) = timeout(HEAD_TIME, async { tokio::try_join!(client, pod) }).await else { return };
    // What follows is no HTTP, so the screen must go.
    let Ok(client) = client.downcast::<TokioIo<Screen>>() else { return };
    carry(&visit, patience, client.io.into_inner().stream, &client.read_buf, TokioIo::new(pod)).await;
}

/// There is no way to say why it fails, short of ending its TLS here.
pub(super) async fn pass(visit: &Visit, site: &Site, client: TcpStream, read: Vec<u8>) {
    let mut avoided = Vec::new();
    while site.allows(visit.client) && avoided.len() < MOST_ENDPOINTS {
        let wish = Wish { balance: site.balance(), client: visit.client, token: None, avoided: &avoided };
        let Some(mut lease) = site.backends.lease(&wish) else { return };
        if let Ok(pod) = lease.endpoint.dial().await {
            lease.let_go();
            return carry(visit, site.settings.tunnel_timeout, client, &read, pod).await;
        }
        avoided.push(lease.endpoint.way.address);
    }
}

/// Until both sides have finished, either fails, or nothing has moved for `patience`. `read` came from the client.
async fn carry(visit: &Visit, patience: Duration, client: impl Duplex, read: &[u8], pod: impl Duplex) {
    let ((from_client, to_client), (from_pod, to_pod), deadline) =
        (split(client), split(pod), Deadline::after(patience));
    let moved = || deadline.put_off(Instant::now() + patience);
    let both =
        async { tokio::try_join!(pump(read.chain(from_client), to_pod, &moved), pump(from_pod, to_client, &moved)) };
    tokio::select! {
        _ = both => {}
        () = deadline.passed() => {}
        () = visit.front.closed() => {}
    }
}

async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, moved: &impl Fn()) -> io::Result<()> {
    let mut piece = Vec::with_capacity(PIECE);
    while from.read_buf(&mut piece).await? > 0 {
        to.write_all(&piece).await?;
        to.flush().await?;
        piece.clear();
        moved();
    }
    to.shutdown().await
}
