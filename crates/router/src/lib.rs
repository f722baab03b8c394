//! The router: HTTP and TLS from outside the cluster, to the pods that Routes name.
//!
//! `routing` keeps a table in step with the API, and `serving` reads it for each request. A pod's place in the table
//! is an `endpoint`, which owns the connections to it, so that the router can say when it has let go of a pod.

mod endpoint;
mod fault;
mod routing;
mod serving;
#[cfg(test)]
mod tests;
mod trust;

use std::convert::Infallible;
use std::io;
use std::net::{Shutdown, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::acknowledgements::{self, Routed};
use evenkeel_cluster::{Cache, Cluster, Key, selector};
use evenkeel_door::{Goes, Room};
use evenkeel_kinds::openshift::router::LABEL;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Node;
use nix::sys::resource::{Resource, getrlimit};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::routing::{Follower, Table};

/// Each further request that a connection has under way counts as one too.
const MOST_CONNECTIONS: usize = 20_000;
/// Descriptors for the rest of the process, which is mostly DNS.
const SPARE_DESCRIPTORS: usize = 1024;
/// What a router that stops gives its connections to finish.
const DRAIN_TIME: Duration = Duration::from_secs(2);
const BACKLOG: i32 = 4096;

/// A connection, with or without TLS.
type Stream = Box<dyn Duplex>;

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the router's ports: {0}")]
    Socket(#[from] io::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}

pub struct Router {
    /// For HTTP and HTTPS.
    sockets: [TcpListener; 2],
    worker: Option<String>,
    room: Room,
    settled: watch::Sender<bool>,
    making_way: CancellationToken,
}

impl Router {
    /// The `sockets` for HTTP and HTTPS are bound, and need not be listening. With the name of a `worker`, the router
    /// runs only while that Node has the label for it.
    pub fn new(sockets: [TcpListener; 2], worker: Option<String>) -> Self {
        let room = Room::new(most_connections(), Goes::Newest);
        Self { sockets, worker, room, settled: watch::Sender::new(false), making_way: CancellationToken::new() }
    }

    /// Runs until dropped. The sockets then go on listening, so that clients wait in them for the next run.
    ///
    /// Boxed, since an `async fn` is compiled in its caller's crate, and the binary's is built for size.
    #[inline(never)]
    pub fn run<'r>(&'r self, cluster: &'r Cluster) -> BoxFuture<'r, Result<Infallible, Error>> {
        Box::pin(self.serve_while_selected(cluster))
    }

    async fn serve_while_selected(&self, cluster: &Cluster) -> Result<Infallible, Error> {
        let Some(name) = &self.worker else { return self.serve(cluster).await };
        let node = cluster.cache_where::<Node>(&format!("metadata.name={name}")).await;
        loop {
            if is_selected(&node, name) {
                tokio::select! {
                    outcome = self.serve(cluster) => return outcome,
                    () = until_selected(&node, name, false) => {}
                }
            }
            self.sockets.iter().try_for_each(stop_listening)?;
            self.settled.send_replace(true);
            until_selected(&node, name, true).await;
        }
    }

    /// Waits until the router serves, or knows that this node isn't to run it.
    pub async fn settled(&self) {
        let _ = self.settled.subscribe().wait_for(|settled| *settled).await;
    }

    /// Once [`Self::run`] has been dropped, gives the requests under way a moment to finish.
    pub async fn drain(&self) {
        let _ = tokio::time::timeout(DRAIN_TIME, self.room.emptied()).await;
    }

    /// Leaves new connections to another process, and returns once its own have ended: each HTTP one with its next answer.
    /// [`Self::run`] must go on meanwhile, so that their requests still follow the pods. The caller bounds the wait.
    pub async fn make_way(&self) {
        self.making_way.cancel();
        self.room.emptied().await;
    }

    async fn serve(&self, cluster: &Cluster) -> Result<Infallible, Error> {
        let [http, https] = &self.sockets;
        let (table, ports) = (Arc::<Table>::default(), [http.local_addr()?.port(), https.local_addr()?.port()]);
        let routed = watch::Sender::<Routed>::default();
        let follower = Follower::open(cluster, table.clone(), ports, &routed).await?;
        let listeners = [listen(http)?, listen(https)?];
        self.settled.send_replace(true);
        let accepting = async {
            tokio::select! {
                outcome = serving::run(listeners, table, &self.room, self.making_way.clone()) => outcome,
                never = acknowledgements::report_routed(cluster, routed.subscribe()) => match never {},
            }
        };
        tokio::select! {
            Some(outcome) = self.making_way.run_until_cancelled(accepting) => outcome,
            never = follower.keep() => match never {},
        }
    }
}

/// Each may need a second descriptor for its pod. Out of descriptors, the router could accept nobody, and so make no room.
fn most_connections() -> usize {
    let limit =
        getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(soft, _)| soft.try_into().ok()).unwrap_or(usize::MAX);
    MOST_CONNECTIONS.min((limit - SPARE_DESCRIPTORS.min(limit / 2)) / 2)
}

fn listen(socket: &TcpListener) -> io::Result<tokio::net::TcpListener> {
    // Accepted connections inherit it.
    SockRef::from(socket).set_tcp_nodelay(true)?;
    SockRef::from(socket).listen(BACKLOG)?;
    socket.try_clone()?.try_into()
}

/// Keeps the port. A socket that isn't listening would stay shut down, and pass that on to all that it later accepts.
fn stop_listening(socket: &TcpListener) -> io::Result<()> {
    let socket = SockRef::from(socket);
    if socket.is_listener()? { socket.shutdown(Shutdown::Both) } else { Ok(()) }
}

fn is_selected(node: &Cache<Node>, name: &str) -> bool {
    node.get(&Key::global(name)).is_some_and(|node| selector::label(&node.metadata, LABEL).is_some())
}

async fn until_selected(node: &Cache<Node>, name: &str, wanted: bool) {
    let mut changes = node.subscribe();
    while is_selected(node, name) != wanted {
        changes.next().await;
    }
}
