//! The group `discovery.k8s.io`.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde_json::Value;

use crate::check::{At, Unique, names};
use crate::core::PROTOCOLS;
use crate::json::Json;
use crate::table::{Column, abridge, or};
use crate::{Context, Kind, Rules, Traits};

pub(crate) fn kinds() -> Vec<Kind> {
    let kind = Kind::new("discovery.k8s.io", "discovery/v1.EndpointSlice", "endpointslices", EndpointSlice);
    vec![kind.traits(Traits { generations: true, ..Traits::default() })]
}

struct EndpointSlice;

impl Rules for EndpointSlice {
    fn defaults(&self, slice: &mut Value) {
        for port in slice["ports"].items_mut() {
            port.default_to("name", "");
            port.default_to("protocol", "TCP");
        }
    }

    fn prepare(&self, slice: &mut Value, _: Option<&Value>, _: &mut Context) {
        slice["endpoints"].items_mut().iter_mut().for_each(|endpoint| drop(endpoint.unset("deprecatedTopology")));
    }

    fn validate(&self, slice: &At) {
        slice.get("addressType").must_be(&["FQDN", "IPv4", "IPv6"]);
        slice.get("endpoints").max_items(1000);
        for endpoint in slice.each("endpoints") {
            let addresses = endpoint.get("addresses");
            addresses.need();
            addresses.max_items(100);
            addresses.list().for_each(|it| it.check(|text| address(slice["addressType"].text(), text)));
            endpoint.get("nodeName").check(names::subdomain);
            endpoint.get("hostname").check(names::label);
            hints(&endpoint.get("hints.forZones"), names::label_value);
            hints(&endpoint.get("hints.forNodes"), names::subdomain);
        }
        let mut seen = Unique::default();
        for port in slice.each("ports") {
            port.get("name").check(|name| if name.is_empty() { Ok(()) } else { names::label(name) });
            seen.add(&port.get("name"));
            port.get("protocol").must_be(PROTOCOLS);
            port.get("appProtocol").check(names::qualified);
        }
    }

    fn validate_update(&self, slice: &At, old: &Value) {
        slice.immutable(old, &["addressType"]);
    }

    fn is_new_generation(&self, slice: &Value, old: &Value) -> bool {
        ["endpoints", "ports"].iter().any(|it| slice[it] != old[it])
            || slice["metadata"]["labels"] != old["metadata"]["labels"]
    }

    fn columns(&self) -> Vec<Column> {
        let port =
            |port: &Value| port["port"].as_i64().map_or(or(port["name"].text(), "*"), |number| number.to_string());
        vec![
            Column::field("AddressType", "/addressType", ""),
            Column::text("Ports", move |slice| or(abridge(slice["ports"].items().iter().map(port)), "<unset>")),
            Column::text("Endpoints", |slice| {
                or(
                    abridge(slice["endpoints"].items().iter().flat_map(|endpoint| endpoint["addresses"].texts())),
                    "<unset>",
                )
            }),
            Column::age(),
        ]
    }
}

fn hints(hints: &At, rule: fn(&str) -> names::Verdict) {
    hints.max_items(8);
    let mut seen = Unique::default();
    for name in hints.clone().list().map(|hint| hint.get("name")) {
        name.check(rule);
        seen.add(&name);
    }
}

fn address(sort: &str, text: &str) -> names::Verdict {
    match sort {
        "IPv4" => {
            names::require(text.parse::<Ipv4Addr>().is_ok(), "must be an IPv4 address").and(names::routable_ip(text))
        }
        "IPv6" => {
            names::require(text.parse::<Ipv6Addr>().is_ok(), "must be an IPv6 address").and(names::routable_ip(text))
        }
        "FQDN" => names::require(text.trim_end_matches('.').contains('.'), "must be a domain with at least two parts")
            .and(names::subdomain(text.strip_suffix('.').unwrap_or(text))),
        _ => Ok(()),
    }
}
