//! Hands out pod addresses from the node's range.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

pub(crate) struct Addresses {
    held: BTreeSet<Ipv4Addr>,
    last: Option<Ipv4Addr>,
}

impl Addresses {
    pub(crate) fn holding(held: impl IntoIterator<Item = Ipv4Addr>) -> Self {
        let held: BTreeSet<_> = held.into_iter().collect();
        Self { last: held.last().copied(), held }
    }

    /// Goes round the range, so that an address rests before it is used again. The first is kept for the node.
    pub(crate) fn take(&mut self, range: Ipv4Net) -> Option<Ipv4Addr> {
        let free = || range.hosts().skip(1).filter(|address| !self.held.contains(address));
        let address = free().find(|address| Some(*address) > self.last).or_else(|| free().next())?;
        self.held.insert(address);
        self.last = Some(address);
        Some(address)
    }

    pub(crate) fn release(&mut self, address: Ipv4Addr) {
        self.held.remove(&address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_go_round_and_run_out() {
        let range = "10.128.0.0/29".parse().unwrap();
        let mut addresses = Addresses::holding([Ipv4Addr::new(10, 128, 0, 3), Ipv4Addr::new(10, 128, 0, 4)]);
        addresses.release(Ipv4Addr::new(10, 128, 0, 3));
        let taken: Vec<u8> = std::iter::from_fn(|| addresses.take(range)).map(|address| address.octets()[3]).collect();
        assert_eq!(taken, [5, 6, 2, 3]);
    }
}
