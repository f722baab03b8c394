//! Telling the API server how far this node's routing has come, and waiting for that of all nodes.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use evenkeel_acknowledge::{DEFAULT_PATIENCE, PATH, Standing};
use http::{Method, Request};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Backoff, Cluster, Error};

/// Less than a request may take.
const LONGEST_HOLD: Duration = Duration::from_secs(25);
/// Beyond the end of a wait, for the answer that names the late nodes to come back.
const WAY_BACK: Duration = Duration::from_millis(500);
/// More than this would not fit a request's line.
const MOST_BUSY: usize = 1000;
/// A router that is busy with a withdrawn pod says so again this often, in case the server has restarted.
const REMINDER: Duration = Duration::from_secs(1);
/// Stricter than for a watch: pods are waiting for this.
const RETRY: Backoff = Backoff { first: Duration::from_millis(10), limit: Duration::from_millis(500) };

/// What a node's proxy shares with the rest of its process.
#[derive(Clone, Copy, Debug)]
pub struct Programmed {
    /// The revision of the EndpointSlices that the kernel follows.
    pub revision: u64,
    /// The cluster's bound on a wait, as last heard.
    pub patience: Duration,
}

impl Default for Programmed {
    fn default() -> Self {
        Self { revision: 0, patience: DEFAULT_PATIENCE }
    }
}

/// How far a router has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routed {
    /// The revision of the EndpointSlices that its table follows.
    pub revision: u64,
    /// The addresses that have left its table, and that it still has a request or a connection to.
    pub busy: BTreeSet<Ipv4Addr>,
}

/// Why a wait ran out. It completes the sentence "… after 5 s, although …".
#[derive(Debug, thiserror::Error)]
pub enum Unconfirmed {
    #[error("its Services' EndpointSlices had not caught up")]
    Unlisted,
    #[error("there was no confirmation from {}", .0.join(", "))]
    Late(Vec<String>),
    #[error("the nodes could not be asked: {0}")]
    Unasked(#[source] Error),
}

/// `None` from a server that knows no acknowledgements.
async fn call(cluster: &Cluster, method: Method, query: &str, wait: Duration) -> Result<Option<Standing>, Error> {
    let uri = format!("{PATH}?{query}&waitMillis={}", wait.min(LONGEST_HOLD).as_micros().div_ceil(1000));
    match cluster.send(Request::builder().method(method).uri(uri).body(Vec::new())?).await {
        Ok(answer) => Ok(Some(serde_json::from_str(&answer)?)),
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Reports the revision in `programmed` whenever the server needs it, and keeps the patience there true.
///
/// The server holds each report until there is a newer revision to program. So reports coalesce, and a server that
/// has restarted, and forgotten them, is noticed at once.
pub async fn report(cluster: &Cluster, programmed: &watch::Sender<Programmed>) -> Infallible {
    let (mut progress, mut failures) = (programmed.subscribe(), 0);
    loop {
        let revision = progress.borrow().revision;
        let hold = if failures == 0 { LONGEST_HOLD } else { Duration::ZERO };
        match call(cluster, Method::POST, &format!("revision={revision}"), hold).await {
            Ok(standing) => {
                let patience = Duration::from_millis(standing.as_ref().map_or(0, |it| it.patience_millis));
                programmed.send_modify(|programmed| programmed.patience = patience);
                failures = 0;
                if standing.is_none_or(|standing| standing.latest > revision) {
                    let _ = timeout(LONGEST_HOLD, progress.wait_for(|now| now.revision > revision)).await;
                }
            }
            Err(_) => {
                sleep(RETRY.delay(failures)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

/// As [`report`], for a router. A report that names pods isn't held, so that the next can follow as each is let go.
pub async fn report_routed(cluster: &Cluster, mut routed: watch::Receiver<Routed>) -> Infallible {
    let mut failures = 0;
    loop {
        let told = routed.borrow_and_update().clone();
        let busy = Vec::from_iter(told.busy.iter().take(MOST_BUSY).map(ToString::to_string)).join(",");
        let hold = if failures == 0 && busy.is_empty() { LONGEST_HOLD } else { Duration::ZERO };
        match call(cluster, Method::POST, &format!("revision={}&busy={busy}", told.revision), hold).await {
            Ok(standing) => {
                failures = 0;
                if !busy.is_empty() || standing.is_none_or(|standing| standing.latest > told.revision) {
                    let _ = timeout(REMINDER, routed.changed()).await;
                }
            }
            Err(_) => {
                sleep(RETRY.delay(failures)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

/// Waits until this node has programmed every change that was made before the call.
pub async fn catch_up(cluster: &Cluster, programmed: &watch::Sender<Programmed>) -> Result<(), Error> {
    let latest = call(cluster, Method::GET, "revision=0", Duration::ZERO).await?.map_or(0, |standing| standing.latest);
    let mut progress = programmed.subscribe();
    let reached = timeout(LONGEST_HOLD, progress.wait_for(|now| now.revision >= latest)).await.is_ok();
    if reached { Ok(()) } else { Err(Error::Stale) }
}

/// Waits until every ready node has programmed `revision`, and the API server's own calls to `address` have ended.
pub async fn everywhere(
    cluster: &Cluster,
    revision: u64,
    address: Option<Ipv4Addr>,
    deadline: Instant,
) -> Result<(), Unconfirmed> {
    let query = format!("revision={revision}&address={}", address.map(|it| it.to_string()).unwrap_or_default());
    let mut failures = 0;
    loop {
        let asking = call(cluster, Method::GET, &query, deadline.saturating_duration_since(Instant::now()));
        let why = match timeout_at(deadline + WAY_BACK, asking).await.unwrap_or(Err(Error::Timeout)) {
            Ok(Some(Standing { late, .. })) if !late.is_empty() => Unconfirmed::Late(late),
            Ok(_) => return Ok(()),
            Err(error) => Unconfirmed::Unasked(error),
        };
        if timeout_at(deadline, sleep(RETRY.delay(failures))).await.is_err() {
            return Err(why);
        }
        failures = failures.saturating_add(1);
    }
}
