//! DaemonSet.

use serde_json::Value;

use super::workload;
use crate::check::At;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

/// Counts the changes to the template. It was a field in older versions of the kind.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub(super) struct DaemonSet;

impl Rules for DaemonSet {
    fn defaults(&self, set: &mut Value) {
        set["metadata"]["annotations"].default_to(TEMPLATE_GENERATION, "0");
        set["spec"].default_to("revisionHistoryLimit", 10);
        let strategy = &mut set["spec"]["updateStrategy"];
        strategy.default_to("type", "RollingUpdate");
        if strategy["type"] == "RollingUpdate" {
            strategy["rollingUpdate"].default_to("maxUnavailable", 1);
            strategy["rollingUpdate"].default_to("maxSurge", 0);
        }
    }

    fn prepare(&self, set: &mut Value, old: Option<&Value>, context: &mut Context) {
        workload::prepare(set, old, context);
        let generation_of =
            |set: &Value| set["metadata"]["annotations"][TEMPLATE_GENERATION].text().parse().unwrap_or(0);
        let generation: i64 = match old {
            None => i64::max(generation_of(set), 1),
            Some(old) => {
                i64::saturating_add(generation_of(old), (set["spec"]["template"] != old["spec"]["template"]).into())
            }
        };
        set["metadata"]["annotations"].set(TEMPLATE_GENERATION, generation.to_string());
    }

    fn validate(&self, set: &At) {
        let (spec, strategy) = (set.get("spec"), set.get("spec.updateStrategy"));
        if spec["selector"].is_null() {
            spec.get("template.metadata.labels").invalid("must be matched by `selector`, which is missing");
        } else {
            workload::validate(&spec);
        }
        match strategy["type"].text() {
            "OnDelete" => {}
            "RollingUpdate" => {
                let [unavailable, surge] =
                    ["maxUnavailable", "maxSurge"].map(|it| strategy.get("rollingUpdate").get(it));
                match [&unavailable, &surge].map(|amount| workload::count_or_percent(amount, true)) {
                    [0, 0] => unavailable.required("may not be 0 when `maxSurge` is 0"),
                    [0, _] | [_, 0] => {}
                    _ => surge.invalid("must be 0 unless `maxUnavailable` is"),
                }
            }
            _ => strategy.holding(&strategy.value()["type"]).one_of(&["RollingUpdate", "OnDelete"]),
        }
    }

    fn validate_update(&self, set: &At, old: &Value) {
        set.immutable(old, &["spec.selector"]);
    }

    fn validate_status(&self, set: &At, old: &Value) {
        workload::validate_counts(&set.get("status"), &[]);
        workload::validate_collisions(set, old);
    }

    fn advise(&self, set: &At) {
        crate::core::pod::advise_template(&set.get("spec.template"));
    }

    fn columns(&self) -> Vec<Column> {
        let own = [
            Column::number("Desired", "/status/desiredNumberScheduled"),
            Column::number("Current", "/status/currentNumberScheduled"),
            Column::number("Ready", "/status/numberReady"),
            Column::number("Up-to-date", "/status/updatedNumberScheduled"),
            Column::number("Available", "/status/numberAvailable"),
            Column::labels("Node Selector", "/spec/template/spec/nodeSelector"),
            Column::age(),
        ];
        own.into_iter().chain(Column::template("/spec/template")).chain([Column::selector()]).collect()
    }
}
