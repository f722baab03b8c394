//! Whether a pod fits a node, and why not. Pure functions of their arguments.
//!
//! Sum the [`Demand`] of a node's pods into a [`Load`], then ask [`misfits`]. Ask [`unsupported`] first: a pod with
//! such a constraint can't be judged.

mod affinity;
mod fit;
mod load;
mod taints;
#[cfg(test)]
mod tests;

pub use affinity::preference;
pub use fit::{Misfit, Unsupported, misfits, unsupported};
pub use load::{Demand, HostPort, Load, allocatable};
pub use taints::{tolerates, untolerated};
