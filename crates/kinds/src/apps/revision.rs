//! ControllerRevision.

use serde_json::Value;

use crate::Rules;
use crate::check::At;
use crate::json::Json;
use crate::table::{Column, NONE};

pub(super) struct ControllerRevision;

impl Rules for ControllerRevision {
    fn validate(&self, revision: &At) {
        match revision.get("data") {
            data if data.is_null() => data.required(""),
            data if !data.is_object() => data.required("must be an object"),
            _ => {}
        }
        revision.get("revision").at_least(0);
    }

    fn validate_update(&self, revision: &At, old: &Value) {
        revision.immutable(old, &["data"]);
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::text("Controller", controller), Column::number("Revision", "/revision"), Column::age()]
    }
}

fn controller(revision: &Value) -> String {
    let owners = revision["metadata"]["ownerReferences"].items();
    let Some(owner) = owners.iter().find(|owner| owner["controller"] == true) else { return NONE.into() };
    let group = owner["apiVersion"].text().split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
    format!("{}{group}/{}", owner["kind"].text().to_lowercase(), owner["name"].text())
}
