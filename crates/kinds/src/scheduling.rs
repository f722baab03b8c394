//! The group `scheduling.k8s.io`.

use serde_json::Value;

use crate::check::At;
use crate::json::Json;
use crate::table::Column;
use crate::{Kind, Rules, Traits};

/// The classes that every cluster has. Only they may have the prefix `system-`, or a value above [`HIGHEST_FOR_USERS`].
pub const SYSTEM_CLASSES: [(&str, i64); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

/// OpenShift's class for users' most important pods, which `oc debug node` asks for.
pub const USER_CRITICAL_CLASS: (&str, i64) = ("openshift-user-critical", HIGHEST_FOR_USERS);

const HIGHEST_FOR_USERS: i64 = 1_000_000_000;

pub(crate) fn kinds() -> Vec<Kind> {
    let kind = Kind::new("scheduling.k8s.io", "scheduling/v1.PriorityClass", "priorityclasses", PriorityClass);
    vec![kind.short("pc").traits(Traits { cluster_scoped: true, generations: true, ..Traits::default() })]
}

struct PriorityClass;

impl Rules for PriorityClass {
    fn defaults(&self, class: &mut Value) {
        class.default_to("preemptionPolicy", "PreemptLowerPriority");
    }

    fn validate(&self, class: &At) {
        let (name, value) = (class.get("metadata.name"), class.get("value"));
        if !name.str().starts_with("system-") {
            if value.int() > HIGHEST_FOR_USERS {
                value.forbidden(format!("must not be more than {HIGHEST_FOR_USERS}"));
            }
        } else if !SYSTEM_CLASSES.contains(&(name.str(), value.int())) || class["globalDefault"] == true {
            name.forbidden("the prefix 'system-' is reserved for the cluster's own classes");
        }
        class.get("preemptionPolicy").must_be(&["PreemptLowerPriority", "Never"]);
    }

    fn validate_update(&self, class: &At, old: &Value) {
        if class["value"] != old["value"] {
            class.get("value").forbidden("may not be changed");
        }
        class.immutable(old, &["preemptionPolicy"]);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::number("Value", "/value"),
            Column::text("Global-Default", |class| (class["globalDefault"] == true).to_string()),
            Column::age(),
            Column::field("PreemptionPolicy", "/preemptionPolicy", ""),
        ]
    }
}
