//! Making way for pods in the table of `iptables-nft`, where Docker drops forwarded packets.
//!
//! An accept in a table of our own can't overrule another table's drop, so the rules must be in that one. They use only
//! what `iptables` itself writes: it refuses to work on a table that holds anything else.

use std::ffi::CStr;

use ipnet::Ipv4Net;
use nix::errno::Errno;

use super::set::{ACCEPT, DROP, verdict};
use super::{Batch, DELETE_RULE, Field, Hook, IPV4, NEW_RULE, Nftables, Rule, SUBSYSTEM};
use crate::Error;
use crate::message::{APPEND, CREATE, DUMP, Message, each, field, find, text};

pub const TABLE: &str = "filter";
const FORWARD: &str = "FORWARD";
/// Docker tries this chain first, and leaves its rules alone.
const DOCKER_USER: &str = "DOCKER-USER";
/// Starts the comment of each rule of ours.
const MARK: &str = "evenkeel pods ";
const RETURN: i32 = -5;
pub(super) const GET_CHAIN: u8 = 4;
pub(super) const CHAIN_NAME: u16 = 3;
pub(super) const POLICY: u16 = 5;
// A rule's attributes.
const CHAIN: u16 = 2;
const HANDLE: u16 = 3;
const EXPRESSIONS: u16 = 4;
const NOTES: u16 = 7;
/// By their numbers, from 1.
pub(super) const FAMILIES: [&str; 2] = ["inet", "ip"];

/// A chain that packets enter at a hook, in a table that sees IPv4.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseChain {
    /// `ip` or `inet`.
    pub family: &'static str,
    pub table: String,
    pub name: String,
    pub hook: Hook,
    /// By its policy, or by a rule that takes every packet.
    pub drops: bool,
}

impl BaseChain {
    /// Whether [`Nftables::make_way`] looks after it.
    pub fn is_iptables_forward(&self) -> bool {
        (self.family, &*self.table, &*self.name) == ("ip", TABLE, FORWARD)
    }
}

/// How [`Nftables::make_way`] found the way for pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// It takes no rule.
    Clear,
    /// Our rules held it open.
    Open,
    /// A rule was missing, or out of packets' reach.
    Blocked,
}

/// A rule's attributes, as the kernel lists them.
pub(super) struct Listed(Vec<u8>);

impl Nftables {
    /// The chains on the input and forward hooks, whoever made them.
    pub fn filtering_chains(&mut self) -> Result<Vec<BaseChain>, Error> {
        let (kind, mut chains) = (u16::from_be_bytes([SUBSYSTEM, GET_CHAIN]), Vec::new());
        let message = Message::new("list the nftables chains", kind, DUMP, &[0; 4]);
        self.0.query(&message, |reply| chains.extend(base_chain(reply)))?;
        for chain in chains.iter_mut().filter(|chain| !chain.drops) {
            chain.drops = self.rules(chain.family, &chain.table, &chain.name)?.iter().any(Listed::drops_all);
        }
        Ok(chains)
    }

