//! NetworkPolicy.

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::check::{At, names};
use crate::core::PROTOCOLS;
use crate::core::pod::port_or_name;
use crate::json::Json;
use crate::selector::Selector;
use crate::table::{Column, NONE, or};
use crate::{Rules, meta};

/// Each list of rules, with the field that holds a rule's peers.
const DIRECTIONS: [(&str, &str); 2] = [("ingress", "from"), ("egress", "to")];

pub(super) struct NetworkPolicy;

impl Rules for NetworkPolicy {
    fn defaults(&self, policy: &mut Value) {
        let spec = &mut policy["spec"];
        let types = if spec["egress"].is_blank() { json!(["Ingress"]) } else { json!(["Ingress", "Egress"]) };
        spec.default_to("policyTypes", types);
        for (direction, _) in DIRECTIONS {
            for rule in spec[direction].items_mut() {
                rule["ports"].items_mut().iter_mut().for_each(|port| port.default_to("protocol", "TCP"));
            }
        }
    }

    fn validate(&self, policy: &At) {
        let (spec, types) = (policy.get("spec"), policy.get("spec.policyTypes"));
        meta::selector(&spec.get("podSelector"));
        for (direction, peers) in DIRECTIONS {
            for rule in spec.each(direction) {
                rule.each("ports").for_each(|it| port(&it));
                rule.each(peers).for_each(|it| peer(&it));
            }
        }
        if types.items().len() > 2 {
            return types.invalid("may have only Ingress and Egress, once each");
        }
        types.list().for_each(|sort| sort.one_of(&["Ingress", "Egress"]));
    }

    fn advise(&self, policy: &At) {
        for (direction, peers) in DIRECTIONS {
            for range in
                policy.get("spec").each(direction).flat_map(|rule| rule.each(peers)).map(|it| it.get("ipBlock.cidr"))
            {
                if let Some(meant) = range.str().parse::<IpNet>().ok().filter(|it| *it != it.trunc()) {
                    range.warn(format!("{meant} has bits set beyond its prefix, and means {}", meant.trunc()));
                }
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        let selector = |policy: &Value| or(Selector::from_object(&policy["spec"]["podSelector"]).to_string(), NONE);
        vec![Column::text("Pod-Selector", selector), Column::age()]
    }
}

fn port(port: &At) {
    port.get("protocol").one_of(PROTOCOLS);
    port_or_name(&port.get("port"));
    match (port["port"].as_i64(), port.some("endPort")) {
        (Some(first), Some(last)) => last.within(first.max(1)..=65535),
        (None, Some(last)) => last.invalid("may be given only when `port` is a number"),
        (_, None) => {}
    }
}

fn peer(peer: &At) {
    ["podSelector", "namespaceSelector"].iter().for_each(|field| meta::selector(&peer.get(field)));
    if peer.is_blank() {
        peer.required("must have `podSelector`, `namespaceSelector` or `ipBlock`");
    }
    let Some(block) = peer.some("ipBlock") else { return };
    if peer.entries().count() > 1 {
        peer.forbidden("`ipBlock` may not be set together with a selector");
    }
    block.get("cidr").must(names::cidr);
    let Ok(whole) = block["cidr"].text().parse::<IpNet>() else { return };
    for exception in block.each("except") {
        exception.check(names::cidr);
        if exception
            .str()
            .parse::<IpNet>()
            .is_ok_and(|part| !whole.contains(&part) || part.prefix_len() == whole.prefix_len())
        {
            exception.invalid("must be a smaller range within `cidr`");
        }
    }
}
