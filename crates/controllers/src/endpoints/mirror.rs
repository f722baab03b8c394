//! The slices for Endpoints that a user wrote, behind a Service with no selector.

use evenkeel_cluster::{Kind, selector};
use k8s_openapi::api::core::v1::Endpoints;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions};

use super::backends::{Port, family};
use super::slices::{FROM_ENDPOINTS, Wanted};
use crate::ownership::is_deleting;

const SKIP: &str = "endpointslice.kubernetes.io/skip-mirror";
const LEADER_LOCK: &str = "control-plane.alpha.kubernetes.io/leader";

pub(super) fn of_endpoints(source: &Endpoints) -> Option<Wanted> {
    let meta = &source.metadata;
    if selector::label(meta, SKIP) == Some("true")
        || selector::annotation(meta, LEADER_LOCK).is_some()
        || is_deleting(meta)
    {
        return None;
    }
    let mut wanted =
        Wanted::new(&Kind::of::<Endpoints>(), meta, FROM_ENDPOINTS, meta.labels.clone().unwrap_or_default());
    for subset in source.subsets.iter().flatten() {
        let ports = subset.ports.iter().flatten();
        let mut ports: Vec<_> = ports.map(|it| Port::new(&it.name, it.port, &it.protocol, &it.app_protocol)).collect();
        ports.sort();
        for (addresses, ready) in [(&subset.addresses, true), (&subset.not_ready_addresses, false)] {
            for address in addresses.iter().flatten() {
                let Ok(ip) = address.ip.parse() else { continue };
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
