//! Who is at which address, and what the policies say of a flow between two of them. No I/O.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use evenkeel_cluster::{Key, Metadata, selector};
use evenkeel_netfilter::pod::GATEWAY;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::networking::v1::NetworkPolicy;

use super::member::{DNS_PORT, Member, Place};
use super::rules::{Allowance, Direction, Namespaces, Peer, Policy, Port, Protocol, Selection};

/// The port of OpenShift's DNS pods, which policies that were written for it name.
const OPENSHIFT_DNS_PORT: u16 = 5353;

/// The first packet of a connection, after any Service's address has been translated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
    /// By its number in an IP header.
    pub protocol: u8,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No policy restricts it.
    Open,
    AllowedBy(Key),
    /// These isolate the pod, and none of them allows the flow.
    DroppedBy(Vec<Key>),
}

/// The policies of a cluster. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Policies(Arc<Vec<Policy>>);

impl Policies {
    pub fn of(policies: &[Arc<NetworkPolicy>]) -> Self {
        let mut all: Vec<_> = policies.iter().map(|policy| Policy::of(policy)).collect();
        all.sort_by(|a, b| a.key.cmp(&b.key));
        Self(Arc::new(all))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether one is a clone of the other.
    pub(super) fn are(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn name_others(&self) -> bool {
        self.0.iter().any(Policy::names_others)
    }

    pub(super) fn isolating<'a>(&'a self, pod: &'a Member, direction: Direction) -> impl Iterator<Item = &'a Policy> {
        let first = self.0.partition_point(|policy| policy.key.namespace.as_str() < pod.namespace());
        let beside = self.0[first..].iter().take_while(|policy| policy.key.namespace == pod.namespace());
        beside.filter(move |policy| policy.isolates(pod, direction))
    }
}

/// What the API says of the whole cluster.
#[derive(Clone, Default)]
pub struct Others {
    pub pods: Vec<Arc<Member>>,
    /// In the order of their names.
    pub namespaces: Vec<Arc<Metadata>>,
    pub nodes: Vec<Arc<Node>>,
}

/// A cluster as one node sees it.
pub struct World {
    pub(super) dns: Ipv4Addr,
    pub(super) policies: Policies,
    /// The pods whose traffic this node judges.
    pub(super) local: BTreeMap<Ipv4Addr, Arc<Member>>,
    /// One pod, or several members at the address of a node or of the DNS.
    pub(super) holders: BTreeMap<Ipv4Addr, Vec<Arc<Member>>>,
    pub(super) namespaces: Vec<Arc<Metadata>>,
    pub(super) knows_others: bool,
}

impl World {
    /// Of the pods of `node`, only `local` is believed: a status may still show an address that has been passed on.
    pub fn new(
        node: &str,
        dns: Ipv4Addr,
        policies: Policies,
        local: BTreeMap<Ipv4Addr, Arc<Member>>,
        others: Option<Others>,
    ) -> Self {
        let knows_others = others.is_some();
        let Others { pods, namespaces, nodes } = others.unwrap_or_default();
        let (mut holders, mut on_host) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for pod in &pods {
            match &pod.place {
                Place::Own { node: there, address } if there != node => {
                    holders.entry(*address).or_default().push(pod.clone());
                }
                Place::HostNetwork { node } => on_host.entry(node).or_default().push(pod.clone()),
                _ => {}
            }
        }
        // One of two claims is out of date, and there is no telling which.
        holders.retain(|_, claims| claims.len() == 1);
        let stand_ins = Member::for_nodes().map(Arc::new);
        for node in &nodes {
            let pods = node.metadata.name.as_ref().and_then(|name| on_host.get(name));
            let members = [&stand_ins[..], pods.map_or(&[][..], Vec::as_slice)].concat();
            holders.extend(addresses(node).map(|address| (address, members.clone())));
        }
        holders.extend(local.iter().map(|(address, pod)| (*address, vec![pod.clone()])));
        holders.insert(dns, Member::for_dns().map(Arc::new).into());
        Self { dns, policies, local, holders, namespaces, knows_others }
    }

    /// What this node does with a flow at one of its ends. What the node itself sends is never judged.
    pub fn judge(&self, flow: Flow, direction: Direction) -> Verdict {
        let (own, peer) = match direction {
            Direction::Egress => (flow.source, flow.destination),
            Direction::Ingress => (flow.destination, flow.source),
        };
        let Some(pod) = self.local.get(&own).filter(|_| own != peer) else { return Verdict::Open };
        let isolating: Vec<_> = self.policies.isolating(pod, direction).collect();
        let allows = |policy: &&&Policy| {
            policy.allowances(direction).into_iter().flatten().any(|allowance| self.allows(allowance, peer, flow))
        };
        match isolating.iter().find(allows) {
            Some(policy) => Verdict::AllowedBy(policy.key.clone()),
            None if isolating.is_empty() => Verdict::Open,
            None => Verdict::DroppedBy(isolating.iter().map(|policy| policy.key.clone()).collect()),
        }
    }

    fn allows(&self, allowance: &Allowance, peer: Ipv4Addr, flow: Flow) -> bool {
        // Elsewhere DNS is answered by pods, so at an address near the asker's, and on OpenShift on another port.
        let is_query = (flow.destination, flow.port) == (self.dns, DNS_PORT) && flow.protocol != Protocol::Sctp as u8;
        let is_peer = |candidate: &Peer| match candidate {
            _ if !is_query && self.side_doors().contains(&peer) => false,
            Peer::Addresses(range) => range.contains(&peer) || (is_query && range.contains(&flow.source)),
            Peer::Selected(selection) => self.selects(selection, peer),
        };
        let is_port = |port: &Port| match port {
            Port::Numbers(protocol, _) | Port::Named(protocol, _) if *protocol as u8 != flow.protocol => false,
            Port::Numbers(_, range) => range.contains(&flow.port) || (is_query && range.contains(&OPENSHIFT_DNS_PORT)),
            Port::Named(protocol, name) => self.ports(flow.destination, *protocol, name).any(|it| it == flow.port),
        };
        allowance.peers.as_ref().is_none_or(|peers| peers.iter().any(is_peer))
            && allowance.ports.as_ref().is_none_or(|ports| ports.iter().any(is_port))
    }

    /// Addresses that reach every program of this node which listens on all of them. Whoever allows DNS, or the internet,
    /// doesn't mean that, so but for queries they match no peer.
    pub(super) fn side_doors(&self) -> [Ipv4Addr; 2] {
        [self.dns, GATEWAY]
    }

    pub(super) fn selects(&self, selection: &Selection, address: Ipv4Addr) -> bool {
        self.at(address).iter().any(|member| {
            self.is_in(member, &selection.namespaces) && selector::matches(&selection.pods, &member.metadata)
        })
    }

    /// The numbers of the ports of this name at an address.
    pub(super) fn ports(&self, address: Ipv4Addr, protocol: Protocol, name: &str) -> impl Iterator<Item = u16> {
        let all = self.at(address).iter().flat_map(|member| &member.ports);
        all.filter(move |port| port.0 == name && port.1 == protocol).map(|port| port.2)
    }

    pub(super) fn at(&self, address: Ipv4Addr) -> &[Arc<Member>] {
        self.holders.get(&address).map_or(&[], Vec::as_slice)
    }

    pub(super) fn namespace(&self, name: &str) -> Option<&Metadata> {
        let index = self.namespaces.binary_search_by_key(&Some(name), |it| it.metadata.name.as_deref()).ok()?;
        Some(&self.namespaces[index])
    }

    fn is_in(&self, member: &Member, namespaces: &Namespaces) -> bool {
        match namespaces {
            Namespaces::Named(name) => name == member.namespace(),
            Namespaces::Matching(wanted) if member.implied.is_empty() => {
                self.namespace(member.namespace()).is_some_and(|it| selector::matches(wanted, &it.metadata))
            }
            Namespaces::Matching(wanted) => {
                let mut namespace = self.namespace(member.namespace()).cloned().unwrap_or_default().metadata;
                namespace.labels.get_or_insert_default().extend(member.implied.clone());
                selector::matches(wanted, &namespace)
            }
        }
    }
}

/// A node's own addresses, and that of its end of the tunnel.
fn addresses(node: &Node) -> impl Iterator<Item = Ipv4Addr> {
    let own = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let range = node.spec.as_ref().and_then(|spec| spec.pod_cidr.as_ref()?.parse::<Ipv4Net>().ok());
    own.filter_map(|it| it.address.parse().ok()).chain(range.and_then(|range| range.hosts().next()))
}
