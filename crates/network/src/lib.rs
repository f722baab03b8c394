//! Services and cluster DNS on this machine.
//!
//! - [`proxy::run`] needs root. It routes the pod and Service ranges, and keeps nftables in step with Services.
//! - [`policy::run`] needs root too. It keeps a table of its own in step with network policies.
//! - [`firewall::run`] and [`resolved::run`], as root, fit the cluster in with the machine's firewall and resolver.
//! - [`dns::run`] needs no privilege. It answers on sockets that were bound for it to [`Ranges::dns`], port 53.
//! - [`check_machine`] says beforehand what the kernel lacks, and [`clean_up`] removes what the proxy and pods added.
//!
//! The proxy and DNS list and watch Services and EndpointSlices. Those that run as root also watch Nodes, and record events.

mod directory;
pub mod dns;
pub mod firewall;
#[cfg(test)]
mod fixtures;
mod machine;
pub mod policy;
pub mod proxy;
mod ranges;
pub mod resolved;
mod surroundings;

pub use evenkeel_netfilter::tunnel::PORT as TUNNEL_PORT;
pub use machine::{Feature, Missing, check_machine, claim, clean_up, owner};
pub use ranges::{NODE_PORTS, Ranges};

/// Why a part could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kernel(#[from] evenkeel_netfilter::Error),
    #[error("cannot use the DNS sockets: {0}")]
    Socket(std::io::Error),
    #[error("{0:?} is not a valid cluster domain")]
    Domain(String),
    #[error("the work was interrupted: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
}
