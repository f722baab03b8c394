//! Sets, maps and their elements.

use crate::message::Message;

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

/// What a set's keys lead to.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    None,
    Chains,
    Data(&'static [Column]),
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
        const MAP: u32 = 0x8;
        const VERDICT: u32 = 0xffff_ff00;
        let kind = |columns: &[Column]| columns.iter().fold(0, |kind, column| kind << 6 | *column as u32);
        let length = |columns: &[Column]| columns.iter().map(|_| 4).sum();
        message.text(NAME, self.name.as_ref()).big(ID, id);
        message.big(KEY_TYPE, kind(self.key)).big(KEY_LENGTH, length(self.key));
        match self.values {
            Values::None => message,
            Values::Chains => message.big(FLAGS, MAP).big(DATA_TYPE, VERDICT),
            Values::Data(data) => message.big(FLAGS, MAP).big(DATA_TYPE, kind(data)).big(DATA_LENGTH, length(data)),
        };
    }
}

/// What one key leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    None,
    Chain(String),
    Data(Vec<[u8; 4]>),
}

/// A key and its value. Each column fills four bytes: shorter ones are padded with zeros at the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Element {
    pub key: Vec<[u8; 4]>,
    pub value: Value,
}

impl Element {
    pub(super) fn encode<'a>(&self, with_value: bool, list: &'a mut Message) -> &'a mut Message {
        const KEY: u16 = 1;
        const DATA: u16 = 2;
        list.nest(1, |element| {
            data(element, KEY, self.key.as_flattened());
            match &self.value {
                Value::Chain(chain) if with_value => verdict(element, DATA, GOTO, Some(chain)),
                Value::Data(columns) if with_value => data(element, DATA, columns.as_flattened()),
                _ => element,
            }
        })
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
