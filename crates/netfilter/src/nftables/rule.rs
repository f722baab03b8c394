//! Rules: conditions on a packet's fields, then an action.

use std::net::SocketAddrV4;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::Ipv4Net;

use super::Set;
use super::set::{ACCEPT, DROP, JUMP, data, verdict};
use crate::message::Message;

const VERDICT_REGISTER: u32 = 0;
/// The first of the four-byte registers. A key with several columns fills those that follow.
const REGISTER: u32 = 8;
/// A bit of a connection's status.
const DESTINATION_CHANGED: u32 = 0x20;

/// Something known about a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Source,
    Destination,
    /// One byte.
    Protocol,
    /// Two bytes, big-endian.
    SourcePort,
    /// Two bytes, big-endian.
    DestinationPort,
    /// The four bytes of a TCP header that have its flags as their second.
    TcpFlags,
    /// The index of the link that it came in by, in the host's byte order.
    InputLink,
    /// That link's group, in the host's byte order.
    InputGroup,
    /// Zero unless the route back to its source leaves by the link that it came in by.
    ReversePath,
    /// Zero unless a route leads from this machine to its destination.
    OnwardPath,
    /// What its destination is to this machine: an `RTN_` number, in the host's byte order.
    DestinationKind,
    /// Its connection's destination before any translation.
    OriginalDestination,
    /// Bits in the host's byte order.
    ConnectionState,
    /// Bits in the host's byte order.
    ConnectionStatus,
    /// The name of the link that it came in by, padded to 16 bytes. Not for keys.
    InputName,
    /// The name of the link that it leaves by, padded to 16 bytes. Not for keys.
    OutputName,
    /// One of `count` numbers from `first` on, in the host's byte order.
    Random {
        first: u32,
        count: u32,
    },
}

impl Field {
    /// A fixed number for a key, in a form that `nft` can print.
    pub fn constant(number: u32) -> Self {
        Self::Random { first: number, count: 1 }
    }
}

/// What a rule does with a packet that meets its conditions.
#[derive(Clone, Debug)]
pub enum Action {
    Accept,
    Drop,
    /// Tries another chain, and comes back unless that decides.
    Jump(String),
    /// Answers with a TCP reset.
    Reset,
    /// Answers with ICMP "port unreachable".
    Refuse,
    /// Gives the connection the outgoing link's address as its source, and a random port.
    Masquerade,
    /// Continues in the chain that a map holds for these fields, if it has one.
    Dispatch(Vec<Field>, Set),
    /// Sends the connection to the address and port that a map holds for these fields, if it has them.
    Translate(Vec<Field>, Set),
    /// Sends the connection to this address and port.
    SendTo(SocketAddrV4),
    /// Keeps these fields in an expiring set for that long from now. If the set is full, the rule ends here.
    Remember(Vec<Field>, Set, Duration),
    /// Takes these fields out of an expiring set.
    Forget(Vec<Field>, Set),
    /// Keeps connection tracking, and so NAT, away from the packet.
    Untrack,
}

#[derive(Clone, Debug)]
enum Step {
    Compare { field: Field, mask: Option<[u8; 4]>, equal: bool, value: Vec<u8> },
    Between(Field, RangeInclusive<Vec<u8>>),
    Member(Vec<Field>, String),
    NotMember(Vec<Field>, Set),
    Act(Action),
}

/// Conditions, which must all hold, and then an action.
#[derive(Clone, Debug, Default)]
pub struct Rule(Vec<Step>);

impl Rule {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn is(self, field: Field, value: &[u8]) -> Self {
        self.with(Step::Compare { field, mask: None, equal: true, value: value.to_vec() })
    }

    pub fn is_not(self, field: Field, value: &[u8]) -> Self {
        self.with(Step::Compare { field, mask: None, equal: false, value: value.to_vec() })
    }

    pub fn within(self, field: Field, range: Ipv4Net) -> Self {
        self.masked(field, range.netmask().octets(), true, range.network().octets())
    }

    pub fn outside(self, field: Field, range: Ipv4Net) -> Self {
        self.masked(field, range.netmask().octets(), false, range.network().octets())
    }

    /// The packet fits no tracked connection and can't start one.
    pub fn is_invalid(self) -> Self {
        self.masked(Field::ConnectionState, 1u32.to_ne_bytes(), false, [0; 4])
    }

    /// The packet is part of a connection that has had an answer, or an error about a tracked one.
    pub fn is_established(self) -> Self {
        self.masked(Field::ConnectionState, 0b110u32.to_ne_bytes(), false, [0; 4])
    }

    /// For big-endian fields. Both ends are included.
    pub fn between(self, field: Field, first: &[u8], last: &[u8]) -> Self {
        if first == last { self.is(field, first) } else { self.with(Step::Between(field, first.into()..=last.into())) }
    }

    pub fn member(self, fields: &[Field], set: Set<impl Into<String>>) -> Self {
        self.with(Step::Member(fields.to_vec(), set.name.into()))
    }

    pub fn not_member(self, fields: &[Field], set: Set) -> Self {
        self.with(Step::NotMember(fields.to_vec(), set))
    }

