//! The part of the nftables table that depends on no Service.

use std::net::Ipv4Addr;

use evenkeel_netfilter::nftables::{Action, Batch, Entry, Field, Hook, Rule};
use evenkeel_netfilter::{LINK_GROUP, pod, tunnel};
use ipnet::Ipv4Net;

use super::handshakes;
use super::lanes::{HAIRPINS, Lane, STUCK, TO_ADDRESS, UNSERVED};
use super::plan::{Clients, Protocol};
use crate::Ranges;

pub(crate) const TABLE: &str = "evenkeel";
/// A copy of [`TABLE`] that exists only while that is being replaced.
pub(crate) const STAND_IN: &str = "evenkeel-stand-in";

const LOOPBACK_LINK: u32 = 1;
const LOOPBACK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8);
// The customary priorities.
const RAW: i32 = -300;
const DESTINATION_NAT: i32 = -100;
const FILTER: i32 = 0;
const SOURCE_NAT: i32 = 100;

/// Adds the table with its empty sets, and the rules that depend on no Service.
pub(crate) fn lay_out(batch: &mut Batch, ranges: &Ranges) {
    batch.add_table();
    [HAIRPINS, STUCK, UNSERVED].iter().for_each(|set| batch.add_set(set));
    Lane::ALL.iter().for_each(|lane| lane.lay_out(batch));
    let first = [pod::source_guard(), tunnel::reset_for_departed(ranges.pods)];
    batch.add_chain("sources", Entry::Filter(Hook::Prerouting, RAW), &first);
    let from_pods = Rule::new().is(Field::InputGroup, &LINK_GROUP.to_ne_bytes());
    batch.add_chain("arriving", Entry::Nat(Hook::Prerouting, DESTINATION_NAT), &dispatch(&from_pods, ranges));
    batch.add_chain("from-host", Entry::Nat(Hook::Output, DESTINATION_NAT), &dispatch(&Rule::new(), ranges));
    batch.add_chain("masquerading", Entry::Nat(Hook::Postrouting, SOURCE_NAT), &masquerading(ranges));

    // Answers to the host's own connections to Services do come from outside, for the gateway's address.
    let from_outside = Rule::new()
        .is_opening()
        .is_not(Field::InputGroup, &LINK_GROUP.to_ne_bytes())
        .is_not(Field::InputLink, &LOOPBACK_LINK.to_ne_bytes());
    let private = [ranges.dns, pod::GATEWAY];
    let private =
        private.map(|address| from_outside.clone().is(Field::Destination, &address.octets()).then(Action::Drop));
    // Such a packet would escape translation, and its receiver would reset a healthy connection. The host is that
    // receiver when the client was given its address.
    let untranslatable = Rule::new().within(Field::Source, ranges.pods).is_invalid().then(Action::Drop);
    handshakes::lay_out(batch);
    // The host's packets to itself were seen on their way out, and have other addresses by now.
    let arriving = handshakes::follow(Rule::new().is_not(Field::InputLink, &LOOPBACK_LINK.to_ne_bytes()));
    let handshake = handshakes::follow(Rule::new());
    let input = [&[untranslatable.clone(), arriving][..], &private, &tunnel::input_guards(), &unserved()].concat();
    batch.add_chain("input", Entry::Filter(Hook::Input, FILTER), &input);
    let forward =
        [&[untranslatable, handshake.clone()][..], &tunnel::forward_guards(ranges.pods), &refusals(ranges)].concat();
    batch.add_chain("forwarded", Entry::Filter(Hook::Forward, FILTER), &forward);
    batch.add_chain("output", Entry::Filter(Hook::Output, FILTER), &[vec![handshake], refusals(ranges)].concat());
}

/// Offers a new connection to each lane. `inside` holds for clients on this machine.
fn dispatch(inside: &Rule, ranges: &Ranges) -> Vec<Rule> {
    let offer = |lane: &Lane| {
        let mut rule = if lane.clients == Clients::Inside { inside.clone() } else { Rule::new() };
        if lane.is_node_port {
            let others = [LOOPBACK, ranges.pods, ranges.services];
            rule = others.into_iter().fold(rule, |rule, range| rule.outside(Field::Destination, range)).is_local();
        }
        let rule = rule.then(Action::Jump(lane.name().into()));
        // A batch can land between two look-ups, or replace the element under one, so each lane is tried twice.
        [rule.clone(), rule]
    };
    Lane::ALL.iter().flat_map(offer).collect()
}

/// A client keeps its address unless the answer would then miss this machine, which has to translate it back.
fn masquerading(ranges: &Ranges) -> Vec<Rule> {
    let outbound = Rule::new().within(Field::Source, ranges.pods).outside(Field::Destination, ranges.pods);
    let not_dns = Rule::new().is_not(Field::Destination, &ranges.dns.octets());
    let foreign =
        not_dns.clone().within(Field::OriginalDestination, ranges.services).outside(Field::Source, ranges.pods);
    let to_no_pod =
        not_dns.is_translated().outside(Field::Destination, ranges.pods).member(&[Field::Destination; 2], HAIRPINS);
    let to_itself = Rule::new().is_translated().member(&[Field::Source, Field::Destination], HAIRPINS);
    let rules = [outbound, foreign, to_no_pod, to_itself].map(|rule| rule.then(Action::Masquerade));
    [&rules[..], &[tunnel::masquerading(ranges.pods)]].concat()
}

/// For packets that still have a Service's address after translation, since it has no such port or no endpoint.
fn refusals(ranges: &Ranges) -> Vec<Rule> {
    let left = Rule::new().within(Field::Destination, ranges.services).is_not(Field::Destination, &ranges.dns.octets());
    [&[left.clone().is_invalid().then(Action::Drop)][..], &refuse(left), &unserved()].concat()
}

fn unserved() -> [Rule; 2] {
    refuse(Rule::new().is_opening().member(&TO_ADDRESS, UNSERVED))
}

/// TCP gets a reset, because the kernel rations ICMP errors.
fn refuse(these: Rule) -> [Rule; 2] {
    [these.clone().is(Field::Protocol, &[Protocol::Tcp as u8]).then(Action::Reset), these.then(Action::Refuse)]
}
