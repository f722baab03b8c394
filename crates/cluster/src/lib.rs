//! What every client of the API shares: caches, work queues, events and conditions.
//!
//! A process makes one [`Cluster`] and hands a clone to each of its parts.
//!
//! | To | Use |
//! |---|---|
//! | Read | [`Cluster::cache`], [`Cluster::cache_where`] or [`Cluster::metadata`], then [`Cache::get`] and [`Cache::list`] |
//! | Hear of changes | [`Cache::subscribe`] (awaited, coalesced) or [`Cache::on_change`] (a callback, to fill a queue) |
//! | Write, or read past the cache | [`Cluster::api`], which costs far less code for each kind than `kube::Api` |
//! | See your own writes | [`Cache::settled`] |
//! | Work on keys, with deadlines and retries | [`Queue`] |
//! | Tell the user | [`Cluster::recorder`] and [`conditions`] |
//! | Find objects by other than their keys | [`Index`]; for Services and their slices, [`Listings`] |
//! | Wait until every node routes as the slices say | [`acknowledgements`] |
//! | Be restarted when stuck | [`Changes::watched`], or a [`Pulse`] |
//! | Match labels | [`selector`] |
//!
//! ```ignore
//! let pods = cluster.cache_where::<Pod>("spec.nodeName=node1").await;
//! let mut changes = pods.subscribe();
//! loop {
//!     let Change { key, new, .. } = changes.next().await;
//!     if let Some(pod) = new {
//!         cluster.api::<Pod>().patch_status(&key, &json!({"status": {"phase": "Running"}})).await?;
//!         cluster.recorder("kubelet").normal(reference(&*pod), "Started", "Started container app");
//!     }
//! }
//! ```

pub mod acknowledgements;
mod api;
mod backoff;
mod cache;
mod changes;
mod cluster;
pub mod conditions;
mod decode;
mod error;
mod events;
mod gate;
mod index;
mod listings;
mod object;
mod pace;
pub mod patch;
mod queue;
pub mod routes;
#[cfg(test)]
mod tests;
mod vitals;
mod watch;

pub use api::{Api, Page, Reply, escaped};
pub use backoff::Backoff;
pub use cache::{Cache, Observer};
pub use changes::{Change, Changes};
pub use cluster::Cluster;
pub use error::Error;
pub use evenkeel_placement::selector;
pub use events::Recorder;
pub use gate::{Gate, Shut};
pub use index::Index;
pub use listings::Listings;
pub use object::{Key, Kind, Metadata, Object, Typed, now, reference};
pub use pace::Pace;
pub use queue::{Job, Queue};
pub use vitals::{Pulse, Vitals};
