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
        workload::prepare(set, old, context);
    }

    fn validate(&self, set: &At) {
        workload::validate(&set.get("spec"));
    }

    fn validate_update(&self, set: &At, old: &Value) {
        set.immutable(old, &["spec.selector"]);
    }

    fn prepare_status(&self, set: &mut Value, _: &Value) {
        workload::drop_disabled_status(set);
    }

    fn validate_status(&self, set: &At, _: &Value) {
        workload::validate_counts(&set.get("status"), workload::REPLICA_SUBSETS);
    }

    fn advise(&self, set: &At) {
        workload::advise(set);
    }

    fn columns(&self) -> Vec<Column> {
        workload::replica_columns(Column::selector())
    }
}
