//! A NetworkPolicy with its defaults spelt out. What can't be understood allows nothing.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use evenkeel_cluster::{Key, selector};
use ipnet::Ipv4Net;
use k8s_openapi::api::networking::v1::{IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::member::Member;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Egress,
    Ingress,
}

impl Direction {
    /// In the order in which a packet meets them.
    pub(super) const BOTH: [Self; 2] = [Self::Egress, Self::Ingress];
}

/// By its number in an IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

impl Protocol {
    pub(super) fn named(name: Option<&str>) -> Option<Self> {
        match name.unwrap_or("TCP") {
            "TCP" => Some(Self::Tcp),
            "UDP" => Some(Self::Udp),
            "SCTP" => Some(Self::Sctp),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Policy {
    pub(super) key: Key,
    subjects: LabelSelector,
    /// `None` for a direction that it doesn't restrict.
    egress: Option<Vec<Allowance>>,
    ingress: Option<Vec<Allowance>>,
}

/// One rule: any of the peers, on any of the ports. `None` is all.
#[derive(Debug)]
pub(super) struct Allowance {
    pub(super) peers: Option<Vec<Peer>>,
    pub(super) ports: Option<Vec<Port>>,
}

#[derive(Debug)]
pub(super) enum Peer {
    Addresses(RangeInclusive<Ipv4Addr>),
    Selected(Box<Selection>),
}

#[derive(Clone, Debug)]
pub(super) struct Selection {
    pub(super) namespaces: Namespaces,
    pub(super) pods: LabelSelector,
}

#[derive(Clone, Debug)]
pub(super) enum Namespaces {
    Named(String),
    Matching(LabelSelector),
}

#[derive(Debug)]
pub(super) enum Port {
    Numbers(Protocol, RangeInclusive<u16>),
    /// Whichever port has this name at the destination.
    Named(Protocol, String),
}

impl Policy {
    pub(super) fn of(policy: &NetworkPolicy) -> Self {
        let (key, spec) = (Key::of(&policy.metadata), policy.spec.clone().unwrap_or_default());
        let (ingress, egress) = (spec.ingress.unwrap_or_default(), spec.egress.unwrap_or_default());
        let types = spec.policy_types.filter(|types| !types.is_empty());
        let restricts = |name, default| types.as_ref().map_or(default, |types| types.iter().any(|it| it == name));
        let allowance = |peers, ports| Allowance::of(&key.namespace, peers, ports);
        Self {
            subjects: spec.pod_selector.unwrap_or_default(),
            egress: restricts("Egress", !egress.is_empty())
                .then(|| egress.into_iter().map(|rule| allowance(rule.to, rule.ports)).collect()),
            ingress: restricts("Ingress", true)
                .then(|| ingress.into_iter().map(|rule| allowance(rule.from, rule.ports)).collect()),
            key,
        }
    }

    pub(super) fn allowances(&self, direction: Direction) -> Option<&[Allowance]> {
        match direction {
            Direction::Egress => self.egress.as_deref(),
            Direction::Ingress => self.ingress.as_deref(),
        }
    }

    /// For a pod of its namespace.
    pub(super) fn isolates(&self, pod: &Member, direction: Direction) -> bool {
        self.allowances(direction).is_some() && selector::matches(&self.subjects, &pod.metadata)
    }

    /// Whether enforcing it takes knowledge of other nodes' pods.
    pub(super) fn names_others(&self) -> bool {
        let selects = |it: &Allowance| it.peers.iter().flatten().any(|peer| matches!(peer, Peer::Selected(_)));
        let names_port = |it: &Allowance| it.ports.iter().flatten().any(|port| matches!(port, Port::Named(..)));
        self.ingress.iter().flatten().any(selects)
            || self.egress.iter().flatten().any(|it| selects(it) || names_port(it))
    }
}

impl Allowance {
    fn of(namespace: &str, peers: Option<Vec<NetworkPolicyPeer>>, ports: Option<Vec<NetworkPolicyPort>>) -> Self {
        let (peers, ports) = (peers.filter(|all| !all.is_empty()), ports.filter(|all| !all.is_empty()));
        Self {
            peers: peers.map(|all| all.into_iter().flat_map(|it| peer(namespace, it)).collect()),
            ports: ports.map(|all| all.into_iter().filter_map(port).collect()),
        }
    }
}

fn peer(namespace: &str, peer: NetworkPolicyPeer) -> Vec<Peer> {
    match (peer.ip_block, peer.namespace_selector, peer.pod_selector) {
        (Some(block), ..) => ranges(&block).unwrap_or_default().into_iter().map(Peer::Addresses).collect(),
        (None, None, None) => Vec::new(),
        (None, namespaces, pods) => {
            let namespaces = namespaces.map_or_else(|| Namespaces::Named(namespace.into()), Namespaces::Matching);
            vec![Peer::Selected(Box::new(Selection { namespaces, pods: pods.unwrap_or_default() }))]
        }
    }
}

/// What is left of the block between its exceptions. `None` unless it is IPv4.
fn ranges(block: &IPBlock) -> Option<Vec<RangeInclusive<Ipv4Addr>>> {
    let whole: Ipv4Net = block.cidr.parse().ok()?;
    let mut holes: Vec<Ipv4Net> = block.except.iter().flatten().map(|it| it.parse().ok()).collect::<Option<_>>()?;
    holes.sort_by_key(Ipv4Net::network);
    let (mut ranges, mut next, last) = (Vec::new(), Some(whole.network()), whole.broadcast());
    for hole in holes {
        let before = hole.network().to_bits().checked_sub(1).map(Ipv4Addr::from_bits);
        ranges.extend(next.zip(before).map(|(first, before)| first..=before.min(last)));
        let after = hole.broadcast().to_bits().checked_add(1).map(Ipv4Addr::from_bits);
        next = next.zip(after).map(|(next, after)| next.max(after));
    }
    ranges.extend(next.map(|first| first..=last));
    ranges.retain(|range| !range.is_empty());
    Some(ranges)
}

fn port(port: NetworkPolicyPort) -> Option<Port> {
    let protocol = Protocol::named(port.protocol.as_deref())?;
    Some(match port.port {
        None => Port::Numbers(protocol, 0..=u16::MAX),
        Some(IntOrString::String(name)) => Port::Named(protocol, name),
        Some(IntOrString::Int(first)) => {
            Port::Numbers(protocol, first.try_into().ok()?..=port.end_port.unwrap_or(first).try_into().ok()?)
        }
    })
}
