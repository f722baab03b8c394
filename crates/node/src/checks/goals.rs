//! What a node checks by itself.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use evenkeel_cluster::{Cluster, Key, selector};
use evenkeel_evidence::examination::{Failure, Goal};
use evenkeel_kinds::openshift::connectivity::{SOURCE_PREFIX, TARGET};
use evenkeel_kinds::openshift::router;
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;

use crate::Config;
use crate::reach::{Network, Resolver};

/// Each node checks the next so many in the ring of their names, so each is checked by as many.
const PEERS: usize = 3;

pub(crate) type Goals = Vec<(Goal, SocketAddrV4)>;

/// The proxy keeps the same caches, so this asks the API nothing.
pub(crate) async fn current(cluster: &Cluster, config: &Config) -> Goals {
    let (nodes, services, slices) =
        tokio::join!(cluster.cache::<Node>(), cluster.cache::<Service>(), cluster.cache::<EndpointSlice>());
    let api = Key::new("default", "kubernetes");
    let direct = slices.get(&api).and_then(|slice| {
        let port = slice.ports.as_ref()?.first()?.port?.try_into().ok()?;
        Some(SocketAddrV4::new(slice.endpoints.first()?.addresses.first()?.parse().ok()?, port))
    });
    let service = services.get(&api).and_then(|it| it.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok());
    let api = [(Goal::Api, direct), (Goal::ApiService, direct.and(service).map(|ip| SocketAddrV4::new(ip, 443)))];
    let own = api.into_iter().chain([(Goal::Dns, Some(SocketAddrV4::new(config.dns_address, 53)))]);
    own.filter_map(|(goal, address)| Some((goal, address?))).chain(among(&nodes.list(), &config.name)).collect()
}

/// The router, and the peers. `nodes` are in the order of their names.
fn among(nodes: &[Arc<Node>], own: &str) -> Goals {
    let name = |node: &Node| node.metadata.name.clone().unwrap_or_default();
    let (before, from_own) = nodes.split_at(nodes.partition_point(|node| *name(node) < *own));
    let ring = || from_own.iter().chain(before);
    let router = ring().find_map(|node| router_of(node)).map(|address| (Goal::Router, address));
    let peers = ring()
        .filter(|node| name(node) != own)
        .filter_map(|node| Some((Goal::Peer(name(node)), selector::annotation(&node.metadata, TARGET)?.parse().ok()?)));
    router.into_iter().chain(peers.take(PEERS)).collect()
}

fn router_of(node: &Node) -> Option<SocketAddrV4> {
    let is_labelled = selector::label(&node.metadata, router::LABEL).is_some();
    let [http, _] = router::ports(is_labelled, |key| selector::annotation(&node.metadata, key))?;
    let address: Ipv4Addr = node.status.as_ref()?.addresses.as_ref()?.iter().find_map(|it| it.address.parse().ok())?;
    (!address.is_loopback()).then_some(SocketAddrV4::new(address, http))
}

/// As OpenShift names its own, where it has the like.
pub(super) fn check_name(node: &str, goal: &Goal) -> String {
    let to = match goal {
        Goal::Api => "kubernetes-apiserver-endpoint".into(),
        Goal::ApiService => "kubernetes-apiserver-service-cluster".into(),
        Goal::Dns => "dns".into(),
        Goal::Router => "router".into(),
        Goal::Peer(other) => format!("network-check-target-{other}"),
    };
    format!("{SOURCE_PREFIX}{node}-to-{to}")
}

/// DNS is asked a question: the supervisor holds its sockets, so a connection would succeed with nobody there.
pub(crate) async fn attempt(network: &Network, goal: &Goal, to: SocketAddrV4, domain: &str) -> Result<(), Failure> {
    match goal {
        Goal::Dns => {
            Resolver::asking(*to.ip()).resolve(network, &format!("kubernetes.default.svc.{domain}")).await.map(drop)
        }
        _ => network.dial(to).await.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_node_checks_a_few_and_is_checked_by_as_many() {
        let node = |number: usize| {
            let metadata =
                json!({"name": format!("n{number}"), "annotations": {TARGET: format!("10.0.{number}.255:80")}});
            Arc::new(serde_json::from_value(json!({"metadata": metadata})).unwrap())
        };
        for count in 1..10 {
            let nodes: Vec<_> = (0..count).map(node).collect();
            let all: Vec<_> = (0..count).map(|own| among(&nodes, &format!("n{own}"))).collect();
            for (own, goals) in all.iter().enumerate() {
                let checks_it = |goals: &&Goals| goals.iter().any(|(goal, _)| *goal == Goal::Peer(format!("n{own}")));
                assert!(!checks_it(&goals));
                assert_eq!([goals.len(), all.iter().filter(checks_it).count()], [PEERS.min(count - 1); 2]);
            }
        }
    }
}
