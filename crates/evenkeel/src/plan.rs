//! From options, the machine and what the data directory remembers, to what will run. No I/O.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use evenkeel_acknowledge::DEFAULT_PATIENCE;
use evenkeel_cluster::routes::FOR_ROUTER;
use evenkeel_evidence::health;
use evenkeel_kinds::check::names;
use evenkeel_kinds::openshift::config;
use evenkeel_network::Ranges;
use evenkeel_node::Thresholds;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::options::Options;
use crate::parts::{self, Part};

const NODE_PREFIX_LEN: u8 = 23;
/// The DNS address is this far into the Service range.
const DNS_OFFSET: u32 = 10;

/// What can't change once objects depend on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Fixed {
    pub(crate) pod_range: Ipv4Net,
    pub(crate) service_range: Ipv4Net,
    /// `None` until a node has run.
    pub(crate) node_name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) parts: BTreeSet<Part>,
    pub(crate) demo: bool,
    pub(crate) fixed: Fixed,
    pub(crate) node_name: String,
    pub(crate) node_ip: Ipv4Addr,
    /// Whether the user chose that. Otherwise it follows the machine's.
    is_pinned: bool,
    pub(crate) bind_address: Ipv4Addr,
    pub(crate) api_port: u16,
    pub(crate) node_port: u16,
    /// For HTTP and HTTPS.
    pub(crate) router_ports: [u16; 2],
    /// Whether the user named the router or its ports. Otherwise it gives way to a program that has them.
    pub(crate) insists_on_router: bool,
    pub(crate) route_domain: Option<String>,
    pub(crate) api_names: Vec<String>,
    pub(crate) max_pods: u32,
    pub(crate) thresholds: Thresholds,
    pub(crate) pressure_seconds: u32,
    pub(crate) node_grace_seconds: u32,
    pub(crate) image_keep: Duration,
    pub(crate) import_period: Duration,
    /// The bound on a wait for acknowledgements. Nodes learn it from the server.
    pub(crate) patience: Duration,
    pub(crate) certificate_seconds: u32,
}

impl Plan {
    pub(crate) fn new(options: &Options, host: &Host, earlier: Option<&Fixed>) -> Result<Self> {
        let parts = parts::select(options.only.as_deref(), options.without.as_deref())?;
        let demo = options.demo.unwrap_or(false);
        let needed = [Part::Controllers, Part::Scheduler, Part::Node, Part::Network];
        if let Some(part) = needed.iter().find(|part| demo && !parts.contains(part)) {
            bail!("--demo needs the {part} part");
        }
        let usual = Ranges::default();
        let pod_range = keep("pod-range", options.pod_range, earlier.map(|it| it.pod_range))?.unwrap_or(usual.pods);
        let service_range =
            keep("service-range", options.service_range, earlier.map(|it| it.service_range))?.unwrap_or(usual.services);
        check_range("pod-range", pod_range, 8..=28)?;
        check_range("service-range", service_range, 12..=28)?;
        let overlap = pod_range.contains(&service_range) || service_range.contains(&pod_range);
        ensure!(!overlap, "the pod range {pod_range} and the Service range {service_range} overlap");

        let (has_node, earlier_name) = (parts.contains(&Part::Node), earlier.and_then(|it| it.node_name.clone()));
        let node_name = keep("node-name", options.node_name.clone(), earlier_name.clone())?;
        let node_name = node_name.unwrap_or_else(|| host.name.to_lowercase());
        if has_node {
            names::subdomain(&node_name)
                .and_then(|()| names::label_value(&node_name))
                .map_err(|why| anyhow!("{node_name:?} can't name a node ({why}): set --node-name"))?;
        }
        let fixed = Fixed { pod_range, service_range, node_name: earlier_name.or(has_node.then(|| node_name.clone())) };
        let bind_address = options.bind_address.unwrap_or(Ipv4Addr::UNSPECIFIED);
        let thresholds = options.eviction_hard.as_deref().unwrap_or_default().parse();
        let plan = Self {
            thresholds: thresholds.map_err(|why| anyhow!("--eviction-hard: {why}"))?,
            pressure_seconds: options.pressure_seconds.unwrap_or(60),
            patience: options
                .acknowledge_seconds
                .map_or(DEFAULT_PATIENCE, |seconds| Duration::from_secs(seconds.into())),
            node_ip: node_ip(options.node_ip, bind_address, host, &fixed),
            is_pinned: options.node_ip.is_some() || !bind_address.is_unspecified(),
            certificate_seconds: options.certificate_seconds.unwrap_or(365 * 86_400),
            node_grace_seconds: options.node_grace_seconds.unwrap_or(40),
            image_keep: Duration::from_secs(options.image_keep_seconds.map_or(3600, NonZero::get).into()),
            import_period: Duration::from_secs(options.import_seconds.map_or(900, NonZero::get).into()),
            api_port: options.api_port.unwrap_or(6443),
            node_port: options.node_port.unwrap_or(10250),
            router_ports: [options.http_port.unwrap_or(80), options.https_port.unwrap_or(443)],
            insists_on_router: options.only.is_some() || options.http_port.or(options.https_port).is_some(),
            api_names: options.api_names.clone().unwrap_or_default(),
            route_domain: options.route_domain.clone(),
            max_pods: options.max_pods.unwrap_or(fixed.addresses_for_pods().min(250)),
            parts,
            demo,
            fixed,
            node_name,
            bind_address,
        };
        plan.check(host)?;
        // Only while the ranges can still be changed: a network that comes later must not lock the cluster out.
        if let Some(ip) = plan.fixed.clash(host).filter(|_| earlier.is_none() && plan.uses_machine()) {
            bail!("this machine's address {ip} is in the cluster's ranges: set --pod-range or --service-range");
        }
        Ok(plan)
    }

