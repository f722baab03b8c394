//! Service. Its addresses and node ports are allocated by the API server, after these rules have passed.

mod validate;

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use crate::check::{At, names};
use crate::json::Json;
use crate::selector::Selector;
use crate::table::{Column, NONE, join, or};
use crate::{Context, Rules};

const DEFAULT_AFFINITY_SECONDS: i64 = 3 * 60 * 60;
/// `oc idle` sets it, scales the workload to zero, and promises that traffic will undo that.
const IDLED_AT: &str = "idling.alpha.openshift.io/idled-at";

pub(super) struct Service;

impl Rules for Service {
    fn name(&self, name: &str) -> names::Verdict {
        names::letter_label(name)
    }

    fn defaults(&self, service: &mut Value) {
        let spec = &mut service["spec"];
        spec.default_to("type", "ClusterIP");
        spec.default_to("sessionAffinity", "None");
        match spec["sessionAffinity"].text() {
            "None" => drop(spec.unset("sessionAffinityConfig")),
            "ClientIP" => {
                spec["sessionAffinityConfig"]["clientIP"].default_to("timeoutSeconds", DEFAULT_AFFINITY_SECONDS)
            }
            _ => {}
        }
        for port in spec["ports"].items_mut().iter_mut().filter(|it| it["targetPort"] == 0 || it["targetPort"] == "") {
            port.set("targetPort", port["port"].clone());
        }
        if is_external(spec) {
            spec.default_to("externalTrafficPolicy", "Cluster");
        }
        if has_cluster_ip(spec) {
            spec.default_to("internalTrafficPolicy", "Cluster");
        }
        if is_load_balancer(spec) {
            spec.default_to("allocateLoadBalancerNodePorts", true);
            let ingresses = service["status"]["loadBalancer"]["ingress"].items_mut();
            ingresses.iter_mut().filter(|it| !it["ip"].is_null()).for_each(|it| it.default_to("ipMode", "VIP"));
        }
    }

    fn prepare(&self, service: &mut Value, old: Option<&Value>, context: &mut Context) {
        let is_idled = |service: &Value| !service["metadata"]["annotations"][IDLED_AT].is_null();
        if is_idled(service) && !old.is_some_and(is_idled) {
            context.warnings.push("Evenkeel doesn't wake an idled Service: bring its pods back with `oc scale`".into());
        }
        if old.is_none() || !is_load_balancer(&service["spec"]) {
            service["status"].unset("loadBalancer");
        }
        let spec = &mut service["spec"];
        match old.map(|old| &old["spec"]) {
            Some(old) => {
                keep_allocated(spec, old);
                if spec["clusterIP"] != old["clusterIP"] && spec["clusterIPs"] == old["clusterIPs"] {
                    spec.unset("clusterIPs");
                }
                drop_what_the_new_type_lacks(spec, old);
            }
            None => service["status"] = json!({}),
        }
        let spec = &mut service["spec"];
        if !spec["clusterIP"].is_null() {
            spec.default_to("clusterIPs", json!([spec["clusterIP"]]));
        }
        if has_cluster_ip(spec) {
            choose_families(spec);
        } else {
            spec.unset("internalTrafficPolicy");
        }
    }

    fn validate(&self, service: &At) {
        validate::spec(service);
    }

    fn validate_update(&self, service: &At, old: &Value) {
        validate::update(&service.get("spec"), &old["spec"]);
    }

    fn validate_status(&self, service: &At, _: &Value) {
        validate::status(service);
    }

    fn advise(&self, service: &At) {
        let spec = service.get("spec");
        let (ignored, reason): (&[&str], _) = match (has_cluster_ip(&spec), spec["clusterIP"] == "None") {
            (false, _) => (&["externalIPs"], "an ExternalName Service"),
            (true, true) => {
                (&["externalName", "externalIPs", "loadBalancerIP", "sessionAffinityConfig"], "a headless Service")
            }
            (true, false) => (&["externalName"], "a Service whose `type` isn't ExternalName"),
        };
        ignored
            .iter()
            .filter_map(|field| spec.some(field))
            .for_each(|it| it.warn(format!("has no effect on {reason}")));
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::field("Type", "/spec/type", ""),
            Column::field("Cluster-IP", "/spec/clusterIP", NONE),
            Column::text("External-IP", external_addresses),
            Column::text("Port(s)", |service| or(join(service["spec"]["ports"].items().iter().map(port_text)), NONE)),
            Column::age(),
            Column::text("Selector", |it| or(Selector::from_map(&it["spec"]["selector"]).to_string(), NONE)).wide(),
        ]
    }
}

