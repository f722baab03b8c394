//! Cluster DNS: answers for Services and pods, and forwards the rest to the host's name servers.

mod forward;
mod records;
mod resolver;
mod saved;
#[cfg(test)]
mod tests;
mod transport;
mod zone;

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::Cluster;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use self::resolver::Resolver;
use crate::directory::Directory;
use crate::{Error, Ranges};

/// Stands for `svc.` under the cluster's domain, for clients that have no search list.
pub(crate) const SHORT_DOMAIN: &str = "svc";
/// How long the API has to list the Services before the saved names are used. Queries wait for longer than this.
const API_PATIENCE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_SAVING: Duration = Duration::from_secs(1);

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

/// Serves on the two sockets until dropped. While the API is away forwarding works, and the cluster's names are those
/// that this or an earlier run last wrote to the file `saved`.
pub async fn run(
    cluster: Cluster,
    config: Config,
    saved: PathBuf,
    udp: UdpSocket,
    tcp: TcpListener,
) -> Result<Infallible, Error> {
    let resolver = Arc::new(Resolver::new(&config, forward::Servers::listed_in(&config))?);
    let unsaved = Notify::new();
    tokio::select! {
        outcome = follow(&cluster, &resolver, &saved, &unsaved) => outcome,
        outcome = keep_saving(&resolver, &saved, &unsaved) => outcome,
        outcome = transport::serve(resolver.clone(), udp, tcp) => outcome.map_err(Error::Socket),
    }
}

async fn follow(
    cluster: &Cluster,
    resolver: &Arc<Resolver>,
    saved: &Path,
    unsaved: &Notify,
) -> Result<Infallible, Error> {
    let mut opening = pin!(Directory::open(cluster));
    let (mut directory, all) = match timeout(API_PATIENCE, &mut opening).await {
        Ok(opened) => opened,
        Err(_) => {
            let (resolver, file) = (resolver.clone(), saved.to_owned());
            match spawn_blocking(move || resolver.recall(&file)).await? {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    tracing::warn!("cannot read the cluster's saved names, so they wait for the API: {error}");
                }
                _ => {}
            }
            opening.await
        }
    };
    resolver.update(&all);
    drop(all);
    loop {
        unsaved.notify_one();
        while !resolver.update(&directory.changed().await) {}
    }
}

/// A full disk is told once, and is no reason to stop answering.
async fn keep_saving(resolver: &Arc<Resolver>, saved: &Path, unsaved: &Notify) -> Result<Infallible, Error> {
    let mut was_saved = true;
    loop {
        if was_saved {
            unsaved.notified().await;
        }
        let (resolver, file) = (resolver.clone(), saved.to_owned());
        let outcome = spawn_blocking(move || resolver.save(&file)).await?;
        if let (Err(error), true) = (&outcome, was_saved) {
            tracing::warn!("cannot save the cluster's names; still trying: {error}");
        }
        was_saved = outcome.is_ok();
        sleep(PAUSE_AFTER_SAVING).await;
    }
}