    /// Its connection's destination was changed.
    pub fn is_translated(self) -> Self {
        self.masked(Field::ConnectionStatus, DESTINATION_CHANGED.to_ne_bytes(), false, [0; 4])
    }

    /// It is for an address of this machine.
    pub fn is_local(self) -> Self {
        self.is(Field::DestinationKind, &u32::from(libc::RTN_LOCAL).to_ne_bytes())
    }

    /// Its connection has had no answer yet.
    pub fn is_opening(self) -> Self {
        self.masked(Field::ConnectionState, 8u32.to_ne_bytes(), false, [0; 4])
    }

    /// It is TCP, and continues a connection, tracked or not.
    pub fn acknowledges(self) -> Self {
        self.is(Field::Protocol, &[6]).masked(Field::TcpFlags, [0, 0x10, 0, 0], false, [0; 4])
    }

    /// It is TCP, with the flag SYN or RST, as a connection's first packet and its answer are.
    pub fn synchronizes_or_resets(self) -> Self {
        self.is(Field::Protocol, &[6]).masked(Field::TcpFlags, [0, 0x06, 0, 0], false, [0; 4])
    }

    /// It isn't for this machine, and can't be sent on.
    pub fn has_no_way_on(self) -> Self {
        self.is(Field::OnwardPath, &[0; 4]).is_not(Field::DestinationKind, &u32::from(libc::RTN_LOCAL).to_ne_bytes())
    }

    pub fn arrives_by(self, link: &str) -> Self {
        self.is(Field::InputName, format!("{link:\0<16}").as_bytes())
    }

    pub fn leaves_by(self, link: &str) -> Self {
        self.is(Field::OutputName, format!("{link:\0<16}").as_bytes())
    }

    pub fn then(self, action: Action) -> Self {
        self.with(Step::Act(action))
    }

    fn masked(self, field: Field, mask: [u8; 4], equal: bool, value: [u8; 4]) -> Self {
        self.with(Step::Compare { field, mask: Some(mask), equal, value: value.to_vec() })
    }

    fn with(mut self, step: Step) -> Self {
        self.0.push(step);
        self
    }

    pub(super) fn encode<'a>(&self, list: &'a mut Message) -> &'a mut Message {
        for step in &self.0 {
            match step {
                Step::Compare { field, mask, equal, value } => compare(list, *field, *mask, *equal, value),
                Step::Between(field, range) => between(list, *field, range),
                Step::Member(fields, set) => look_up(list, fields, set, None),
                Step::NotMember(fields, set) => {
                    load_key(list, fields);
                    // Set, key's register, inverted.
                    emit(list, "lookup", |it| it.text(1, set.name).big(2, REGISTER).big(5, 1));
                }
                Step::Act(action) => act(list, action),
            }
        }
        list
    }
}

/// Appends one of the kernel's expressions. Where they aren't plain, a comment names its attributes in order.
fn emit(list: &mut Message, name: &str, fill: impl FnOnce(&mut Message) -> &mut Message) {
    list.nest(1, |item| item.text(1, name).nest(2, fill));
}

fn load(list: &mut Message, field: Field, register: u32) {
    const NETWORK_HEADER: u32 = 1;
    const TRANSPORT_HEADER: u32 = 2;
    const META_INPUT_LINK: u32 = 4;
    const META_PROTOCOL: u32 = 16;
    const META_INPUT_GROUP: u32 = 21;
    const META_INPUT_NAME: u32 = 6;
    const META_OUTPUT_NAME: u32 = 7;
    const CT_STATE: u32 = 0;
    const CT_STATUS: u32 = 2;
    const CT_DESTINATION: u32 = 20;
    const FIB_LINK: u32 = 1;
    const FIB_BY_SOURCE_AND_INPUT: u32 = 0x1 | 0x8;
    const FIB_KIND: u32 = 3;
    const FIB_BY_DESTINATION: u32 = 0x2;
    let payload = |list, header, offset, length| {
        emit(list, "payload", |it| it.big(1, register).big(2, header).big(3, offset).big(4, length));
    };
    let keyed = |list, name, key| emit(list, name, |it| it.big(1, register).big(2, key));
    match field {
        Field::Source => payload(list, NETWORK_HEADER, 12, 4),
        Field::Destination => payload(list, NETWORK_HEADER, 16, 4),
        Field::SourcePort => payload(list, TRANSPORT_HEADER, 0, 2),
        Field::DestinationPort => payload(list, TRANSPORT_HEADER, 2, 2),
        Field::TcpFlags => payload(list, TRANSPORT_HEADER, 12, 4),
        Field::Protocol => keyed(list, "meta", META_PROTOCOL),
        Field::InputLink => keyed(list, "meta", META_INPUT_LINK),
        Field::InputGroup => keyed(list, "meta", META_INPUT_GROUP),
        Field::ConnectionState => keyed(list, "ct", CT_STATE),
        // Register, key, direction.
        Field::OriginalDestination => emit(list, "ct", |it| it.big(1, register).big(2, CT_DESTINATION).bytes(3, &[0])),
        // Register, result, flags.
        Field::ReversePath => {
            emit(list, "fib", |it| it.big(1, register).big(2, FIB_LINK).big(3, FIB_BY_SOURCE_AND_INPUT))
        }
        Field::OnwardPath => emit(list, "fib", |it| it.big(1, register).big(2, FIB_LINK).big(3, FIB_BY_DESTINATION)),
        Field::DestinationKind => {
            emit(list, "fib", |it| it.big(1, register).big(2, FIB_KIND).big(3, FIB_BY_DESTINATION))
        }
        Field::ConnectionStatus => keyed(list, "ct", CT_STATUS),
        Field::InputName => keyed(list, "meta", META_INPUT_NAME),
        Field::OutputName => keyed(list, "meta", META_OUTPUT_NAME),
        // Register, modulus, random rather than counting, offset.
        Field::Random { first, count } => {
            emit(list, "numgen", |it| it.big(1, register).big(2, count).big(3, 1).big(4, first))
        }
    }
}

