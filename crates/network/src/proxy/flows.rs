//! Moves UDP clients, and TCP clients that were never answered, off endpoints that were withdrawn.
//!
//! UDP has no end of connection: a client that keeps sending would stay with a dead endpoint, or with none, for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_netfilter::conntrack::{self, Flow};
use evenkeel_netfilter::nftables::Nftables;
use evenkeel_netfilter::{Error, Links};
use parking_lot::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until};

use super::handshakes::any_unanswered;
use crate::Ranges;

/// TCP's frontends change often, and a sweep holds a core while the kernel visits each of its 262,144 buckets.
pub(super) const TCP_PAUSE: Duration = Duration::from_secs(2);
/// After a sweep that proved needless. The report to the API server goes out meanwhile, however fast changes come.
pub(super) const SHORT_PAUSE: Duration = Duration::from_millis(100);

/// The frontends and endpoints of TCP flows that have had no answer, and that a sweep has left because they weren't stale.
type Unanswered = BTreeSet<(SocketAddrV4, SocketAddrV4)>;

/// The frontends of one protocol that have changed.
#[derive(Default)]
pub(super) struct Sweep {
    pub(super) is_tcp: bool,
    /// Each with the endpoints that its clients may keep. A node port has the unspecified address.
    pub(super) frontends: BTreeMap<SocketAddrV4, BTreeSet<SocketAddrV4>>,
    /// There are no others, so a flow to any other cluster IP is stale too.
    pub(super) is_complete: bool,
}

impl Sweep {
    pub(super) fn is_empty(&self) -> bool {
        self.frontends.is_empty() && !self.is_complete
    }

    /// `None` if the frontend hasn't changed.
    fn withdraws(&self, frontend: SocketAddrV4, endpoint: SocketAddrV4) -> Option<bool> {
        self.frontends.get(&frontend).map(|endpoints| !endpoints.contains(&endpoint))
    }

    /// Reads the kernel's whole table of flows.
    pub(super) fn run(&self, ranges: &Ranges) -> Result<Unanswered, Error> {
        let mut left = Unanswered::new();
        if self.is_empty() {
            return Ok(left);
        }
        let own = Links::open()?.addresses()?.into_iter().map(|(_, address)| address);
        let own: BTreeSet<_> = own.filter(|address| !address.is_loopback() && !ranges.contain(*address)).collect();
        let is_stale = |Flow { destination, translated }| {
            let node_port =
                own.contains(destination.ip()).then(|| SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, destination.port()));
            let frontends = [Some(destination), node_port].into_iter().flatten();
            let is_orphan = self.is_complete && ranges.services.contains(destination.ip()) && destination != translated;
            let is_stale = frontends.clone().find_map(|it| self.withdraws(it, translated)).unwrap_or(is_orphan);
            if self.is_tcp && !is_stale {
                left.extend(frontends.map(|frontend| (frontend, translated)));
            }
            is_stale
        };
        if self.is_tcp { conntrack::forget_unanswered(is_stale) } else { conntrack::forget_udp(is_stale).map(drop) }?;
        Ok(left)
    }
}

/// Runs sweeps beside the proxy's other work, one at a time. Those that wait are joined into one.
pub(super) struct Sweeper {
    ranges: Ranges,
    /// After each sweep, unless the next is known to have something to find.
    pause: Duration,
    rests_until: Instant,
    unanswered: Unanswered,
    /// For TCP, to ask whether there is anything to find.
    nftables: Option<Arc<Mutex<Nftables>>>,
    waiting: Sweep,
    /// Yields nothing if the sweep was needless.
    running: Option<JoinHandle<Result<Option<Unanswered>, Error>>>,
}

impl Sweeper {
    pub(super) fn of_udp(ranges: Ranges) -> Self {
        let (unanswered, nftables, waiting, running) = Default::default();
        Self { ranges, pause: Duration::ZERO, rests_until: Instant::now(), unanswered, nftables, waiting, running }
    }

    pub(super) fn of_tcp(ranges: Ranges, pause: Duration) -> Result<Self, Error> {
        Ok(Self { pause, nftables: Some(Arc::new(Nftables::open()?.into())), ..Self::of_udp(ranges) })
    }

    pub(super) fn add(&mut self, sweep: Sweep) {
        self.waiting.frontends.extend(sweep.frontends);
        self.waiting.is_complete |= sweep.is_complete;
        self.waiting.is_tcp = sweep.is_tcp;
    }

    pub(super) fn has_work(&self) -> bool {
        self.running.is_some() || !self.waiting.is_empty()
    }

    /// Whether a sweep is under way, or would start at once.
    pub(super) fn is_busy(&self) -> bool {
        let is_withdrawn = |(frontend, endpoint): &(_, _)| self.waiting.withdraws(*frontend, *endpoint) == Some(true);
        let is_due = || Instant::now() >= self.rests_until || self.unanswered.iter().any(is_withdrawn);
        self.running.is_some() || (!self.waiting.is_empty() && is_due())
    }

    /// Finishes one sweep. Safe to cancel, as in `select!`.
    pub(super) async fn step(&mut self) {
        if !self.is_busy() {
            sleep_until(self.rests_until).await;
        }
        let running = self.running.get_or_insert_with(|| {
            let (sweep, ranges) = (std::mem::take(&mut self.waiting), self.ranges);
            // A new table lacks the flows that were unanswered before it, so those are followed from sweep to sweep.
            let nftables = self.nftables.clone().filter(|_| !sweep.is_complete && self.unanswered.is_empty());
            spawn_blocking(move || {
                let is_needless = nftables.is_some_and(|it| matches!(any_unanswered(&mut it.lock()), Ok(false)));
                if is_needless { Ok(None) } else { sweep.run(&ranges).map(Some) }
            })
        });
        let mut pause = self.pause;
        match running.await {
            Ok(Ok(Some(unanswered))) => self.unanswered = unanswered,
            Ok(Ok(None)) => pause = SHORT_PAUSE,
            Ok(Err(error)) => tracing::warn!("some clients may keep an old endpoint: {error}"),
            Err(_) => {}
        }
        (self.running, self.rests_until) = (None, Instant::now() + pause);
    }
}
