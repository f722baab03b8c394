//! The Service proxy: the kernel does the proxying, and this keeps its rules in step with the API.

mod layout;
mod nodes;
mod plan;
#[cfg(test)]
mod privileged;
mod surroundings;
mod table;
mod wiring;

use std::collections::HashMap;
use std::convert::Infallible;

use evenkeel_cluster::acknowledgements::{self, Programmed};
use evenkeel_cluster::{Cluster, Key, Recorder, reference};
use evenkeel_netfilter::Watcher;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

pub(crate) use self::layout::{STAND_IN, TABLE, lay_out};
use self::surroundings::Surroundings;
use self::table::Table;
use self::wiring::Wiring;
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
    let (ranges, watcher) = (config.ranges, Watcher::tables(&[TABLE])?);
    let opening = spawn_blocking(move || Ok::<_, Error>((Wiring::open(ranges)?, Table::open(ranges)?)));
    let known = async { Ok(tokio::join!(Directory::open(cluster), Surroundings::open(cluster, &config.node_name))) };
    let ((wiring, table), ((directory, all), around)) = tokio::try_join!(async { opening.await? }, known)?;
    let mut services = Services { around: &around, table: Some(table), notices: Notices::new(&around.recorder) };
    services.apply(all, false).await?;
    // Only now, so that no pod's packet leaves the machine unguarded or with its own address.
    let ready = || _ = config.ready.send_if_modified(|ready| !std::mem::replace(ready, true));
    tokio::select! {
        outcome = wiring.keep(&around, ready) => outcome,
        outcome = services.keep(directory, watcher, config) => outcome,
    }
}

struct Services<'a> {
    around: &'a Surroundings,
    table: Option<Table>,
    notices: Notices,
}

impl Services<'_> {
    async fn keep(
        mut self,
        mut directory: Directory,
        mut watcher: Watcher,
        config: &Config,
    ) -> Result<Infallible, Error> {
        let _ = config.ready.subscribe().wait_for(|ready| *ready).await;
        loop {
            config.programmed.send_modify(|programmed| programmed.revision = directory.revision);
            tokio::select! {
                updates = directory.changed() => if !updates.is_empty() { self.apply(updates, false).await? },
                intrusion = watcher.changed() => {
                    self.apply(Vec::new(), true).await?;
                    self.around.table_restored(TABLE, &intrusion);
                }
            }
        }
    }

    async fn apply(&mut self, updates: Updates, anew: bool) -> Result<(), Error> {
        self.notices.review(&updates);
        let Some(mut table) = self.table.take() else { return Ok(()) };
        self.table = Some(
            spawn_blocking(move || if anew { table.replace() } else { table.apply(&updates) }.map(|()| table))
                .await??,
        );
        Ok(())
    }
}

/// Tells each Service, once, what it asks for in vain.
struct Notices {
    recorder: Recorder,
    given: HashMap<Key, (Option<String>, Vec<&'static str>)>,
}

impl Notices {
    fn new(recorder: &Recorder) -> Self {
        Self { recorder: recorder.clone(), given: HashMap::new() }
    }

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
