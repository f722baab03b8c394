//! The shape of the nftables table.
//!
//! No Service has a chain or a rule of its own. `services` sends a frontend with N endpoints to the shared chain
//! `one-of-N`, which draws a number below N and finds that slot of the frontend in `endpoints`. So a change to a
//! Service is a change to a few elements.

use std::net::{Ipv4Addr, SocketAddrV4};

use evenkeel_netfilter::nftables::{Action, Batch, Column, Element, Entry, Field, Hook, Rule, Set, Value, Values};
use evenkeel_netfilter::{LINK_GROUP, pod, tunnel};

use super::plan::{Frontend, Protocol};
use crate::Ranges;

pub(crate) const TABLE: &str = "evenkeel";
/// A copy of [`TABLE`] that exists only while that is being replaced.
pub(crate) const STAND_IN: &str = "evenkeel-stand-in";

pub(super) const SERVICES: Set =
    Set { name: "services", key: &[Column::Address, Column::Protocol, Column::Port], values: Values::Chains };
pub(super) const ENDPOINTS: Set = Set {
    name: "endpoints",
    key: &[Column::Address, Column::Protocol, Column::Port, Column::Number],
    values: Values::Data(&[Column::Address, Column::Port]),
};
/// Each endpoint's address paired with itself: nftables can't compare two fields.
pub(super) const HAIRPINS: Set =
    Set { name: "hairpins", key: &[Column::Address, Column::Address], values: Values::None };

const FRONTEND: [Field; 3] = [Field::Destination, Field::Protocol, Field::DestinationPort];
const LOOPBACK: u32 = 1;
// The customary priorities.
const RAW: i32 = -300;
const DESTINATION_NAT: i32 = -100;
const FILTER: i32 = 0;
const SOURCE_NAT: i32 = 100;

/// Adds the table with its empty sets, and the rules that depend on no Service.
pub(crate) fn lay_out(batch: &mut Batch, ranges: &Ranges) {
    batch.add_table();
    for set in [SERVICES, ENDPOINTS, HAIRPINS] {
        batch.add_set(&set);
    }
    add_chooser(batch, 1);
    batch.add_chain("sources", Entry::Filter(Hook::Prerouting, RAW), &[pod::source_guard()]);
    // A look-up can miss an element in the instant that a batch replaces it, so each is tried a second time.
    let retry = Rule::new().within(Field::Destination, ranges.services);
    let dispatch = [Rule::new(), retry].map(|rule| rule.then(Action::Dispatch(FRONTEND.into(), SERVICES)));
    batch.add_chain("from-pods", Entry::Nat(Hook::Prerouting, DESTINATION_NAT), &dispatch);
    batch.add_chain("from-host", Entry::Nat(Hook::Output, DESTINATION_NAT), &dispatch);
    batch.add_chain("masquerading", Entry::Nat(Hook::Postrouting, SOURCE_NAT), &masquerading(ranges));

    let from_outside = Rule::new()
        .is_not(Field::InputGroup, &LINK_GROUP.to_ne_bytes())
        .is_not(Field::InputLink, &LOOPBACK.to_ne_bytes());
    let private = [ranges.dns, pod::GATEWAY];
    let input =
        private.map(|address| from_outside.clone().is(Field::Destination, &address.octets()).then(Action::Drop));
    batch.add_chain("input", Entry::Filter(Hook::Input, FILTER), &[input, tunnel::input_guards()].concat());

    // Such a packet would escape translation, and its receiver would reset a healthy connection.
    let untranslatable = Rule::new().within(Field::Source, ranges.pods).is_invalid().then(Action::Drop);
    let forward = [&[untranslatable][..], &tunnel::forward_guards(ranges.pods), &refusals(ranges)].concat();
    batch.add_chain("forwarded", Entry::Filter(Hook::Forward, FILTER), &forward);
    batch.add_chain("output", Entry::Filter(Hook::Output, FILTER), &refusals(ranges));
}

fn masquerading(ranges: &Ranges) -> [Rule; 4] {
    let outbound = Rule::new().within(Field::Source, ranges.pods).outside(Field::Destination, ranges.pods);
    let to_service = Rule::new().within(Field::OriginalDestination, ranges.services);
    // The endpoint may have no route back to this client, or one that avoids this machine.
    let foreign =
        to_service.clone().outside(Field::Source, ranges.pods).is_not(Field::Destination, &ranges.dns.octets());
    // A pod would answer itself directly, and the answer would not be translated back.
    let hairpin = to_service.member(&[Field::Source, Field::Destination], HAIRPINS);
    let [a, b, c] = [outbound, foreign, hairpin].map(|rule| rule.then(Action::Masquerade));
    [a, b, c, tunnel::masquerading(ranges.pods)]
}

/// For packets that still have a Service's address after translation, since it has no such port or no endpoint.
fn refusals(ranges: &Ranges) -> [Rule; 3] {
    let left = Rule::new().within(Field::Destination, ranges.services).is_not(Field::Destination, &ranges.dns.octets());
    // A reset, because the kernel rations ICMP errors.
    let tcp = left.clone().is(Field::Protocol, &[Protocol::Tcp as u8]);
    [left.clone().is_invalid().then(Action::Drop), tcp.then(Action::Reset), left.then(Action::Refuse)]
}

/// Adds the chain for frontends with `count` endpoints.
pub(super) fn add_chooser(batch: &mut Batch, count: usize) {
    let draw = |below| {
        Rule::new()
            .then(Action::Translate([&FRONTEND[..], &[Field::Random { first: 0, count: below }]].concat(), ENDPOINTS))
    };
    // A batch can land between a packet's two look-ups and take the drawn slot away. The first slot always exists.
    batch.add_chain(&chooser(count), Entry::Goto, &[draw(u32::try_from(count).unwrap_or(u32::MAX)), draw(1)]);
}

fn chooser(count: usize) -> String {
    format!("one-of-{count}")
}

/// The frontend's element of [`SERVICES`], if it has endpoints.
pub(super) fn service(frontend: Frontend, endpoints: &[SocketAddrV4]) -> Vec<Element> {
    let element = Element { key: key(frontend), value: Value::Chain(chooser(endpoints.len())) };
    if endpoints.is_empty() { Vec::new() } else { vec![element] }
}

/// The frontend's elements of [`ENDPOINTS`].
pub(super) fn slots(frontend: Frontend, endpoints: &[SocketAddrV4]) -> Vec<Element> {
    let element = |(slot, to): (u32, &SocketAddrV4)| Element {
        key: [key(frontend), vec![slot.to_ne_bytes()]].concat(),
        value: Value::Data(vec![to.ip().octets(), port(to.port())]),
    };
    (0..).zip(endpoints).map(element).collect()
}

pub(super) fn hairpin(address: Ipv4Addr) -> Element {
    Element { key: vec![address.octets(); 2], value: Value::None }
}

fn key(Frontend { address, protocol }: Frontend) -> Vec<[u8; 4]> {
    vec![address.ip().octets(), [protocol as u8, 0, 0, 0], port(address.port())]
}

fn port(port: u16) -> [u8; 4] {
    let [high, low] = port.to_be_bytes();
    [high, low, 0, 0]
}
