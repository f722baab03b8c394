//! Brings the kernel's table to what the Services ask for, by the smallest change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{Ipv4Addr, SocketAddrV4};

use evenkeel_cluster::Key;
use evenkeel_netfilter::nftables::{Batch, Element, Nftables, Set, wait_for_passing_packets};
use evenkeel_netfilter::{Error, conntrack};

use super::layout::{self, ENDPOINTS, HAIRPINS, SERVICES, STAND_IN, TABLE};
use super::plan::{Frontend, Protocol, plan};
use crate::Ranges;
use crate::directory::Updates;

pub(super) struct Table {
    ranges: Ranges,
    nftables: Nftables,
    wanted: Wanted,
    /// `None` while the kernel's contents are unknown.
    programmed: Option<Programmed>,
}

impl Table {
    /// Changes nothing yet.
    pub(super) fn open(ranges: Ranges) -> Result<Self, Error> {
        Ok(Self { ranges, nftables: Nftables::open()?, wanted: Wanted::default(), programmed: None })
    }

    /// When this returns, new connections follow `updates`. The first call replaces whatever table there was.
    pub(super) fn apply(&mut self, updates: &Updates) -> Result<(), Error> {
        let touched = self.wanted.update(updates);
        let Some(programmed) = &mut self.programmed else { return self.replace() };
        // Chains go first, by themselves: a passing packet could follow a new element, yet see its new chain empty.
        let (mut chains, mut elements) = (Batch::new(TABLE), Batch::new(TABLE));
        programmed.add_choosers(&self.wanted, &touched, &mut chains);
        let changed = programmed.converge(&self.wanted, touched, &mut elements);
        if let Err(error) = self.nftables.commit(chains).and_then(|()| self.nftables.commit(elements)) {
            tracing::warn!("{error}; another program may have changed the table, which is now written anew");
            return self.replace();
        }
        if changed.iter().any(|frontend| frontend.protocol == Protocol::Udp) {
            self.forget_stale_flows();
        }
        Ok(())
    }

    pub(super) fn replace(&mut self) -> Result<(), Error> {
        self.swap()?;
        self.forget_stale_flows();
        Ok(())
    }

    /// Writes the whole table anew. One batch would be atomic, but not for a packet that is passing through at that
    /// moment: it can find the new rules not yet in force and the old ones already gone. So a copy stands in meanwhile.
    pub(super) fn swap(&mut self) -> Result<(), Error> {
        self.programmed = None;
        let in_use = self.nftables.has_table(TABLE)? || self.nftables.has_table(STAND_IN)?;
        if in_use {
            self.write_anew(STAND_IN)?;
            wait_for_passing_packets();
        }
        let programmed = self.write_anew(TABLE)?;
        if in_use {
            wait_for_passing_packets();
            let mut batch = Batch::new(STAND_IN);
            batch.delete_table();
            self.nftables.commit(batch)?;
        }
        self.programmed = Some(programmed);
        Ok(())
    }

    fn write_anew(&mut self, table: &'static str) -> Result<Programmed, Error> {
        let (mut batch, mut programmed) = (Batch::new(table), Programmed::default());
        batch.delete_table();
        layout::lay_out(&mut batch, &self.ranges);
        let frontends = self.wanted.claims.keys().copied().collect();
        programmed.add_choosers(&self.wanted, &frontends, &mut batch);
        programmed.converge(&self.wanted, frontends, &mut batch);
        self.nftables.commit(batch).map(|()| programmed)
    }

    /// UDP has no end of connection: a client that keeps sending would stay with a dead endpoint for ever.
    fn forget_stale_flows(&self) {
        let outcome = conntrack::forget_udp(|flow| {
            let (address, frontend) =
                (flow.destination.ip(), Frontend { address: flow.destination, protocol: Protocol::Udp });
            let is_dns = *address == self.ranges.dns && flow.translated == flow.destination;
            self.ranges.services.contains(address)
                && !is_dns
                && !self.wanted.endpoints(frontend).contains(&flow.translated)
        });
        if let Err(error) = outcome {
            tracing::warn!("some UDP clients may keep an old endpoint: {error}");
        }
    }
}

/// What the Services ask for.
#[derive(Default)]
struct Wanted {
    frontends: HashMap<Key, Vec<Frontend>>,
    /// Two Services claim one frontend when an address is reused and the news arrives out of order.
    claims: BTreeMap<Frontend, BTreeMap<Key, Vec<SocketAddrV4>>>,
}

