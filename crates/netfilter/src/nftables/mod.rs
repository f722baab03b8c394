//! One nftables table of the `ip` family, changed in batches that apply wholly or not at all.
//!
//! Attribute numbers are those of `linux/netfilter/nf_tables.h`.

pub mod iptables;
mod listing;
mod rule;
mod set;

pub use iptables::BaseChain;
pub use listing::Chain;
pub use rule::{Action, Field, Rule};
pub use set::{Column, Element, Set, Value, Values};

use std::time::Duration;

use nix::errno::Errno;

use crate::Error;
use crate::error::tolerate;
use crate::message::{APPEND, CREATE, DUMP, Message, each, find};
use crate::socket::Socket;

const SUBSYSTEM: u8 = 10;
/// A `struct nfgenmsg` for the `ip` family.
const IPV4: [u8; 4] = [2, 0, 0, 0];
const BATCH_BEGIN: u16 = 0x10;
const BATCH_END: u16 = 0x11;
const NEW_TABLE: u8 = 0;
const GET_TABLE: u8 = 1;
const DELETE_TABLE: u8 = 2;
const NEW_CHAIN: u8 = 3;
const DELETE_CHAIN: u8 = 5;
const NEW_RULE: u8 = 6;
const DELETE_RULE: u8 = 8;
const NEW_SET: u8 = 9;
const DELETE_SET: u8 = 11;
const NEW_ELEMENTS: u8 = 12;
const GET_ELEMENTS: u8 = 13;
const DELETE_ELEMENTS: u8 = 14;
/// Keeps a list of elements within an attribute's 64 KiB.
const ELEMENTS_PER_MESSAGE: usize = 128;

/// A place in a packet's way through the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Prerouting = 0,
    Input = 1,
    Forward = 2,
    Output = 3,
    Postrouting = 4,
}

/// How packets get into a chain. Lower priorities run first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Only from other chains.
    Goto,
    /// Every packet at the hook.
    Filter(Hook, i32),
    /// The first packet of each connection at the hook.
    Nat(Hook, i32),
}

/// A connection to the nftables of the network namespace in which it was opened.
///
/// Keep it open: closing one waits for the kernel to free what its batches deleted.
pub struct Nftables(Socket);

impl Nftables {
    pub fn open() -> Result<Self, Error> {
        Socket::open(libc::NETLINK_NETFILTER).map(Self)
    }

