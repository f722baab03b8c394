//! ReplicaSet.

use serde_json::Value;

use super::workload;
use crate::check::At;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

pub(super) struct ReplicaSet;

impl Rules for ReplicaSet {
    fn defaults(&self, set: &mut Value) {
        set["spec"].default_to("replicas", 1);
    }

    fn prepare(&self, set: &mut Value, old: Option<&Value>, context: &mut Context) {
        workload::prepare(set, context);
        if old.is_none() {
            set.unset("status");
        }
    }

    fn validate(&self, set: &At) {
        workload::validate(&set.get("spec"));
    }

    fn validate_update(&self, set: &At, old: &Value) {
        set.immutable(old, &["spec.selector"]);
    }

    fn validate_status(&self, set: &At, _: &Value) {
        let subsets = [
            ("fullyLabeledReplicas", "replicas"),
            ("readyReplicas", "replicas"),
            ("availableReplicas", "readyReplicas"),
        ];
        workload::validate_counts(&set.get("status"), &subsets);
    }

    fn columns(&self) -> Vec<Column> {
        let own = [
            Column::number("Desired", "/spec/replicas"),
            Column::number("Current", "/status/replicas"),
            Column::number("Ready", "/status/readyReplicas"),
            Column::age(),
        ];
        own.into_iter().chain(Column::template("/spec/template")).chain([Column::selector()]).collect()
    }
}
