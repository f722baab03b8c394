//! Whether a pod fits a node, and why not. Pure functions of their arguments.
//!
//! Sum the [`Demand`] of a node's pods into a [`Load`], then ask [`misfits`]. That judges the node alone: what depends on
//! pods elsewhere is in [`Neighbours`], and what depends on storage in [`volumes`].

mod affinity;
mod fit;
mod load;
mod neighbours;
pub mod selector;
mod spread;
mod taints;
#[cfg(test)]
mod tests;
pub mod volumes;

pub use affinity::preference;
pub use fit::{Misfit, misfits};
pub use load::{Demand, HostPort, Load, allocatable};
pub use neighbours::{Namespaces, Neighbours, has_pod_affinity};
use spread::Spread;
pub use taints::{tolerates, toleration, untolerated};
use volumes::claims;
