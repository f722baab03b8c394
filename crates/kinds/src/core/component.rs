//! ComponentStatus. The API server makes these up when asked, and stores none.

use crate::Rules;
use crate::table::Column;

pub(super) struct ComponentStatus;

impl Rules for ComponentStatus {
    fn deprecation(&self) -> Option<&'static str> {
        Some("v1 ComponentStatus is deprecated in v1.19+")
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::text("Status", |it| {
                if it["conditions"][0]["status"] == "True" { "Healthy" } else { "Unhealthy" }.into()
            }),
            Column::field("Message", "/conditions/0/message", ""),
            Column::field("Error", "/conditions/0/error", ""),
        ]
    }
}
