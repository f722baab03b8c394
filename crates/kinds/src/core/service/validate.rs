//! Validation of a Service.

use std::collections::HashSet;

use serde_json::Value;

use super::{has_cluster_ip, has_health_check_port, is_external, is_load_balancer};
use crate::check::{At, Unique, names};
use crate::core::PROTOCOLS;
use crate::core::pod::port_or_name;
use crate::json::Json;
use crate::meta;

const TRAFFIC_POLICIES: &[&str] = &["Cluster", "Local"];

pub(super) fn spec(service: &At) {
    let spec = &service.get("spec");
    // What else is needed depends on which of the two is meant.
    if has_cluster_ip(spec) && spec["clusterIP"] != spec["clusterIPs"][0] {
        return spec.get("clusterIPs").invalid("the first must be the same as `clusterIP`");
    }
    spec.get("type").must_be(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    if has_cluster_ip(spec) {
        addresses(spec);
    } else {
        for field in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            spec.get(field).absent("may not be set for an ExternalName Service");
        }
        spec.get("externalName").must(|name| names::subdomain(name.strip_suffix('.').unwrap_or(name)));
    }
    ports(spec);
    meta::labels(&spec.get("selector"));
    spec.get("sessionAffinity").must_be(&["ClientIP", "None"]);
    spec.get("sessionAffinityConfig.clientIP.timeoutSeconds").within(1..=86400);
    spec.each("externalIPs").for_each(|address| address.check(names::routable_ip));
    if is_external(spec) {
        spec.get("externalTrafficPolicy").must_be(TRAFFIC_POLICIES);
    } else if let Some(policy) = spec.some("externalTrafficPolicy") {
        policy.invalid("may only be set for a Service that is reachable from outside");
    }
    spec.get("internalTrafficPolicy").one_of(TRAFFIC_POLICIES);
    spec.get("trafficDistribution").one_of(&["PreferClose", "PreferSameZone", "PreferSameNode"]);
    load_balancer(spec);
}

fn addresses(spec: &At) {
    let (addresses, families, policy) = (spec.get("clusterIPs"), spec.get("ipFamilies"), spec.get("ipFamilyPolicy"));
    let headless = spec["clusterIP"] == "None";

    match (headless, addresses.items().len()) {
        (true, 1) if spec["type"] == "ClusterIP" => {}
        (true, 1) => addresses.index(0).invalid("may be None only for a Service of type ClusterIP"),
        (_, 0 | 1) => addresses.index(0).check(names::ip),
        _ => addresses.invalid("may hold one address: this cluster is not dual-stack"),
    }
    policy.one_of(&["PreferDualStack", "RequireDualStack", "SingleStack"]);
    let mut seen = Unique::default();
    for family in families.clone().list() {
        family.one_of(&["IPv4", "IPv6"]);
        seen.add(&family);
        if family.str() == "IPv6" && !(headless && spec["selector"].is_blank()) {
            family.invalid("not configured on this cluster");
        }
    }
    if policy.str() == "RequireDualStack" && !(headless && spec["selector"].is_blank()) {
        policy.invalid("this cluster is not configured for dual-stack Services");
    }
}

fn ports(spec: &At) {
    let ports = spec.get("ports");
    if has_cluster_ip(spec) && spec["clusterIP"] != "None" {
        ports.need();
    }
    let (mut port_names, mut numbers, mut node_ports) = (Unique::default(), HashSet::new(), HashSet::new());
    for port in ports.clone().list() {
        match port.get("name") {
            name if name.is_null() && ports.items().len() > 1 => name.required("each of several ports needs a name"),
            name => {
                name.check(names::label);
                port_names.add(&name);
            }
        }
        let protocol = port.get("protocol");
        protocol.must_be(PROTOCOLS);
        port.get("port").port();
        port_or_name(&port.get("targetPort"));
        port.get("appProtocol").check(names::qualified);
        if !numbers.insert((port["port"].int(), protocol.str())) {
            port.duplicate();
        }
        if let Some(node_port) = port.some("nodePort") {
            node_port.port();
            if spec["type"] == "ClusterIP" {
                node_port.forbidden("may not be used when `type` is ClusterIP");
            } else if !node_ports.insert((node_port.int(), protocol.str())) {
                node_port.duplicate();
            }
        }
    }
}

fn load_balancer(spec: &At) {
    let ranges = spec.under("LoadBalancerSourceRanges").holding(&spec.value()["loadBalancerSourceRanges"]);
    if !is_load_balancer(spec) {
        for field in [ranges.clone(), spec.get("allocateLoadBalancerNodePorts"), spec.get("loadBalancerClass")] {
            field.absent("may only be used when `type` is LoadBalancer");
        }
    }
    ranges.list().for_each(|range| range.check(|range| names::cidr(range.trim())));
    spec.get("loadBalancerClass").check(names::qualified);
    match spec.some("healthCheckNodePort") {
        Some(port) if has_health_check_port(spec) => port.port(),
        Some(port) => port.invalid("may only be set when `type` is LoadBalancer and `externalTrafficPolicy` is Local"),
        None => {}
    }
}

pub(super) fn update(spec: &At, old: &Value) {
    if has_cluster_ip(spec) && has_cluster_ip(old) && spec["clusterIPs"][0] != old["clusterIPs"][0] {
        spec.get("clusterIPs").index(0).invalid("may not change once set");
    }
    if is_load_balancer(spec) && is_load_balancer(old) {
        spec.immutable(old, &["loadBalancerClass"]);
    }
    if has_health_check_port(spec)
        && has_health_check_port(old)
        && spec["healthCheckNodePort"] != old["healthCheckNodePort"]
    {
        spec.get("healthCheckNodePort").forbidden("field is immutable");
    }
}

pub(super) fn status(service: &At) {
    let ingresses = service.get("status.loadBalancer.ingress");
    if !is_load_balancer(&service["spec"]) {
        ingresses.absent("may only be used when `spec.type` is LoadBalancer");
    }
    for ingress in ingresses.list() {
        ingress.get("ip").check(names::ip);
        ingress.get("ipMode").one_of(&["Proxy", "VIP"]);
        ingress.get("hostname").check(|name| names::not_ip(name).and(names::subdomain(name)));
    }
    meta::conditions(&service.get("status.conditions"));
}
