//! Where a Service's traffic should go.

mod allowance;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use evenkeel_cluster::Key;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service, ServicePort, ServiceSpec};

use self::allowance::Allowance;
use super::nodes::Place;
use crate::directory::{Backend, Listing, protocol};

/// A frontend uses no more than this many.
pub(super) const MOST_ENDPOINTS: u32 = 10_000;
/// Each is an event from every node.
const MOST_REFUSALS: usize = 10;
const DEFAULT_AFFINITY_SECONDS: u64 = 10_800;

/// By its number in an IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protocol {
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

/// Whom a frontend is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Clients {
    /// This machine and its pods, in preference to a frontend for anyone.
    Inside,
    Anyone,
}

/// What clients connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Frontend {
    /// A node port has the unspecified address.
    pub(super) address: SocketAddrV4,
    pub(super) protocol: Protocol,
    pub(super) clients: Clients,
}

impl Frontend {
    /// The same address and port, for the other kind of client.
    pub(super) fn twin(self) -> Self {
        Self { clients: if self.clients == Clients::Inside { Clients::Anyone } else { Clients::Inside }, ..self }
    }
}

/// What becomes of a frontend's connections.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Target {
    /// With none, they are refused.
    pub(super) endpoints: Vec<SocketAddrV4>,
    pub(super) affinity: Option<Affinity>,
    /// If there is a list, others are dropped. No two overlap.
    pub(super) sources: Option<Vec<Ipv4Net>>,
    /// The Service merely names the address, in `externalIPs`. Others were given out to it.
    pub(super) is_self_assigned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Affinity {
    pub(super) lasts: Duration,
    /// Stands for the Service's port, so a client keeps its endpoint at all of that port's frontends.
    port: u64,
}

impl Affinity {
    /// The number under which the clients of an endpoint are remembered.
    pub(super) fn token(&self, endpoint: SocketAddrV4) -> u32 {
        (hash((self.port, endpoint)) >> 33) as u32
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Where a Service has an address from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Cluster,
    Balancer,
    ExternalIp,
}

pub(super) type Plan = BTreeMap<Frontend, Target>;

pub(super) fn plan(key: &Key, listing: &Listing, place: &Place) -> Plan {
    let (Some((service, spec)), Some(cluster_ip)) = (ours(listing), listing.cluster_ip()) else { return Plan::new() };
    let (mut plan, sources) = (Plan::new(), sources(service, spec));
    let allowance = Allowance::of(service, spec, sources.as_ref().map_or(0, Vec::len));
    for port in listing.ports() {
        let (Some(protocol), Ok(number)) = (number_of(protocol(port)), u16::try_from(port.port)) else { continue };
        let affinity = affinity(spec).map(|lasts| Affinity { lasts, port: hash((key, &port.name)) });
        let mut add = |address, clients, endpoints: &[SocketAddrV4], origin| {
            let target = Target {
                endpoints: endpoints.iter().copied().take(allowance.endpoints).collect(),
                affinity,
                sources: sources.as_ref().filter(|_| origin == Origin::Balancer).cloned(),
                is_self_assigned: origin == Origin::ExternalIp,
            };
            plan.entry(Frontend { address, protocol, clients }).or_insert(target);
        };
        let (all, local) = (anywhere(listing, port, place), serving(listing, port, |it| it.is_on(&place.name)));
        let internal = if is(&spec.internal_traffic_policy, "Local") { &local } else { &all };
        if !internal.is_empty() {
            add(SocketAddrV4::new(cluster_ip, number), Clients::Anyone, internal, Origin::Cluster);
        }

        let only_local = is(&spec.external_traffic_policy, "Local");
        let node_port = port.node_port.and_then(|it| it.try_into().ok()).filter(|it| *it != 0);
        let node_port = node_port.map(|number| (SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, number), Origin::Cluster));
        let balanced = balancer_ips(service, port).map(|address| (address, Origin::Balancer));
        let external = balanced.chain(external_ips(spec).map(|address| (address, Origin::ExternalIp)));
        let external = external.take(allowance.addresses).map(|(ip, origin)| (SocketAddrV4::new(ip, number), origin));
        let external =
            external.filter(|(address, origin)| place.objection(*address, *origin == Origin::ExternalIp).is_none());
        for (address, origin) in node_port.into_iter().chain(external) {
            // Outsiders take another node's address to that node.
            let is_elsewhere = place.other_addresses.contains(address.ip());
            if only_local || is_elsewhere {
                add(address, Clients::Inside, &all, origin);
            }
            if !is_elsewhere {
                add(address, Clients::Anyone, if only_local { &local } else { &all }, origin);
            }
        }
    }
    plan
}

fn ours(listing: &Listing) -> Option<(&Service, &ServiceSpec)> {
    let service = listing.service.as_deref()?;
    let labels = service.metadata.labels.as_ref();
    let for_another_proxy = labels.is_some_and(|it| it.contains_key("service.kubernetes.io/service-proxy-name"));
    Some((service, service.spec.as_ref().filter(|_| !for_another_proxy)?))
}

fn is(field: &Option<String>, value: &str) -> bool {
    field.as_deref() == Some(value)
}

fn number_of(protocol: &str) -> Option<Protocol> {
    [("TCP", Protocol::Tcp), ("UDP", Protocol::Udp), ("SCTP", Protocol::Sctp)]
        .into_iter()
        .find(|it| it.0 == protocol)
        .map(|it| it.1)
}

