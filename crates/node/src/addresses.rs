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

    /// Gives a pod its `former` address back if that is free, since Services may still route to it. Otherwise goes
    /// round the range, so that an address rests before it is used again. The first is kept for the node.
    pub(crate) fn take(&mut self, range: Ipv4Net, former: Option<Ipv4Addr>) -> Option<Ipv4Addr> {
        let free = || range.hosts().skip(1).filter(|address| !self.held.contains(address));
        let next = || free().find(|address| Some(*address) > self.last).or_else(|| free().next());
        let address = former.filter(|former| free().any(|address| address == *former)).or_else(next)?;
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
}