    pub fn has_chain(&mut self, table: &str, chain: &str) -> Result<bool, Error> {
        let kind = u16::from_be_bytes([SUBSYSTEM, GET_CHAIN]);
        let mut message = Message::new(format!("find the nftables chain {chain}"), kind, 0, &IPV4);
        match self.0.execute(message.text(1, table).text(CHAIN_NAME, chain)) {
            Err(error) if error.is(Errno::ENOENT) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Leaves in iptables' chains just the rules that `pods` need: none if nothing there drops by default, or for `None`.
    pub fn make_way(&mut self, pods: Option<Ipv4Net>) -> Result<Way, Error> {
        if !self.has_table(TABLE)? {
            return Ok(Way::Clear);
        }
        let (forward, user) = (self.rules("ip", TABLE, FORWARD)?, self.rules("ip", TABLE, DOCKER_USER)?);
        let drops = self.filtering_chains()?.iter().any(|chain| chain.is_iptables_forward() && chain.drops);
        let wanted = pods.filter(|_| drops).into_iter().flat_map(|pods| [Passage::From(pods), Passage::To(pods)]);
        let wanted: Vec<_> = wanted.collect();
        let has_docker = forward.iter().any(|rule| rule.leads_to(DOCKER_USER));
        let (chain, rules) = if has_docker { (DOCKER_USER, &user) } else { (FORWARD, &forward) };

        // After the administrator's own rules, so that those can still drop, but before one that takes every packet.
        let reached = within_reach(rules);
        let last = &reached[reached.len().saturating_sub(wanted.len())..];
        let is_in_place = last.iter().map(Listed::passage).eq(wanted.iter().copied().map(Some));
        let (mut batch, kept) = (Batch::new(TABLE), if is_in_place { last } else { &[] });
        if !is_in_place {
            wanted.iter().for_each(|passage| passage.add(&mut batch, chain, rules.get(reached.len())));
        }
        for (chain, rules) in [(FORWARD, &forward), (DOCKER_USER, &user)] {
            let is_kept = |rule: &Listed| kept.iter().any(|kept| kept.handle() == rule.handle());
            for rule in rules.iter().filter(|rule| rule.passage().is_some() && !is_kept(rule)) {
                let message = batch.push(format!("delete a rule from iptables' chain {chain}"), DELETE_RULE, 0);
                message.text(CHAIN, chain).bytes(HANDLE, rule.handle());
            }
        }
        self.commit(batch)?;

        let found: Vec<_> = reached.iter().chain(within_reach(&forward)).filter_map(Listed::passage).collect();
        Ok(match wanted.iter().all(|passage| found.contains(passage)) {
            _ if wanted.is_empty() => Way::Clear,
            true => Way::Open,
            false => Way::Blocked,
        })
    }

    pub(super) fn rules(&mut self, family: &str, table: &str, chain: &str) -> Result<Vec<Listed>, Error> {
        const GET_RULE: u8 = 7;
        let (kind, mut rules) = (u16::from_be_bytes([SUBSYSTEM, GET_RULE]), Vec::new());
        let family = (1..).zip(FAMILIES).find(|known| known.1 == family).map_or(0, |known| known.0);
        let mut message = Message::new(format!("read the nftables chain {chain}"), kind, DUMP, &[family, 0, 0, 0]);
        self.0.query(message.text(1, table).text(CHAIN, chain), |reply| {
            rules.push(Listed(reply.get(IPV4.len()..).unwrap_or_default().into()));
        })?;
        Ok(rules)
    }
}

/// Those of a chain's rules that come before any that takes every packet.
fn within_reach(rules: &[Listed]) -> &[Listed] {
    &rules[..rules.iter().take_while(|rule| !rule.drops_all() && !rule.returns_all()).count()]
}

fn base_chain(reply: &[u8]) -> Option<BaseChain> {
    const HOOK: u16 = 4;
    let (family, attributes) = (*FAMILIES.get(usize::from(*reply.first()?).checked_sub(1)?)?, reply.get(4..)?);
    let hook = number(attributes, &[HOOK, 1])?;
    Some(BaseChain {
        family,
        table: text(attributes, &[1])?.into(),
        name: text(attributes, &[CHAIN_NAME])?.into(),
        hook: [Hook::Input, Hook::Forward].into_iter().find(|known| *known as i32 == hook)?,
        drops: number(attributes, &[POLICY]) == Some(DROP),
    })
}

pub(super) fn number(attributes: &[u8], path: &[u16]) -> Option<i32> {
    field(find(attributes, path)?, 0).map(i32::from_be_bytes)
}

impl Listed {
    /// Without one, a deletion would empty the chain. The kernel refuses an empty one.
    fn handle(&self) -> &[u8] {
        find(&self.0, &[HANDLE]).unwrap_or_default()
    }

    /// Which of our rules it is. A comment is a match or a note, depending on who wrote the rule: `iptables-restore`
    /// turns one into the other.
    fn passage(&self) -> Option<Passage> {
        let matched = || find(self.expressions().find(|step| is_comment(*step))?.1, &[3]);
        let noted = || find(&self.0, &[NOTES])?.strip_prefix(&[0])?.get(1..);
        Passage::named_by(CStr::from_bytes_until_nul(matched().or_else(noted)?).ok()?.to_str().ok()?)
    }

    /// Each one's name and attributes.
    fn expressions(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let all = each(find(&self.0, &[EXPRESSIONS]).unwrap_or_default());
        all.filter_map(|(_, step)| Some((text(step, &[1])?, find(step, &[2]).unwrap_or_default())))
    }

    /// The first expression that tests or decides anything.
    fn first_step(&self) -> Option<(&str, &[u8])> {
        self.expressions().find(|step| !["counter", "log"].contains(&step.0) && !is_comment(*step))
    }

    fn leads_to(&self, chain: &str) -> bool {
        matches!(self.first_step(), Some(("immediate", data)) if text(data, &[2, 2, 2]) == Some(chain))
    }

    /// Or rejects them.
    fn drops_all(&self) -> bool {
        self.first_step().is_some_and(is_drop)
    }

    pub(super) fn drops_any(&self) -> bool {
        self.expressions().any(is_drop)
    }

    fn returns_all(&self) -> bool {
        matches!(self.first_step(), Some(("immediate", data)) if number(data, &[2, 2, 1]) == Some(RETURN))
    }
}

fn is_drop((name, data): (&str, &[u8])) -> bool {
    match name {
        "immediate" => number(data, &[2, 2, 1]) == Some(DROP),
        "target" => text(data, &[1]) == Some("REJECT"),
        _ => name == "reject",
    }
}

fn is_comment((name, data): (&str, &[u8])) -> bool {
    name == "match" && text(data, &[1]) == Some("comment")
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Passage {
    From(Ipv4Net),
    /// Only answers, and what this machine has translated: a neighbour that merely routes the range here stays out.
    To(Ipv4Net),
}

impl Passage {
    fn named_by(comment: &str) -> Option<Self> {
        match comment.strip_prefix(MARK)?.split_once(' ')? {
            ("from", pods) => pods.parse().ok().map(Self::From),
            ("to", pods) => pods.parse().ok().map(Self::To),
            _ => None,
        }
    }

    /// With its final zero.
    fn comment(self) -> String {
        match self {
            Self::From(pods) => format!("{MARK}from {pods}\0"),
            Self::To(pods) => format!("{MARK}to {pods}\0"),
        }
    }

    fn add(self, batch: &mut Batch, chain: &str, before: Option<&Listed>) {
        const POSITION: u16 = 6;
        let flags = if before.is_some() { CREATE } else { CREATE | APPEND };
        let message = batch.push(format!("add a rule to iptables' chain {chain}"), NEW_RULE, flags).text(CHAIN, chain);
        if let Some(rule) = before {
            message.bytes(POSITION, rule.handle());
        }
        let comment = self.comment();
        // Kind, length, text.
        message.bytes(NOTES, &[&[0, u8::try_from(comment.len()).unwrap_or_default()], comment.as_bytes()].concat());
        message.nest(EXPRESSIONS, |list| {
            match self {
                Self::From(pods) => Rule::new().within(Field::Source, pods).encode(list),
                Self::To(pods) => {
                    Rule::new().within(Field::Destination, pods).encode(list).nest(1, answered_or_translated)
                }
            };
            list.nest(1, |step| step.text(1, "counter"));
            list.nest(1, |step| step.text(1, "immediate").nest(2, |it| verdict(it.big(1, 0), 2, ACCEPT, None)))
        });
    }
}

/// `-m conntrack --ctstate RELATED,ESTABLISHED,DNAT`, as a `struct xt_conntrack_mtinfo3`.
fn answered_or_translated(step: &mut Message) -> &mut Message {
    const BY_STATE: u16 = 1;
    const STATES: u16 = 0x2 | 0x4 | 0x80;
    let mut info = [0; 168];
    info[146..148].copy_from_slice(&BY_STATE.to_ne_bytes());
    info[150..152].copy_from_slice(&STATES.to_ne_bytes());
    // Name, revision, settings.
    step.text(1, "match").nest(2, |it| it.text(1, "conntrack").big(2, 3).bytes(3, &info))
}
