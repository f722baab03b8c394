//! How the parts of this process are doing, and telling the API server, which keeps the ClusterOperators.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use evenkeel_cluster::{Backoff, Cluster, Error};
use evenkeel_evidence::health::{CONNECTIVITY, Health, PATH, REPORT_EVERY, Report, Restart, State};
use evenkeel_supervisor::Timing;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// So that a part which keeps failing doesn't keep the server writing.
const LEAST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Board {
    has_started: bool,
    slots: Vec<Slot>,
    restarts: BTreeMap<&'static str, Past>,
    /// That of the whole process.
    restart: Option<Past>,
}

/// One thing that can be wrong with a part.
struct Slot {
    part: &'static str,
    failure: Option<String>,
    /// Whether the process is unready meanwhile.
    is_needed: bool,
}

struct Past {
    at: Timestamp,
    moment: Instant,
    cause: String,
}

impl Past {
    fn now(cause: String) -> Self {
        Self { at: evenkeel_cluster::now(), moment: Instant::now(), cause }
    }

    fn shown(&self) -> Restart {
        Restart { at: self.at, cause: self.cause.clone(), is_recent: self.moment.elapsed() < Timing::default().steady }
    }
}

/// The checker only watches, so nothing may depend on it.
fn is_needed(part: &str) -> bool {
    part != CONNECTIVITY
}

impl Board {
    /// `failure` is what ended the process before this one.
    pub(super) fn after(failure: Option<&str>) -> Self {
        let restart = failure.map(|cause| Past::now(format!("its process failed: {cause}")));
        Self { has_started: false, slots: Vec::new(), restarts: BTreeMap::new(), restart }
    }

    /// Returns the slot for a new task's failure.
    pub(super) fn add(&mut self, part: &'static str) -> usize {
        self.slots.push(Slot { part, failure: None, is_needed: is_needed(part) });
        self.slots.len() - 1
    }

    /// The same, for a failure with which the process still serves.
    pub(super) fn add_remark(&mut self, part: &'static str) -> usize {
        self.slots.push(Slot { part, failure: None, is_needed: false });
        self.slots.len() - 1
    }

    pub(super) fn start(&mut self) {
        self.has_started = true;
        self.health().iter().for_each(|health| crate::logging::tell(&health.part, "The part has started"));
    }

    /// Says whether that is news.
    pub(super) fn set_failure(&mut self, slot: usize, failure: Option<String>) -> bool {
        self.slots.get_mut(slot).is_some_and(|slot| std::mem::replace(&mut slot.failure, failure) != slot.failure)
    }

    pub(super) fn restarted(&mut self, part: &'static str, cause: String) {
        self.restarts.insert(part, Past::now(cause));
    }

    pub(super) fn would_stop_the_start(&self, failed: &str) -> bool {
        !self.has_started && is_needed(failed)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.has_started && self.slots.iter().all(|slot| slot.failure.is_none() || !slot.is_needed)
    }

    /// In the order of the parts' names.
    pub(super) fn health(&self) -> Vec<Health> {
        let mut failures = BTreeMap::<&str, Option<&String>>::new();
        for Slot { part, failure, .. } in &self.slots {
            let known = failures.entry(part).or_default();
            *known = known.or(failure.as_ref());
        }
        let usual = if self.has_started { State::Working } else { State::Starting };
        let health = |(part, failure): (&str, Option<&String>)| Health {
            part: part.into(),
            state: failure.cloned().map_or(usual.clone(), State::Failing),
            last_restart: self.restarts.get(part).or(self.restart.as_ref()).map(Past::shown),
            version: Some(crate::Build::own().version.into()),
        };
        failures.into_iter().map(health).collect()
    }
}

pub(super) async fn report(cluster: &Cluster, node: &str, mut board: watch::Receiver<Board>) -> Infallible {
    let mut failures = 0;
    loop {
        let report = Report { node: node.into(), parts: board.borrow_and_update().health() };
        // An older server has no such path, and asking again soon won't give it one.
        if send(cluster, &report).await.is_err_and(|error| error.is_transient()) {
            sleep(Backoff::RECONNECT.delay(failures)).await;
            failures = failures.saturating_add(1);
            continue;
        }
        failures = 0;
        let _ = tokio::join!(sleep(LEAST_PAUSE), timeout(REPORT_EVERY, board.changed()));
    }
}

async fn send(cluster: &Cluster, report: &Report) -> Result<(), Error> {
    let sending = cluster.send(http::Request::post(PATH).body(serde_json::to_vec(report)?)?);
    timeout(REPORT_EVERY, sending).await.map_err(|_| Error::Timeout)?.map(drop)
}
