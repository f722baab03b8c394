//! What the kernel's table holds, and the smallest change that gives it something else.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use evenkeel_netfilter::nftables::{Batch, Element, Entry, Set};

use super::lanes::{self, HAIRPINS, Lane, Shelf};
use super::plan::{Frontend, Target};

/// Draws for up to this many endpoints stay when unused, since the next rollout will want them again.
const COMMON_COUNTS: u32 = 8;
/// Other unused draws go once there are this many. Each costs a new connection one look-up, but dropping any means writing
/// the chain anew, for which the kernel walks the whole map of endpoints. Adding to a chain doesn't.
const MOST_IDLE: usize = 32;

/// Frontends, each with what it should become.
type Targets<'a> = [(Frontend, Option<&'a Target>)];

#[derive(Default)]
pub(super) struct Contents {
    targets: BTreeMap<Frontend, Target>,
    hairpins: Hairpins,
    /// Each lane's draws, by their number of endpoints, with how many frontends use them.
    draws: BTreeMap<Lane, BTreeMap<u32, usize>>,
}

impl Contents {
    /// Adds to `batch` the draws that `targets` will need, and drops those that have piled up idle in the same lanes.
    pub(super) fn add_draws(&mut self, targets: &Targets<'_>, batch: &mut Batch) {
        for lane in Lane::ALL {
            let of_lane = targets.iter().filter(|(frontend, _)| Lane::of(*frontend) == lane);
            let needed: BTreeSet<_> =
                of_lane.filter_map(|(_, target)| target.map(lanes::count)).filter(|it| *it > 0).collect();
            let draws = self.draws.entry(lane).or_default();
            let new: Vec<_> = needed.iter().copied().filter(|count| !draws.contains_key(count)).collect();
            if new.is_empty() {
                continue;
            }
            draws.extend(new.iter().map(|count| (*count, 0)));
            let is_idle = |count: &u32, users: &usize| *users == 0 && *count > COMMON_COUNTS && !needed.contains(count);
            let rules = if draws.iter().filter(|(count, users)| is_idle(count, users)).count() < MOST_IDLE {
                new.into_iter().map(|count| lane.draw(count)).collect()
            } else {
                draws.retain(|count, users| !is_idle(count, users));
                batch.empty_chain(lane.name());
                lane.rules(draws.keys().copied())
            };
            batch.add_chain(lane.name(), Entry::Goto, &rules);
        }
    }

    /// Adds to `batch` what makes `targets` so, and returns the frontends that differed.
    pub(super) fn converge(&mut self, targets: &Targets<'_>, batch: &mut Batch) -> Vec<Frontend> {
        let (mut changed, mut idle_chains) = (Vec::new(), Vec::new());
        let mut differences = BTreeMap::<(Lane, Shelf), Difference>::new();
        for (frontend, wanted) in targets.iter().copied() {
            let new = wanted.map(|wanted| by_seniority(wanted, self.targets.get(&frontend)));
            if self.targets.get(&frontend) == new.as_ref() {
                continue;
            }
            changed.push(frontend);
            let (lane, old) = (Lane::of(frontend), self.targets.remove(&frontend));
            match new.as_ref().filter(|it| lanes::is_sticky(it)) {
                Some(new) => write_sticky_chain(frontend, old.as_ref(), new, batch),
                None => idle_chains.extend(old.as_ref().is_some_and(lanes::is_sticky).then_some(frontend)),
            }
            let [before, after] = [&old, &new]
                .map(|target| BTreeSet::from_iter(target.iter().flat_map(|it| lanes::elements(frontend, it))));
            for (shelf, element) in before.difference(&after) {
                differences.entry((lane, *shelf)).or_default().delete.push(element.clone());
            }
            for (shelf, element) in after.difference(&before) {
                differences.entry((lane, *shelf)).or_default().add.push(element.clone());
            }
            for (target, step) in old.iter().map(|it| (it, -1)).chain(new.iter().map(|it| (it, 1))) {
                self.tally(lane, target, step);
            }
            self.targets.extend(new.map(|new| (frontend, new)));
        }
        differences.iter().for_each(|((lane, shelf), difference)| difference.write(&lane.set(*shelf), batch));
        self.hairpins.settle(Instant::now()).write(&HAIRPINS, batch);
        idle_chains.into_iter().for_each(|frontend| batch.delete_chain(&lanes::sticky_chain(frontend)));
        changed
    }

    fn tally(&mut self, lane: Lane, target: &Target, step: isize) {
        if let Some(users) = self.draws.get_mut(&lane).and_then(|draws| draws.get_mut(&lanes::count(target))) {
            *users = users.saturating_add_signed(step);
        }
        target.endpoints.iter().for_each(|endpoint| self.hairpins.tally(*endpoint.ip(), step));
    }
}

/// Puts new endpoints last. One that returns then can't take back the clients that have stuck to another meanwhile.
fn by_seniority(wanted: &Target, old: Option<&Target>) -> Target {
    let mut target = wanted.clone();
    if let Some(old) = old {
        let places: HashMap<_, _> = old.endpoints.iter().zip(0..).collect();
        target.endpoints.sort_by_key(|endpoint| places.get(endpoint).copied().unwrap_or(usize::MAX));
    }
    target
}

fn write_sticky_chain(frontend: Frontend, old: Option<&Target>, new: &Target, batch: &mut Batch) {
    let name = lanes::sticky_chain(frontend);
    if old.is_some_and(lanes::is_sticky) {
        batch.empty_chain(&name);
    }
    batch.add_chain(&name, Entry::Goto, &lanes::sticky_rules(new));
}

/// The addresses in [`HAIRPINS`]. One outlasts its last use, since a packet that has just been sent to it needs it yet.
#[derive(Default)]
struct Hairpins {
    /// How many slots use each.
    uses: HashMap<Ipv4Addr, usize>,
    idle_since: HashMap<Ipv4Addr, Instant>,
    new: Vec<Ipv4Addr>,
}

impl Hairpins {
    fn tally(&mut self, address: Ipv4Addr, step: isize) {
        self.new.extend((!self.uses.contains_key(&address)).then_some(address));
        let uses = self.uses.entry(address).or_default();
        *uses = uses.saturating_add_signed(step);
        if *uses == 0 {
            self.idle_since.insert(address, Instant::now());
        } else {
            self.idle_since.remove(&address);
        }
    }

    fn settle(&mut self, now: Instant) -> Difference {
        let expired = self.idle_since.extract_if(|_, since| now.duration_since(*since) > Duration::from_secs(1));
        let delete = expired.map(|(address, _)| address).inspect(|address| _ = self.uses.remove(address));
        Difference {
            delete: delete.map(lanes::hairpin).collect(),
            add: std::mem::take(&mut self.new).into_iter().map(lanes::hairpin).collect(),
        }
    }
}

#[derive(Default)]
struct Difference {
    delete: Vec<Element>,
    add: Vec<Element>,
}

impl Difference {
    fn write(&self, set: &Set, batch: &mut Batch) {
        batch.delete_elements(set, &self.delete);
        batch.add_elements(set, &self.add);
    }
}
