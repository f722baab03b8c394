//! What the network needs from the machine, and removing what it left there.

use std::fmt;

use evenkeel_netfilter::nftables::{Batch, Nftables};
use evenkeel_netfilter::pod::in_new_namespace;
use evenkeel_netfilter::{Error, Links, conntrack, host_ports, sysctl, tunnel};

use crate::proxy::{STAND_IN, STUB_LINK, TABLE, lay_out};
use crate::{Ranges, policy};

/// Something that pods' networking can't do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Namespaces,
    Sysctls,
    Veth,
    Nftables,
    NftablesNat,
    Conntrack,
}

/// A feature that was tried and didn't work. It prints as one line, with its remedy.
#[derive(Debug)]
pub struct Missing {
    pub feature: Feature,
    pub cause: Error,
}

impl fmt::Display for Missing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, remedy) = match self.feature {
            Feature::Namespaces => ("network namespaces", "use a kernel with CONFIG_NET_NS"),
            Feature::Sysctls => ("network settings", "mount /proc/sys for writing (in a container: --privileged)"),
            Feature::Veth => ("veth links", "run `modprobe veth`"),
            Feature::Nftables => ("nftables", "run `modprobe nf_tables`"),
            Feature::NftablesNat => (
                "nftables' NAT rules",
                "run `modprobe -a nft_chain_nat nft_nat nft_masq nft_ct nft_numgen nft_fib_ipv4 nft_reject_ipv4`",
            ),
            Feature::Conntrack => ("connection tracking", "run `modprobe nf_conntrack_netlink`"),
        };
        let remedy =
            if self.cause.is_permission_denied() { "run as root (in a container: --privileged)" } else { remedy };
        write!(out, "this machine offers no {name} ({}): {remedy}", self.cause)
    }
}

/// Tries each feature in a throwaway network namespace, so the machine is left as it was. Empty when all work.
pub fn check_machine() -> Vec<Missing> {
    let failed = |feature, outcome: Result<(), Error>| outcome.err().map(|cause| Missing { feature, cause });
    let commit = |fill: fn(&mut Batch)| {
        let mut batch = Batch::new(TABLE);
        fill(&mut batch);
        Nftables::open()?.commit(batch)
    };
    let check = || {
        let links = failed(Feature::Sysctls, sysctl::enable_forwarding())
            .or_else(|| failed(Feature::Veth, Links::open().and_then(|mut it| it.ensure_stub(STUB_LINK)).map(drop)));
        let rules = failed(Feature::Nftables, commit(Batch::add_table))
            .or_else(|| failed(Feature::NftablesNat, commit(|batch| lay_out(batch, &Ranges::default()))));
        let flows = failed(Feature::Conntrack, conntrack::probe());
        [links, rules, flows].into_iter().flatten().collect()
    };
    in_new_namespace(check).unwrap_or_else(|cause| vec![Missing { feature: Feature::Namespaces, cause }])
}

/// Who has claimed this network namespace. It has room for one cluster, since links and rules have fixed names.
pub fn owner() -> Result<Option<String>, crate::Error> {
    Ok(Links::open()?.alias(STUB_LINK)?)
}

/// Marks this network namespace as `owner`'s (up to 255 bytes), until [`clean_up`].
pub fn claim(owner: &str) -> Result<(), crate::Error> {
    let mut links = Links::open()?;
    links.ensure_stub(STUB_LINK)?;
    Ok(links.set_alias(STUB_LINK, owner)?)
}

/// Removes every link, address, route and rule that the proxy and pods added to this network namespace. Stop the proxy
/// first. It blocks for tens of milliseconds, however many pods there were, and is harmless where nothing is left.
///
/// Forwarding stays on, since other programs may have come to rely on it.
pub fn clean_up() -> Result<(), crate::Error> {
    let links = Links::open().and_then(|mut links| links.remove_all());
    let mut nftables = Nftables::open()?;
    for table in [TABLE, STAND_IN, host_ports::TABLE, tunnel::TABLE, policy::TABLE, policy::STAND_IN] {
        let mut batch = Batch::new(table);
        batch.delete_table();
        nftables.commit(batch)?;
    }
    nftables.make_way(None)?;
    Ok(links?)
}
