//! Cluster DNS: answers for Services and pods, and forwards the rest to the host's name servers.

mod forward;
mod records;
mod resolver;
#[cfg(test)]
mod tests;
mod transport;
mod zone;

use std::convert::Infallible;
use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;

use evenkeel_cluster::Cluster;

use self::resolver::Resolver;
use crate::directory::Directory;
use crate::{Error, Ranges};

/// Stands for `svc.` under the cluster's domain, for clients that have no search list.
pub(crate) const SHORT_DOMAIN: &str = "svc";

#[derive(Clone, Debug)]
pub struct Config {
    pub ranges: Ranges,
    /// By default `cluster.local`.
    pub domain: String,
    /// Names the servers to forward to. Changes to it take effect within seconds.
    pub resolv_conf: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        Self { ranges: Ranges::default(), domain: "cluster.local".into(), resolv_conf: "/etc/resolv.conf".into() }
    }
}

/// Serves on the two sockets until dropped. Forwarding works at once, even while the API is away.
pub async fn run(cluster: Cluster, config: Config, udp: UdpSocket, tcp: TcpListener) -> Result<Infallible, Error> {
    let resolver = Arc::new(Resolver::new(&config, forward::Servers::listed_in(&config))?);
    let follow = async {
        let (mut directory, mut updates) = Directory::open(&cluster).await;
        loop {
            resolver.update(&updates);
            updates = directory.changed().await;
        }
    };
    tokio::select! {
        never = follow => never,
        outcome = transport::serve(resolver.clone(), udp, tcp) => outcome.map_err(Error::Socket),
    }
}
