//! The Service proxy: the kernel does the proxying, and this keeps its rules in step with the API.

mod layout;
mod plan;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::convert::Infallible;

use evenkeel_cluster::acknowledgements::{self, Programmed};
use evenkeel_cluster::{Cluster, Key, Recorder, reference};
use evenkeel_netfilter::{Links, Route, pod};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

pub(crate) use self::layout::{STAND_IN, TABLE, lay_out};
use self::table::Table;
use crate::directory::{Directory, Updates};
use crate::{Error, Ranges};

/// The host looks up a route before it translates an address, so the Service range needs one that leads somewhere.
pub(crate) const STUB_LINK: &str = "evenkeel";

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub ranges: Ranges,
    /// Named in events.
    pub node_name: String,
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
    let ranges = config.ranges;
    let opening = spawn_blocking(move || route(&ranges).and_then(|()| Table::open(ranges)));
    let (mut table, (mut directory, mut updates)) =
        tokio::try_join!(async { Ok::<_, Error>(opening.await??) }, async { Ok(Directory::open(cluster).await) },)?;
    let mut notices =
        Notices { recorder: cluster.recorder("evenkeel-proxy").with_host(&config.node_name), given: HashMap::new() };
    loop {
        notices.review(&updates);
        table = spawn_blocking(move || table.apply(&updates).map(|()| table)).await??;
        config.ready.send_if_modified(|ready| !std::mem::replace(ready, true));
        updates = Vec::new();
        while updates.is_empty() {
            config.programmed.send_modify(|programmed| programmed.revision = directory.revision);
            updates = directory.changed().await;
        }
    }
}

/// Keeps the cluster's ranges off the default route, and makes the DNS address local.
fn route(ranges: &Ranges) -> Result<(), evenkeel_netfilter::Error> {
    let mut links = Links::open()?;
    let stub = links.ensure_stub(STUB_LINK)?;
    // The source of the host's own connections to Services, so they work on a machine with no other address.
    links.ensure_address(stub, pod::GATEWAY, true)?;
    links.ensure_address(stub, ranges.dns, false)?;
    links.set_route(ranges.services, Route::Link(stub))?;
    links.set_route(ranges.pods, Route::Unreachable)
}

/// Tells each Service, once, what it asks for in vain.
struct Notices {
    recorder: Recorder,
    given: HashMap<Key, (Option<String>, Vec<&'static str>)>,
}

impl Notices {
    fn review(&mut self, updates: &Updates) {
        for (key, listing) in updates {
            let (before, features) = (self.given.remove(key), plan::unsupported(listing));
            let Some(service) = listing.service.as_deref().filter(|_| !features.is_empty()) else { continue };
            let notice = (service.metadata.uid.clone(), features);
            if before.as_ref() != Some(&notice) {
                let message = format!("Not implemented, and so without effect: {}", notice.1.join(", "));
                self.recorder.warning(reference(service), "UnsupportedFeature", message);
            }
            self.given.insert(key.clone(), notice);
        }
    }
}
