//! CSIDriver, CSINode and CSIStorageCapacity.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::table::{Column, join, or};
use crate::{Context, Rules, meta};

pub(super) struct Driver;

impl Rules for Driver {
    fn defaults(&self, driver: &mut Value) {
        let spec = &mut driver["spec"];
        spec.default_to("attachRequired", true);
        for flag in ["podInfoOnMount", "storageCapacity", "requiresRepublish", "seLinuxMount"] {
            spec.default_to(flag, false);
        }
        spec.default_to("fsGroupPolicy", "ReadWriteOnceWithFSType");
        spec.default_to("volumeLifecycleModes", json!(["Persistent"]));
    }

    fn prepare(&self, driver: &mut Value, old: Option<&Value>, context: &mut Context) {
        context.drop_field(driver.get_mut("spec"), "nodeAllocatableUpdatePeriodSeconds");
        // Its generations begin at the first change.
        if let Some(old) = old.filter(|old| old["spec"] != driver["spec"]) {
            driver["metadata"].set("generation", old["metadata"]["generation"].int().saturating_add(1));
        }
    }

    fn validate(&self, driver: &At) {
        let (spec, modes) = (driver.get("spec"), driver.get("spec.volumeLifecycleModes"));
        spec.get("fsGroupPolicy").one_of(&["File", "None", "ReadWriteOnceWithFSType"]);
        modes.items().iter().for_each(|mode| modes.holding(mode).one_of(&["Persistent", "Ephemeral"]));
        let mut audiences = Unique::default();
        for request in spec.each("tokenRequests") {
            audiences.add(&request.get("audience"));
            request.get("expirationSeconds").within(600..=1 << 32);
        }
    }

    fn validate_update(&self, driver: &At, old: &Value) {
        driver.immutable(old, &["spec.volumeLifecycleModes"]);
        let attach = &driver["spec"]["attachRequired"];
        if *attach != old["spec"]["attachRequired"] {
            // Clients know the fault by this spelling.
            driver.at("spec.attachedRequired").holding(attach).invalid("attachRequired is immutable");
        }
    }

    fn columns(&self) -> Vec<Column> {
        let audiences = |it: &Value| match it["spec"]["tokenRequests"].items() {
            [] => "<unset>".into(),
            requests => join(requests.iter().map(|request| request["audience"].text())),
        };
        vec![
            Column::flag("AttachRequired", "/spec/attachRequired"),
            Column::flag("PodInfoOnMount", "/spec/podInfoOnMount"),
            Column::flag("StorageCapacity", "/spec/storageCapacity"),
            Column::text("TokenRequests", audiences),
            Column::flag("RequiresRepublish", "/spec/requiresRepublish"),
            Column::text("Modes", |it| or(join(it["spec"]["volumeLifecycleModes"].texts()), "<none>")),
            Column::age(),
        ]
    }
}

pub(super) struct Node;

impl Rules for Node {
    fn validate(&self, node: &At) {
        let mut drivers = Unique::default();
        for driver in node.each("spec.drivers") {
            driver.get("name").must(names::csi_driver);
            drivers.add(&driver.get("name"));
            driver.get("nodeID").must(|id| names::require(id.len() <= 256, "must be no more than 256 bytes"));
            driver.get("allocatable.count").at_least(0);
            let mut keys = HashSet::new();
            for key in driver["topologyKeys"].texts() {
                driver.check_text(key, names::qualified);
                if !keys.insert(key) {
                    driver.holding(&key.into()).duplicate();
                }
            }
        }
    }

    fn validate_update(&self, node: &At, old: &Value) {
        let before = old["spec"]["drivers"].items();
        let (unchanged, known): (HashSet<_>, HashSet<_>) = before.iter().map(|it| (it, &it["name"])).unzip();
        for driver in
            node["spec"]["drivers"].items().iter().filter(|it| known.contains(&it["name"]) && !unchanged.contains(it))
        {
            node.at("spec.drivers").holding(driver).invalid("a driver can be added or removed, but not changed");
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::count("Drivers", |node| node["spec"]["drivers"].items().len()), Column::age()]
    }
}

pub(super) struct Capacity;

impl Rules for Capacity {
    fn validate(&self, capacity: &At) {
        meta::selector(&capacity.get("nodeTopology"));
        capacity.get("storageClassName").check(names::subdomain);
        capacity.get("capacity").non_negative_quantity();
    }

    fn validate_update(&self, capacity: &At, old: &Value) {
        capacity.immutable(old, &["nodeTopology", "storageClassName"]);
    }
}
