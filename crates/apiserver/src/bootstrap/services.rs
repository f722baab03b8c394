//! The Services that lead to the servers: the API's, and those of the parts that answer on the same port.

use std::net::{IpAddr, SocketAddr};

use evenkeel_kinds::openshift::hosted::{CONSOLE, REGISTRY, Site, TEMPLATE_BROKER};
use evenkeel_kinds::openshift::image::registry::ROUTE;
use evenkeel_kinds::openshift::{console, route};
use serde_json::{Value, json};

use super::Wanted;
use crate::server::Server;
use crate::servers;

const SLICES: &str = "endpointslices.discovery.k8s.io";

/// Each has a place of its own, which is empty while it isn't wanted.
pub(super) fn all(server: &Server) -> Vec<Option<Wanted>> {
    [&api(server)[..], &registry(server), &stateless(server, TEMPLATE_BROKER), &console(server)].concat()
}

pub(super) fn of_api(server: &Server) -> Vec<Wanted> {
    api(server).into_iter().flatten().collect()
}

fn slice(metadata: Value, addresses: &[IpAddr], ports: &Value) -> Wanted {
    let endpoints =
        Vec::from_iter(addresses.iter().map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}})));
    (SLICES, json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": ports}))
}

/// With the range that its address is from.
fn api(server: &Server) -> [Option<Wanted>; 4] {
    let all: Vec<SocketAddr> = servers::present(server).iter().filter_map(|it| it.address).collect();
    let (port, addresses) = on_one_port(&all).unwrap_or((443, Vec::new()));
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
    // The last answer to an upload comes only once all of it is checked and on disk.
    let annotations = json!({"haproxy.router.openshift.io/timeout": "10m"});
    let route = json!({
        "metadata": {"namespace": REGISTRY.namespace, "name": ROUTE, "annotations": annotations},
        "spec": {"to": {"name": REGISTRY.service}, "tls": {"termination": "reencrypt"}},
    });
    let [service, sliced] = leading_to(REGISTRY, &[address]);
    [service, sliced, own.https_port.map(|_| (route::COLLECTION, route))]
}

/// Its Route has a subdomain and no host, so that it follows a change of the domain.
fn console(server: &Server) -> [Option<Wanted>; 3] {
    let tls = json!({"termination": "reencrypt", "insecureEdgeTerminationPolicy": "Redirect"});
    let route = json!({
        "metadata": {"namespace": CONSOLE.namespace, "name": console::ROUTE},
        "spec": {"subdomain": format!("{}-{}", console::ROUTE, CONSOLE.namespace), "to": {"name": CONSOLE.service}, "tls": tls},
    });
    let [service, sliced] = stateless(server, CONSOLE);
    [service, sliced, server.config.sites.contains(&CONSOLE).then_some((route::COLLECTION, route))]
}

/// For a guest that keeps nothing of its own, so that any server that has it can answer.
fn stateless(server: &Server, site: Site) -> [Option<Wanted>; 2] {
    let hosts = servers::present(server).into_iter().filter(|it| it.sites.contains(&site.host()));
    leading_to(site, &Vec::from_iter(hosts.filter_map(|it| it.address)))
}

/// A Service and its slice, unless there is no server.
fn leading_to(Site { namespace, service: name, port, certificate }: Site, all: &[SocketAddr]) -> [Option<Wanted>; 2] {
    let Some((target, addresses)) = on_one_port(all) else { return Default::default() };
    let annotations = json!({"service.beta.openshift.io/serving-cert-secret-name": certificate});
    let service = json!({
        "metadata": {"namespace": namespace, "name": name, "annotations": annotations},
        "spec": {"ports": [{"name": "https", "port": port, "protocol": "TCP", "targetPort": target}]},
    });
    let metadata = json!({"namespace": namespace, "name": name, "labels": {"kubernetes.io/service-name": name}});
    let sliced = slice(metadata, &addresses, &json!([{"name": "https", "port": target, "protocol": "TCP"}]));
    [Some(("services", service)), Some(sliced)]
}

/// A slice has one port, which is that of the eldest server.
fn on_one_port(all: &[SocketAddr]) -> Option<(u16, Vec<IpAddr>)> {
    let port = all.first()?.port();
    let mut addresses: Vec<_> = all.iter().filter(|it| it.port() == port).map(SocketAddr::ip).collect();
    addresses.sort_unstable();
    addresses.dedup();
    Some((port, addresses))
}
