//! Has the kernel list the TCP connections to endpoints that await their first answer.
//!
//! Finding them among the tracked flows holds a core, and the packets that wait for it, for 10 ms or more. This list is
//! nearly always empty, and then there is no need to search.

use std::collections::BTreeSet;
use std::time::Duration;

use evenkeel_netfilter::Error;
use evenkeel_netfilter::nftables::Column::{Address, Port};
use evenkeel_netfilter::nftables::Field::{Destination, DestinationPort, Source, SourcePort};
use evenkeel_netfilter::nftables::{Action, Batch, Entry, Nftables, Rule, Set, Values};

use super::layout::TABLE;

const CHAIN: &str = "handshakes";
/// Each client and its endpoint.
const UNANSWERED: Set = Set { name: "unanswered", key: &[Address, Port, Address, Port], values: Values::Expiring };
/// As long as the kernel tracks such a connection.
const KEPT: Duration = Duration::from_secs(120);
/// A busy node always has some answers on their way.
const ROUND_TRIP: Duration = Duration::from_millis(5);

pub(super) fn lay_out(batch: &mut Batch) {
    batch.add_set(&UNANSWERED);
    let note = Action::Remember(vec![Source, SourcePort, Destination, DestinationPort], UNANSWERED, KEPT);
    let strike = Action::Forget(vec![Destination, DestinationPort, Source, SourcePort], UNANSWERED);
    let rules = [Rule::new().is_opening().then(note), Rule::new().is_established().then(strike)];
    batch.add_chain(CHAIN, Entry::Goto, &rules);
}

/// For the filter chains, where a packet has the client's and the endpoint's own addresses.
pub(super) fn follow(these: Rule) -> Rule {
    these.is_translated().synchronizes_or_resets().then(Action::Jump(CHAIN.into()))
}

/// Whether a connection that has begun by now goes unanswered. It misses those that are older than the table.
pub(super) fn any_unanswered(nftables: &mut Nftables) -> Result<bool, Error> {
    let mut read = || Ok(BTreeSet::from_iter(nftables.remembered(TABLE, &UNANSWERED)?.into_iter().map(|it| it.key)));
    let begun = read()?;
    if begun.is_empty() {
        return Ok(false);
    }
    std::thread::sleep(ROUND_TRIP);
    read().map(|later| !begun.is_disjoint(&later))
}
