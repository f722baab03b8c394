//! The core/v1 Endpoints of a Service with a selector.

use std::collections::BTreeMap;

use evenkeel_cluster::selector;
use k8s_openapi::api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset, Endpoints, Service};

use super::Write;
use super::backends::{self, Backend, Port};

const MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
const MANAGER: &str = "endpoint-controller";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
const CAPACITY: usize = 1000;

pub(super) fn plan(service: &Service, backends: &[Backend], stored: Option<&Endpoints>) -> Option<Write<Endpoints>> {
    let family = *backends::families(service).first()?;
    let portless = backends::service_ports(service).is_empty();
    let listed = backends.iter().filter(|it| (it.ready || !it.terminating) && (portless || !it.ports.is_empty()));
    let mut listed: Vec<_> = listed.filter_map(|backend| Some((backend, backend.address(family)?))).collect();
    listed.sort_by(|(a, a_ip), (b, b_ip)| (!a.ready, a_ip).cmp(&(!b.ready, b_ip)));

    let mut wanted = stored.cloned().unwrap_or_default();
    let meta = &mut wanted.metadata;
    meta.name.clone_from(&service.metadata.name);
    meta.labels.insert(backends::labels(service)).insert(MANAGED_BY.into(), MANAGER.into());
    let annotations = meta.annotations.get_or_insert_default();
    annotations.remove(OVER_CAPACITY);
    if listed.len() > CAPACITY {
        annotations.insert(OVER_CAPACITY.into(), "truncated".into());
        listed.truncate(CAPACITY);
    }
    meta.annotations.take_if(|annotations| annotations.is_empty());
    wanted.subsets = Some(subsets(listed)).filter(|subsets| !subsets.is_empty());
    match stored {
        None => Some(Write::Create(wanted)),
        Some(stored) => (*stored != wanted).then_some(Write::Replace(wanted)),
    }
}

/// Removes Endpoints that we made, once their Service has no use for them.
pub(super) fn withdraw(stored: &Endpoints) -> Option<Write<Endpoints>> {
    (selector::label(&stored.metadata, MANAGED_BY) == Some(MANAGER))
        .then(|| Write::Delete(stored.metadata.clone().into()))
}

fn subsets(listed: Vec<(&Backend, String)>) -> Vec<EndpointSubset> {
    let mut by_ports = BTreeMap::new();
    for (backend, ip) in listed {
        let subset = by_ports.entry(&backend.ports).or_insert_with(|| EndpointSubset {
            ports: (!backend.ports.is_empty()).then(|| backend.ports.iter().cloned().map(port).collect()),
            ..EndpointSubset::default()
        });
        let list = if backend.ready { &mut subset.addresses } else { &mut subset.not_ready_addresses };
        list.get_or_insert_default().push(EndpointAddress {
            ip,
            hostname: backend.hostname.clone(),
            node_name: backend.node.clone(),
            target_ref: Some(backend.target.clone()),
        });
    }
    by_ports.into_values().collect()
}

fn port(Port { name, number, protocol, app_protocol }: Port) -> EndpointPort {
    EndpointPort {
        name: Some(name).filter(|name| !name.is_empty()),
        port: number,
        protocol: Some(protocol),
        app_protocol,
    }
}
