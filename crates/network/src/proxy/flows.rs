//! Moves UDP clients, and TCP clients that were never answered, off endpoints that were withdrawn.
//!
//! UDP has no end of connection: a client that keeps sending would stay with a dead endpoint, or with none, for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use evenkeel_netfilter::conntrack::{self, Flow};
use evenkeel_netfilter::{Error, Links};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::Ranges;

/// TCP's frontends change often, and seldom have anything to sweep. Yet the kernel visits each of its 262,144 buckets
/// every time, which holds a core for some 10 ms.
const TCP_PAUSE: Duration = Duration::from_secs(5);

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

    /// Reads the kernel's whole table of flows.
    pub(super) fn run(&self, ranges: &Ranges) -> Result<(), Error> {
        if self.is_empty() {
            return Ok(());
        }
        let own = Links::open()?.addresses()?.into_iter().map(|(_, address)| address);
        let own: BTreeSet<_> = own.filter(|address| !address.is_loopback() && !ranges.contain(*address)).collect();
        let is_stale = |Flow { destination, translated }| {
            let node_port =
                own.contains(destination.ip()).then(|| SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, destination.port()));
            match self.frontends.get(&destination).or_else(|| self.frontends.get(&node_port?)) {
                Some(endpoints) => !endpoints.contains(&translated),
                None => self.is_complete && ranges.services.contains(destination.ip()) && destination != translated,
            }
        };
        if self.is_tcp { conntrack::forget_unanswered(is_stale) } else { conntrack::forget_udp(is_stale).map(drop) }
    }
}

/// Runs sweeps beside the proxy's other work, one at a time. Those that wait are joined into one.
pub(super) struct Sweeper {
    ranges: Ranges,
    waiting: Sweep,
    running: Option<JoinHandle<()>>,
}

impl Sweeper {
    pub(super) fn new(ranges: Ranges) -> Self {
        Self { ranges, waiting: Sweep::default(), running: None }
    }

    pub(super) fn add(&mut self, sweep: Sweep) {
        self.waiting.frontends.extend(sweep.frontends);
        self.waiting.is_complete |= sweep.is_complete;
        self.waiting.is_tcp = sweep.is_tcp;
    }

    pub(super) fn has_work(&self) -> bool {
        self.running.is_some() || !self.waiting.is_empty()
    }

    /// Works until nothing is left. Safe to cancel, as in `select!`.
    pub(super) async fn work(&mut self) {
        while self.has_work() {
            let running = self.running.get_or_insert_with(|| {
                let (sweep, ranges) = (std::mem::take(&mut self.waiting), self.ranges);
                tokio::spawn(async move {
                    let pause = if sweep.is_tcp { TCP_PAUSE } else { Duration::ZERO };
                    if let Ok(Err(error)) = spawn_blocking(move || sweep.run(&ranges)).await {
                        tracing::warn!("some clients may keep an old endpoint: {error}");
                    }
                    if !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
                })
            });
            let _ = running.await;
            self.running = None;
        }
    }
}
