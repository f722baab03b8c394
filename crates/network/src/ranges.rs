//! The cluster's addresses.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;

/// The ports that Services are given on every node.
pub const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

/// The cluster's addresses. The default is OpenShift's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ranges {
    /// The pods of every node.
    pub pods: Ipv4Net,
    pub services: Ipv4Net,
    /// Where pods send DNS queries. It is a local address on every node.
    pub dns: Ipv4Addr,
}

impl Default for Ranges {
    fn default() -> Self {
        Self {
            pods: const { Ipv4Net::new_assert(Ipv4Addr::new(10, 128, 0, 0), 14) },
            services: const { Ipv4Net::new_assert(Ipv4Addr::new(172, 30, 0, 0), 16) },
            dns: Ipv4Addr::new(172, 30, 0, 10),
        }
    }
}

impl Ranges {
    pub(crate) fn contain(&self, address: Ipv4Addr) -> bool {
        self.pods.contains(&address) || self.services.contains(&address)
    }
}
