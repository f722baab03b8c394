//! The shape of the nftables table.
//!
//! A map for each direction sends an isolated pod's packets to a chain of its own, which tries the chain of each of
//! its policies and then drops. Those match addresses against sets, one for each selector, so pods that come and go
//! elsewhere change only elements. A policy's chains are named after their content, and so are never rewritten.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::net::Ipv4Addr;

use evenkeel_netfilter::nftables::{Action, Batch, Column, Element, Entry, Field, Hook, Rule, Set, Value, Values};

use super::member::DNS_PORT;
use super::rules::{Allowance, Direction, Peer, Policy, Port, Protocol, Selection};
use super::world::{Flow, Verdict, World};

pub(crate) const TABLE: &str = "evenkeel-policy";
/// A copy of [`TABLE`] that exists only while that is being replaced.
pub(crate) const STAND_IN: &str = "evenkeel-policy-stand-in";

/// After translation, and before the Service proxy refuses what it couldn't translate.
const PRIORITY: i32 = -10;

/// Adds the table, with the rules that depend on no policy.
pub(super) fn lay_out(batch: &mut Batch) {
    batch.add_table();
    Direction::BOTH.into_iter().for_each(|direction| batch.add_set(&isolated(direction)));
    // An accept ends only its own chain, so a packet between two pods of this node meets both of the first two.
    for (name, hook, priority, direction) in [
        ("from-pods", Hook::Forward, PRIORITY, Direction::Egress),
        ("to-pods", Hook::Forward, PRIORITY + 1, Direction::Ingress),
        ("to-this-node", Hook::Input, PRIORITY, Direction::Egress),
    ] {
        let dispatch = Action::Dispatch(vec![ends(direction).0], isolated(direction));
        let rules = [Rule::new().is_established().then(Action::Accept), Rule::new().then(dispatch)];
        batch.add_chain(name, Entry::Filter(hook, priority), &rules);
    }
}

pub(super) fn isolated(direction: Direction) -> Set {
    let name = if direction == Direction::Egress { "isolated-egress" } else { "isolated-ingress" };
    Set { name, key: &[Column::Address], values: Values::Chains }
}

/// Where a packet has the isolated pod's address, and where its peer's.
fn ends(direction: Direction) -> (Field, Field) {
    match direction {
        Direction::Egress => (Field::Source, Field::Destination),
        Direction::Ingress => (Field::Destination, Field::Source),
    }
}

/// What a set holds.
pub(super) enum Group {
    Selected(Box<Selection>),
    /// Addresses, each with the number that it gives to this port.
    Port(Protocol, String),
}

impl Group {
    pub(super) fn set(&self, name: &str) -> Set<String> {
        let key: &[_] =
            if matches!(self, Self::Port(..)) { &[Column::Address, Column::Port] } else { &[Column::Address] };
        Set { name: name.into(), key, values: Values::None }
    }

    /// The keys that it has for one address.
    pub(super) fn keys(&self, world: &World, address: Ipv4Addr) -> BTreeSet<Vec<[u8; 4]>> {
        let with_port = |port: u16| vec![address.octets(), (u32::from(port) << 16).to_be_bytes()];
        match self {
            Self::Selected(_) if world.side_doors().contains(&address) => BTreeSet::new(),
            Self::Selected(selection) => {
                world.selects(selection, address).then(|| vec![address.octets()]).into_iter().collect()
            }
            Self::Port(protocol, name) => world.ports(address, *protocol, name).map(with_port).collect(),
        }
    }
}

/// An isolated pod, in one direction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subject(pub(super) Direction, Ipv4Addr);

impl Subject {
    pub(super) fn chain(self) -> String {
        format!("{}-{}", if self.0 == Direction::Egress { "from" } else { "to" }, self.1)
    }

    pub(super) fn element(self) -> Element {
        Element { key: vec![self.1.octets()], value: Value::Chain(self.chain()) }
    }
}

/// What a subject's chain lets through.
#[derive(PartialEq)]
pub(super) struct Rights {
    dns: Vec<Protocol>,
    policies: Vec<String>,
}

impl Rights {
    pub(super) fn rules(&self, Subject(direction, address): Subject, dns: Ipv4Addr) -> Vec<Rule> {
        let itself = Rule::new().is(ends(direction).1, &address.octets());
        let query = Rule::new().is(Field::Destination, &dns.octets());
        let queries = self.dns.iter().map(|protocol| {
            query.clone().is(Field::Protocol, &[*protocol as u8]).is(Field::DestinationPort, &DNS_PORT.to_be_bytes())
        });
        let accepted = std::iter::once(itself).chain(queries).map(|rule| rule.then(Action::Accept));
        let tried = self.policies.iter().map(|chain| Rule::new().then(Action::Jump(chain.clone())));
        accepted.chain(tried).chain([Rule::new().then(Action::Drop)]).collect()
    }
}

