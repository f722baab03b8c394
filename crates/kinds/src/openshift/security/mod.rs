//! The group `security.openshift.io`: what a pod may ask of its node, and as whom it runs.

mod choice;
mod complete;
mod constraints;
pub mod defaults;
mod judge;
pub mod ranges;
pub mod review;
#[cfg(test)]
mod tests;

pub use choice::{Refusal, Scope, choose, in_order};
use serde_json::Value;

use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Kind, Rules, Traits};

pub const GROUP: &str = "security.openshift.io";
pub const PLURAL: &str = "securitycontextconstraints";
pub const COLLECTION: &str = "securitycontextconstraints.security.openshift.io";

/// On a pod: the constraints that admitted it.
pub const ADMITTED_BY: &str = "openshift.io/scc";
/// On a pod: the only constraints to try.
pub const REQUIRED: &str = "openshift.io/required-scc";

pub const RUN_LEVEL: &str = "openshift.io/run-level";
const SYSTEM_NAMESPACES: [&str; 6] =
    ["default", "kube-public", "kube-system", "openshift", "openshift-infra", "openshift-node"];

/// Whether the pods of a namespace are held to no constraints.
pub fn is_exempt(namespace: &str, run_level: Option<&str>) -> bool {
    SYSTEM_NAMESPACES.contains(&namespace) || matches!(run_level, Some("0" | "1"))
}

pub(super) fn kinds() -> Vec<Kind> {
    let traits = Traits { cluster_scoped: true, generations: true, ..Traits::default() };
    let type_name = "openshift/security/v1.SecurityContextConstraints";
    let constraints = Kind::new(GROUP, type_name, PLURAL, SecurityContextConstraints).short("scc").traits(traits);
    [constraints].into_iter().chain(review::kinds()).collect()
}

struct SecurityContextConstraints;

impl Rules for SecurityContextConstraints {
    fn defaults(&self, constraints: &mut Value) {
        for strategy in ["fsGroup", "supplementalGroups"] {
            constraints[strategy].default_to("type", "RunAsAny");
        }
        constraints.default_to("allowPrivilegeEscalation", true);
        if constraints["volumes"].is_blank() {
            constraints.set("volumes", defaults::HARMLESS_VOLUMES.to_vec());
        }
    }

    fn validate(&self, constraints: &At) {
        constraints.get("priority").at_least(0);
        user(&constraints.get("runAsUser"));
        for strategy in ["seLinuxContext", "fsGroup", "supplementalGroups"].map(|it| constraints.get(it)) {
            strategy.get("type").must_be(&["MustRunAs", "RunAsAny"]);
            strategy.each("ranges").for_each(|range| id_range(&range, "min", "max"));
        }
        constraints.get("userNamespaceLevel").one_of(&["AllowHostLevel", "RequirePodLevel"]);
        let dropped = constraints["requiredDropCapabilities"].item_set();
        for added in constraints.each("defaultAddCapabilities").chain(constraints.each("allowedCapabilities")) {
            if dropped.contains(added.value()) {
                added.invalid("is among requiredDropCapabilities too");
            }
        }
        let volumes = constraints.get("volumes");
        if volumes.items().len() > 1 && volumes.texts().any(|it| it == "none") {
            volumes.invalid("may hold nothing beside \"none\"");
        }
        if constraints["defaultAllowPrivilegeEscalation"] == true && constraints["allowPrivilegeEscalation"] == false {
            constraints.get("defaultAllowPrivilegeEscalation").invalid("needs allowPrivilegeEscalation");
        }
        for pattern in constraints.each("allowedUnsafeSysctls").chain(constraints.each("forbiddenSysctls")) {
            pattern.must(|it| names::require(!it.trim_end_matches('*').contains('*'), "may have '*' only at its end"));
        }
    }

    fn columns(&self) -> Vec<Column> {
        let shown = |name, field: &'static str| {
            Column::text(name, move |it| if it[field].is_null() { "<no value>".into() } else { it[field].to_string() })
        };
        vec![
            shown("Priv", "allowPrivilegedContainer"),
            shown("Caps", "allowedCapabilities"),
            Column::field("SELinux", "/seLinuxContext/type", ""),
            Column::field("RunAsUser", "/runAsUser/type", ""),
            Column::field("FSGroup", "/fsGroup/type", ""),
            Column::field("SupGroup", "/supplementalGroups/type", ""),
            shown("Priority", "priority"),
            shown("ReadOnlyRootFS", "readOnlyRootFilesystem"),
            shown("Volumes", "volumes"),
        ]
    }
}

fn user(strategy: &At) {
    strategy.get("type").must_be(&["MustRunAs", "MustRunAsNonRoot", "MustRunAsRange", "RunAsAny"]);
    strategy.get("uid").within(0..=ranges::MAX_ID);
    if strategy["type"] == "MustRunAs" {
        strategy.get("uid").need();
    }
    if strategy["uidRangeMin"].is_null() != strategy["uidRangeMax"].is_null() {
        return strategy.required("uidRangeMin and uidRangeMax go together");
    }
    id_range(strategy, "uidRangeMin", "uidRangeMax");
}

fn id_range(holder: &At, min: &str, max: &str) {
    [min, max].iter().for_each(|end| holder.get(end).within(0..=ranges::MAX_ID));
    if holder[min].int() > holder[max].int() {
        holder.get(min).invalid(format!("may not be more than {max}"));
    }
}
