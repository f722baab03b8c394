//! Leading ports of the machine to pods, in a table that exists only while there are any.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use ipnet::Ipv4Net;

use crate::nftables::{Action, Batch, Column, Element, Entry, Field, Hook, Nftables, Rule, Set, Value, Values};
use crate::{Error, LINK_GROUP, conntrack, pod, sysctl};

pub const TABLE: &str = "evenkeel-host-ports";

const TARGET: Values = Values::Data(&[Column::Address, Column::Port]);
const ON_ONE: Set =
    Set { name: "on-one-address", key: &[Column::Address, Column::Protocol, Column::Port], values: TARGET };
const ON_ALL: Set = Set { name: "on-all-addresses", key: &[Column::Protocol, Column::Port], values: TARGET };
/// Each pod's address paired with itself: nftables can't compare two fields.
const PODS: Set = Set { name: "pods", key: &[Column::Address, Column::Address], values: Values::None };
const LOOPBACK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8);
const UDP: u8 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// With the unspecified address, every address of the machine.
    pub from: SocketAddrV4,
    /// By its number in an IP header.
    pub protocol: u8,
    pub to: SocketAddrV4,
}

/// Makes `all` the machine's host ports. Of two on the same port the later wins. `changed` are those that have just
/// come or gone, and `spared` is an address of the machine that keeps all its ports.
pub fn set(all: &[Mapping], changed: &[Mapping], spared: Ipv4Addr) -> Result<(), Error> {
    let (mut nftables, mut batch) = (Nftables::open()?, Batch::new(TABLE));
    if all.is_empty() {
        batch.delete_table();
    } else {
        if !nftables.has_table(TABLE)? {
            lay_out(&mut batch, spared);
        }
        fill(&mut batch, all);
    }
    nftables.commit(batch)?;
    changed.iter().filter(|mapping| all.contains(mapping)).try_for_each(admit_loopback)?;
    forget_flows(changed, spared)
}

/// Lets the machine reach the pod from 127.0.0.1. The table's guard keeps the pod from doing the reverse.
pub fn admit_loopback(mapping: &Mapping) -> Result<(), Error> {
    sysctl::set(&format!("ipv4/conf/{}/route_localnet", pod::link_name(*mapping.to.ip())), "1")
}

/// Writes the table anew, whatever has become of it.
pub fn rewrite(all: &[Mapping], spared: Ipv4Addr) -> Result<(), Error> {
    let (mut nftables, mut batch) = (Nftables::open()?, Batch::new(TABLE));
    batch.delete_table();
    if !all.is_empty() {
        lay_out(&mut batch, spared);
        fill(&mut batch, all);
    }
    nftables.commit(batch)?;
    forget_flows(all, spared)
}

fn lay_out(batch: &mut Batch, spared: Ipv4Addr) {
    batch.add_table();
    [ON_ONE, ON_ALL, PODS].iter().for_each(|set| batch.add_set(set));
    let fields = [Field::Destination, Field::Protocol, Field::DestinationPort];
    let translations = |rule: Rule| {
        let both = [Action::Translate(fields.into(), ON_ONE), Action::Translate(fields[1..].into(), ON_ALL)];
        // A look-up can miss an element in the instant that a batch replaces it, so each is tried a second time.
        both.iter().chain(&both).map(|action| rule.clone().then(action.clone())).collect::<Vec<_>>()
    };
    let to_machine = Rule::new().is_local().is_not(Field::Destination, &spared.octets());
    let arriving = to_machine.clone().outside(Field::Destination, LOOPBACK);
    batch.add_chain("arriving", Entry::Nat(Hook::Prerouting, -100), &translations(arriving));
    batch.add_chain("from-host", Entry::Nat(Hook::Output, -100), &translations(to_machine));

    // A pod would answer these two kinds of client directly, and the answer would not be translated back.
    let from_loopback = Rule::new().within(Field::Source, LOOPBACK).member(&[Field::Destination; 2], PODS);
    let from_itself = Rule::new().member(&[Field::Source, Field::Destination], PODS);
    let masquerading = [from_loopback, from_itself].map(|rule| rule.then(Action::Masquerade));
    batch.add_chain("masquerading", Entry::Nat(Hook::Postrouting, 100), &masquerading);
    let guard = Rule::new().is(Field::InputGroup, &LINK_GROUP.to_ne_bytes()).within(Field::Destination, LOOPBACK);
    batch.add_chain("guard", Entry::Filter(Hook::Prerouting, -300), &[guard.then(Action::Drop)]);
}

fn fill(batch: &mut Batch, all: &[Mapping]) {
    let port = |of: SocketAddrV4| (u32::from(of.port()) << 16).to_be_bytes();
    for (set, everywhere) in [(ON_ONE, false), (ON_ALL, true)] {
        let entry = |Mapping { from, protocol, to }: &Mapping| {
            let key = [from.ip().octets(), [*protocol, 0, 0, 0], port(*from)];
            (key[usize::from(everywhere)..].to_vec(), Value::Data(vec![to.ip().octets(), port(*to)]))
        };
        let entries: BTreeMap<_, _> =
            all.iter().filter(|it| it.from.ip().is_unspecified() == everywhere).map(entry).collect();
        batch.empty_set(&set);
        batch.add_elements(&set, &entries.into_iter().map(|(key, value)| Element { key, value }).collect::<Vec<_>>());
    }
    let pods: BTreeSet<_> = all.iter().map(|mapping| mapping.to.ip().octets()).collect();
    batch.empty_set(&PODS);
    batch.add_elements(
        &PODS,
        &pods.into_iter().map(|pod| Element { key: vec![pod; 2], value: Value::None }).collect::<Vec<_>>(),
    );
}

/// UDP has no end of connection: a client that keeps sending would stay with the port's last holder for ever.
fn forget_flows(changed: &[Mapping], spared: Ipv4Addr) -> Result<(), Error> {
    let changed: Vec<_> = changed.iter().filter(|mapping| mapping.protocol == UDP).collect();
    if changed.is_empty() {
        return Ok(());
    }
    let is_ours = |address: Ipv4Addr| address != spared && UdpSocket::bind((address, 0)).is_ok();
    let is_stale = |flow: conntrack::Flow| {
        changed.iter().any(|mapping| mapping.from.port() == flow.destination.port()) && is_ours(*flow.destination.ip())
    };
    conntrack::forget_udp(is_stale).map(drop)
}