fn has_cluster_ip(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

fn is_load_balancer(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_load_balancer(spec)
}

fn has_health_check_port(spec: &Value) -> bool {
    is_load_balancer(spec) && spec["externalTrafficPolicy"] == "Local"
}

fn is_external(spec: &Value) -> bool {
    has_node_ports(spec) || (spec["type"] == "ClusterIP" && !spec["externalIPs"].is_blank())
}

fn node_ports(spec: &Value) -> HashSet<i64> {
    spec["ports"].items().iter().filter_map(|port| port["nodePort"].as_i64()).collect()
}

/// A manifest that leaves allocation to the server can be applied again without losing what it was given.
fn keep_allocated(spec: &mut Value, old: &Value) {
    if has_cluster_ip(spec) && has_cluster_ip(old) {
        for field in ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            spec.default_to(field, old[field].clone());
        }
    }
    if has_node_ports(spec) && has_node_ports(old) {
        let asked = node_ports(spec);
        let by_name: HashMap<&str, &Value> = old["ports"].items().iter().map(|it| (it["name"].text(), it)).collect();
        for port in spec["ports"].items_mut() {
            let before = by_name.get(port["name"].text());
            port.default_to("nodePort", before.and_then(|it| it["nodePort"].as_i64()).filter(|it| !asked.contains(it)));
        }
    }
    if has_health_check_port(spec) && has_health_check_port(old) {
        spec.default_to("healthCheckNodePort", old["healthCheckNodePort"].clone());
    }
}

/// Changing `type` alone is enough: the fields that only the old type had go with it, unless they were edited too.
fn drop_what_the_new_type_lacks(spec: &mut Value, old: &Value) {
    type Needs = fn(&Value) -> bool;
    let dependents: [(Needs, &[&str]); 4] = [
        (has_cluster_ip, &["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"]),
        (is_load_balancer, &["allocateLoadBalancerNodePorts", "loadBalancerClass"]),
        (is_external, &["externalTrafficPolicy"]),
        (has_health_check_port, &["healthCheckNodePort"]),
    ];
    for (needs, fields) in dependents {
        if needs(old) && !needs(spec) {
            for field in fields {
                if spec[field] == old[field] {
                    spec.unset(field);
                }
            }
        }
    }

    if has_node_ports(old) && !has_node_ports(spec) && node_ports(spec).is_subset(&node_ports(old)) {
        spec["ports"].items_mut().iter_mut().for_each(|port| drop(port.unset("nodePort")));
    }
}

/// The cluster has only IPv4. A headless Service without a selector needs no address, so it can be of both families.
fn choose_families(spec: &mut Value) {
    let manual = spec["clusterIP"] == "None" && spec["selector"].is_blank();
    spec.default_to("ipFamilyPolicy", if manual { "RequireDualStack" } else { "SingleStack" });
    let by_address = if spec["clusterIP"].text().contains(':') { "IPv6" } else { "IPv4" };
    spec.default_to("ipFamilies", json!([by_address]));
    if manual && spec["ipFamilyPolicy"] != "SingleStack" && spec["ipFamilies"].items().len() == 1 {
        let other = if spec["ipFamilies"][0] == "IPv4" { "IPv6" } else { "IPv4" };
        spec["ipFamilies"].push(other);
    }
}

fn external_addresses(service: &Value) -> String {
    let spec = &service["spec"];
    let ingresses = service["status"]["loadBalancer"]["ingress"].items().iter();
    let balancers = ingresses.map(|ingress| ingress["ip"].as_str().unwrap_or(ingress["hostname"].text()));
    match spec["type"].text() {
        "ExternalName" => spec["externalName"].text().to_owned(),
        "LoadBalancer" => or(join(balancers.chain(spec["externalIPs"].texts())), "<pending>"),
        _ => or(join(spec["externalIPs"].texts()), NONE),
    }
}

fn port_text(port: &Value) -> String {
    let node_port = port["nodePort"].as_i64().map(|number| format!(":{number}")).unwrap_or_default();
    format!("{}{node_port}/{}", port["port"], port["protocol"].text())
}
