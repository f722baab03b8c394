//! Carrying pods' packets between nodes, in VXLAN.
//!
//! The link has the first address of its node's range, and a hardware address that follows from that. So a peer takes
//! a route, a neighbour and a forwarding entry, all known in advance, and nothing is ever learnt or broadcast.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use libc::{IFLA_ADDRESS, IFLA_GROUP, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MTU};

use crate::links::{VXLAN_LOCAL, link_header};
use crate::message::{CREATE, EXCLUSIVE, Message};
use crate::neighbours::Book;
use crate::nftables::{Action, Batch, Column, Element, Entry, Field, Hook, Rule, Set, Value, Values};
use crate::pod::{DEFAULT_MTU, hardware};
use crate::{Error, LINK_GROUP, Links, Route, sysctl};

pub const LINK: &str = "evenkeel-vxlan";
/// Admits VXLAN from nodes only. It exists only while the link does.
pub const TABLE: &str = "evenkeel-tunnel";
pub const PORT: u16 = 4789;
const NETWORK_ID: u32 = 0x656b;
/// The outer IP, UDP and VXLAN headers, and the inner Ethernet one.
const OVERHEAD: u32 = 50;
const UDP: u8 = 17;
const NODES: Set = Set { name: "nodes", key: &[Column::Address], values: Values::None };

/// A node, as the tunnel sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub address: Ipv4Addr,
    pub pods: Ipv4Net,
}

impl Peer {
    /// The node's own address in its range.
    pub fn gateway(&self) -> Ipv4Addr {
        self.pods.hosts().next().unwrap_or(self.pods.addr())
    }
}

/// The largest packet that fits the tunnel, on the link that has the node's `address`.
pub fn mtu(links: &mut Links, address: Ipv4Addr) -> Result<u32, Error> {
    let holder = links.addresses()?.into_iter().find(|(_, held)| *held == address);
    let underlay = holder.map(|(index, _)| links.link_at(index)).transpose()?.flatten();
    Ok(underlay.filter(|link| !link.is_loopback).map_or(DEFAULT_MTU, |link| link.mtu).saturating_sub(OVERHEAD))
}

/// Writes [`TABLE`] anew, to admit `peers`. Commit it before [`connect`].
pub fn admit(peers: &[Peer]) -> Batch {
    let mut batch = Batch::new(TABLE);
    batch.delete_table();
    if peers.is_empty() {
        return batch;
    }
    batch.add_table();
    batch.add_set(&NODES);
    let element = |peer: &Peer| Element { key: vec![peer.address.octets()], value: Value::None };
    batch.add_elements(&NODES, &peers.iter().map(element).collect::<Vec<_>>());
    // Untracked, the outer packets cost less, and no Service or host port can divert them.
    let arriving = to_port().member(&[Field::Source], NODES).is_local();
    batch.add_chain("arriving", Entry::Filter(Hook::Prerouting, -300), &[arriving.then(Action::Untrack)]);
    let leaving = to_port().member(&[Field::Destination], NODES);
    batch.add_chain("leaving", Entry::Filter(Hook::Output, -300), &[leaving.then(Action::Untrack)]);
    let stranger = to_port().not_member(&[Field::Source], NODES);
    batch.add_chain("input", Entry::Filter(Hook::Input, 0), &[stranger.then(Action::Drop)]);
    batch
}

/// For an input chain: drops what reaches the port from a pod, or by translation, which can lend it a node's address.
pub fn input_guards() -> [Rule; 2] {
    [to_port().is(Field::InputGroup, &LINK_GROUP.to_ne_bytes()), to_port().is_translated()]
        .map(|rule| rule.then(Action::Drop))
}

/// For a forward chain: drops what would leave for the port with this node's address.
///
/// It holds for every destination but a pod, since a node has addresses that the others don't know. Nor can it go by
/// the VXLAN header: with segmentation offload, rules see only the first of many datagrams.
pub fn forward_guards(pods: Ipv4Net) -> [Rule; 2] {
    let leaving = to_port().outside(Field::Destination, pods);
    [leaving.clone().within(Field::Source, pods), leaving.is_translated()].map(|rule| rule.then(Action::Drop))
}

/// For a prerouting chain: resets what other nodes' connections still send to a pod that has gone.
///
/// The ICMP error that they would get ends nothing. The client would give up in silence, and its node would go on
/// tracking the connection for minutes, and send the next one from that port to the same pod.
pub fn reset_for_departed(pods: Ipv4Net) -> Rule {
    let from_peers = Rule::new().arrives_by(LINK).within(Field::Destination, pods);
    from_peers.acknowledges().has_no_way_on().then(Action::Reset)
}

