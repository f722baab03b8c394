//! Reading back what the kernel holds, for people to look at.

use std::fmt;

use super::iptables::{CHAIN_NAME, FAMILIES, GET_CHAIN, Listed, POLICY, number};
use super::set::DROP;
use super::{Element, Nftables, SUBSYSTEM, Set};
use crate::Error;
use crate::message::{DUMP, Message, text};

/// A chain of a table that sees IPv4.
pub struct Chain {
    family: &'static str,
    pub table: String,
    name: String,
    pub rules: usize,
    /// By its policy, or by any rule.
    pub drops_any: bool,
}

impl fmt::Display for Chain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {} {}", self.family, self.table, self.name)
    }
}

impl Nftables {
    /// The chains of the tables that are `wanted`, whoever made them.
    pub fn chains(&mut self, wanted: impl Fn(&str) -> bool) -> Result<Vec<Chain>, Error> {
        let (kind, mut chains) = (u16::from_be_bytes([SUBSYSTEM, GET_CHAIN]), Vec::new());
        let message = Message::new("list the nftables chains", kind, DUMP, &[0; 4]);
        self.0.query(&message, |reply| chains.extend(chain(reply).filter(|chain| wanted(&chain.table))))?;
        for chain in &mut chains {
            let rules = self.rules(chain.family, &chain.table, &chain.name)?;
            chain.rules = rules.len();
            chain.drops_any |= rules.iter().any(Listed::drops_any);
        }
        Ok(chains)
    }

    /// What a map of data holds: nothing, if there is no such map.
    pub fn mapped(&mut self, table: &str, map: &Set) -> Result<Vec<Element>, Error> {
        self.elements(table, map, Element::decode_data)
    }
}

fn chain(reply: &[u8]) -> Option<Chain> {
    let (family, attributes) = (*FAMILIES.get(usize::from(*reply.first()?).checked_sub(1)?)?, reply.get(4..)?);
    let (table, name) = (text(attributes, &[1])?.into(), text(attributes, &[CHAIN_NAME])?.into());
    Some(Chain { family, table, name, rules: 0, drops_any: number(attributes, &[POLICY]) == Some(DROP) })
}