/// All of the table but the sets' elements. Each field's chains lead only to what is above it.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) groups: BTreeMap<String, Group>,
    pub(super) ports: BTreeMap<String, Vec<Rule>>,
    pub(super) policies: BTreeMap<String, Vec<Rule>>,
    pub(super) subjects: BTreeMap<Subject, Rights>,
}

/// Names things by their content. The hash has a secret key, so no tenant can make a policy take another's name.
#[derive(Default)]
pub(super) struct Names(RandomState);

impl Names {
    fn of(&self, prefix: &str, content: &impl Debug) -> String {
        format!("{prefix:.200}/{:016x}", self.0.hash_one(format!("{content:?}")))
    }
}

impl Plan {
    /// Holds only the policies that isolate a pod of this node.
    pub(super) fn new(world: &World, names: &Names) -> Self {
        let (mut plan, mut chains) = (Self::default(), BTreeMap::new());
        for (&address, pod) in &world.local {
            for direction in Direction::BOTH {
                let mut policies = Vec::new();
                for policy in world.policies.isolating(pod, direction) {
                    let chain = chains.entry((&policy.key, direction));
                    policies.push(chain.or_insert_with(|| plan.add_policy(world, policy, direction, names)).clone());
                }
                let may_ask = |protocol: &Protocol| {
                    let flow =
                        Flow { source: address, destination: world.dns, protocol: *protocol as u8, port: DNS_PORT };
                    matches!(world.judge(flow, direction), Verdict::AllowedBy(_))
                };
                if !policies.is_empty() {
                    let dns = [Protocol::Udp, Protocol::Tcp].into_iter().filter(may_ask).collect();
                    plan.subjects.insert(Subject(direction, address), Rights { dns, policies });
                }
            }
        }
        plan
    }

    fn add_policy(&mut self, world: &World, policy: &Policy, direction: Direction, names: &Names) -> String {
        let allowances = policy.allowances(direction).unwrap_or_default();
        let name = names.of(&format!("policy/{}", policy.key), &(direction, allowances));
        let rules =
            allowances.iter().flat_map(|allowance| self.rules(world, allowance, ends(direction).1, names)).collect();
        self.policies.insert(name.clone(), rules);
        name
    }

    /// Ports have a chain of their own, so that rules grow with the sum of peers and ports, not with their product.
    fn rules(&mut self, world: &World, allowance: &Allowance, field: Field, names: &Names) -> Vec<Rule> {
        let action =
            allowance.ports.as_ref().map_or(Action::Accept, |ports| Action::Jump(self.add_ports(ports, names)));
        let Some(peers) = &allowance.peers else { return vec![Rule::new().then(action)] };
        let condition = |peer: &Peer| match peer {
            Peer::Addresses(range) => {
                let within = Rule::new().between(field, &range.start().octets(), &range.end().octets());
                let doors = world.side_doors().into_iter().filter(|door| range.contains(door));
                doors.fold(within, |rule, door| rule.is_not(field, &door.octets()))
            }
            Peer::Selected(selection) => {
                let set = self.add_group(names.of("pods", selection), Group::Selected(selection.clone()));
                Rule::new().member(&[field], set)
            }
        };
        peers.iter().map(condition).map(|rule| rule.then(action.clone())).collect()
    }

    fn add_ports(&mut self, ports: &[Port], names: &Names) -> String {
        let condition = |port: &Port| {
            let (Port::Numbers(protocol, _) | Port::Named(protocol, _)) = port;
            let rule = Rule::new().is(Field::Protocol, &[*protocol as u8]);
            match port {
                Port::Numbers(_, range) => {
                    rule.between(Field::DestinationPort, &range.start().to_be_bytes(), &range.end().to_be_bytes())
                }
                Port::Named(_, name) => {
                    let set =
                        self.add_group(names.of(&format!("port/{name}"), port), Group::Port(*protocol, name.clone()));
                    rule.member(&[Field::Destination, Field::DestinationPort], set)
                }
            }
        };
        let rules = ports.iter().map(condition).map(|rule| rule.then(Action::Accept)).collect();
        let name = names.of("ports", &ports);
        self.ports.insert(name.clone(), rules);
        name
    }

    fn add_group(&mut self, name: String, group: Group) -> Set<String> {
        let set = group.set(&name);
        self.groups.insert(name, group);
        set
    }
}