    pub fn has_table(&mut self, table: &str) -> Result<bool, Error> {
        let kind = u16::from_be_bytes([SUBSYSTEM, GET_TABLE]);
        let mut message = Message::new(format!("find the nftables table {table}"), kind, 0, &IPV4);
        match self.0.execute(message.text(1, table)) {
            Err(error) if error.is(Errno::ENOENT) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// What an expiring set holds: nothing, if there is no such set.
    pub fn remembered(&mut self, table: &str, set: &Set) -> Result<Vec<Element>, Error> {
        self.elements(table, set, Element::decode_expiring)
    }

    fn elements(
        &mut self,
        table: &str,
        set: &Set,
        decode: fn(&[u8]) -> Option<Element>,
    ) -> Result<Vec<Element>, Error> {
        const ELEMENTS: u16 = 3;
        let kind = u16::from_be_bytes([SUBSYSTEM, GET_ELEMENTS]);
        let (mut message, mut found) =
            (Message::new(format!("read the nftables set {}", set.name), kind, DUMP, &IPV4), Vec::new());
        let read = |reply: &[u8]| {
            let list = reply.get(IPV4.len()..).and_then(|rest| find(rest, &[ELEMENTS])).unwrap_or_default();
            found.extend(each(list).filter_map(|(_, element)| decode(element)));
        };
        tolerate(Errno::ENOENT, self.0.query(message.text(1, table).text(2, set.name), read))?;
        Ok(found)
    }

    /// Applies the batch. When this returns, packets meet the new rules.
    pub fn commit(&mut self, mut batch: Batch) -> Result<(), Error> {
        if batch.is_empty() {
            return Ok(());
        }
        let last = batch.messages.len() - 1;
        batch.messages.push(batch_mark(BATCH_END));
        self.0.exchange(&batch.messages, last, |_| {})
    }
}

/// Returns once every packet that was passing through the rules has left them, usually within 20 ms.
#[expect(unsafe_code, reason = "nix doesn't wrap membarrier")]
pub fn wait_for_passing_packets() {
    // Packets pass inside an RCU read-side section, and this command waits for all of those.
    // SAFETY: the call takes no pointer and changes no state.
    if unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0) } != 0 {
        // Tickless kernels refuse it. A packet needs microseconds.
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Changes to one table, in order.
pub struct Batch {
    table: &'static str,
    messages: Vec<Message>,
}

impl Batch {
    pub fn new(table: &'static str) -> Self {
        Self { table, messages: vec![batch_mark(BATCH_BEGIN)] }
    }

    pub fn is_empty(&self) -> bool {
        self.messages.len() == 1
    }

    /// The same changes to another table, for much less than it takes to make them again.
    pub fn copy_for(&self, table: &'static str) -> Self {
        let [old, new] = [self.table, table].map(|table| {
            let mut start = Message::new("", 0, 0, &IPV4);
            start.text(1, table);
            start
        });
        let mut copy = Self::new(table);
        copy.messages.extend(self.messages.iter().skip(1).map(|it| it.starting_with(&new, old.body_length())));
        copy
    }

    /// Creates the table, unless it exists.
    pub fn add_table(&mut self) {
        self.push(format!("create the nftables table {}", self.table), NEW_TABLE, CREATE);
    }

    /// Deletes the table and all in it, if it exists.
    pub fn delete_table(&mut self) {
        self.add_table();
        self.push(format!("delete the nftables table {}", self.table), DELETE_TABLE, 0);
    }

    /// Creates a chain with these rules, or appends them to it. A packet that none of them stops goes on.
    pub fn add_chain(&mut self, name: &str, entry: Entry, rules: &[Rule]) {
        const NAME: u16 = 3;
        const HOOK: u16 = 4;
        const TYPE: u16 = 7;
        const RULE_CHAIN: u16 = 2;
        const RULE_EXPRESSIONS: u16 = 4;
        let chain = self.push(format!("create the nftables chain {name}"), NEW_CHAIN, CREATE).text(NAME, name);
        if let Entry::Filter(hook, priority) | Entry::Nat(hook, priority) = entry {
            chain.nest(HOOK, |nest| nest.big(1, hook as u32).big(2, priority.cast_unsigned()));
            chain.text(TYPE, if matches!(entry, Entry::Nat(..)) { "nat" } else { "filter" });
        }
        for rule in rules {
            let message = self.push(format!("add a rule to the nftables chain {name}"), NEW_RULE, CREATE | APPEND);
            message.text(RULE_CHAIN, name).nest(RULE_EXPRESSIONS, |list| rule.encode(list));
        }
    }

    /// Takes a chain's rules out. [`Self::add_chain`] then gives it others.
    pub fn empty_chain(&mut self, name: &str) {
        self.push(format!("empty the nftables chain {name}"), DELETE_RULE, 0).text(2, name);
    }

    /// Nothing may lead to it any more.
    pub fn delete_chain(&mut self, name: &str) {
        self.empty_chain(name);
        self.push(format!("delete the nftables chain {name}"), DELETE_CHAIN, 0).text(3, name);
    }

    /// No rule may use it any more.
    pub fn delete_set(&mut self, name: &str) {
        self.push(format!("delete the nftables set {name}"), DELETE_SET, 0).text(2, name);
    }

    pub fn add_set(&mut self, set: &Set<impl AsRef<str>>) {
        let id = u32::try_from(self.messages.len()).unwrap_or(u32::MAX);
        set.encode(id, self.push(format!("create the nftables set {}", set.name.as_ref()), NEW_SET, CREATE));
    }

    /// To change a key's value, delete the key earlier in the same batch.
    pub fn add_elements(&mut self, set: &Set<impl AsRef<str>>, elements: &[Element]) {
        self.elements("add to", NEW_ELEMENTS, set, elements);
    }

    /// Goes by the elements' keys. The batch fails if one is absent.
    pub fn delete_elements(&mut self, set: &Set<impl AsRef<str>>, elements: &[Element]) {
        self.elements("delete from", DELETE_ELEMENTS, set, elements);
    }

    pub fn empty_set(&mut self, set: &Set) {
        const SET: u16 = 2;
        self.push(format!("empty the nftables set {}", set.name), DELETE_ELEMENTS, 0).text(SET, set.name);
    }

    fn elements(&mut self, verb: &str, kind: u8, set: &Set<impl AsRef<str>>, elements: &[Element]) {
        const SET: u16 = 2;
        const ELEMENTS: u16 = 3;
        let (adding, name) = (kind == NEW_ELEMENTS, set.name.as_ref());
        for chunk in elements.chunks(ELEMENTS_PER_MESSAGE) {
            let flags = if adding { CREATE } else { 0 };
            let message = self.push(format!("{verb} the nftables set {name}"), kind, flags).text(SET, name);
            message.nest(ELEMENTS, |list| chunk.iter().fold(list, |list, element| element.encode(adding, list)));
        }
    }

    /// Starts a message. Every kind has the table's name as its first attribute.
    fn push(&mut self, action: String, kind: u8, flags: u16) -> &mut Message {
        let message = Message::new(action, u16::from_be_bytes([SUBSYSTEM, kind]), flags, &IPV4);
        self.messages.push_mut(message).text(1, self.table)
    }
}

fn batch_mark(kind: u16) -> Message {
    Message::new("change nftables", kind, 0, &[0, 0, 0, SUBSYSTEM])
}
