//! The loop that keeps the kernel in step with Services.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use evenkeel_cluster::{Changes, Key, reference};
use evenkeel_netfilter::Watcher;
use k8s_openapi::api::core::v1::Node;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::flows::{Sweeper, TCP_PAUSE};
use super::health::HealthChecks;
use super::nodes::Place;
use super::{Config, Surroundings, TABLE, Table, plan};
use crate::Error;
use crate::directory::{Directory, Updates};

/// How long a change to UDP endpoints is held for its sweep, so that clients have moved before a pod is stopped. It is
/// short, because later changes wait behind it.
const SWEEP_PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct Services<'a> {
    config: &'a Config,
    around: &'a Surroundings,
    nodes: Changes<Node>,
    place: Place,
    sweeper: Sweeper,
    /// No change waits for this one, but the report to the API server does.
    tcp_sweeper: Sweeper,
    health_checks: HealthChecks,
    /// What each Service, by its UID, was last told.
    told: HashMap<Key, (Option<String>, Vec<plan::Complaint>)>,
}

impl<'a> Services<'a> {
    pub(super) fn new(config: &'a Config, around: &'a Surroundings, all: &Updates) -> Result<Self, Error> {
        let (nodes, mut place) = (around.nodes.subscribe(), Place::of(&around.nodes.list(), config));
        place.learn_api(all);
        Ok(Self {
            nodes,
            place,
            sweeper: Sweeper::of_udp(config.ranges),
            tcp_sweeper: Sweeper::of_tcp(config.ranges, TCP_PAUSE)?,
            health_checks: HealthChecks::default(),
            told: HashMap::new(),
            config,
            around,
        })
    }

    /// `table` already follows all that `directory` has given, and `watcher` is older than that.
    pub(super) async fn keep(
        mut self,
        mut table: Table,
        mut directory: Directory,
        mut watcher: Watcher,
    ) -> Result<Infallible, Error> {
        // Until then, the way to other nodes' endpoints may be missing.
        let _ = self.config.ready.subscribe().wait_for(|ready| *ready).await;
        loop {
            // The report lets pods stop. Until the sweep has run, a new connection may follow an unanswered one to them.
            if !self.tcp_sweeper.is_busy() {
                self.config.programmed.send_modify(|programmed| programmed.revision = directory.revision);
            }
            tokio::select! {
                mut updates = directory.changed() => if !updates.is_empty() {
                    if self.place.learn_api(&updates) {
                        updates.extend(directory.all());
                    }
                    let was_idle = !self.sweeper.has_work();
                    table = self.apply(table, updates).await?;
                    if was_idle && self.sweeper.has_work() {
                        let _ = timeout(SWEEP_PATIENCE, self.sweeper.step()).await;
                    }
                },
                _ = self.nodes.batch() => {
                    let place = Place { api: self.place.api.clone(), ..Place::of(&self.around.nodes.list(), self.config) };
                    if place != self.place {
                        self.place = place;
                        table = self.apply(table, directory.all()).await?;
                    }
                }
                intrusion = watcher.changed() => {
                    table.distrust();
                    table = self.apply(table, Vec::new()).await?;
                    self.around.table_restored(TABLE, &intrusion);
                }
                () = self.sweeper.step(), if self.sweeper.has_work() => {}
                () = self.tcp_sweeper.step(), if self.tcp_sweeper.has_work() => {}
            }
        }
    }

    pub(super) async fn apply(&mut self, mut table: Table, updates: Updates) -> Result<Table, Error> {
        let place = self.place.clone();
        let (sweep, table, updates) = spawn_blocking(move || (table.apply(&updates, &place), table, updates)).await?;
        let [udp, tcp] = sweep?;
        self.sweeper.add(udp);
        self.tcp_sweeper.add(tcp);
        for (key, listing) in &updates {
            let (mut complaints, health_check) =
                (plan::complaints(listing, &self.place), plan::health_check(listing, &self.place));
            if let (Err(error), Some((port, _))) = (self.health_checks.set(key, health_check).await, health_check) {
                let message = format!("Node {} can't answer health checks on port {port}: {error}", self.place.name);
                complaints.push(("FailedToStartServiceHealthcheck", message));
            }
            let before = self.told.remove(key);
            let Some(service) = listing.service.as_deref().filter(|_| !complaints.is_empty()) else { continue };
            let now = (service.metadata.uid.clone(), complaints);
            if before.as_ref() != Some(&now) {
                now.1
                    .iter()
                    .for_each(|(reason, message)| self.around.recorder.warning(reference(service), reason, message));
            }
            self.told.insert(key.clone(), now);
        }
        Ok(table)
    }
}
