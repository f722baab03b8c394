//! The names that this server is the authority for.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use evenkeel_cluster::Key;
use hickory_proto::rr::rdata::{A, NS, SOA, TXT};
use hickory_proto::rr::{Name, RData, Record};

use super::SHORT_DOMAIN;
use super::records::{absolute, records, under};
use crate::directory::Updates;
use crate::{Error, Ranges};

/// Seconds for which a client may keep an answer, or the lack of one.
pub(super) const TTL: u32 = 5;
/// Of the Kubernetes DNS specification.
const SCHEMA_VERSION: &str = "1.1.0";

pub(super) struct Zone {
    domain: Name,
    short: Name,
    pods: Name,
    soa: RData,
    ranges: Ranges,
    /// In DNS order, where a name's descendants follow it directly. Several Services can give one address a name.
    records: BTreeMap<(Name, Key), Vec<RData>>,
    names: HashMap<Key, Vec<Name>>,
}

impl Zone {
    pub(super) fn new(domain: &str, ranges: Ranges) -> Result<Self, Error> {
        Self::with_fixed_records(domain, ranges).ok_or_else(|| Error::Domain(domain.to_owned()))
    }

    fn with_fixed_records(domain: &str, ranges: Ranges) -> Option<Self> {
        let domain = absolute(domain)?;
        let server = under(&["ns", "dns"], &domain)?;
        let soa = RData::SOA(SOA::new(server.clone(), under(&["hostmaster"], &domain)?, 1, 7200, 1800, 86400, TTL));
        let fixed = [
            (domain.clone(), vec![soa.clone(), RData::NS(NS(server.clone()))]),
            (server, vec![RData::A(A(ranges.dns))]),
            (
                under(&["dns-version"], &domain)?,
                vec![RData::TXT(TXT::try_new([SCHEMA_VERSION.as_bytes()].into_iter()).ok()?)],
            ),
            (under(&["svc"], &domain)?, Vec::new()),
        ];
        let records = fixed.into_iter().map(|(name, data)| ((name, Key::default()), data)).collect();
        let (short, pods) = (absolute(SHORT_DOMAIN)?, under(&["pod"], &domain)?);
        Some(Self { short, pods, domain, soa, ranges, records, names: HashMap::new() })
    }

    /// Says whether any record has changed. The first update must hold every Service, and ends what was recalled.
    pub(super) fn update(&mut self, updates: &Updates) -> bool {
        let mut changed = self.replace(&recalled(), Vec::new());
        for (key, listing) in updates {
            changed |= self.replace(key, records(&self.domain, key, listing));
        }
        changed
    }

    /// Takes an earlier process's [`Self::learnt`] records, until the first update.
    pub(super) fn recall(&mut self, records: Vec<(Name, RData)>) {
        self.replace(&recalled(), records);
    }

    /// The records of every Service.
    pub(super) fn learnt(&self) -> impl Iterator<Item = (&Name, &RData)> {
        let services = self.records.iter().filter(|((_, key), _)| *key != Key::default());
        services.flat_map(|((name, _), all)| all.iter().map(move |data| (name, data)))
    }

    /// Says whether they differ from those that `key` had.
    fn replace(&mut self, key: &Key, records: Vec<(Name, RData)>) -> bool {
        let names = self.names.remove(key).unwrap_or_default();
        let old: Vec<_> =
            names.into_iter().filter_map(|name| self.records.remove_entry(&(name, key.clone()))).collect();
        for (name, data) in records {
            let all = self.records.entry((name.clone(), key.clone())).or_insert_with(|| Vec::with_capacity(1));
            if all.is_empty() {
                self.names.entry(key.clone()).or_default().push(name);
            }
            if !all.contains(&data) {
                all.push(data);
            }
        }
        old.len() != self.names.get(key).map_or(0, Vec::len)
            || old.iter().any(|(place, all)| self.records.get(place) != Some(all))
    }

    /// Whether the name is ours to answer. Such a name is never forwarded.
    pub(super) fn covers(&self, name: &Name) -> bool {
        self.domain.zone_of(name)
            || self.short.zone_of(name)
            || reversed(name).is_some_and(|address| self.ranges.contain(address))
            || self.at(name).next().is_some()
            || self.wildcard(name).is_some()
    }

    /// The name's records of every type, or `None` if there is no such name. One with only descendants has none.
    pub(super) fn find(&self, name: &Name) -> Option<Vec<RData>> {
        if self.short.zone_of(name) && !self.domain.zone_of(name) {
            return self.find(&name.clone().append_domain(&self.domain).ok()?);
        }
        if self.pods.zone_of(name) {
            return self.pod(name);
        }
        if let Some(wildcard) = self.wildcard(name) {
            return Some(self.at(&wildcard).cloned().collect());
        }
        let ((next, _), _) = self.records.range((name.clone(), Key::default())..).next()?;
        name.zone_of(next).then(|| self.at(name).cloned().collect())
    }

    /// The record that tells a client how long to remember that `name` has no answer.
    pub(super) fn authority(&self, name: &Name) -> Record {
        let known = [&self.domain, &self.short].into_iter().find(|apex| apex.zone_of(name));
        let apex = known.cloned().unwrap_or_else(|| name.trim_to(2));
        Record::from_rdata(apex, TTL, self.soa.clone())
    }

    /// The wildcard that stands for a name outside the cluster's own domain.
    fn wildcard(&self, name: &Name) -> Option<Name> {
        let depths = (1..name.iter().count()).filter(|_| !self.domain.zone_of(name));
        depths.filter_map(|depth| under(&["*"], &name.trim_to(depth))).find(|it| self.at(it).next().is_some())
    }

    fn at(&self, name: &Name) -> impl Iterator<Item = &RData> {
        let from_here = self.records.range((name.clone(), Key::default())..);
        from_here.take_while(move |((found, _), _)| found == name).flat_map(|(_, data)| data)
    }

    /// `10-128-0-5.NAMESPACE.pod` is 10.128.0.5, whether or not there is such a pod.
    fn pod(&self, name: &Name) -> Option<Vec<RData>> {
        match name.iter().count() - self.pods.iter().count() {
            0 | 1 => Some(Vec::new()),
            2 => {
                let address = str::from_utf8(name.iter().next()?).ok()?.replace('-', ".").parse().ok()?;
                Some(vec![RData::A(A(address))])
            }
            _ => None,
        }
    }
}

/// No Service has this key, since each has a namespace.
fn recalled() -> Key {
    Key::global("recalled")
}

/// The address that a name under `in-addr.arpa` stands for.
fn reversed(name: &Name) -> Option<Ipv4Addr> {
    match name.parse_arpa_name() {
        Ok(ipnet::IpNet::V4(range)) if range.prefix_len() == 32 => Some(range.addr()),
        _ => None,
    }
}
