//! What the proxy needs to know of the cluster's Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use evenkeel_cluster::routes::FOR_ROUTER;
use evenkeel_netfilter::tunnel::Peer;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;

use super::Config;
use crate::directory::Updates;
use crate::{NODE_PORTS, Ranges};

/// The ends of the tunnel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mesh {
    pub(super) own: Peer,
    pub(super) peers: Vec<Peer>,
}

impl Mesh {
    /// `None` until this node has an address and a range. A node counts whether or not it is ready: its pods may well
    /// be serving.
    pub(super) fn of(nodes: &[Arc<Node>], name: &str, ranges: &Ranges) -> Option<Self> {
        let own = peer(nodes.iter().find(|node| is_named(node, name))?, ranges)?;
        let overlaps = |other: &Peer| other.pods.contains(&own.pods) || own.pods.contains(&other.pods);
        let reachable = |other: &Peer| other.address != own.address && !other.address.is_loopback() && !overlaps(other);
        let peers = nodes.iter().filter_map(|node| peer(node, ranges)).filter(reachable);
        let by_gateway: BTreeMap<_, _> = peers.map(|peer| (peer.gateway(), peer)).collect();
        Some(Self { own, peers: by_gateway.into_values().collect() })
    }
}

/// Where this node stands, as far as Services care.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) name: String,
    pub(super) ranges: Ranges,
    pub(super) reserved_ports: BTreeMap<u16, &'static str>,
    pub(super) zone: Option<String>,
    pub(super) own_addresses: BTreeSet<Ipv4Addr>,
    pub(super) other_addresses: BTreeSet<Ipv4Addr>,
    /// A server needs no Node, and only it knows its port.
    pub(super) api: BTreeSet<SocketAddrV4>,
}

impl Place {
    pub(super) fn of(nodes: &[Arc<Node>], config: &Config) -> Self {
        let Config { node_name: name, ranges, reserved_ports, .. } = config;
        let (own, others): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| is_named(node, name));
        let all = |nodes: &[&Arc<Node>]| -> BTreeSet<_> {
            nodes.iter().flat_map(|node| addresses(node, "InternalIP").chain(addresses(node, "ExternalIP"))).collect()
        };
        let zone = own.first().and_then(|node| node.metadata.labels.as_ref()?.get("topology.kubernetes.io/zone"));
        let own_addresses = all(&own);
        Self {
            name: name.clone(),
            ranges: *ranges,
            reserved_ports: reserved_ports.clone(),
            zone: zone.cloned(),
            other_addresses: &all(&others) - &own_addresses,
            own_addresses,
            api: BTreeSet::new(),
        }
    }

    /// Notes where the API is served, if `updates` tell, and says whether that is news.
    pub(super) fn learn_api(&mut self, updates: &Updates) -> bool {
        let own = updates.iter().filter(|(key, _)| key.namespace == "default" && key.name == "kubernetes");
        let mut api = BTreeSet::new();
        for (_, listing) in own {
            for backend in listing.backends() {
                api.extend(
                    listing.ports().filter_map(|it| Some(SocketAddrV4::new(backend.address, backend.port(it)?))),
                );
            }
        }
        let is_news = !api.is_empty() && api != self.api;
        if is_news {
            self.api = api;
        }
        is_news
    }

    /// Why a Service may not have this external address and port.
    pub(super) fn objection(&self, to: SocketAddrV4, is_self_assigned: bool) -> Option<String> {
        let (address, port) = (*to.ip(), to.port());
        if self.ranges.contain(address) || address.is_unspecified() || address.is_loopback() || address.is_link_local()
        {
            return Some("the address is one of the cluster's own".into());
        }
        if address.is_multicast() || address.is_broadcast() {
            return Some("the address stands for many machines".into());
        }
        let is_nodes = self.own_addresses.contains(&address)
            || self.other_addresses.contains(&address)
            || self.api.iter().any(|api| *api.ip() == address);
        let purposes = [
            self.api.contains(&to).then_some("the API"),
            // A load balancer is granted one of the router's ports only if it had that first.
            self.reserved_ports.get(&port).copied().filter(|purpose| is_self_assigned || *purpose != FOR_ROUTER),
            (is_self_assigned && NODE_PORTS.contains(&port)).then_some("node ports"),
        ];
        let purpose = purposes.into_iter().flatten().next().filter(|_| is_nodes)?;
        Some(format!("on a node's address, that port is kept for {purpose}"))
    }
}

fn is_named(node: &Node, name: &str) -> bool {
    node.metadata.name.as_deref() == Some(name)
}

fn peer(node: &Node, ranges: &Ranges) -> Option<Peer> {
    let pods = node.spec.as_ref()?.pod_cidr.as_ref()?.parse::<Ipv4Net>().ok()?.trunc();
    let is_plain =
        |it: &Ipv4Addr| !(ranges.contain(*it) || it.is_unspecified() || it.is_multicast() || it.is_broadcast());
    let address = addresses(node, "InternalIP").find(is_plain)?;
    (ranges.pods.contains(&pods)).then_some(Peer { address, pods })
}

fn addresses<'a>(node: &'a Node, kind: &'a str) -> impl Iterator<Item = Ipv4Addr> + 'a {
    let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    all.filter(move |it| it.type_ == kind).filter_map(|it| it.address.parse().ok())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_nodes_that_can_be_reached_are_peers() {
        let nodes = [
            ("here", "192.0.2.1", "10.128.0.0/23"),
            ("there", "192.0.2.2", "10.128.2.0/23"),
            ("new", "192.0.2.3", ""),
            ("loopback", "127.0.0.1", "10.128.4.0/23"),
            ("twin", "192.0.2.1", "10.128.6.0/23"),
            ("foreign", "192.0.2.4", "10.1.0.0/23"),
            ("overlapping", "192.0.2.5", "10.128.1.0/24"),
            ("within", "10.128.0.9", "10.128.8.0/23"),
        ];
        let nodes = nodes.map(|(name, address, range)| {
            let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
            Arc::new(
                from_value(json!({"metadata": {"name": name}, "spec": {"podCIDR": range}, "status": status})).unwrap(),
            )
        });
        let peers = |name| Mesh::of(&nodes, name, &Ranges::default()).map(|mesh| format!("{:?}", mesh.peers));
        assert_eq!(peers("here").unwrap(), "[Peer { address: 192.0.2.2, pods: 10.128.2.0/23 }]");
        assert_eq!([peers("new"), peers("unknown")], [None, None]);
    }
}
