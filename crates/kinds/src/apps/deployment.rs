//! Deployment.

use serde_json::Value;

use super::workload;
use crate::check::At;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

pub(super) struct Deployment;

impl Rules for Deployment {
    fn defaults(&self, deployment: &mut Value) {
        let spec = &mut deployment["spec"];
        spec.default_to("replicas", 1);
        spec.default_to("revisionHistoryLimit", 10);
        spec.default_to("progressDeadlineSeconds", 600);
        let strategy = &mut spec["strategy"];
        strategy.default_to("type", "RollingUpdate");
        if strategy["type"] == "RollingUpdate" {
            strategy["rollingUpdate"].default_to("maxUnavailable", "25%");
            strategy["rollingUpdate"].default_to("maxSurge", "25%");
        }
    }

    fn prepare(&self, deployment: &mut Value, old: Option<&Value>, context: &mut Context) {
        workload::prepare(deployment, old, context);
    }

    fn validate(&self, deployment: &At) {
        let spec = deployment.get("spec");
        workload::validate(&spec);
        if spec["progressDeadlineSeconds"].int() <= spec["minReadySeconds"].int() {
            spec.get("progressDeadlineSeconds").invalid("must be greater than minReadySeconds");
        }
        let (strategy, rolling) = (spec.get("strategy"), spec.get("strategy.rollingUpdate"));
        match strategy["type"].text() {
            "Recreate" => rolling.absent("may not be given when strategy `type` is Recreate"),
            "RollingUpdate" => {
                let unavailable = workload::count_or_percent(&rolling.get("maxUnavailable"), true);
                if workload::count_or_percent(&rolling.get("maxSurge"), false) == 0 && unavailable == 0 {
                    rolling.get("maxUnavailable").invalid("may not be 0 when `maxSurge` is 0");
                }
            }
            _ => strategy.holding(&strategy.value()["type"]).one_of(&["Recreate", "RollingUpdate"]),
        }
    }

    fn validate_update(&self, deployment: &At, old: &Value) {
        deployment.immutable(old, &["spec.selector"]);
    }

    fn prepare_status(&self, deployment: &mut Value, old: &Value) {
        deployment["metadata"].copy_from(&old["metadata"], "labels");
        workload::drop_disabled_status(deployment);
    }

    fn validate_status(&self, deployment: &At, old: &Value) {
        let status = deployment.get("status");
        let subsets =
            [("updatedReplicas", "replicas"), ("readyReplicas", "replicas"), ("availableReplicas", "readyReplicas")];
        workload::validate_counts(&status, &subsets);
        workload::validate_collisions(deployment, old);
    }

    fn advise(&self, deployment: &At) {
        workload::advise(deployment);
    }

    fn unowned_by_status(&self) -> &'static [&'static str] {
        &["metadata.labels"]
    }

    /// Annotations count, since they are copied to the ReplicaSets.
    fn is_new_generation(&self, deployment: &Value, old: &Value) -> bool {
        deployment["spec"] != old["spec"] || deployment["metadata"]["annotations"] != old["metadata"]["annotations"]
    }

    fn columns(&self) -> Vec<Column> {
        let own = [
            workload::ready_column(),
            Column::number("Up-to-date", "/status/updatedReplicas"),
            Column::number("Available", "/status/availableReplicas"),
            Column::age(),
        ];
        own.into_iter().chain(Column::template("/spec/template")).chain([Column::selector()]).collect()
    }
}
