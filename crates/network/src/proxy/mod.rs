//! The Service proxy: the kernel does the proxying, and this keeps its rules in step with the API.

mod contents;
mod flows;
mod handshakes;
mod health;
mod lanes;
mod layout;
mod nodes;
mod plan;
#[cfg(test)]
mod privileged;
mod read_back;
mod services;
mod table;
mod wiring;

use std::collections::BTreeMap;
use std::convert::Infallible;

use evenkeel_cluster::Cluster;
use evenkeel_cluster::acknowledgements::{self, Programmed};
use evenkeel_netfilter::Watcher;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

pub(crate) use self::layout::{STAND_IN, TABLE, lay_out};
pub use self::read_back::read_back;
use self::services::Services;
use self::table::Table;
use self::wiring::Wiring;
use crate::directory::Directory;
use crate::surroundings::Surroundings;
use crate::{Error, Ranges};

/// The host looks up a route before it translates an address, so the Service range needs one that leads somewhere.
pub(crate) const STUB_LINK: &str = "evenkeel";

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub ranges: Ranges,
    pub node_name: String,
    /// Ports that no Service gets on a node's address, each with what it is kept for.
    pub reserved_ports: BTreeMap<u16, &'static str>,
    /// Set to true once the kernel has every Service. Subscribe to it before calling [`run`].
    pub ready: watch::Sender<bool>,
    /// Kept at the revision that the kernel follows, which is also reported to the API server.
    pub programmed: watch::Sender<Programmed>,
}

/// Runs until dropped, or until the kernel refuses a whole new table. What it set up stays in force afterwards, and a
/// later run leaves that alone until it knows every Service.
pub async fn run(cluster: Cluster, config: Config) -> Result<Infallible, Error> {
    tokio::select! {
        outcome = follow(&cluster, &config) => outcome,
        never = acknowledgements::report(&cluster, &config.programmed) => match never {},
    }
}

async fn follow(cluster: &Cluster, config: &Config) -> Result<Infallible, Error> {
    let (ranges, watcher) = (config.ranges, Watcher::tables(&[TABLE])?);
    let opening = spawn_blocking(move || Ok::<_, Error>((Wiring::open(ranges)?, Table::open(ranges)?)));
    let known = async { Ok(tokio::join!(Directory::open(cluster), Surroundings::open(cluster, &config.node_name))) };
    let ((wiring, table), ((directory, all), around)) = tokio::try_join!(async { opening.await? }, known)?;
    let mut services = Services::new(config, &around, &all)?;
    let table = services.apply(table, all).await?;
    // Forwarding is turned on only now, so that no pod's packet leaves the machine unguarded or with its own address.
    let ready = || _ = config.ready.send_if_modified(|ready| !std::mem::replace(ready, true));
    tokio::select! {
        outcome = wiring.keep(&around, ready) => outcome,
        outcome = services.keep(table, directory, watcher) => outcome,
    }
}
