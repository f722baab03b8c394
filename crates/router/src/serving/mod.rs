//! From a client's connection to a pod's answer.

mod body;
mod connection;
mod deadline;
mod exchange;
mod framing;
mod headers;
mod screen;
mod tunnel;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use evenkeel_door::{Place, Room};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) use self::body::Upload;
use self::deadline::Deadline;
use self::headers::Origin;
use crate::routing::Table;
use crate::{DRAIN_TIME, Error};

/// The most that is buffered of one connection, in one direction.
pub(crate) const BUFFER: usize = 64 << 10;
const MOST_HEAD_BYTES: usize = 32 << 10;
/// For a request's head from its first byte, and for a TLS handshake.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// For a new connection to bring its first request.
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(30);
/// Beyond its Route's timeout, for a connection on which nothing moves.
const IDLE_TIME: Duration = Duration::from_secs(300);

/// What all connections share.
struct Front {
    table: Arc<Table>,
    tls: Arc<ServerConfig>,
    /// For HTTP and HTTPS.
    ports: [u16; 2],
    closing: CancellationToken,
    making_way: CancellationToken,
}

/// One client's connection.
struct Visit {
    front: Arc<Front>,
    client: IpAddr,
    is_secure: bool,
    origin: Origin,
    deadline: Deadline,
    /// The requests that are with a pod.
    exchanges: AtomicUsize,
    place: Place,
}

impl Front {
    /// Completes once the router has stopped, and its connections have had their time to finish. One that makes way leaves
    /// them to end with its process.
    async fn closed(&self) {
        self.closing.cancelled().await;
        sleep(DRAIN_TIME).await;
        if self.making_way.is_cancelled() {
            std::future::pending().await
        }
    }
}

/// Serves HTTP and HTTPS until dropped.
pub(crate) async fn run(
    [http, https]: [TcpListener; 2],
    table: Arc<Table>,
    room: &Room,
    making_way: CancellationToken,
) -> Result<Infallible, Error> {
    let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let mut tls =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_cert_resolver(table.clone());
    tls.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
    tls.ticketer = aws_lc_rs::Ticketer::new()?;
    let (ports, closing) = ([http.local_addr()?.port(), https.local_addr()?.port()], CancellationToken::new());
    let _closes = closing.clone().drop_guard();
    let front = Arc::new(Front { table, tls: Arc::new(tls), ports, closing, making_way });
    tokio::select! {
        never = accept(&http, false, &front, room) => Ok(never),
        never = accept(&https, true, &front, room) => Ok(never),
    }
}

async fn accept(listener: &TcpListener, is_secure: bool, front: &Arc<Front>, room: &Room) -> Infallible {
    loop {
        let (stream, peer, place) = evenkeel_door::admit(listener, room, 1).await;
        let visit = Visit {
            front: front.clone(),
            client: peer.ip(),
            is_secure,
            origin: Origin::new(peer.ip(), front.ports[usize::from(is_secure)], is_secure),
            deadline: Deadline::after(FIRST_REQUEST_TIME),
            exchanges: 0.into(),
            place: place.clone(),
        };
        place.served_by(tokio::spawn(connection::serve(stream, Arc::new(visit))).abort_handle());
    }
}
