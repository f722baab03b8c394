//! Hands out pod addresses from the node's range. One that is given back rests until no node routes to it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Listings, acknowledgements};
use ipnet::Ipv4Net;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::context::Context;

/// Longer than a node that is cut off stays Ready. Past this, running out of addresses is the greater harm.
const LONGEST_REST: Duration = Duration::from_secs(120);
/// Resting addresses are examined together, since that reads every slice.
const ROUND: Duration = Duration::from_millis(500);

pub(crate) struct Addresses {
    held: BTreeSet<Ipv4Addr>,
    /// With the time at which each was given back.
    resting: BTreeMap<Ipv4Addr, Instant>,
    released: Arc<Notify>,
    last: Option<Ipv4Addr>,
}

impl Addresses {
    pub(crate) fn holding(held: impl IntoIterator<Item = Ipv4Addr>) -> Self {
        let held: BTreeSet<_> = held.into_iter().collect();
        Self { last: held.last().copied(), held, resting: BTreeMap::new(), released: Arc::default() }
    }

    /// Gives a pod its `former` address back if nobody holds that, since Services may still route to it. Otherwise goes
    /// round the range. The first address is kept for the node.
    pub(crate) fn take(&mut self, range: Ipv4Net, former: Option<Ipv4Addr>) -> Option<Ipv4Addr> {
        let unheld = || range.hosts().skip(1).filter(|address| !self.held.contains(address));
        let free = || unheld().filter(|address| !self.resting.contains_key(address));
        let next = || free().find(|address| Some(*address) > self.last).or_else(|| free().next());
        let address = former.filter(|former| unheld().any(|address| address == *former)).or_else(next)?;
        self.resting.remove(&address);
        self.held.insert(address);
        self.last = Some(address);
        Some(address)
    }

    pub(crate) fn is_held(&self, address: Ipv4Addr) -> bool {
        self.held.contains(&address)
    }

    /// For an address that was never published.
    pub(crate) fn put_back(&mut self, address: Ipv4Addr) {
        self.held.remove(&address);
    }

    pub(crate) fn release(&mut self, address: Ipv4Addr) {
        self.held.remove(&address);
        self.resting.insert(address, Instant::now());
        self.released.notify_one();
    }
}

/// Frees each resting address once the slices have dropped it, and every ready node has followed.
pub(crate) async fn run(context: &Context) -> Infallible {
    let (addresses, listings) = (&context.addresses, context.listings().await);
    // What rested in an earlier process, or belonged to pods that a reboot ended.
    let released = {
        let addresses = &mut *addresses.lock();
        (&listed(context, listings) - &addresses.held).into_iter().for_each(|address| addresses.release(address));
        addresses.released.clone()
    };
    loop {
        if addresses.lock().resting.is_empty() {
            released.notified().await;
        }
        sleep(ROUND).await;
        let mut done = addresses.lock().resting.clone();
        let listed = listed(context, listings);
        done.retain(|address, _| !listed.contains(address));
        let deadline = Instant::now() + context.patience();
        let asking = acknowledgements::everywhere(&context.cluster, listings.slices.revision(), None, deadline);
        if !done.is_empty() && !context.patience().is_zero() && asking.await.is_err() {
            done.clear();
        }
        addresses
            .lock()
            .resting
            .retain(|address, since| done.get(address) != Some(since) && since.elapsed() < LONGEST_REST);
    }
}

/// The addresses that slices give for pods of this node.
fn listed(context: &Context, listings: &Listings) -> BTreeSet<Ipv4Addr> {
    let slices = listings.slices.list();
    let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    let here = endpoints.filter(|endpoint| endpoint.node_name.as_ref() == Some(&context.config.name));
    here.filter_map(|endpoint| endpoint.addresses.first()?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_go_round_and_run_out() {
        let range = "10.128.0.0/29".parse().unwrap();
        let mut addresses = Addresses::holding([Ipv4Addr::new(10, 128, 0, 3), Ipv4Addr::new(10, 128, 0, 4)]);
        addresses.put_back(Ipv4Addr::new(10, 128, 0, 3));
        let taken: Vec<u8> =
            std::iter::from_fn(|| addresses.take(range, None)).map(|address| address.octets()[3]).collect();
        assert_eq!(taken, [5, 6, 2, 3]);
    }

    #[test]
    fn a_former_address_is_given_back_only_if_it_is_free() {
        let (range, former) = ("10.128.0.0/24".parse().unwrap(), Some(Ipv4Addr::new(10, 128, 0, 9)));
        let mut addresses = Addresses::holding([]);
        assert_eq!(addresses.take(range, former), former);
        assert_eq!(addresses.take(range, former), Some(Ipv4Addr::new(10, 128, 0, 10)));
    }

    #[test]
    fn a_resting_address_goes_only_to_its_former_holder() {
        let (range, mut addresses) = ("10.128.0.0/30".parse().unwrap(), Addresses::holding([]));
        let only = addresses.take(range, None);
        only.into_iter().for_each(|address| addresses.release(address));
        assert_eq!(
            [None, only].map(|former| addresses.take(range, former)),
            [None, Some(Ipv4Addr::new(10, 128, 0, 2))]
        );
    }
}
