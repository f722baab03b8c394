//! Links, routes, nftables and connection tracking, over netlink and with no external program. IPv4 only.
//!
//! - [`pod`] connects a network namespace to the host: [`pod::attach`] and [`pod::detach`].
//! - [`host_ports`] leads ports of the machine to pods.
//! - [`tunnel`] joins the nodes' ranges over VXLAN.
//! - [`Watcher`] tells when another program changes a table, a link or a route.
//! - [`Links`] makes and removes links, addresses and routes.
//! - [`nftables`] changes one table in atomic batches.
//! - [`conntrack`] forgets flows.
//! - [`listeners`] shows the connections that have come in at a port, and [`sockets`] all of a namespace's.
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
mod neighbours;
pub mod nftables;
pub mod pod;
mod socket;
pub mod sockets;
pub mod sysctl;
#[cfg(test)]
mod tests;
pub mod tunnel;
mod watcher;

pub use error::Error;
pub use links::{LINK_GROUP, Link, Links, Route};
pub use watcher::{Intrusion, Subject, Watcher};
