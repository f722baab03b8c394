//! The rules by which nodes confirm where they send traffic. No I/O.
//!
//! Each node tells the API server up to which revision of the EndpointSlices it has programmed its kernel, and the
//! server keeps those reports in a [`Ledger`]. Whoever needs a pod to be routed to, or to be left alone, takes two
//! steps: wait until the slices say so ([`arrival`], [`departure`]), then until the ledger has passed their revision.

mod ledger;
mod listing;
pub mod replacement;
#[cfg(test)]
mod simulation;

use std::time::Duration;

pub use ledger::Ledger;
pub use listing::{Departure, Listing, SERVICE_NAME, arrival, departure, selector};
use serde::{Deserialize, Serialize};

/// Where nodes POST `?revision=N`, and where `GET ?revision=N` asks who hasn't yet. Both answer with a [`Standing`].
/// With `waitMillis`, a report is held until there is a newer revision, and a question until nobody is late.
/// A router adds `busy=IP,IP`: the withdrawn pods that have yet to answer it.
pub const PATH: &str = "/evenkeel/acknowledgements";
/// On a Node: what reports for it. A node without this isn't waited for.
pub const ANNOTATION: &str = "evenkeel.io/acknowledges";
/// How long anybody waits for the nodes, unless the cluster is set up otherwise.
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(5);
/// The reason of the event that says that a wait ran out.
pub const RAN_OUT: &str = "NotAcknowledged";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Standing {
    /// The revision of the latest change to any slice.
    pub latest: u64,
    /// The ready nodes that haven't reported the revision that was asked about.
    pub late: Vec<String>,
    /// The cluster's bound on a wait. Zero where acknowledgements are switched off.
    pub patience_millis: u64,
}
