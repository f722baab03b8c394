//! ClusterOperator: the health of one part of the platform.

use serde_json::Value;

use super::config;
use crate::json::Json;
use crate::object::Object;
use crate::table::{Column, since};
use crate::{Kind, Rules};

pub const COLLECTION: &str = "clusteroperators.config.openshift.io";

pub(super) fn kinds() -> Vec<Kind> {
    vec![config::kind("ClusterOperator", "clusteroperators", Operator).short("co")]
}

/// The gravest thing that an operator has to say.
pub fn message(operator: &Value) -> &str {
    let unusual = [("Available", "False"), ("Degraded", "True"), ("Progressing", "True")].into_iter();
    let found =
        unusual.map(|(name, status)| (operator.condition(name), status)).find(|(it, status)| it["status"] == *status);
    found.map_or("", |(it, _)| it["message"].text())
}

struct Operator;

impl Rules for Operator {
    fn columns(&self) -> Vec<Column> {
        let version = |object: &Value| {
            let own = object["status"]["versions"].items().iter().find(|it| it["name"] == "operator");
            own.map_or("", |it| it["version"].text()).to_owned()
        };
        let status = |name: &'static str| Column::text(name, move |it| it.condition(name)["status"].text().into());
        vec![
            Column::text("Version", version),
            status("Available"),
            status("Progressing"),
            status("Degraded"),
            Column::timed("Since", |it, now| since(&it.condition("Available")["lastTransitionTime"], now)),
            Column::text("Message", |it| message(it).into()),
        ]
    }
}
