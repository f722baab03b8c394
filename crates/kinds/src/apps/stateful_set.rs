//! StatefulSet.

use serde_json::{Value, json};

use super::workload;
use crate::check::{At, names};
use crate::core::storage::claim;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

const MUTABLE: [&str; 7] = [
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
];

pub(super) struct StatefulSet;

impl Rules for StatefulSet {
    fn name(&self, name: &str) -> names::Verdict {
        names::label(name)
    }

    fn defaults(&self, set: &mut Value) {
        let spec = &mut set["spec"];
        spec.default_to("podManagementPolicy", "OrderedReady");
        spec.default_to("replicas", 1);
        spec.default_to("revisionHistoryLimit", 10);
        for moment in ["whenDeleted", "whenScaled"] {
            spec["persistentVolumeClaimRetentionPolicy"].default_to(moment, "Retain");
        }
        for claim in spec["volumeClaimTemplates"].items_mut() {
            claim.set("apiVersion", "v1");
            claim.set("kind", "PersistentVolumeClaim");
        }
        let strategy = &mut spec["updateStrategy"];
        if strategy["type"].is_null() {
            strategy.set("type", "RollingUpdate");
            strategy.default_to("rollingUpdate", json!({}));
        }
        if strategy["type"] == "RollingUpdate" && !strategy["rollingUpdate"].is_null() {
            strategy["rollingUpdate"].default_to("partition", 0);
        }
    }

    fn prepare(&self, set: &mut Value, old: Option<&Value>, context: &mut Context) {
        workload::prepare(set, old, context);
        context.drop_field(set.pointer_mut("/spec/updateStrategy/rollingUpdate"), "maxUnavailable");
    }

    fn validate(&self, set: &At) {
        let spec = set.get("spec");
        workload::validate(&spec.holding(&with_claims_as_volumes(&spec)));
        spec.get("podManagementPolicy").one_of(&["OrderedReady", "Parallel"]);
        spec.get("ordinals.start").at_least(0);
        for moment in ["whenDeleted", "whenScaled"] {
            spec.get("persistentVolumeClaimRetentionPolicy").get(moment).one_of(&["Retain", "Delete"]);
        }
        let strategy = spec.get("updateStrategy");
        match (strategy["type"].text(), strategy.some("rollingUpdate")) {
            ("OnDelete", Some(rolling)) => rolling.invalid("may only be given when `type` is RollingUpdate"),
            ("OnDelete" | "RollingUpdate", _) => strategy.get("rollingUpdate.partition").at_least(0),
            _ => strategy.invalid("`type` must be RollingUpdate or OnDelete"),
        }
    }

    fn validate_create(&self, set: &At) {
        if let Some(service) = set.some("spec.serviceName").filter(|name| !name.is_blank()) {
            service.check(names::label);
        }
        set.each("spec.volumeClaimTemplates").for_each(|template| claim::validate_spec(&template.get("spec")));
    }

    fn validate_update(&self, set: &At, old: &Value) {
        let spec = set.get("spec");
        if let Some(field) = spec.changed_field(&old["spec"], &MUTABLE) {
            spec.forbidden(format!("{field} was changed, but only these may be: {}", MUTABLE.join(", ")));
        }
    }

    fn validate_status(&self, set: &At, old: &Value) {
        let subsets = [
            ("readyReplicas", "replicas"),
            ("currentReplicas", "replicas"),
            ("updatedReplicas", "replicas"),
            ("availableReplicas", "readyReplicas"),
        ];
        workload::validate_counts(&set.get("status"), &subsets);
        workload::validate_collisions(set, old);
    }

    fn advise(&self, set: &At) {
        workload::advise(set);
        if set["spec"]["revisionHistoryLimit"].int() < 0 {
            set.get("spec.revisionHistoryLimit").warn("a negative limit keeps every revision for ever");
        }
    }

    fn columns(&self) -> Vec<Column> {
        [workload::ready_column(), Column::age()].into_iter().chain(Column::template("/spec/template")).collect()
    }
}

/// The spec as its pods will see it: each claim template gives them a volume, in place of any of that name.
fn with_claims_as_volumes(spec: &Value) -> Value {
    let mut spec = spec.clone();
    let mut volumes: Vec<Value> = Vec::new();
    for name in spec["volumeClaimTemplates"].items().iter().map(|claim| &claim["metadata"]["name"]) {
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }
    let mut claimed = std::collections::HashSet::new();
    volumes.retain(|volume| claimed.insert(volume["name"].clone()));
    let own = spec["template"]["spec"]["volumes"].items().iter().filter(|volume| !claimed.contains(&volume["name"]));
    volumes.extend(own.cloned());
    spec["template"]["spec"].set("volumes", volumes);
    // A negative limit means none here.
    spec.unset("revisionHistoryLimit");
    spec
}
