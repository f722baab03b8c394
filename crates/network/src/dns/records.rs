//! The records that a Service gives rise to, by the Kubernetes DNS specification.

use std::net::Ipv4Addr;

use evenkeel_cluster::{Key, routes, selector};
use hickory_proto::rr::rdata::{A, CNAME, PTR, SRV};
use hickory_proto::rr::{Name, RData};
use k8s_openapi::api::core::v1::ServicePort;

use crate::directory::{Backend, Listing, protocol};

/// A record whose name would be too long for DNS is left out.
pub(super) fn records(domain: &Name, key: &Key, listing: &Listing) -> Vec<(Name, RData)> {
    let (Some(spec), Some(name)) = (listing.spec(), under(&[&key.name, &key.namespace, "svc"], domain)) else {
        return Vec::new();
    };
    if spec.type_.as_deref() == Some("ExternalName") {
        let target = spec.external_name.as_deref().and_then(absolute);
        return Vec::from_iter(target.map(|target| (name, RData::CNAME(CNAME(target)))));
    }
    let mut records = Vec::new();
    if let Some(address) = listing.cluster_ip() {
        records.extend(host(&name, address));
        records.extend(route_hosts(key, listing).map(|hosts| (hosts, RData::A(A(address)))));
        records.extend(listing.ports().filter_map(|port| service(&name, port, port.port.try_into().ok()?, &name)));
    } else if spec.cluster_ip.as_deref() == Some("None") {
        for backend in listing.backends().filter(Backend::is_ready) {
            records.push((name.clone(), RData::A(A(backend.address))));
            let label =
                backend.endpoint.hostname.clone().unwrap_or_else(|| backend.address.to_string().replace('.', "-"));
            let Some(own) = under(&[&label], &name) else { continue };
            records.extend(host(&own, backend.address));
            records.extend(listing.ports().filter_map(|port| service(&name, port, backend.port(port)?, &own)));
        }
    }
    records
}

/// The wildcards that lead to the routers. Never a Route's own host, or whoever makes one could take any name.
fn route_hosts<'l>(key: &Key, listing: &'l Listing) -> impl Iterator<Item = Name> + use<'l> {
    let service = listing.service.as_ref().filter(|_| *key == routes::service());
    let domains = service.and_then(|service| selector::annotation(&service.metadata, routes::DOMAINS));
    domains.into_iter().flat_map(|all| all.split(',')).filter_map(|domain| under(&["*"], &absolute(domain)?))
}

fn host(name: &Name, address: Ipv4Addr) -> [(Name, RData); 2] {
    [(name.clone(), RData::A(A(address))), (Name::from(address), RData::PTR(PTR(name.clone())))]
}

/// Only a named port has an SRV record.
fn service(name: &Name, port: &ServicePort, number: u16, target: &Name) -> Option<(Name, RData)> {
    let label = port.name.as_deref().filter(|label| !label.is_empty())?;
    let owner = under(&[&format!("_{label}"), &format!("_{}", protocol(port).to_ascii_lowercase())], name)?;
    Some((owner, RData::SRV(SRV::new(0, 100, number, target.clone()))))
}

pub(super) fn under(labels: &[&str], parent: &Name) -> Option<Name> {
    Name::from_labels(labels.iter().map(|label| label.as_bytes())).and_then(|name| name.append_domain(parent)).ok()
}

pub(super) fn absolute(name: &str) -> Option<Name> {
    under(&Vec::from_iter(name.strip_suffix('.').unwrap_or(name).split('.')), &Name::root())
}
