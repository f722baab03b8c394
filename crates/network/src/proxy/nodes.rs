//! What the proxy needs to know of the cluster's Nodes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use evenkeel_netfilter::tunnel::Peer;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;

use crate::Ranges;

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