fn affinity(spec: &ServiceSpec) -> Option<Duration> {
    let seconds = || spec.session_affinity_config.as_ref()?.client_ip.as_ref()?.timeout_seconds?.try_into().ok();
    is(&spec.session_affinity, "ClientIP")
        .then(|| Duration::from_secs(seconds().unwrap_or(DEFAULT_AFFINITY_SECONDS).max(1)))
}

fn external_ips(spec: &ServiceSpec) -> impl Iterator<Item = Ipv4Addr> {
    spec.external_ips.iter().flatten().filter_map(|address| address.parse().ok())
}

/// The addresses at which a load balancer hands over `port`'s packets unchanged.
fn balancer_ips<'a>(service: &'a Service, port: &'a ServicePort) -> impl Iterator<Item = Ipv4Addr> + 'a {
    let is_granted = move |ingress: &&LoadBalancerIngress| {
        let mut granted = ingress.ports.iter().flatten().filter(|it| it.error.is_none());
        ingress.ports.as_ref().is_none_or(Vec::is_empty)
            || granted.any(|it| (it.port, &*it.protocol) == (port.port, protocol(port)))
    };
    ingresses(service).filter(is_granted).filter_map(|it| it.ip.as_ref()?.parse().ok())
}

fn ingresses(service: &Service) -> impl Iterator<Item = &LoadBalancerIngress> {
    let all = service.status.iter().filter_map(|status| status.load_balancer.as_ref()?.ingress.as_ref()).flatten();
    all.filter(|it| !is(&it.ip_mode, "Proxy"))
}

fn sources(service: &Service, spec: &ServiceSpec) -> Option<Vec<Ipv4Net>> {
    let mut listed: Vec<_> = spec.load_balancer_source_ranges.iter().flatten().map(String::as_str).collect();
    if listed.is_empty() {
        let annotation =
            service.metadata.annotations.as_ref()?.get("service.beta.kubernetes.io/load-balancer-source-ranges");
        listed = annotation.filter(|it| !it.trim().is_empty())?.split(',').collect();
    }
    Some(Ipv4Net::aggregate(&listed.iter().filter_map(|range| range.trim().parse().ok()).collect()))
}

/// The nearest ready endpoints, if the Service has a preference and there are any. Otherwise all that serve.
fn anywhere(listing: &Listing, port: &ServicePort, place: &Place) -> Vec<SocketAddrV4> {
    let preference = listing.spec().and_then(|spec| spec.traffic_distribution.as_deref());
    let mut found = Vec::new();
    if preference == Some("PreferSameNode") {
        found = endpoints(listing, port, |it| it.is_ready() && it.is_on(&place.name));
    }
    if found.is_empty() && preference.is_some() && place.zone.is_some() {
        found = endpoints(listing, port, |it| it.is_ready() && it.endpoint.zone == place.zone);
    }
    if found.is_empty() { serving(listing, port, |_| true) } else { found }
}

/// Of those that fit, the ready ones, or else those that are terminating but still serve.
fn serving(listing: &Listing, port: &ServicePort, fits: impl Fn(&Backend<'_>) -> bool) -> Vec<SocketAddrV4> {
    let ready = endpoints(listing, port, |it| fits(it) && it.is_ready());
    if ready.is_empty() { endpoints(listing, port, |it| fits(it) && it.is_draining()) } else { ready }
}

fn endpoints(listing: &Listing, port: &ServicePort, fits: impl Fn(&Backend<'_>) -> bool) -> Vec<SocketAddrV4> {
    let fitting = listing.backends().filter(fits);
    let found: BTreeSet<_> = fitting.filter_map(|it| Some(SocketAddrV4::new(it.address, it.port(port)?))).collect();
    found.into_iter().collect()
}

/// The port on which an outside load balancer asks for this node's ready endpoints, and their number.
pub(super) fn health_check(listing: &Listing, place: &Place) -> Option<(u16, usize)> {
    let port = ours(listing)?.1.health_check_node_port?.try_into().ok().filter(|port| *port != 0)?;
    let local = listing.backends().filter(|it| it.is_ready() && it.is_on(&place.name));
    Some((port, local.map(|it| it.address).collect::<BTreeSet<_>>().len()))
}

/// An event's reason and message.
pub(super) type Complaint = (&'static str, String);

/// What the Service asks for that [`plan`] doesn't do.
pub(super) fn complaints(listing: &Listing, place: &Place) -> Vec<Complaint> {
    let Some((service, spec)) = ours(listing) else { return Vec::new() };
    let mut families = spec.ip_families.iter().flatten();
    let has_ipv6 =
        families.any(|family| family == "IPv6") || spec.external_ips.iter().flatten().any(|it| it.contains(':'));
    let mut found =
        Vec::from_iter(has_ipv6.then(|| ("UnsupportedFeature", "Not implemented, and so without effect: IPv6".into())));
    let allowance = Allowance::of(service, spec, sources(service, spec).map_or(0, |it| it.len()));
    let shortfall = listing.cluster_ip().and_then(|_| allowance.shortfall(listing.backends().count()));
    found.extend(shortfall.map(|message| ("ServiceTooLarge", message)));
    let ports = || listing.ports().filter_map(|port| u16::try_from(port.port).ok());
    let asked = external_ips(spec).take(allowance.addresses);
    let asked = asked.flat_map(|address| ports().map(move |port| SocketAddrV4::new(address, port)));
    let refused = asked.filter_map(|it| Some(format!("{it} is not served: {}", place.objection(it, true)?)));
    found.extend(refused.take(MOST_REFUSALS).map(|message| ("ExternalIPRefused", message)));
    found
}

#[cfg(test)]
mod tests;