    /// For a node of another machine's cluster. `fixed` has its name once it has joined.
    pub(crate) fn for_worker(options: &Options, host: &Host, fixed: &Fixed) -> Result<Self> {
        if let Some(ip) = fixed.clash(host).filter(|_| fixed.node_name.is_none()) {
            let (pods, services) = (fixed.pod_range, fixed.service_range);
            bail!("this machine's address {ip} is in the cluster's ranges, {pods} and {services}, so it can't join");
        }
        let mut plan = Self::new(options, host, Some(fixed))?;
        names::routable_ip(&plan.node_ip.to_string())
            .map_err(|_| anyhow!("other nodes can't reach this one at {}: set --node-ip", plan.node_ip))?;
        plan.parts.retain(|part| !parts::CONTROL.contains(part));
        Ok(plan)
    }

    /// The address to move to, if the node's own has left the machine, or if it has had none but loopback.
    pub(crate) fn moved(&self, host: &Host) -> Option<Ipv4Addr> {
        let (new, is_lost) = (
            node_ip(None, self.bind_address, host, &self.fixed),
            self.node_ip.is_loopback() || !host.addresses.contains(&self.node_ip),
        );
        (is_lost && !self.is_pinned && !new.is_loopback() && !self.fixed.covers(new)).then_some(new)
    }

    pub(crate) fn node_grace(&self) -> Duration {
        Duration::from_secs(self.node_grace_seconds.into())
    }

    fn check(&self, host: &Host) -> Result<()> {
        ensure!((2..=86_400).contains(&self.node_grace_seconds), "--node-grace-seconds must be from 2 to 86400");
        ensure!(self.certificate_seconds >= 20, "--certificate-seconds must be at least 20");
        for name in self.api_names.iter().filter(|name| name.parse::<std::net::IpAddr>().is_err()) {
            names::subdomain(name).map_err(|why| anyhow!("--api-names: {name:?} {why}"))?;
        }
        self.route_domain.as_deref().map_or(Ok(()), config::domain).map_err(|why| anyhow!("--route-domain {why}"))?;
        let [http, https] = self.router_ports;
        ensure!(http != 0 && https != 0 && http != https, "--http-port and --https-port must differ, and can't be 0");
        let (ip, bound, most) = (self.node_ip, self.bind_address, self.fixed.addresses_for_pods());
        ensure!((1..=most).contains(&self.max_pods), "--max-pods must be from 1 to {most}, the node's addresses");
        ensure!(bound.is_unspecified() || bound == ip, "--node-ip {ip} can't be reached with --bind-address {bound}");
        if self.uses_machine() {
            ensure!(ip.is_loopback() || host.addresses.contains(&ip), "{ip} is not an address of this machine");
            ensure!(!self.fixed.covers(ip), "the node's address {ip} is in the pod or Service range: set other ranges");
        }
        Ok(())
    }

