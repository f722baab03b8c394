//! How frontends are written in the table.
//!
//! Each kind of frontend has a lane: a chain and a map. A frontend with N endpoints has N elements in the map, numbered
//! from N × 10,000. The chain has one rule for each N lately in use, which draws one of those numbers and looks it up.
//! So a change to a Service is a change to its own elements. A map from frontends to chains would save some look-ups,
//! but the kernel walks the whole of such a map at every change.
//!
//! Only a frontend with session affinity has a chain of its own.

use std::net::{Ipv4Addr, SocketAddrV4};

use evenkeel_netfilter::nftables::Column::{Address, Number, Port, Protocol};
use evenkeel_netfilter::nftables::{Action, Batch, Column, Element, Entry, Field, Rule, Set, Value, Values};
use ipnet::Ipv4Net;

use super::plan::{Clients, Frontend, MOST_ENDPOINTS, Target};

pub(super) const TO_ADDRESS: [Field; 3] = [Field::Destination, Field::Protocol, Field::DestinationPort];
/// Each endpoint's address paired with itself: nftables can't compare two fields.
pub(super) const HAIRPINS: Set = Set { name: "hairpins", key: &[Address, Address], values: Values::None };
/// Clients, each with the token of an endpoint that it has affinity for.
pub(super) const STUCK: Set = Set { name: "stuck", key: &[Address, Number], values: Values::Expiring };
/// External addresses and ports that have no endpoint.
pub(super) const UNSERVED: Set = Set { name: "unserved", key: &[Address, Protocol, Port], values: Values::None };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub(super) is_node_port: bool,
    pub(super) clients: Clients,
}

/// What a lane keeps of a frontend.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shelf {
    Endpoints,
    /// The way to its own chain.
    Sticky,
    /// That only some sources may connect.
    Restricted,
    /// Those sources.
    Allowed,
    Unserved,
}

impl Lane {
    /// In the order in which they are tried.
    pub(super) const ALL: [Self; 4] = [
        Self { is_node_port: false, clients: Clients::Inside },
        Self { is_node_port: false, clients: Clients::Anyone },
        Self { is_node_port: true, clients: Clients::Inside },
        Self { is_node_port: true, clients: Clients::Anyone },
    ];

    pub(super) fn of(frontend: Frontend) -> Self {
        Self { is_node_port: frontend.address.ip().is_unspecified(), clients: frontend.clients }
    }

    pub(super) fn name(self) -> &'static str {
        self.set(Shelf::Endpoints).name
    }

    pub(super) fn set(self, shelf: Shelf) -> Set {
        let (names, key, values): (_, &[Column], _) = match shelf {
            Shelf::Endpoints => (
                [["inside-addresses", "addresses"], ["inside-node-ports", "node-ports"]],
                &[Address, Protocol, Port, Number],
                Values::Data(&[Address, Port]),
            ),
            Shelf::Sticky => (
                [["sticky-inside-addresses", "sticky-addresses"], ["sticky-inside-node-ports", "sticky-node-ports"]],
                &[Address, Protocol, Port],
                Values::Chains,
            ),
            // No node port has these.
            Shelf::Restricted => ([["restricted-inside", "restricted"]; 2], &[Address, Protocol, Port], Values::None),
            Shelf::Allowed => ([["allowed-inside", "allowed"]; 2], &[Address, Protocol, Port, Address], Values::Ranges),
            Shelf::Unserved => return UNSERVED,
        };
        let shape = usize::from(self.is_node_port);
        Set { name: names[shape][self.clients as usize], key: &key[shape..], values }
    }

    fn fields(self, more: &[Field]) -> Vec<Field> {
        [&TO_ADDRESS[usize::from(self.is_node_port)..], more].concat()
    }

    pub(super) fn lay_out(self, batch: &mut Batch) {
        let shelves = [Shelf::Endpoints, Shelf::Sticky, Shelf::Restricted, Shelf::Allowed];
        shelves[..if self.is_node_port { 2 } else { 4 }].iter().for_each(|shelf| batch.add_set(&self.set(*shelf)));
        batch.add_chain(self.name(), Entry::Goto, &self.rules([]));
    }

    /// The lane's chain, for frontends with these numbers of endpoints.
    pub(super) fn rules(self, counts: impl IntoIterator<Item = u32>) -> Vec<Rule> {
        let restricted = Rule::new().member(&TO_ADDRESS, self.set(Shelf::Restricted));
        let barred = restricted.not_member(&self.fields(&[Field::Source]), self.set(Shelf::Allowed)).then(Action::Drop);
        let sticky = Rule::new().then(Action::Dispatch(self.fields(&[]), self.set(Shelf::Sticky)));
        let draws = counts.into_iter().map(|count| self.draw(count));
        (!self.is_node_port).then_some(barred).into_iter().chain([sticky]).chain(draws).collect()
    }

    /// The rule for frontends with `count` endpoints. These end the chain, in any order.
    pub(super) fn draw(self, count: u32) -> Rule {
        let fields = self.fields(&[Field::Random { first: count * MOST_ENDPOINTS, count }]);
        Rule::new().then(Action::Translate(fields, self.set(Shelf::Endpoints)))
    }
}

