//! Moves UDP clients off endpoints that were withdrawn.
//!
//! UDP has no end of connection: a client that keeps sending would stay with a dead endpoint, or with none, for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};

use evenkeel_netfilter::conntrack::{self, Flow};
use evenkeel_netfilter::{Error, Links};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::Ranges;

/// The UDP frontends that have changed.
#[derive(Default)]
pub(super) struct Sweep {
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
        conntrack::forget_udp(is_stale).map(drop)
    }
}

/// Runs sweeps beside the proxy's other work, one at a time. Those that wait are joined into one.
pub(super) struct Sweeper {
    ranges: Ranges,
    waiting: Sweep,
    running: Option<JoinHandle<Result<(), Error>>>,
}

impl Sweeper {
    pub(super) fn new(ranges: Ranges) -> Self {
        Self { ranges, waiting: Sweep::default(), running: None }
    }

    pub(super) fn add(&mut self, sweep: Sweep) {
        self.waiting.frontends.extend(sweep.frontends);
        self.waiting.is_complete |= sweep.is_complete;
    }

    pub(super) fn has_work(&self) -> bool {
        self.running.is_some() || !self.waiting.is_empty()
    }

    /// Works until nothing is left. Safe to cancel, as in `select!`.
    pub(super) async fn work(&mut self) {
        while self.has_work() {
            let running = self.running.get_or_insert_with(|| {
                let (sweep, ranges) = (std::mem::take(&mut self.waiting), self.ranges);
                spawn_blocking(move || sweep.run(&ranges))
            });
            if let Ok(Err(error)) = running.await {
                tracing::warn!("some UDP clients may keep an old endpoint: {error}");
            }
            self.running = None;
        }
    }
}
