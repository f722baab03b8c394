//! How far each node has come.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// Starts empty, and is never stored: a node that hasn't reported is simply late.
#[derive(Debug, Default)]
pub struct Ledger {
    reports: HashMap<Arc<str>, u64>,
    /// The nodes that are waited for, the furthest behind first.
    awaited: BTreeSet<(u64, Arc<str>)>,
}

impl Ledger {
    /// Adds a node, or changes whether it is waited for.
    pub fn enrol(&mut self, node: &str, awaited: bool) {
        let place = (*self.reports.entry(node.into()).or_default(), node.into());
        if awaited {
            self.awaited.insert(place);
        } else {
            self.awaited.remove(&place);
        }
    }

    pub fn forget(&mut self, node: &str) {
        if let Some((node, revision)) = self.reports.remove_entry(node) {
            self.awaited.remove(&(revision, node));
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.reports.keys().map(|node| &**node)
    }

    /// Reports may overtake each other, and may come before their node is enrolled.
    pub fn report(&mut self, node: &str, revision: u64) {
        let known = self.reports.entry(node.into()).or_default();
        if revision > *known {
            if let Some((_, node)) = self.awaited.take(&(*known, node.into())) {
                self.awaited.insert((revision, node));
            }
            *known = revision;
        }
    }

    /// The revision that every awaited node has reached. `None` if no node is awaited.
    pub fn floor(&self) -> Option<u64> {
        self.awaited.first().map(|(revision, _)| *revision)
    }

    pub fn late(&self, revision: u64) -> impl Iterator<Item = &str> {
        self.awaited.iter().take_while(move |(reached, _)| *reached < revision).map(|(_, node)| &**node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_follows_the_slowest_awaited_node() {
        let mut ledger = Ledger::default();
        ledger.report("early", 7);
        assert_eq!(ledger.floor(), None);
        ["early", "silent", "slow"].into_iter().for_each(|node| ledger.enrol(node, true));
        ledger.report("slow", 5);
        ledger.report("slow", 3);
        assert_eq!((ledger.floor(), Vec::from_iter(ledger.late(7))), (Some(0), vec!["silent", "slow"]));
        ledger.enrol("silent", false);
        assert_eq!((ledger.floor(), ledger.late(5).count()), (Some(5), 0));
        ledger.forget("slow");
        assert_eq!((ledger.floor(), ledger.nodes().count()), (Some(7), 2));
    }
}
