//! Event.

use serde_json::Value;

use crate::Rules;
use crate::check::{At, names};
use crate::json::Json;
use crate::table::{Column, since};

pub(super) const SELECTABLE: &[&str] = &[
    "involvedObject.kind",
    "involvedObject.namespace",
    "involvedObject.name",
    "involvedObject.uid",
    "involvedObject.apiVersion",
    "involvedObject.resourceVersion",
    "involvedObject.fieldPath",
    "reason",
    "reportingComponent",
    "source=source.component|reportingComponent",
    "type",
];

pub(crate) struct Event;

impl Rules for Event {
    fn name(&self, name: &str) -> names::Verdict {
        names::path_segment(name)
    }

    fn validate(&self, event: &At) {
        validate(event, "reportingComponent");
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::timed("Last Seen", |event, now| since(last_seen(event), now)),
            Column::field("Type", "/type", ""),
            Column::field("Reason", "/reason", ""),
            Column::text("Object", |event| {
                let (kind, name) = (event["involvedObject"]["kind"].text(), event["involvedObject"]["name"].text());
                if name.is_empty() { kind.to_lowercase() } else { format!("{}/{name}", kind.to_lowercase()) }
            }),
            Column::field("Subobject", "/involvedObject/fieldPath", "").wide(),
            Column::text("Source", source).wide(),
            Column::text("Message", |event| event["message"].text().trim().to_owned()),
            Column::timed("First Seen", |event, now| since(first_seen(event), now)).wide(),
            Column::count("Count", |event| {
                let count = event["series"]["count"].as_i64().or(event["count"].as_i64());
                count.and_then(|count| usize::try_from(count).ok()).unwrap_or(1)
            })
            .wide(),
            Column::name().wide(),
        ]
    }
}

/// `reporter` is what the request's version calls `reportingComponent`.
pub(crate) fn validate(event: &At, reporter: &str) {
    let (own, involved) = (event["metadata"]["namespace"].text(), event.get("involvedObject.namespace"));
    let modern = !event["eventTime"].is_null();
    let fits = match involved.str() {
        "" => own == "default" || (modern && own == "kube-system"),
        namespace => modern || namespace == own,
    };
    if !fits {
        involved.invalid("must be the event's own namespace; events about the cluster's objects go in `default`");
    }
    if modern {
        event.under(reporter).holding(&event["reportingComponent"]).must(names::qualified);
        for field in ["reportingInstance", "action", "reason"].map(|name| event.get(name)) {
            field.need();
            field.max_bytes(128);
        }
        event.get("message").max_bytes(1024);
    }
}

fn first_of<const N: usize>(values: [&Value; N]) -> &Value {
    values.into_iter().find(|value| !value.is_blank()).unwrap_or(&Value::Null)
}

fn first_seen(event: &Value) -> &Value {
    first_of([&event["firstTimestamp"], &event["eventTime"]])
}

fn last_seen(event: &Value) -> &Value {
    first_of([&event["series"]["lastObservedTime"], &event["lastTimestamp"], first_seen(event)])
}

fn source(event: &Value) -> String {
    let component = first_of([&event["source"]["component"], &event["reportingComponent"]]).text();
    match first_of([&event["source"]["host"], &event["reportingInstance"]]).text() {
        "" => component.to_owned(),
        instance => format!("{component}, {instance}"),
    }
}
