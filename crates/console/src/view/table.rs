//! Tables.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use maud::{Markup, html};
use serde_json::Value;

use super::parts::{Tone, ago, badge, plain};
use crate::resource::{home, page_of};

pub(crate) fn of(columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.table tabindex="0" {
            table { thead { tr { @for name in columns { th scope="col" { (name) } } } } tbody { (rows) } }
        }
    }
}

pub(crate) fn cell(column: &Value, value: &Value) -> Markup {
    let text = plain(value);
    html! {
        @match (column["name"].text(), text.as_str()) {
            (_, "<none>" | "<unset>" | "") => span.faint { "–" },
            ("Status" | "Phase", _) | ("Type", "Warning" | "Normal") => (badge(Tone::of(&text), &text)),
            _ => (text),
        }
    }
}

/// Rows of the server's own `Table`, with its usual columns.
pub(crate) fn served(resource: &str, columns: &Value, rows: &[Value], with_projects: bool) -> Markup {
    let shown: Vec<_> = columns.items().iter().enumerate().filter(|(_, it)| it["priority"].int() == 0).collect();
    let names: Vec<_> =
        with_projects.then_some("Project").into_iter().chain(shown.iter().map(|it| it.1["name"].text())).collect();
    let rows = html! {
        @for row in rows {
            @let object = &row["object"];
            tr data-key=(object["metadata"]["uid"].text()) {
                @if with_projects { td { a.faint href=(home(object.namespace())) { (object.namespace()) } } }
                @for (place, (index, column)) in shown.iter().enumerate() {
                    td.long[plain(&row["cells"][index]).len() > 60] {
                        @if place == 0 { a href=(page_of(resource, object)) { (plain(&row["cells"][index])) } }
                        @else { (cell(column, &row["cells"][index])) }
                    }
                }
            }
        }
    };
    of(&names, rows)
}

pub(crate) fn conditions(all: &[Value]) -> Markup {
    let rows = html! {
        @for it in all {
            tr {
                td { (it["type"].text()) } td { (it["status"].text()) } td { (ago(&it["lastTransitionTime"])) }
                td { (it["reason"].text()) } td.long { (it["message"].text()) }
            }
        }
    };
    of(&["Type", "Status", "Changed", "Reason", "Message"], rows)
}
