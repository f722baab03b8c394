//! Node.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::pod::resources;
use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::table::{Column, NONE, UNKNOWN, join, or};
use crate::{Context, Rules};

pub(super) const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub(super) struct Node;

impl Rules for Node {
    fn defaults(&self, node: &mut Value) {
        let capacity = node["status"]["capacity"].clone();
        node["status"].default_to("allocatable", capacity);
        // `podCIDR` is the older field, and wins when the two disagree.
        let spec = &mut node["spec"];
        if !spec["podCIDR"].is_null() && spec["podCIDR"] != spec["podCIDRs"][0] {
            spec.set("podCIDRs", json!([spec["podCIDR"]]));
        }
        let first = spec["podCIDRs"].get(0).cloned();
        spec.set("podCIDR", first);
    }

    fn prepare(&self, node: &mut Value, old: Option<&Value>, _: &mut Context) {
        // A new node takes no pods until a controller has seen that it is ready.
        let not_ready = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
        let is_it = |taint: &Value| ["key", "effect"].iter().all(|field| taint[field] == not_ready[field]);
        if old.is_none() && !node["spec"]["taints"].items().iter().any(is_it) {
            node["spec"]["taints"].push(not_ready);
        }
        node["spec"].unset("configSource");
    }

    fn validate(&self, node: &At) {
        let mut seen = HashSet::new();
        for taint in node.at("metadata.taints").holding(&node["spec"]["taints"]).list() {
            taint.get("key").check(names::qualified);
            taint.get("value").check(names::label_value);
            taint.get("effect").must_be(TAINT_EFFECTS);
            if !seen.insert((taint.get("key").str(), taint.get("effect").str())) {
                taint.duplicate();
            }
        }
        let ranges = node.get("spec.podCIDRs");
        ranges.clone().list().for_each(|range| range.check(names::cidr));
        if ranges.texts().map(|range| range.contains(':')).collect::<HashSet<_>>().len() < ranges.items().len() {
            ranges.invalid("may have only one range for each IP family");
        }
        self.validate_status(node, &Value::Null);
    }

    fn validate_update(&self, node: &At, old: &Value) {
        for field in ["podCIDRs", "providerID"] {
            if !old["spec"][field].is_null() && old["spec"][field] != node["spec"][field] {
                node.get("spec").get(field).forbidden("may not change once it is set");
            }
        }
        if old["spec"]["externalID"] != node["spec"]["externalID"] {
            node.get("spec.externalID").forbidden("may not be updated");
        }
    }

    fn validate_status(&self, node: &At, _: &Value) {
        for list in [node.get("status.capacity"), node.get("status.allocatable")] {
            list.entries().for_each(|(name, amount)| resources::amount(name, &list.under(name).holding(amount)));
        }
        let mut addresses = Unique::default();
        node.each("status.addresses").for_each(|address| addresses.add(&address));
    }

    fn columns(&self) -> Vec<Column> {
        let address = |name, sort: &'static str| {
            let cell = move |node: &Value| {
                let found = node["status"]["addresses"].items().iter().find(|address| address["type"] == sort);
                or(found.map_or("", |address| address["address"].text()), NONE)
            };
            Column::text(name, cell).wide()
        };
        vec![
            Column::text("Status", status),
            Column::text("Roles", roles),
            Column::age(),
            Column::field("Version", "/status/nodeInfo/kubeletVersion", ""),
            address("Internal-IP", "InternalIP"),
            address("External-IP", "ExternalIP"),
            Column::field("OS-Image", "/status/nodeInfo/osImage", UNKNOWN).wide(),
            Column::field("Kernel-Version", "/status/nodeInfo/kernelVersion", UNKNOWN).wide(),
            Column::field("Container-Runtime", "/status/nodeInfo/containerRuntimeVersion", UNKNOWN).wide(),
        ]
    }
}

fn status(node: &Value) -> String {
    let readiness = match node["status"]["conditions"].items().iter().find(|condition| condition["type"] == "Ready") {
        Some(ready) if ready["status"] == "True" => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    join([readiness].into_iter().chain((node["spec"]["unschedulable"] == true).then_some("SchedulingDisabled")))
}

fn roles(node: &Value) -> String {
    let labels = &node["metadata"]["labels"];
    let by_key = labels.entries().filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/"));
    let roles: BTreeSet<&str> =
        by_key.chain([labels["kubernetes.io/role"].text()]).filter(|it| !it.is_empty()).collect();
    or(join(roles), NONE)
}
