//! A machine's side of an upgrade. The cluster's side is `evenkeel_upgrade`.
//!
//! The old supervisor stays in charge while the new processes are on trial, so it can go back without the API. Nothing on
//! disk points to the new release until its own supervisor runs, so a restart before that is a return too.

pub(crate) mod agent;
pub(crate) mod heir;
pub(crate) mod launch;
mod prepare;
mod shelf;
pub(crate) mod trial;

pub(crate) use self::shelf::{Record, Shelf};

/// This very program, wherever a package manager may since have put another.
pub(crate) const OWN_PROGRAM: &str = "/proc/self/exe";
