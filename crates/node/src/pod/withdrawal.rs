//! Withdraw before stop: a deleted pod is left running until no new connection can reach it.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use evenkeel_acknowledge::{Departure, RAN_OUT, departure};
use evenkeel_cluster::Backoff;
use evenkeel_cluster::acknowledgements::{self, Unconfirmed};
use evenkeel_netfilter::listeners::{Inbound, Listeners};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};

use super::sandbox::Sandbox;
use super::{PodExt, Scope};
use crate::Error;

/// A connection younger than this probably has its first request under way.
const YOUNG: Duration = Duration::from_secs(1);
/// The kernel announces no change of a socket's state, so this looks.
const LOOKS: Backoff = Backoff { first: Duration::from_millis(5), limit: Duration::from_millis(100) };

#[derive(Debug, thiserror::Error)]
enum Unsafe {
    #[error(transparent)]
    Routed(#[from] Unconfirmed),
    #[error("it had {0}")]
    Busy(&'static str),
    #[error("its connections could not be listed: {0}")]
    Blind(#[from] Error),
}

/// Returns within the cluster's bound. If it isn't yet safe to stop the pod by then, an event says why.
pub(super) async fn run(scope: &Scope, sandbox: &Sandbox) {
    let patience = scope.context.patience();
    if !patience.is_zero()
        && let Err(why) = wait(scope, sandbox, Instant::now() + patience).await
    {
        scope.warning(RAN_OUT, format!("Stopping the pod without waiting longer, although {why}"));
    }
}

async fn wait(scope: &Scope, sandbox: &Sandbox, deadline: Instant) -> Result<(), Unsafe> {
    let listed = async { scope.context.listings().await.until(&scope.pod, departure).await };
    let Departure::Withdrawn { revision, ports } =
        timeout_at(deadline, listed).await.map_err(|_| Unconfirmed::Unlisted)?
    else {
        return Ok(());
    };
    acknowledgements::everywhere(&scope.context.cluster, revision, sandbox.own_address(), deadline).await?;
    if ports.is_empty() { Ok(()) } else { quiet(scope, ports, deadline).await }
}

async fn quiet(scope: &Scope, mut ports: BTreeSet<u16>, deadline: Instant) -> Result<(), Unsafe> {
    let pin = (!scope.pod.on_host_network()).then(|| scope.folders().network_namespace());
    let open = move || -> Result<_, Error> {
        let namespace = pin.map(|pin| File::open(&pin).map_err(Error::file("open", &pin))).transpose()?;
        Ok(Listeners::open(namespace.as_ref().map(File::as_fd))?)
    };
    let (mut listeners, mut births) = (spawn_blocking(open).await.map_err(Error::from)??, Births::default());
    for looks in 0.. {
        let found;
        (found, listeners, ports) =
            spawn_blocking(move || (listeners.inbound(&ports), listeners, ports)).await.map_err(Error::from)?;
        let Some(what) = births.busy(&found.map_err(Error::from)?, Instant::now()) else { break };
        timeout_at(deadline, sleep(LOOKS.delay(looks))).await.map_err(|_| Unsafe::Busy(what))?;
    }
    Ok(())
}

/// For each open connection, the latest time at which it can have been made.
#[derive(Default)]
struct Births(HashMap<u64, Instant>);

impl Births {
    /// What a stop would now break, if anything.
    fn busy(&mut self, found: &[Inbound], now: Instant) -> Option<&'static str> {
        let known = std::mem::take(&mut self.0);
        let mut judge = |inbound: &Inbound| match *inbound {
            Inbound::Handshake => Some("a handshake under way"),
            Inbound::Unaccepted => Some("a connection that it had not accepted"),
            Inbound::Unread => Some("data that it had not read"),
            Inbound::Open { cookie, at_least_as_old_as } => {
                let latest = now.checked_sub(at_least_as_old_as).unwrap_or(now);
                let born = known.get(&cookie).map_or(latest, |known| latest.min(*known));
                self.0.insert(cookie, born);
                (now - born < YOUNG).then_some("a connection less than a second old")
            }
        };
        // Not `find_map`: every connection must be noted.
        found.iter().filter_map(&mut judge).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_old_once_it_was_silent_or_seen_for_a_second() {
        let open = |cookie, millis| Inbound::Open { cookie, at_least_as_old_as: Duration::from_millis(millis) };
        let (start, mut births) = (Instant::now(), Births::default());
        for (millis, found, busy) in [
            (0, vec![], false),
            (0, vec![open(1, 1000)], false),
            (0, vec![Inbound::Unaccepted, open(1, 0), open(2, 300)], true),
            (600, vec![open(1, 0), open(2, 0)], true),
            (700, vec![open(1, 0), open(2, 0)], false),
            (800, vec![open(2, 0), open(3, 0)], true),
            (5000, vec![Inbound::Unread], true),
            (5000, vec![Inbound::Handshake], true),
        ] {
            assert_eq!(births.busy(&found, start + Duration::from_millis(millis)).is_some(), busy, "at {millis}");
        }
    }
}
