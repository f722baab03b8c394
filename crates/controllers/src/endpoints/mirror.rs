//! The slices for Endpoints that a user wrote, behind a Service with no selector.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_cluster::{Kind, selector};
use ipnet::{IpNet, Ipv4Net};
use k8s_openapi::api::core::v1::{Endpoints, Pod};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions};

use super::backends::{Port, family};
use super::slices::{FROM_ENDPOINTS, Wanted};
use crate::ownership::is_deleting;

const SKIP: &str = "endpointslice.kubernetes.io/skip-mirror";
const LEADER_LOCK: &str = "control-plane.alpha.kubernetes.io/leader";

/// The address that a pod holds. Once it has ended, another may get it.
pub(super) fn address_of(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.pod_ip.as_deref().filter(|_| !pod_is_finished(pod))
}

/// `pods` are those of its namespace.
pub(super) fn of_endpoints(source: &Endpoints, pods: &[Arc<Pod>], pod_range: Ipv4Net) -> Option<Wanted> {
    let meta = &source.metadata;
    if selector::label(meta, SKIP) == Some("true")
        || selector::annotation(meta, LEADER_LOCK).is_some()
        || is_deleting(meta)
    {
        return None;
    }
    let mut wanted =
        Wanted::new(&Kind::of::<Endpoints>(), meta, FROM_ENDPOINTS, meta.labels.clone().unwrap_or_default());
    let held: HashSet<_> = pods.iter().filter_map(|pod| address_of(pod)).collect();
    for subset in source.subsets.iter().flatten() {
        let ports = subset.ports.iter().flatten();
        let mut ports: Vec<_> = ports.map(|it| Port::new(&it.name, it.port, &it.protocol, &it.app_protocol)).collect();
        ports.sort();
        for (addresses, ready) in [(&subset.addresses, true), (&subset.not_ready_addresses, false)] {
            for address in addresses.iter().flatten() {
                let Ok(ip) = address.ip.parse::<IpAddr>() else { continue };
                // A Service that loses its selector keeps its Endpoints, which would come to name other projects' pods.
                let is_own_pod = address
                    .target_ref
                    .as_ref()
                    .is_some_and(|it| it.kind.as_deref() == Some("Pod") && it.namespace == meta.namespace);
                if is_own_pod && IpNet::from(pod_range).contains(&ip) && !held.contains(&*address.ip) {
                    continue;
                }
                let endpoint = Endpoint {
                    addresses: vec![address.ip.clone()],
                    conditions: Some(EndpointConditions { ready: Some(ready), ..EndpointConditions::default() }),
                    hostname: address.hostname.clone(),
                    node_name: address.node_name.clone(),
                    target_ref: address.target_ref.clone(),
                    ..Endpoint::default()
                };
                wanted.add(family(&ip), &ports, endpoint);
            }
        }
    }
    Some(wanted)
}