/// For a source NAT chain: a peer takes from the tunnel only addresses of the sender's range.
pub fn masquerading(pods: Ipv4Net) -> Rule {
    Rule::new().outside(Field::Source, pods).leaves_by(LINK).then(Action::Masquerade)
}

fn to_port() -> Rule {
    Rule::new().is(Field::Protocol, &[UDP]).is(Field::DestinationPort, &PORT.to_be_bytes())
}

/// Leads to `peers` and no others, touching nothing that is right already. Adds what it changed to `changes`, and
/// returns the link's index.
pub fn connect(links: &mut Links, own: Peer, peers: &[Peer], changes: &mut Vec<String>) -> Result<u32, Error> {
    let link = ensure_link(links, own, changes)?;
    let addresses = links.addresses()?;
    if !addresses.contains(&(link, own.gateway())) {
        changes.push(format!("the address {}", own.gateway()));
        links.ensure_address(link, own.gateway(), true)?;
    }
    for (book, wanted) in [
        (Book::Forwarding, peers.iter().map(|peer| (peer.address, hardware(peer.gateway()))).collect::<Vec<_>>()),
        (Book::Arp, peers.iter().map(|peer| (peer.gateway(), hardware(peer.gateway()))).collect()),
    ] {
        let present = links.neighbours(book, link)?;
        for (address, hardware) in wanted.iter().filter(|entry| !present.contains(entry)) {
            changes.push(format!("the neighbour {address}"));
            links.set_neighbour(book, link, *address, *hardware)?;
        }
        let present = links.neighbours(book, link)?;
        for (address, hardware) in present.iter().filter(|entry| !wanted.contains(entry)) {
            links.remove_neighbour(book, link, *address, *hardware)?;
        }
    }
    let wanted: BTreeMap<_, _> = peers.iter().map(|peer| (peer.pods, Route::Gateway(link, peer.gateway()))).collect();
    let present = links.routes()?;
    for (to, route) in wanted.iter().filter(|(to, route)| present.get(to) != Some(route)) {
        changes.push(format!("the route to {to}"));
        links.set_route(*to, *route)?;
    }
    for (to, route) in present {
        if matches!(route, Route::Gateway(by, _) if by == link) && !wanted.contains_key(&to) {
            links.remove_route(to)?;
        }
    }
    Ok(link)
}

/// Removes the link, and with it every way to a peer.
pub fn disconnect(links: &mut Links) -> Result<(), Error> {
    links.remove_link(LINK)
}

fn ensure_link(links: &mut Links, own: Peer, changes: &mut Vec<String>) -> Result<u32, Error> {
    let (mtu, hardware) = (mtu(links, own.address)?, hardware(own.gateway()));
    // Behind one-to-one NAT, a node's address is on none of its links.
    let source = links.addresses()?.iter().any(|(_, held)| *held == own.address).then_some(own.address);
    let found = links.link(LINK)?.filter(|link| link.hardware == Some(hardware) && link.tunnel_source == source);
    if !found.as_ref().is_some_and(|link| link.is_in_service()) {
        changes.push(format!("the link {LINK}"));
    }
    if found.is_none() {
        links.remove_link(LINK)?;
        links.0.execute(&creation(hardware, source, mtu))?;
        sysctl::disable_ipv6(LINK)?;
    }
    if !found.is_some_and(|link| link.is_in_service() && link.mtu == mtu) {
        let mut message = Message::new(format!("set the MTU of {LINK}"), libc::RTM_SETLINK, 0, &link_header(0));
        links.0.execute(message.text(IFLA_IFNAME, LINK).native(IFLA_MTU, mtu).native(IFLA_GROUP, LINK_GROUP))?;
        links.set_up(LINK)?;
    }
    links.index(LINK)
}

fn creation(hardware: [u8; 6], source: Option<Ipv4Addr>, mtu: u32) -> Message {
    const ID: u16 = 1;
    const LEARNING: u16 = 7;
    const DESTINATION_PORT: u16 = 15;
    let action = format!("create the VXLAN link {LINK}");
    let mut message = Message::new(action, libc::RTM_NEWLINK, CREATE | EXCLUSIVE, &link_header(0));
    message.text(IFLA_IFNAME, LINK).bytes(IFLA_ADDRESS, &hardware).native(IFLA_MTU, mtu).native(IFLA_GROUP, LINK_GROUP);
    message.nest(IFLA_LINKINFO, |info| {
        info.text(IFLA_INFO_KIND, "vxlan").nest(IFLA_INFO_DATA, |data| {
            data.native(ID, NETWORK_ID).bytes(LEARNING, &[0]).bytes(DESTINATION_PORT, &PORT.to_be_bytes());
            source.into_iter().fold(data, |data, source| data.bytes(VXLAN_LOCAL, &source.octets()))
        })
    });
    message
}
