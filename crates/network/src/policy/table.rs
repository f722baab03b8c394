//! Brings the kernel's table from one world to the next, by the smallest change.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use evenkeel_netfilter::nftables::{Batch, Element, Entry, Nftables, Value, wait_for_passing_packets};
use evenkeel_netfilter::{Error, conntrack};

use super::layout::{self, Group, Names, Plan, STAND_IN, TABLE};
use super::world::World;

pub(super) struct Table {
    nftables: Nftables,
    names: Names,
    /// What the kernel enforces. `None` while that is unknown, or there is no table.
    written: Option<(World, Plan)>,
    /// How often the whole table has been written.
    pub(super) rewrites: usize,
}

impl Table {
    /// Changes nothing yet.
    pub(super) fn open() -> Result<Self, Error> {
        Ok(Self { nftables: Nftables::open()?, names: Names::default(), written: None, rewrites: 0 })
    }

    pub(super) fn is_written(&self) -> bool {
        self.written.is_some()
    }

    /// When this returns, new connections are judged by `world`. With `anew`, whatever the kernel holds is distrusted.
    pub(super) fn apply(&mut self, world: World, anew: bool) -> Result<(), Error> {
        let before = self.written.take();
        if world.policies.is_empty() {
            return self.delete(TABLE).and_then(|()| self.delete(STAND_IN));
        }
        let departed = before.as_ref().map(|(before, _)| departed(before, &world)).unwrap_or_default();
        let updated = before.filter(|_| !anew).and_then(|(before, plan)| {
            let warn = |error: &Error| tracing::warn!("{error}; the table of network policies is now written anew");
            self.update(&before, plan, &world).inspect_err(warn).ok()
        });
        let plan = updated.map_or_else(|| self.replace(&world), Ok)?;
        self.written = Some((world, plan));
        // Tracked connections pass unjudged, and an address's next holder could take them up.
        if departed.is_empty() { Ok(()) } else { conntrack::forget_all_of(&departed) }
    }

    fn update(&mut self, before: &World, old: Plan, world: &World) -> Result<Plan, Error> {
        let (mut batch, changed) = (Batch::new(TABLE), changed(before, world));
        let is_alike =
            before.policies.are(&world.policies) && before.local == world.local && !changed.contains(&world.dns);
        let new = (!is_alike).then(|| Plan::new(world, &self.names));
        for (name, group) in &old.groups {
            if new.as_ref().is_none_or(|new| new.groups.contains_key(name)) {
                update_group(name, group, (before, world), &changed, &mut batch);
            }
        }
        if let Some(new) = &new {
            add(&old, new, world, &mut batch);
            remove(&old, new, &mut batch);
        }
        self.nftables.commit(batch).map(|()| new.unwrap_or(old))
    }

    /// A packet that passes just as a table is replaced can escape both versions, so a copy stands in meanwhile.
    fn replace(&mut self, world: &World) -> Result<Plan, Error> {
        let plan = Plan::new(world, &self.names);
        self.rewrites += 1;
        let in_use = self.nftables.has_table(TABLE)? || self.nftables.has_table(STAND_IN)?;
        for table in if in_use { &[STAND_IN, TABLE][..] } else { &[TABLE] } {
            let mut batch = Batch::new(table);
            batch.delete_table();
            layout::lay_out(&mut batch);
            add(&Plan::default(), &plan, world, &mut batch);
            self.nftables.commit(batch)?;
            if in_use {
                wait_for_passing_packets();
            }
        }
        self.delete(STAND_IN).map(|()| plan)
    }

    fn delete(&mut self, table: &'static str) -> Result<(), Error> {
        let mut batch = Batch::new(table);
        if self.nftables.has_table(table)? {
            batch.delete_table();
        }
        self.nftables.commit(batch)
    }
}

/// The addresses that selectors may see differently.
fn changed(before: &World, now: &World) -> BTreeSet<Ipv4Addr> {
    let labels = |world: &World, name: &str| world.namespace(name).map(|it| it.metadata.labels.clone());
    let names = before.namespaces.iter().chain(&now.namespaces).filter_map(|it| it.metadata.name.as_deref());
    let relabelled: BTreeSet<_> = names.filter(|name| labels(before, name) != labels(now, name)).collect();
    let differs = |address: &Ipv4Addr| {
        let members = now.at(*address);
        before.at(*address) != members || members.iter().any(|member| relabelled.contains(member.namespace()))
    };
    before.holders.keys().chain(now.holders.keys()).copied().filter(differs).collect()
}

/// The addresses that a pod has left.
fn departed(before: &World, now: &World) -> BTreeSet<Ipv4Addr> {
    let has_left = |address: &Ipv4Addr| match before.at(*address) {
        [pod] if now.knows_others || before.local.contains_key(address) => {
            now.at(*address).first().is_none_or(|holder| holder.metadata.uid != pod.metadata.uid)
        }
        _ => false,
    };
    before.holders.keys().copied().filter(has_left).collect()
}

fn update_group(name: &str, group: &Group, worlds: (&World, &World), changed: &BTreeSet<Ipv4Addr>, batch: &mut Batch) {
    let keys = |world| changed.iter().flat_map(|address| group.keys(world, *address)).collect::<BTreeSet<_>>();
    let (old, new, set) = (keys(worlds.0), keys(worlds.1), group.set(name));
    batch.delete_elements(&set, &elements(old.difference(&new).cloned()));
    batch.add_elements(&set, &elements(new.difference(&old).cloned()));
}

fn add(old: &Plan, new: &Plan, world: &World, batch: &mut Batch) {
    for (name, group) in only_in(&new.groups, &old.groups) {
        let set = group.set(name);
        batch.add_set(&set);
        batch.add_elements(&set, &elements(world.holders.keys().flat_map(|address| group.keys(world, *address))));
    }
    for (name, rules) in only_in(&new.ports, &old.ports).chain(only_in(&new.policies, &old.policies)) {
        batch.add_chain(name, Entry::Goto, rules);
    }
    // A subject's element is never replaced: a look-up could miss it in that instant, and let the packet through.
    for (subject, rights) in new.subjects.iter().filter(|(subject, rights)| old.subjects.get(subject) != Some(rights)) {
        let is_known = old.subjects.contains_key(subject);
        if is_known {
            batch.empty_chain(&subject.chain());
        }
        batch.add_chain(&subject.chain(), Entry::Goto, &rights.rules(*subject, world.dns));
        if !is_known {
            batch.add_elements(&layout::isolated(subject.0), &[subject.element()]);
        }
    }
}

fn remove(old: &Plan, new: &Plan, batch: &mut Batch) {
    for (subject, _) in only_in(&old.subjects, &new.subjects) {
        batch.delete_elements(&layout::isolated(subject.0), &[subject.element()]);
        batch.delete_chain(&subject.chain());
    }
    for (name, _) in only_in(&old.policies, &new.policies).chain(only_in(&old.ports, &new.ports)) {
        batch.delete_chain(name);
    }
    only_in(&old.groups, &new.groups).for_each(|(name, _)| batch.delete_set(name));
}

fn only_in<'a, K: Ord, V>(these: &'a BTreeMap<K, V>, others: &BTreeMap<K, V>) -> impl Iterator<Item = (&'a K, &'a V)> {
    these.iter().filter(|(key, _)| !others.contains_key(key))
}

fn elements(keys: impl Iterator<Item = Vec<[u8; 4]>>) -> Vec<Element> {
    keys.map(|key| Element { key, value: Value::None }).collect()
}