impl Wanted {
    /// Returns the frontends that may have changed.
    fn update(&mut self, updates: &Updates) -> BTreeSet<Frontend> {
        let mut touched = BTreeSet::new();
        for (key, listing) in updates {
            for frontend in self.frontends.remove(key).unwrap_or_default() {
                touched.insert(frontend);
                let claims = self.claims.entry(frontend).or_default();
                claims.remove(key);
                if claims.is_empty() {
                    self.claims.remove(&frontend);
                }
            }
            for (frontend, endpoints) in plan(listing) {
                touched.insert(frontend);
                self.frontends.entry(key.clone()).or_default().push(frontend);
                self.claims.entry(frontend).or_default().insert(key.clone(), endpoints);
            }
        }
        touched
    }

    fn endpoints(&self, frontend: Frontend) -> &[SocketAddrV4] {
        self.claims.get(&frontend).and_then(|claims| claims.values().next()).map_or(&[], Vec::as_slice)
    }
}

/// What the kernel holds.
#[derive(Default)]
struct Programmed {
    endpoints: BTreeMap<Frontend, Vec<SocketAddrV4>>,
    /// How many slots use each address.
    hairpins: HashMap<Ipv4Addr, usize>,
    /// The counts, above one, that have a chain.
    choosers: BTreeSet<usize>,
}

impl Programmed {
    fn add_choosers(&mut self, wanted: &Wanted, frontends: &BTreeSet<Frontend>, batch: &mut Batch) {
        for count in frontends.iter().map(|frontend| wanted.endpoints(*frontend).len()) {
            if count > 1 && self.choosers.insert(count) {
                layout::add_chooser(batch, count);
            }
        }
    }

    /// Adds to `batch` what makes `frontends` as wanted, and returns those that differed.
    fn converge(&mut self, wanted: &Wanted, frontends: BTreeSet<Frontend>, batch: &mut Batch) -> Vec<Frontend> {
        let (mut changed, mut services, mut slots) = (Vec::new(), Difference::default(), Difference::default());
        let mut had_hairpin = BTreeMap::new();
        for frontend in frontends {
            let (old, new) = (self.endpoints.remove(&frontend).unwrap_or_default(), wanted.endpoints(frontend));
            if !new.is_empty() {
                self.endpoints.insert(frontend, new.to_vec());
            }
            if old == new {
                continue;
            }
            changed.push(frontend);
            services.note(layout::service(frontend, &old), layout::service(frontend, new));
            slots.note(layout::slots(frontend, &old), layout::slots(frontend, new));
            for (endpoint, step) in old.iter().map(|it| (it, -1)).chain(new.iter().map(|it| (it, 1))) {
                let uses = self.hairpins.entry(*endpoint.ip()).or_default();
                had_hairpin.entry(*endpoint.ip()).or_insert(*uses > 0);
                *uses = uses.saturating_add_signed(step);
            }
        }
        services.write(&SERVICES, batch);
        slots.write(&ENDPOINTS, batch);
        self.settle_hairpins(had_hairpin).write(&HAIRPINS, batch);
        changed
    }

    fn settle_hairpins(&mut self, had_hairpin: BTreeMap<Ipv4Addr, bool>) -> Difference {
        let mut difference = Difference::default();
        for (address, had) in had_hairpin {
            let has = self.hairpins.get(&address).is_some_and(|uses| *uses > 0);
            if !has {
                self.hairpins.remove(&address);
            }
            let elements = |present: bool| Vec::from_iter(present.then(|| layout::hairpin(address)));
            difference.note(elements(had), elements(has));
        }
        difference
    }
}

#[derive(Default)]
struct Difference {
    delete: Vec<Element>,
    add: Vec<Element>,
}

impl Difference {
    /// Elements at the same position in `old` and `new` have the same key.
    fn note(&mut self, old: Vec<Element>, new: Vec<Element>) {
        let (mut old, mut new) = (old.into_iter(), new.into_iter());
        loop {
            match (old.next(), new.next()) {
                (None, None) => return,
                (old, new) if old == new => {}
                (old, new) => {
                    self.delete.extend(old);
                    self.add.extend(new);
                }
            }
        }
    }

    fn write(&self, set: &Set, batch: &mut Batch) {
        batch.delete_elements(set, &self.delete);
        batch.add_elements(set, &self.add);
    }
}
