//! This machine: its name and addresses, whether it can run the parts, and whose its network is.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use anyhow::{Result, bail, ensure};
use nix::sys::statfs::{NFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, statfs};

use crate::data_dir::DataDir;
use crate::parts::Part;
use crate::plan::Plan;

pub(crate) struct Host {
    pub(crate) name: String,
    /// The source address of the default route.
    pub(crate) outward: Option<Ipv4Addr>,
    pub(crate) addresses: Vec<Ipv4Addr>,
}

impl Host {
    pub(crate) fn survey() -> Self {
        let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
        Self {
            name: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            outward: outward_address(),
            addresses: interfaces.filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip())).collect(),
        }
    }
}

/// Connecting a UDP socket looks a route up, and sends nothing. The address is one that is reserved for examples.
fn outward_address() -> Option<Ipv4Addr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    match socket.connect((Ipv4Addr::new(203, 0, 113, 1), 9)).and_then(|()| socket.local_addr()).ok()?.ip() {
        IpAddr::V4(ip) if !ip.is_unspecified() && !ip.is_link_local() => Some(ip),
        _ => None,
    }
}

pub(crate) fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Names everything that the plan needs and the machine lacks, each with its remedy. Changes nothing.
pub(crate) fn check(plan: &Plan, dir: &DataDir) -> Result<()> {
    if !plan.uses_machine() {
        return Ok(());
    }
    ensure!(is_root(), evenkeel_runtime::Missing::Root);
    let mut missing = Vec::new();
    if plan.has(Part::Node) {
        missing.extend(evenkeel_runtime::check_machine().iter().map(ToString::to_string));
        missing.extend(unfit_file_system(dir));
    }
    missing.extend(evenkeel_network::check_machine().iter().map(ToString::to_string));
    ensure!(missing.is_empty(), missing.join("; "));
    Ok(())
}

/// Names each firewall that may be in the cluster's way, with its remedy. It may well be open already.
pub(crate) fn warn_of_firewalls(plan: &Plan) {
    if !plan.has(Part::Network) {
        return;
    }
    let ports = Vec::from_iter(plan.has(Part::Api).then_some(plan.api_port).into_iter().chain([plan.node_port]));
    match evenkeel_network::firewall::obstacles(plan.ranges().pods, &ports) {
        Ok(obstacles) => obstacles.iter().for_each(|obstacle| tracing::warn!("{obstacle}")),
        Err(error) => tracing::warn!("cannot look for other firewalls: {error}"),
    }
}

/// overlayfs can't keep a container's changes on every file system.
fn unfit_file_system(dir: &DataDir) -> Option<String> {
    let name = match dir.node().ancestors().find_map(|path| statfs(path).ok())?.filesystem_type() {
        OVERLAYFS_SUPER_MAGIC => "an overlay file system",
        NFS_SUPER_MAGIC => "NFS",
        _ => return None,
    };
    Some(format!("{dir} is on {name}, which can't hold containers: put --data-dir on a local disk or a volume"))
}

/// Whether the links and rules in this network namespace belong to the cluster in `dir`.
pub(crate) fn owns_network(dir: &DataDir) -> Result<bool> {
    Ok(evenkeel_network::owner()? == Some(mark(dir)))
}

/// Another cluster's containers may be running even though its supervisor isn't.
pub(crate) fn check_network_is_free(dir: &DataDir) -> Result<()> {
    match evenkeel_network::owner()? {
        Some(owner) if owner != mark(dir) => {
            bail!("another cluster uses this machine's network: stop it with `evenkeel down --data-dir {owner}`")
        }
        _ => Ok(()),
    }
}

pub(crate) fn claim_network(dir: &DataDir) -> Result<()> {
    Ok(evenkeel_network::claim(&mark(dir))?)
}

/// As much of the path's end as the kernel stores.
fn mark(dir: &DataDir) -> String {
    let path = dir.to_string();
    path[path.ceil_char_boundary(path.len().saturating_sub(255))..].to_owned()
}
