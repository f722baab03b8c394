//! What a kind has to say about its objects.

use evenkeel_schema::Mismatch;
use jiff::Timestamp;
use serde_json::Value;

use crate::Nulls;
use crate::check::{At, names};
use crate::custom::ScalePaths;
use crate::json::Json;
use crate::table::Column;

/// What rules may know of a write, and tell its author.
pub struct Context {
    pub now: Timestamp,
    pub warnings: Vec<String>,
}

impl Context {
    /// Tells the author of a field that was dropped, as upstream drops it, because its feature is turned off.
    pub(crate) fn drop_disabled(&mut self, field: &str) {
        self.warnings.push(format!("{field} was dropped: its feature is not enabled in Kubernetes 1.34"));
    }

    /// Drops such a field, if `holder` has it.
    pub(crate) fn drop_field(&mut self, holder: Option<&mut Value>, field: &str) {
        if holder.is_some_and(|holder| !holder.unset(field).is_null()) {
            self.drop_disabled(field);
        }
    }
}

/// A kind's pure functions. `old` is the stored object, and `None` on creation.
pub trait Rules: Send + Sync {
    /// What a name must look like.
    fn name(&self, name: &str) -> names::Verdict {
        names::subdomain(name)
    }

    /// Defaults for the object as a whole. Those of the types that kinds share are in `defaults`.
    fn defaults(&self, _object: &mut Value) {}

    /// The same, for a kind whose defaults aren't ours and so may be of any size.
    fn fill(&self, object: &mut Value, _nulls: Nulls) -> Result<(), Mismatch> {
        self.defaults(object);
        Ok(())
    }

    /// For a kind with the `status` subresource: undoes what a write to the object itself did to its status.
    fn keep_status(&self, object: &mut Value, old: &Value) {
        object.copy_from(old, "status");
    }

    /// Sets what the server decides and drops what can't be asked for, before validation.
    fn prepare(&self, _object: &mut Value, _old: Option<&Value>, _context: &mut Context) {}

    /// Checks all but `metadata`, on creation and on update.
    fn validate(&self, _object: &At) {}

    /// Checks what only a new object must satisfy.
    fn validate_create(&self, _object: &At) {}

    /// Checks what may not change.
    fn validate_update(&self, _object: &At, _old: &Value) {}

    /// For a kind that is on its way out: what every request for it is told.
    fn deprecation(&self) -> Option<&'static str> {
        None
    }

    /// Warns of what is valid but probably a mistake, in a new object or a changed spec.
    fn advise(&self, _object: &At) {}

    /// Records in a new `status` when it changed.
    fn stamp_status(&self, _object: &mut Value, _old: &Value, _now: Timestamp) {}

    /// Restores what a write to `status` may not change, besides `spec`.
    fn prepare_status(&self, _object: &mut Value, _old: &Value) {}

    fn validate_status(&self, _object: &At, _old: &Value) {}

    /// Dotted paths besides `spec` that a write to `status` can't come to own.
    fn unowned_by_status(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether this change starts a new generation.
    fn is_new_generation(&self, object: &Value, old: &Value) -> bool {
        object["spec"] != old["spec"]
    }

    /// For a kind that is deleted gracefully: the seconds that this object gets.
    fn grace_period(&self, _object: &Value, _asked: Option<i64>) -> Option<i64> {
        None
    }

    /// Marks an object whose deletion has begun, beyond its metadata.
    fn begin_deletion(&self, _object: &mut Value) {}

    /// Whether something other than `metadata.finalizers` keeps a deleted object in existence.
    fn is_held(&self, _object: &Value) -> bool {
        false
    }

    /// The OpenAPI v3 schema of a kind that isn't in the type table. Other kinds' follow from their shapes.
    fn openapi(&self) -> Option<Value> {
        None
    }

    /// For a custom resource, where `scale` finds its values.
    fn scale_paths(&self) -> Option<&ScalePaths> {
        None
    }

    /// The columns that follow Name.
    fn columns(&self) -> Vec<Column> {
        vec![Column::created_at()]
    }
}
