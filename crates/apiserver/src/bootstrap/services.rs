//! The Services that lead to the servers: the API's, and that of the registry, which answers on the same port.

use std::net::{IpAddr, SocketAddr};

use evenkeel_kinds::openshift::image::registry::{CERTIFICATE, NAMESPACE, PORT, ROUTE, SERVICE};
use evenkeel_kinds::openshift::route;
use serde_json::{Value, json};

use super::Wanted;
use crate::server::Server;
use crate::servers;

pub(super) const MOST: usize = 7;
const SLICES: &str = "endpointslices.discovery.k8s.io";

/// Each has a place of its own, which is empty while it isn't wanted.
pub(super) fn all(server: &Server) -> [Option<Wanted>; MOST] {
    let ([a, b, c, d], [e, f, g]) = (api(server), registry(server));
    [a, b, c, d, e, f, g]
}

pub(super) fn of_api(server: &Server) -> Vec<Wanted> {
    api(server).into_iter().flatten().collect()
}

fn slice(metadata: Value, addresses: &[IpAddr], ports: &Value) -> Wanted {
    let endpoints =
        Vec::from_iter(addresses.iter().map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}})));
    (SLICES, json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": ports}))
}

/// With the range that its address is from. Its endpoints have one port, which is that of the eldest server.
fn api(server: &Server) -> [Option<Wanted>; 4] {
    let all: Vec<SocketAddr> = servers::present(server).iter().filter_map(|it| it.address).collect();
    let port = all.first().map_or(443, SocketAddr::port);
    let mut addresses: Vec<_> = all.iter().filter(|it| it.port() == port).map(SocketAddr::ip).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let metadata = |labels| json!({"namespace": "default", "name": "kubernetes", "labels": labels});
    let service = json!({
        "metadata": metadata(json!({"component": "apiserver", "provider": "kubernetes"})),
        "spec": {
            "type": "ClusterIP",
            "clusterIP": server.config.service_range.hosts().next(),
            "ports": [{"name": "https", "port": 443, "protocol": "TCP", "targetPort": port}],
        },
    });
    let (ports, has_any) = (json!([{"name": "https", "port": port, "protocol": "TCP"}]), !all.is_empty());
    let plain = json!({
        "metadata": metadata(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
        "subsets": [{"addresses": Vec::from_iter(addresses.iter().map(|ip| json!({"ip": ip}))), "ports": ports}],
    });
    let range = json!({"metadata": {"name": "kubernetes"}, "spec": {"cidrs": [server.config.service_range.trunc().to_string()]}});
    let sliced = slice(metadata(json!({"kubernetes.io/service-name": "kubernetes"})), &addresses, &ports);
    [
        Some(("services", service)),
        Some(("servicecidrs.networking.k8s.io", range)),
        has_any.then_some(("endpoints", plain)),
        has_any.then_some(sliced),
    ]
}

/// Only the eldest server is an endpoint, since all requests of one upload must come to the same.
fn registry(server: &Server) -> [Option<Wanted>; 3] {
    let eldest = servers::present(server).into_iter().filter(|it| it.has_registry).find_map(|it| it.address);
    let Some((address, own)) = eldest.zip(server.config.registry.as_ref()) else { return Default::default() };
    let annotations = json!({"service.beta.openshift.io/serving-cert-secret-name": CERTIFICATE});
    let service = json!({
        "metadata": {"namespace": NAMESPACE, "name": SERVICE, "annotations": annotations},
        "spec": {"ports": [{"name": "https", "port": PORT, "protocol": "TCP", "targetPort": address.port()}]},
    });
    let metadata = json!({"namespace": NAMESPACE, "name": SERVICE, "labels": {"kubernetes.io/service-name": SERVICE}});
    let sliced =
        slice(metadata, &[address.ip()], &json!([{"name": "https", "port": address.port(), "protocol": "TCP"}]));
    // The last answer to an upload comes only once all of it is checked and on disk.
    let annotations = json!({"haproxy.router.openshift.io/timeout": "10m"});
    let route = json!({
        "metadata": {"namespace": NAMESPACE, "name": ROUTE, "annotations": annotations},
        "spec": {"to": {"name": SERVICE}, "tls": {"termination": "reencrypt"}},
    });
    [Some(("services", service)), Some(sliced), own.https_port.map(|_| (route::COLLECTION, route))]
}
