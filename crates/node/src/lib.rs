//! A pod's life on this machine: volumes, containers, probes, logs and status.
//!
//! [`run`] registers the Node and gives each pod a worker. A worker folds events into a state, asks the pure
//! `pod::plan` what to do, and starts a task for each action, so one pod never delays another. It keeps nothing that
//! it couldn't learn again from the API and the machine: a new process adopts the pods as they are.

mod addresses;
pub mod checks;
mod container;
mod context;
mod eviction;
mod fault;
mod host;
mod layout;
mod pod;
mod pods;
mod reach;
mod recall;
mod references;
mod registration;
mod registries;
mod server;
mod statics;
#[cfg(test)]
mod testing;
mod volumes;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::acknowledgements::Programmed;
use evenkeel_cluster::{Cluster, Gate};
use evenkeel_runtime::{Runtime, mounts};
use tokio::sync::watch;

use crate::context::Context;
pub use crate::eviction::{ThresholdError, Thresholds};
use crate::layout::Layout;
pub use crate::reach::Vantage;

/// Reads from the kernel where each Service's address leads. Blocks.
pub type ReadRules = fn() -> Result<BTreeMap<SocketAddrV4, Vec<SocketAddrV4>>, evenkeel_netfilter::Error>;

#[derive(Clone, Debug)]
pub struct Config {
    /// The node's own folder, which only root may enter.
    pub dir: PathBuf,
    /// The folder of static pods.
    pub manifests: Option<PathBuf>,
    pub name: String,
    pub address: Ipv4Addr,
    /// Each becomes a label `node-role.kubernetes.io/ROLE` when the Node is first registered.
    pub roles: Vec<String>,
    pub dns_address: Ipv4Addr,
    pub cluster_domain: String,
    /// Where pods with `dnsPolicy: Default` get their resolvers.
    pub resolv_conf: PathBuf,
    /// Where the API server of this machine keeps its audit log.
    pub audit_dir: Option<PathBuf>,
    /// Where the supervisor keeps the log of each part.
    pub part_logs: Option<PathBuf>,
    /// Where it keeps the releases that other machines may ask for.
    pub releases: Option<PathBuf>,
    /// The connections to the node's port. They can finish after [`run`] has been dropped.
    pub connections: tokio_util::task::TaskTracker,
    /// Of Evenkeel.
    pub version: &'static str,
    pub max_pods: u32,
    /// What a pod must pass before it is connected.
    pub gate: Option<Arc<dyn Gate>>,
    pub thresholds: Thresholds,
    /// For how long a pressure condition outlasts its cause.
    pub pressure_period: Duration,
    /// For how long the node vouches for itself each time that it renews its Lease.
    pub lease: Duration,
    /// Whether the API is on another machine, and so may be away when the node starts.
    pub is_remote: bool,
    /// What the Node reports as its `kubeletVersion`.
    pub kubernetes_version: String,
    /// Set to true once this run has reported the Node. Subscribe to it before calling [`run`].
    pub registered: watch::Sender<bool>,
    /// How far the Service proxy of this machine has come, if it has one.
    pub proxy: Option<watch::Sender<Programmed>>,
    /// That proxy's.
    pub read_rules: Option<ReadRules>,
    /// Hears the address of a server that has called, since this node seems to have lost it.
    pub recalled: watch::Sender<Option<std::net::SocketAddr>>,
    /// Shared between [`run`] and [`checks::run`].
    pub vantage: Vantage,
    /// The ports for HTTP and HTTPS that this machine holds for the router, if it does.
    pub router_ports: Option<[u16; 2]>,
}

impl Config {
    /// A server's node, with every default.
    pub fn new(dir: impl Into<PathBuf>, name: impl Into<String>, address: Ipv4Addr) -> Self {
        Self {
            dir: dir.into(),
            manifests: None,
            name: name.into(),
            address,
            roles: ["control-plane", "master", "worker"].map(String::from).into(),
            dns_address: Ipv4Addr::new(172, 30, 0, 10),
            cluster_domain: "cluster.local".into(),
            resolv_conf: "/etc/resolv.conf".into(),
            audit_dir: None,
            part_logs: None,
            releases: None,
            connections: Default::default(),
            version: env!("CARGO_PKG_VERSION"),
            max_pods: 250,
            gate: None,
            thresholds: Thresholds::default(),
            pressure_period: Duration::from_secs(60),
            lease: Duration::from_secs(40),
            is_remote: false,
            kubernetes_version: "v1.34.0".into(),
            registered: watch::Sender::default(),
            proxy: None,
            read_rules: None,
            recalled: watch::Sender::default(),
            vantage: Vantage::default(),
            router_ports: None,
        }
    }
}

/// A failure of the machine, as opposed to a fault in a pod.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot serve the node's port: {0}")]
    Listen(#[source] io::Error),
    #[error(transparent)]
    Runtime(#[from] evenkeel_runtime::Error),
    #[error(transparent)]
    Images(#[from] evenkeel_images::Error),
    #[error(transparent)]
    Network(#[from] evenkeel_netfilter::Error),
    #[error("a task of the node failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

impl Error {
    fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { action, path: path.to_owned(), source }
    }
}

/// Runs the node until dropped, which leaves its containers running. The program's `main` must begin with
/// [`evenkeel_runtime::shim_main`]. Whoever `tls` admits may read every log and enter every container.
pub async fn run(
    cluster: Cluster,
    config: Config,
    listener: TcpListener,
    tls: Arc<rustls::ServerConfig>,
) -> Result<(), Error> {
    let port = listener.local_addr().map_err(Error::Listen)?.port();
    let context = Arc::new(Context::open(cluster, config)?);
    pod::gate::adopt(&context);
    tokio::select! {
        never = Box::pin(registration::run(&context, port)) => match never {},
        never = Box::pin(volumes::reclaim::run(&context)) => match never {},
        never = Box::pin(addresses::run(&context)) => match never {},
        never = Box::pin(registries::run(&context)) => match never {},
        failure = Box::pin(eviction::run(&context)) => match failure? {},
        failure = Box::pin(pod::repair::run(&context)) => match failure? {},
        outcome = Box::pin(pods::run(&context)) => outcome,
        outcome = Box::pin(statics::run(&context)) => outcome,
        outcome = Box::pin(server::run(&context, listener, tls)) => outcome,
    }
}

/// Stops every container gracefully, and removes all shims, cgroups, mounts and namespaces. Needs no API, and must not
/// run beside [`run`]. Logs, images and `emptyDir` folders stay, and pods start again with the node.
///
/// Pods' links go with their namespaces, a little later. Removing them here could hit another cluster's, since the
/// caller may be in any network namespace.
pub async fn shut_down(dir: &Path) -> Result<(), Error> {
    let layout = Layout::new(dir)?;
    Runtime::shut_down(&layout.runtime(), container::stop_all).await?;
    mounts::unmount_below(&[&layout.pods()])?;
    if mounts::is_mounted(&layout.memory()) {
        mounts::unmount(&layout.memory())?;
    }
    Ok(())
}

/// The folder of the image store, for [`evenkeel_images::Store::open`].
pub fn images_dir(dir: &Path) -> PathBuf {
    dir.join("images")
}
