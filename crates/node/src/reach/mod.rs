//! Trying a connection, or a name, from within a pod's network.

mod lookup;
mod vantage;

use std::fs::File;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_evidence::examination::{DIAL_PATIENCE, Failure};
use evenkeel_netfilter::pod::in_namespace;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpSocket;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

pub(crate) use self::lookup::Resolver;
pub(crate) use self::vantage::Held;
pub use self::vantage::Vantage;
use crate::layout::PodFolders;
use crate::pod::sandbox::Sandbox;

/// A network namespace. Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Network(Option<Arc<File>>);

impl Network {
    /// `None` unless the pod is running.
    pub(crate) fn of_pod(folders: &PodFolders) -> Option<Self> {
        match Sandbox::find(folders)?.host_network {
            true => Some(Self(None)),
            false => Some(Self(Some(Arc::new(File::open(folders.network_namespace()).ok()?)))),
        }
    }

    /// Runs `work` there, and blocks meanwhile.
    pub(crate) fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        match &self.0 {
            Some(namespace) => in_namespace(namespace.as_fd(), work).map_err(io::Error::other),
            None => Ok(work()),
        }
    }

    async fn socket(&self, kind: Type) -> io::Result<Socket> {
        let network = self.clone();
        spawn_blocking(move || network.enter(|| Socket::new(Domain::IPV4, kind.nonblocking(), None))?).await?
    }

    /// How long `to` takes to accept. The handshake's last step is withheld, so the program there notices nothing.
    pub(crate) async fn dial(&self, to: SocketAddrV4) -> Result<Duration, Failure> {
        let socket = self.socket(Type::STREAM).await?;
        socket.set_tcp_quickack(false)?;
        socket.set_linger(Some(Duration::ZERO))?;
        let (socket, began) = (TcpSocket::from_std_stream(socket.into()), Instant::now());
        timeout(DIAL_PATIENCE, socket.connect(to.into())).await.map_err(|_| Failure::NoAnswer)??;
        Ok(began.elapsed())
    }
}
