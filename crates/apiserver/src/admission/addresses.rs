//! The addresses that only some may claim, since they would draw or pass on the traffic of others.

use std::collections::HashSet;
use std::net::IpAddr;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::config;
use ipnet::IpNet;
use serde_json::Value;

use crate::access::{self, Action};
use crate::call::Call;
use crate::failure::Failure;

pub(super) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    match (&*call.resource.collection, call.subresource) {
        ("endpoints" | "endpointslices.discovery.k8s.io", None) => endpoints(call, object, old),
        ("services", None) => external_ips(call, object, old),
        _ => Ok(()),
    }
}

fn may_create(call: &Call, group: &str, resource: &str, subresource: &str) -> bool {
    let action = Action { subresource, namespace: &call.namespace, ..Action::on("create", group, resource) };
    access::grant(&call.server, &call.user, &action).is_some()
}

fn address(text: &str) -> Option<IpAddr> {
    text.parse::<IpAddr>().ok().map(|it| it.to_canonical())
}

/// With an endpoint in another project, a Route would reach a pod past its network policies.
fn endpoints(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    // Another port of a listed address is another target.
    let is_same = |old: &Value| ["subsets", "endpoints", "ports"].iter().all(|field| old[field] == object[field]);
    if may_create(call, &call.resource.group, &call.resource.plural, "restricted") || old.is_some_and(is_same) {
        return Ok(());
    }
    let lists = object["subsets"].items().iter().flat_map(|it| [&it["addresses"], &it["notReadyAddresses"]]);
    let plain = lists.flat_map(Json::items).map(|it| it["ip"].text());
    let sliced = object["endpoints"].items().iter().flat_map(|it| it["addresses"].texts());
    let config = &call.server.config;
    for ip in plain.chain(sliced).filter_map(address) {
        for (range, name) in [(config.pod_range, "cluster network"), (config.service_range, "service network")] {
            if IpNet::from(range).contains(&ip) {
                let why = format!("endpoint address {ip} is not allowed: it is in the {name}, {range}");
                return Err(call.forbidden(object["metadata"]["name"].text(), why));
            }
        }
    }
    Ok(())
}

/// Every node sends what is meant for an external IP to the Service that claims it.
fn external_ips(call: &Call, service: &Value, old: Option<&Value>) -> Result<(), Failure> {
    let spec = &service["spec"];
    let is_same = |old: &Value| {
        spec["ports"] == old["spec"]["ports"]
            && HashSet::is_subset(&spec["externalIPs"].item_set(), &old["spec"]["externalIPs"].item_set())
    };
    if spec["externalIPs"].is_blank()
        || old.is_some_and(is_same)
        || may_create(call, "network.openshift.io", "service", "externalips")
    {
        return Ok(());
    }
    let network = call.server.object(config::NETWORKS, "", config::NAME)?.unwrap_or_default();
    let listed = |list: &str, ip: IpAddr| {
        let mut ranges = network["spec"]["externalIP"]["policy"][list].texts();
        ranges.any(|range| range.parse::<IpNet>().is_ok_and(|range| range.contains(&ip)))
    };
    let is_allowed = |ip| listed("allowedCIDRs", ip) && !listed("rejectedCIDRs", ip);
    match spec["externalIPs"].texts().find(|text| !address(text).is_some_and(is_allowed)) {
        None => Ok(()),
        Some(ip) => Err(call.forbidden(
            service["metadata"]["name"].text(),
            format!("spec.externalIPs: {ip} is not allowed by spec.externalIP.policy of {}/cluster", config::NETWORKS),
        )),
    }
}