    pub(crate) fn has(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    /// The ClusterOperators that the parts come to.
    pub(crate) fn operators(&self) -> Vec<&'static str> {
        let runs = |name: &&str| match *name {
            health::DNS => self.has(Part::Network),
            health::TEMPLATE_BROKER => self.has(Part::Catalog),
            health::CONNECTIVITY => self.has(Part::Network) && self.has(Part::Node),
            name => self.parts.iter().any(|part| part.to_string() == name),
        };
        health::PARTS.into_iter().filter(runs).collect()
    }

    /// Whether any part needs root and changes the machine.
    pub(crate) fn uses_machine(&self) -> bool {
        self.has(Part::Node) || self.has(Part::Network)
    }

    pub(crate) fn ranges(&self) -> Ranges {
        Ranges { pods: self.fixed.pod_range, services: self.fixed.service_range, dns: self.fixed.dns() }
    }

    /// What a Service must not take on the nodes' addresses. Losing SSH would lock the administrator out.
    pub(crate) fn reserved_ports(&self) -> BTreeMap<u16, &'static str> {
        let own = [
            (22, "SSH"),
            (self.api_port, "the API"),
            (self.node_port, "the node's own server"),
            (evenkeel_network::TUNNEL_PORT, "the tunnel between nodes"),
        ];
        self.router().into_iter().flatten().map(|port| (port, FOR_ROUTER)).chain(own).collect()
    }

    /// The router's ports, if this machine holds them.
    pub(crate) fn router(&self) -> Option<[u16; 2]> {
        self.has(Part::Router).then_some(self.router_ports)
    }

    /// Where this machine reaches its own ports.
    pub(crate) fn local_address(&self) -> Ipv4Addr {
        if self.bind_address.is_unspecified() { Ipv4Addr::LOCALHOST } else { self.bind_address }
    }

    /// Where this machine reaches the API.
    pub(crate) fn api_url(&self) -> String {
        format!("https://{}:{}", self.local_address(), self.api_port)
    }

    /// Where pods reach the API.
    pub(crate) fn advertised(&self) -> Option<SocketAddr> {
        names::routable_ip(&self.node_ip.to_string()).ok().map(|()| (self.node_ip, self.api_port).into())
    }
}

impl Fixed {
    /// The size of each node's share of the pod range.
    pub(crate) fn node_prefix_len(&self) -> u8 {
        self.pod_range.prefix_len().max(NODE_PREFIX_LEN)
    }

    /// The first two addresses of a share, and the last, are never given out.
    fn addresses_for_pods(&self) -> u32 {
        (1 << (32 - self.node_prefix_len())) - 3
    }

    fn dns(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.service_range.network().to_bits().saturating_add(DNS_OFFSET))
    }

    /// An address of the machine that the ranges would take away.
    fn clash(&self, host: &Host) -> Option<Ipv4Addr> {
        host.addresses.iter().copied().find(|ip| self.covers(*ip) && *ip != self.dns())
    }

    fn covers(&self, ip: Ipv4Addr) -> bool {
        self.pod_range.contains(&ip) || self.service_range.contains(&ip)
    }
}

fn keep<T: PartialEq + std::fmt::Display>(flag: &str, given: Option<T>, earlier: Option<T>) -> Result<Option<T>> {
    match (given, earlier) {
        (Some(given), Some(earlier)) if given != earlier => bail!(
            "--{flag} can't change from {earlier} to {given}: keep it, or start afresh with `evenkeel reset --yes`"
        ),
        (given, earlier) => Ok(given.or(earlier)),
    }
}

fn check_range(flag: &str, range: Ipv4Net, lengths: RangeInclusive<u8>) -> Result<()> {
    let (first, last) = (lengths.start(), lengths.end());
    ensure!(lengths.contains(&range.prefix_len()), "--{flag} {range} must be from a /{first} to a /{last}");
    ensure!(range == range.trunc(), "--{flag} {range} is not the start of a range: did you mean {}?", range.trunc());
    let special = |ip: Ipv4Addr| ip.is_loopback() || ip.is_link_local() || !(1..224).contains(&ip.octets()[0]);
    ensure!(!special(range.addr()), "--{flag} {range} holds addresses that can't be routed");
    Ok(())
}

