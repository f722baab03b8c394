//! Where a Service's traffic should go.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use k8s_openapi::api::core::v1::ServicePort;

use crate::directory::{Backend, Listing, protocol};

/// By its number in an IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protocol {
    Tcp = 6,
    Udp = 17,
}

/// What clients connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Frontend {
    pub(super) address: SocketAddrV4,
    pub(super) protocol: Protocol,
}

/// The endpoints of each frontend, sorted. A frontend with none is left out.
pub(super) type Plan = BTreeMap<Frontend, Vec<SocketAddrV4>>;

pub(super) fn plan(listing: &Listing) -> Plan {
    let labels = listing.service.as_ref().and_then(|service| service.metadata.labels.as_ref());
    let for_another_proxy = labels.is_some_and(|it| it.contains_key("service.kubernetes.io/service-proxy-name"));
    let Some(cluster_ip) = listing.cluster_ip().filter(|_| !for_another_proxy) else { return Plan::new() };
    let route = |port: &ServicePort| {
        let protocol = match protocol(port) {
            "TCP" => Protocol::Tcp,
            "UDP" => Protocol::Udp,
            _ => return None,
        };
        let frontend = Frontend { address: SocketAddrV4::new(cluster_ip, port.port.try_into().ok()?), protocol };
        let ready = endpoints(listing, port, Backend::is_ready);
        Some((frontend, ready.or_else(|| endpoints(listing, port, Backend::is_draining))?))
    };
    listing.ports().filter_map(route).collect()
}

fn endpoints<'a>(
    listing: &'a Listing,
    port: &ServicePort,
    fits: fn(&Backend<'a>) -> bool,
) -> Option<Vec<SocketAddrV4>> {
    let fitting = listing.backends().filter(fits);
    let found: BTreeSet<_> = fitting.filter_map(|it| Some(SocketAddrV4::new(it.address, it.port(port)?))).collect();
    (!found.is_empty()).then(|| found.into_iter().collect())
}

/// What the Service asks for that [`plan`] doesn't do.
pub(super) fn unsupported(listing: &Listing) -> Vec<&'static str> {
    let Some(spec) = listing.spec() else { return Vec::new() };
    let is = |field: &Option<String>, value: &str| field.as_deref() == Some(value);
    let asked = [
        (is(&spec.type_, "NodePort") || listing.ports().any(|port| port.node_port.is_some()), "node ports"),
        (is(&spec.type_, "LoadBalancer"), "a load balancer"),
        (spec.external_ips.iter().flatten().next().is_some(), "externalIPs"),
        (is(&spec.session_affinity, "ClientIP"), "sessionAffinity"),
        (is(&spec.internal_traffic_policy, "Local"), "internalTrafficPolicy"),
        (spec.traffic_distribution.is_some(), "trafficDistribution"),
        (spec.ip_families.iter().flatten().any(|family| family == "IPv6"), "IPv6"),
        (listing.ports().any(|port| protocol(port) == "SCTP"), "SCTP"),
    ];
    asked.into_iter().filter_map(|(asked, name)| asked.then_some(name)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{listing, ready};

    fn lines(listing: &Listing) -> Vec<String> {
        plan(listing).iter().map(|(from, to)| format!("{:?} {} {to:?}", from.protocol, from.address)).collect()
    }

    #[test]
    fn ports_are_matched_by_name_within_each_slice() {
        let ports = json!([{"name": "web", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "x", "port": 1}]);
        let slices = [
            (
                json!([{"name": "web", "port": 8080}, {"name": "dns", "port": 5353, "protocol": "UDP"}]),
                ready(&["10.0.0.2"]),
            ),
            (json!([{"name": "web", "port": 8080}]), ready(&["10.0.0.2", "not an address"])),
            (json!([{"name": "web", "port": 9090}, {"name": "x", "port": 70000}]), ready(&["10.0.0.1"])),
        ];
        let expected = ["Udp 172.30.0.5:53 [10.0.0.2:5353]", "Tcp 172.30.0.5:80 [10.0.0.1:9090, 10.0.0.2:8080]"];
        assert_eq!(lines(&listing(json!({"clusterIP": "172.30.0.5", "ports": ports}), &slices)), expected);
        assert!(lines(&listing(json!({"clusterIP": "None", "ports": ports}), &slices)).is_empty());
    }

    #[test]
    fn terminating_endpoints_serve_only_when_no_other_can() {
        let draining = json!({"ready": false, "serving": true, "terminating": true});
        let stopped = json!({"ready": false, "serving": false, "terminating": true});
        let cases = [
            ([json!({"ready": true}), json!({})], Some("[10.0.0.1:80, 10.0.0.2:80]")),
            ([json!({"ready": true}), draining.clone()], Some("[10.0.0.1:80]")),
            ([json!({"ready": false}), draining], Some("[10.0.0.2:80]")),
            ([json!({"ready": false}), stopped], None),
        ];
        for ([first, second], expected) in cases {
            let endpoints = json!([{"addresses": ["10.0.0.1"], "conditions": first}, {"addresses": ["10.0.0.2"], "conditions": second}]);
            let spec = json!({"clusterIP": "172.30.0.5", "ports": [{"port": 80}]});
            let expected = Vec::from_iter(expected.map(|to| format!("Tcp 172.30.0.5:80 {to}")));
            assert_eq!(lines(&listing(spec, &[(json!([{"name": "", "port": 80}]), endpoints)])), expected);
        }
    }

    #[test]
    fn missing_features_are_named() {
        let cases = [
            (json!({"type": "ClusterIP", "sessionAffinity": "None", "internalTrafficPolicy": "Cluster"}), vec![]),
            (json!({"type": "NodePort", "sessionAffinity": "ClientIP"}), vec!["node ports", "sessionAffinity"]),
            (json!({"ports": [{"port": 1, "protocol": "SCTP"}]}), vec!["SCTP"]),
        ];
        for (spec, expected) in cases {
            assert_eq!(unsupported(&listing(spec, &[])), expected);
        }
    }
}
