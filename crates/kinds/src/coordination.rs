//! The group `coordination.k8s.io`.

use serde_json::Value;

use crate::check::At;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Kind, Rules, Traits};

pub(crate) fn kinds() -> Vec<Kind> {
    let traits = Traits { create_on_update: true, update_needs_version: true, ..Traits::default() };
    vec![Kind::new("coordination.k8s.io", "coordination/v1.Lease", "leases", Lease).traits(traits)]
}

struct Lease;

impl Rules for Lease {
    fn prepare(&self, lease: &mut Value, _: Option<&Value>, context: &mut Context) {
        for field in ["strategy", "preferredHolder"] {
            if !lease["spec"].unset(field).is_null() {
                context.drop_disabled(field);
            }
        }
    }

    fn validate(&self, lease: &At) {
        lease.get("spec.leaseDurationSeconds").at_least(1);
        lease.get("spec.leaseTransitions").at_least(0);
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::field("Holder", "/spec/holderIdentity", ""), Column::age()]
    }
}
