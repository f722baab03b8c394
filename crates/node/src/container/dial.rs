//! What the TCP, HTTP and gRPC checks share: reaching a host, and driving a connection to it.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use evenkeel_netfilter::sockets::free_port_on_close;
use evenkeel_runtime::Container;
use tokio::net::{TcpStream, lookup_host};

use super::handler::Failure;

pub(super) const USER_AGENT: &str = "kube-probe/1.34";

pub(super) struct Host<'a> {
    pub(super) name: String,
    /// Its shim supplies the socket, for a caller that may not be on the node's network.
    pub(super) through: Option<&'a Container>,
}

impl Host<'_> {
    pub(super) fn authority(&self, port: u16) -> String {
        format!("{}:{port}", self.name)
    }

    pub(super) async fn connect(&self, port: u16) -> Result<TcpStream, Failure> {
        let place = (&*self.name, port);
        let stream = match self.through {
            None => TcpStream::connect(place).await,
            Some(container) => {
                let socket = container.socket_of_machine().await?;
                let address = async { lookup_host(place).await?.find(SocketAddr::is_ipv4).ok_or_else(no_address) };
                async { socket.connect(address.await?).await }.await
            }
        };
        // Frequent probes would otherwise use up the ports for one address, and fail a healthy container.
        let stream = stream.and_then(|stream| free_port_on_close(stream.as_fd()).map(|()| stream));
        stream.map_err(|source| Failure::Connect { address: self.authority(port), source })
    }
}

fn no_address() -> io::Error {
    io::ErrorKind::AddrNotAvailable.into()
}

/// Waits for an answer while driving its connection, whose failure the answer reports.
pub(super) async fn over<T>(connection: impl Future, answer: impl Future<Output = T>) -> T {
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        answer = answer => answer,
        never = drive => never,
    }
}