pub(super) fn count(target: &Target) -> u32 {
    u32::try_from(target.endpoints.len()).unwrap_or(MOST_ENDPOINTS)
}

/// All that stands for a frontend in the sets of its lane.
pub(super) fn elements(frontend: Frontend, target: &Target) -> Vec<(Shelf, Element)> {
    let lane = Lane::of(frontend);
    let columns = [frontend.address.ip().octets(), [frontend.protocol as u8, 0, 0, 0], port(frontend.address)];
    let key = |more: &[[u8; 4]]| [&columns[usize::from(lane.is_node_port)..], more].concat();
    let slot = |(number, to): (u32, &SocketAddrV4)| {
        let value = Value::Data(vec![to.ip().octets(), port(*to)]);
        (Shelf::Endpoints, Element { key: key(&[number.to_ne_bytes()]), value })
    };
    let range = |range: &Ipv4Net| {
        let value = Value::Until(key(&[range.broadcast().octets()]));
        (Shelf::Allowed, Element { key: key(&[range.network().octets()]), value })
    };
    let is_unserved = target.endpoints.is_empty() && !lane.is_node_port && lane.clients == Clients::Anyone;
    let marks = [
        is_sticky(target).then(|| (Shelf::Sticky, Value::Jump(sticky_chain(frontend)))),
        target.sources.as_ref().map(|_| (Shelf::Restricted, Value::None)),
        is_unserved.then_some((Shelf::Unserved, Value::None)),
    ];
    let marks = marks.into_iter().flatten().map(|(shelf, value)| (shelf, Element { key: key(&[]), value }));
    let slots = (count(target) * MOST_ENDPOINTS..).zip(&target.endpoints).map(slot);
    slots.chain(marks).chain(target.sources.iter().flatten().map(range)).collect()
}

pub(super) fn hairpin(address: Ipv4Addr) -> Element {
    Element { key: vec![address.octets(); 2], value: Value::None }
}

pub(super) fn is_sticky(target: &Target) -> bool {
    target.affinity.is_some() && !target.endpoints.is_empty()
}

pub(super) fn sticky_chain(frontend: Frontend) -> String {
    let (lane, address) = (Lane::of(frontend).name(), frontend.address);
    format!("sticky-{lane}-{}-{:?}-{}", address.ip(), frontend.protocol, address.port()).to_lowercase()
}

/// Sends a client to the first endpoint that it is stuck to, or else sticks it to a random one. Only present endpoints
/// have rules, so what is remembered of a withdrawn one has no effect. If [`STUCK`] is full, the lane's draw decides.
pub(super) fn sticky_rules(target: &Target) -> Vec<Rule> {
    let Some(affinity) = target.affinity else { return Vec::new() };
    let key = |endpoint: &SocketAddrV4| vec![Field::Source, Field::constant(affinity.token(*endpoint))];
    let send = |rule: Rule, to: &SocketAddrV4| {
        rule.then(Action::Remember(key(to), STUCK, affinity.lasts)).then(Action::SendTo(*to))
    };
    let known = target.endpoints.iter().map(|to| send(Rule::new().member(&key(to), STUCK), to));
    let one_in = |count| Rule::new().is(Field::Random { first: 0, count }, &[0; 4]);
    known.chain((1..=count(target)).rev().zip(&target.endpoints).map(|(left, to)| send(one_in(left), to))).collect()
}

fn port(of: SocketAddrV4) -> [u8; 4] {
    let [high, low] = of.port().to_be_bytes();
    [high, low, 0, 0]
}