fn compare(list: &mut Message, field: Field, mask: Option<[u8; 4]>, equal: bool, value: &[u8]) {
    load(list, field, REGISTER);
    if let Some(mask) = mask {
        // Source, destination, length, and, xor.
        emit(list, "bitwise", |it| data(data(it.big(1, REGISTER).big(2, REGISTER).big(3, 4), 4, &mask), 5, &[0; 4]));
    }
    // Register, operator, operand.
    emit(list, "cmp", |it| data(it.big(1, REGISTER).big(2, u32::from(!equal)), 3, value));
}

fn between(list: &mut Message, field: Field, range: &RangeInclusive<Vec<u8>>) {
    const AT_MOST: u32 = 3;
    const AT_LEAST: u32 = 5;
    load(list, field, REGISTER);
    for (operator, value) in [(AT_LEAST, range.start()), (AT_MOST, range.end())] {
        emit(list, "cmp", |it| data(it.big(1, REGISTER).big(2, operator), 3, value));
    }
}

fn load_key(list: &mut Message, fields: &[Field]) {
    for (field, register) in fields.iter().zip(REGISTER..) {
        load(list, *field, register);
    }
}

fn look_up(list: &mut Message, fields: &[Field], set: &str, result: Option<u32>) {
    load_key(list, fields);
    // Set, key's register, value's register.
    emit(list, "lookup", |it| result.into_iter().fold(it.text(1, set).big(2, REGISTER), |it, to| it.big(3, to)));
}

fn act(list: &mut Message, action: &Action) {
    const REJECT_ICMP: u32 = 0;
    const REJECT_RESET: u32 = 1;
    const PORT_UNREACHABLE: u8 = 3;
    const FULLY_RANDOM: u32 = 0x10;
    const DESTINATION_NAT: u32 = 1;
    const IPV4: u32 = 2;
    const ADD_OR_RENEW: u32 = 1;
    const DELETE: u32 = 2;
    // Kind, family, address's register, port's register.
    let translate =
        |list| emit(list, "nat", |it| it.big(1, DESTINATION_NAT).big(2, IPV4).big(3, REGISTER).big(5, REGISTER + 1));
    match action {
        Action::Accept => emit(list, "immediate", |it| verdict(it.big(1, VERDICT_REGISTER), 2, ACCEPT, None)),
        Action::Drop => emit(list, "immediate", |it| verdict(it.big(1, VERDICT_REGISTER), 2, DROP, None)),
        Action::Jump(to) => emit(list, "immediate", |it| verdict(it.big(1, VERDICT_REGISTER), 2, JUMP, Some(to))),
        Action::Reset => emit(list, "reject", |it| it.big(1, REJECT_RESET)),
        Action::Refuse => emit(list, "reject", |it| it.big(1, REJECT_ICMP).bytes(2, &[PORT_UNREACHABLE])),
        // Ports chosen in order collide when two connections start at once, and the loser's first packet is dropped.
        Action::Masquerade => emit(list, "masq", |it| it.big(1, FULLY_RANDOM)),
        Action::Dispatch(fields, map) => look_up(list, fields, map.name, Some(VERDICT_REGISTER)),
        Action::Translate(fields, map) => {
            look_up(list, fields, map.name, Some(REGISTER));
            translate(list);
        }
        Action::SendTo(to) => {
            emit(list, "immediate", |it| data(it.big(1, REGISTER), 2, &to.ip().octets()));
            emit(list, "immediate", |it| data(it.big(1, REGISTER + 1), 2, &to.port().to_be_bytes()));
            translate(list);
        }
        Action::Remember(fields, set, time) => {
            load_key(list, fields);
            // Set, operation, key's register, timeout.
            emit(list, "dynset", |it| it.text(1, set.name).big(3, ADD_OR_RENEW).big(4, REGISTER).millis(6, *time));
        }
        Action::Forget(fields, set) => {
            load_key(list, fields);
            emit(list, "dynset", |it| it.text(1, set.name).big(3, DELETE).big(4, REGISTER));
        }
        Action::Untrack => emit(list, "notrack", |it| it),
    }
}
