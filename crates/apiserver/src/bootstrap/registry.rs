//! The Service and the Route that lead to the registry, which answers on this server's port.

use evenkeel_kinds::openshift::image::registry::{CERTIFICATE, NAMESPACE, PORT, ROUTE, SERVICE};
use evenkeel_kinds::openshift::route;
use serde_json::json;

use super::Wanted;
use crate::server::Server;

pub(super) fn objects(server: &Server) -> Vec<Wanted> {
    let Some((address, own)) = server.config.advertised.zip(server.config.registry.as_ref()) else { return Vec::new() };
    let annotations = json!({"service.beta.openshift.io/serving-cert-secret-name": CERTIFICATE});
    let service = json!({
        "metadata": {"namespace": NAMESPACE, "name": SERVICE, "annotations": annotations},
        "spec": {"ports": [{"name": "https", "port": PORT, "protocol": "TCP", "targetPort": address.port()}]},
    });
    let slice = json!({
        "metadata": {"namespace": NAMESPACE, "name": SERVICE, "labels": {"kubernetes.io/service-name": SERVICE}},
        "addressType": "IPv4", "endpoints": [{"addresses": [address.ip()], "conditions": {"ready": true}}],
        "ports": [{"name": "https", "port": address.port(), "protocol": "TCP"}],
    });
    // The last answer to an upload comes only once all of it is checked and on disk.
    let annotations = json!({"haproxy.router.openshift.io/timeout": "10m"});
    let route = json!({
        "metadata": {"namespace": NAMESPACE, "name": ROUTE, "annotations": annotations},
        "spec": {"to": {"name": SERVICE}, "tls": {"termination": "reencrypt"}},
    });
    let route = own.https_port.map(|_| (route::COLLECTION, route));
    [("services", service), ("endpointslices.discovery.k8s.io", slice)].into_iter().chain(route).collect()
}