fn node_ip(given: Option<Ipv4Addr>, bound: Ipv4Addr, host: &Host, fixed: &Fixed) -> Ipv4Addr {
    let usable = |ip: &Ipv4Addr| !(ip.is_loopback() || ip.is_link_local() || fixed.covers(*ip));
    let found = || host.outward.or_else(|| host.addresses.iter().copied().find(usable));
    given.or((!bound.is_unspecified()).then_some(bound)).or_else(found).unwrap_or(Ipv4Addr::LOCALHOST)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(addresses: &[&str]) -> Host {
        Host { name: "Shop".into(), outward: None, addresses: addresses.iter().map(|it| it.parse().unwrap()).collect() }
    }

    fn plan(yaml: &str, earlier: Option<&Fixed>) -> Result<Plan> {
        Plan::new(&serde_saphyr::from_str(yaml).unwrap(), &host(&["127.0.0.1", "172.30.0.10", "192.0.2.7"]), earlier)
    }

    #[test]
    fn defaults_come_from_the_machine() {
        let plan = plan("{}", None).unwrap();
        assert_eq!((&*plan.node_name, plan.max_pods, plan.ranges()), ("shop", 250, Ranges::default()));
        assert_eq!((plan.advertised(), &*plan.api_url()), ("192.0.2.7:6443".parse().ok(), "https://127.0.0.1:6443"));
        let offline = Plan::new(&Options::default(), &host(&["127.0.0.1", "169.254.1.1"]), None).unwrap();
        assert_eq!((offline.node_ip, offline.advertised()), (Ipv4Addr::LOCALHOST, None));
    }

    #[test]
    fn the_address_follows_the_machines_only_when_it_is_gone_and_was_not_chosen() {
        for (yaml, addresses, expected) in [
            ("{}", &["192.0.2.9", "192.0.2.7"][..], None),
            ("{}", &["127.0.0.1", "10.128.0.1"], None),
            ("{}", &["172.30.0.10", "192.0.2.9"], "192.0.2.9".parse().ok()),
            ("node-ip: 192.0.2.7", &["192.0.2.9"], None),
        ] {
            assert_eq!(plan(yaml, None).unwrap().moved(&host(addresses)), expected, "{yaml} {addresses:?}");
        }
    }

    #[test]
    fn what_is_fixed_is_remembered_and_cannot_change() {
        let first = plan("{service-range: 10.96.0.0/12, node-name: one}", None).unwrap();
        let second = plan("{}", Some(&first.fixed)).unwrap();
        assert_eq!((&*second.node_name, second.ranges().dns), ("one", Ipv4Addr::new(10, 96, 0, 10)));
        for change in ["service-range: 10.96.0.0/16", "pod-range: 10.0.0.0/16", "node-name: two"] {
            assert!(plan(change, Some(&first.fixed)).unwrap_err().to_string().contains("can't change"), "{change}");
        }
        assert_eq!(plan("only: [api]", None).unwrap().fixed.node_name, None);
    }

    #[test]
    fn bad_options_are_named() {
        for (yaml, expected) in [
            ("{demo: true, without: [network]}", "needs the network part"),
            ("pod-range: 172.16.0.0/12", "overlap"),
            ("pod-range: 10.0.0.1/16", "did you mean 10.0.0.0/16"),
            ("pod-range: 127.0.0.0/16", "can't be routed"),
            ("service-range: 10.0.0.0/29", "/12 to a /28"),
            ("{node-ip: 127.0.0.1, pod-range: 192.0.2.0/24}", "address 192.0.2.7 is in the cluster's ranges"),
            ("eviction-hard: memory<1Gi", "must be one of memory.available"),
            ("api-names: [192.0.2.9, 'a b']", "--api-names: \"a b\" must be"),
            ("route-domain: '*.example.com'", "--route-domain must be a lowercase"),
            ("https-port: 80", "must differ"),
            ("node-name: a_b", "can't name a node"),
            ("node-ip: 192.0.2.8", "not an address of this machine"),
            ("node-ip: 172.30.0.10", "in the pod or Service range"),
            ("{node-ip: 192.0.2.7, bind-address: 127.0.0.1}", "can't be reached"),
            ("{pod-range: 10.0.0.0/24, max-pods: 300}", "from 1 to 253"),
        ] {
            let message = plan(yaml, None).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
