//! Brings the kernel's table to what the Services ask for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use evenkeel_cluster::Key;
use evenkeel_netfilter::Error;
use evenkeel_netfilter::nftables::{Batch, Nftables, wait_for_passing_packets};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::contents::Contents;
use super::flows::Sweep;
use super::lanes::STUCK;
use super::layout::{self, STAND_IN, TABLE};
use super::nodes::Place;
use super::plan::{Frontend, Protocol, Target, plan};
use crate::Ranges;
use crate::directory::Updates;

pub(super) struct Table {
    ranges: Ranges,
    nftables: Nftables,
    wanted: Wanted,
    /// `None` while the kernel's are unknown.
    contents: Option<Contents>,
}

impl Table {
    /// Changes nothing yet.
    pub(super) fn open(ranges: Ranges) -> Result<Self, Error> {
        Ok(Self { ranges, nftables: Nftables::open()?, wanted: Wanted::default(), contents: None })
    }

    /// Has the next [`Self::apply`] replace whatever table there is, as the first does.
    pub(super) fn distrust(&mut self) {
        self.contents = None;
    }

    /// When this returns, new connections follow `updates`. Tracked flows do once the sweeps, of UDP and TCP, have run.
    pub(super) fn apply(&mut self, updates: &Updates, place: &Place) -> Result<[Sweep; 2], Error> {
        let touched = self.wanted.update(updates, place);
        if let Some(contents) = &mut self.contents {
            // Draws go first, by themselves: a passing packet could see the new elements, yet run the old rules.
            let (mut draws, mut elements) = (Batch::new(TABLE), Batch::new(TABLE));
            let targets: Vec<_> = touched.iter().map(|frontend| (*frontend, self.wanted.target(*frontend))).collect();
            contents.add_draws(&targets, &mut draws);
            let changed = contents.converge(&targets, &mut elements);
            match self.nftables.commit(draws).and_then(|()| self.nftables.commit(elements)) {
                Ok(()) => return Ok(self.wanted.sweep(changed, false)),
                Err(error) => {
                    tracing::warn!("{error}; another program may have changed the table, which is now written anew")
                }
            }
        }
        self.swap()?;
        Ok(self.wanted.sweep(self.wanted.claims.keys().copied().chain(touched), true))
    }

    /// Writes the whole table anew. One batch would be atomic, but not for a packet that is passing through at that
    /// moment: it can find the new rules not yet in force and the old ones already gone. So a copy stands in meanwhile.
    fn swap(&mut self) -> Result<(), Error> {
        self.contents = None;
        let in_use = self.nftables.has_table(TABLE)? || self.nftables.has_table(STAND_IN)?;
        let (mut batch, mut contents) = (Batch::new(TABLE), Contents::default());
        batch.delete_table();
        layout::lay_out(&mut batch, &self.ranges);
        let targets: Vec<_> =
            self.wanted.claims.keys().map(|frontend| (*frontend, self.wanted.target(*frontend))).collect();
        contents.add_draws(&targets, &mut batch);
        contents.converge(&targets, &mut batch);
        if in_use {
            self.replace(batch.copy_for(STAND_IN))?;
            self.replace(batch)?;
            let mut batch = Batch::new(STAND_IN);
            batch.delete_table();
            self.nftables.commit(batch)?;
        } else {
            self.nftables.commit(batch)?;
        }
        self.contents = Some(contents);
        Ok(())
    }

    /// Commits a whole table, in which clients keep their affinity, and waits until every packet meets it.
    fn replace(&mut self, mut batch: Batch) -> Result<(), Error> {
        let stuck = [self.nftables.remembered(TABLE, &STUCK)?, self.nftables.remembered(STAND_IN, &STUCK)?].concat();
        let fitting = stuck.into_iter().filter(|it| it.key.len() == STUCK.key.len());
        let by_key: BTreeMap<_, _> = fitting.map(|it| (it.key.clone(), it)).collect();
        batch.add_elements(&STUCK, &by_key.into_values().take(u16::MAX.into()).collect::<Vec<_>>());
        self.nftables.commit(batch).map(|()| wait_for_passing_packets())
    }
}

/// What the Services ask for.
#[derive(Default)]
struct Wanted {
    frontends: HashMap<Key, Vec<Frontend>>,
    /// Two Services claim one frontend when they name the same external address, or when an address is reused and the
    /// news arrives out of order.
    claims: BTreeMap<Frontend, Vec<Claim>>,
}

struct Claim {
    service: Key,
    created: Option<Time>,
    target: Target,
}

impl Claim {
    /// The least wins. A Service can't get ahead by its choice of name.
    fn precedence(&self) -> impl Ord {
        (self.target.is_self_assigned, &self.created, &self.service)
    }
}

impl Wanted {
    /// Returns the frontends that may have changed.
    fn update(&mut self, updates: &Updates, place: &Place) -> BTreeSet<Frontend> {
        let mut touched = BTreeSet::new();
        for (key, listing) in updates {
            for frontend in self.frontends.remove(key).unwrap_or_default() {
                touched.insert(frontend);
                let claims = self.claims.entry(frontend).or_default();
                claims.retain(|claim| claim.service != *key);
                if claims.is_empty() {
                    self.claims.remove(&frontend);
                }
            }
            for (frontend, target) in plan(key, listing, place) {
                touched.insert(frontend);
                self.frontends.entry(key.clone()).or_default().push(frontend);
                let created = listing.service.as_ref().and_then(|it| it.metadata.creation_timestamp.clone());
                let claim = Claim { service: key.clone(), created, target };
                self.claims.entry(frontend).or_insert_with(|| Vec::with_capacity(1)).push(claim);
            }
        }
        let twins: Vec<_> = touched.iter().map(|it| it.twin()).filter(|it| self.claims.contains_key(it)).collect();
        touched.extend(twins);
        touched
    }

    /// One Service has an address and port for all clients, or another could take those inside.
    fn target(&self, frontend: Frontend) -> Option<&Target> {
        let best = |frontend| self.claims.get(&frontend)?.iter().min_by_key(|claim| claim.precedence());
        let claim = best(frontend)?;
        best(frontend.twin()).is_none_or(|rival| claim.precedence() <= rival.precedence()).then_some(&claim.target)
    }

    fn sweep(&self, changed: impl IntoIterator<Item = Frontend>, is_complete: bool) -> [Sweep; 2] {
        let changed = Vec::from_iter(changed);
        let entry = |frontend: Frontend| {
            let targets = [frontend, frontend.twin()].map(|frontend| self.target(frontend));
            (frontend.address, targets.into_iter().flatten().flat_map(|it| it.endpoints.iter().copied()).collect())
        };
        [Protocol::Udp, Protocol::Tcp].map(|protocol| Sweep {
            is_tcp: protocol == Protocol::Tcp,
            frontends: changed.iter().copied().filter(|it| it.protocol == protocol).map(entry).collect(),
            is_complete,
        })
    }
}
