//! Links, routes, nftables and connection tracking, over netlink and with no external program. IPv4 only.
//!
//! - [`pod`] connects a network namespace to the host: [`pod::attach`] and [`pod::detach`].
//! - [`host_ports`] leads ports of the machine to pods.
//! - [`Links`] makes and removes links, addresses and routes.
//! - [`nftables`] changes one table in atomic batches.
//! - [`conntrack`] forgets flows.
//! - [`listeners`] shows the connections that have come in at a port.
//!
//! Every call needs CAP_NET_ADMIN, acts on the network namespace of the calling thread, and blocks until the kernel
//! has answered. That is usually under a millisecond, but link changes share one lock across the machine, so async
//! code should use `spawn_blocking`.

pub mod conntrack;
mod error;
pub mod host_ports;
mod links;
pub mod listeners;
mod message;
pub mod nftables;
pub mod pod;
mod socket;
pub mod sysctl;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use links::{LINK_GROUP, Links, Route};
