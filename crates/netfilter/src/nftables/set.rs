//! Sets, maps and their elements.

use std::time::Duration;

use crate::message::{Message, field, find};

// Of an element.
const KEY: u16 = 1;
const DATA: u16 = 2;
const TIME_IN_ALL: u16 = 4;
const TIME_LEFT: u16 = 5;
const KEY_END: u16 = 10;

const DATA_VALUE: u16 = 1;
const DATA_VERDICT: u16 = 2;
pub(super) const DROP: i32 = 0;
pub(super) const ACCEPT: i32 = 1;
pub(super) const JUMP: i32 = -3;
const GOTO: i32 = -4;

/// One part of a key or a value. The numbers are those by which `nft` knows how to print it.
#[derive(Clone, Copy, Debug)]
pub enum Column {
    Address = 7,
    Protocol = 12,
    Port = 13,
    /// 32 bits in the host's byte order.
    Number = 19,
}

impl Column {
    fn bytes(self) -> u32 {
        match self {
            Self::Protocol => 1,
            Self::Port => 2,
            _ => 4,
        }
    }
}

/// What a set's keys lead to.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    None,
    /// The kernel checks the whole map whenever an element is added, so keep it small.
    Chains,
    Data(&'static [Column]),
    /// Nothing, and rules add the keys, each for a time. It holds 65,535.
    Expiring,
    /// Nothing, and each column of a key is a range. It needs several columns, and keys must not overlap.
    Ranges,
}

/// A named set, or a map. One that is made at run time owns its name.
#[derive(Clone, Copy, Debug)]
pub struct Set<Name = &'static str> {
    pub name: Name,
    pub key: &'static [Column],
    pub values: Values,
}

impl<Name: AsRef<str>> Set<Name> {
    pub(super) fn encode(&self, id: u32, message: &mut Message) {
        const NAME: u16 = 2;
        const FLAGS: u16 = 3;
        const KEY_TYPE: u16 = 4;
        const KEY_LENGTH: u16 = 5;
        const DATA_TYPE: u16 = 6;
        const DATA_LENGTH: u16 = 7;
        const ID: u16 = 10;
        const DESCRIPTION: u16 = 9;
        const INTERVAL: u32 = 0x4;
        const MAP: u32 = 0x8;
        const TIMEOUT: u32 = 0x10;
        const DYNAMIC: u32 = 0x20;
        const CONCATENATED: u32 = 0x80;
        const VERDICT: u32 = 0xffff_ff00;
        let kind = |columns: &[Column]| columns.iter().fold(0, |kind, column| kind << 6 | *column as u32);
        let length = |columns: &[Column]| columns.iter().map(|_| 4).sum();
        message.text(NAME, self.name.as_ref()).big(ID, id);
        message.big(KEY_TYPE, kind(self.key)).big(KEY_LENGTH, length(self.key));
        match self.values {
            Values::None => message,
            Values::Expiring => message.big(FLAGS, TIMEOUT | DYNAMIC),
            Values::Ranges => message.big(FLAGS, INTERVAL | CONCATENATED).nest(DESCRIPTION, |description| {
                description.nest(2, |list| {
                    self.key.iter().fold(list, |list, column| list.nest(1, |it| it.big(1, column.bytes())))
                })
            }),
            Values::Chains => message.big(FLAGS, MAP).big(DATA_TYPE, VERDICT),
            Values::Data(data) => message.big(FLAGS, MAP).big(DATA_TYPE, kind(data)).big(DATA_LENGTH, length(data)),
        };
    }
}

/// What one key leads to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    None,
    Chain(String),
    /// A chain from which an undecided packet comes back.
    Jump(String),
    Data(Vec<[u8; 4]>),
    /// In an expiring set: the time left.
    Expires(Duration),
    /// In a set of ranges: the last key of the range.
    Until(Vec<[u8; 4]>),
}

/// A key and its value. Each column fills four bytes: shorter ones are padded with zeros at the end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Element {
    pub key: Vec<[u8; 4]>,
    pub value: Value,
}

impl Element {
    pub(super) fn encode<'a>(&self, with_value: bool, list: &'a mut Message) -> &'a mut Message {
        list.nest(1, |element| {
            data(element, KEY, self.key.as_flattened());
            match &self.value {
                Value::Chain(chain) if with_value => verdict(element, DATA, GOTO, Some(chain)),
                Value::Data(columns) if with_value => data(element, DATA, columns.as_flattened()),
                Value::Jump(chain) if with_value => verdict(element, DATA, JUMP, Some(chain)),
                Value::Expires(left) if with_value => element.millis(TIME_IN_ALL, *left),
                Value::Until(last) => data(element, KEY_END, last.as_flattened()),
                _ => element,
            }
        })
    }

    pub(super) fn decode_data(attributes: &[u8]) -> Option<Self> {
        let columns = |kind| Some(find(attributes, &[kind, DATA_VALUE])?.as_chunks().0.to_vec());
        Some(Self { key: columns(KEY)?, value: Value::Data(columns(DATA)?) })
    }

    pub(super) fn decode_expiring(attributes: &[u8]) -> Option<Self> {
        let left = u64::from_be_bytes(field(find(attributes, &[TIME_LEFT])?, 0)?);
        let key = find(attributes, &[KEY, DATA_VALUE])?.as_chunks().0.to_vec();
        // A time of zero would mean for ever.
        (left > 0).then(|| Self { key, value: Value::Expires(Duration::from_millis(left)) })
    }
}

pub(super) fn data<'a>(message: &'a mut Message, kind: u16, bytes: &[u8]) -> &'a mut Message {
    message.nest(kind, |nest| nest.bytes(DATA_VALUE, bytes))
}

pub(super) fn verdict<'a>(message: &'a mut Message, kind: u16, code: i32, chain: Option<&str>) -> &'a mut Message {
    message.nest(kind, |nest| {
        nest.nest(DATA_VERDICT, |verdict| {
            chain.into_iter().fold(verdict.big(1, code.cast_unsigned()), |verdict, chain| verdict.text(2, chain))
        })
    })
}
