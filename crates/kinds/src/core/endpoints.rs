//! Endpoints.

use serde_json::Value;

use super::PROTOCOLS;
use crate::Rules;
use crate::check::{At, names};
use crate::json::Json;
use crate::table::{Column, NONE, abridge, or};

pub(super) struct Endpoints;

impl Rules for Endpoints {
    fn defaults(&self, endpoints: &mut Value) {
        for subset in endpoints["subsets"].items_mut() {
            subset["ports"].items_mut().iter_mut().for_each(|port| port.default_to("protocol", "TCP"));
        }
    }

    fn validate(&self, endpoints: &At) {
        for subset in endpoints.each("subsets") {
            if subset["addresses"].is_blank() && subset["notReadyAddresses"].is_blank() {
                subset.required("must have `addresses` or `notReadyAddresses`");
            }
            for address in subset.each("addresses").chain(subset.each("notReadyAddresses")) {
                address.get("ip").check(names::routable_ip);
                address.get("hostname").check(names::label);
                address.get("nodeName").check(names::subdomain);
            }
            for port in subset.each("ports") {
                if subset["ports"].items().len() > 1 {
                    port.get("name").need();
                }
                port.get("name").check(names::label);
                port.get("port").port();
                port.get("protocol").must_be(PROTOCOLS);
                port.get("appProtocol").check(names::qualified);
            }
        }
    }

    fn deprecation(&self) -> Option<&'static str> {
        Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice")
    }

    fn columns(&self) -> Vec<Column> {
        let cell = |endpoints: &Value| match endpoints["subsets"].items() {
            [] => or("", NONE),
            subsets => abridge(subsets.iter().flat_map(targets)),
        };
        vec![Column::text("Endpoints", cell), Column::age()]
    }
}

/// Each ready address with each port.
fn targets(subset: &Value) -> Vec<String> {
    let addresses = || subset["addresses"].items().iter().map(|address| address["ip"].text());
    let with_port = |ip: &str, port| if ip.contains(':') { format!("[{ip}]:{port}") } else { format!("{ip}:{port}") };
    match subset["ports"].items() {
        [] => addresses().map(String::from).collect(),
        ports => ports.iter().flat_map(|port| addresses().map(move |ip| with_port(ip, port["port"].int()))).collect(),
    }
}
