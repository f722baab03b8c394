//! The group `events.k8s.io`: the core group's Events under other field names, and with stricter rules.

use serde_json::Value;

use crate::check::At;
use crate::core::event::Event as CoreEvent;
use crate::json::Json;
use crate::table::Column;
use crate::{Conversion, Kind, Rules, Traits};

/// Each field's name here, and in the core group.
const RENAMED: [(&str, &str); 7] = [
    ("regarding", "involvedObject"),
    ("note", "message"),
    ("reportingController", "reportingComponent"),
    ("deprecatedSource", "source"),
    ("deprecatedFirstTimestamp", "firstTimestamp"),
    ("deprecatedLastTimestamp", "lastTimestamp"),
    ("deprecatedCount", "count"),
];

const SELECTABLE: &[&str] = &[
    "regarding.kind",
    "regarding.namespace",
    "regarding.name",
    "regarding.uid",
    "regarding.apiVersion",
    "regarding.resourceVersion",
    "regarding.fieldPath",
    "reason",
    "reportingController",
    "type",
];

pub(crate) fn kinds() -> Vec<Kind> {
    let kind = Kind::new("events.k8s.io", "events/v1.Event", "events", Event)
        .short("ev")
        .traits(Traits { create_on_update: true, ..Traits::default() })
        .selectable(SELECTABLE);
    vec![Kind { conversion: Some(Conversion { collection: "events", to_stored, from_stored }), ..kind }]
}

fn to_stored(event: Value) -> Value {
    rename(event, RENAMED)
}

fn from_stored(event: Value) -> Value {
    rename(event, RENAMED.map(|(own, core)| (core, own)))
}

fn rename(mut event: Value, names: [(&str, &str); 7]) -> Value {
    for (from, to) in names {
        let value = event.unset(from);
        event.set(to, value);
    }
    event
}

/// Most faults are known by the core group's names for the fields.
struct Event;

impl Rules for Event {
    fn validate(&self, event: &At) {
        crate::core::event::validate(&event.holding(&to_stored(event.value().clone())), "reportingController");
    }

    fn validate_create(&self, event: &At) {
        series(event);
        event.get("eventTime").need();
        event.get("type").must_be(&["Normal", "Warning"]);
        for (own, core) in RENAMED.iter().filter(|(own, _)| own.starts_with("deprecated") && !event[own].is_blank()) {
            event.under(core).holding(&event[own]).invalid(format!("{own} can't be set on a new event"));
        }
    }

    fn validate_update(&self, event: &At, old: &Value) {
        if event["series"] != old["series"] {
            series(event);
        }
        event.immutable(
            old,
            &["reason", "type", "eventTime", "action", "related", "reportingController", "reportingInstance"],
        );
        for (own, core) in RENAMED.iter().filter(|(own, _)| *own != "reportingController" && event[own] != old[own]) {
            event.under(core).holding(&event[own]).invalid(format!("{own} is immutable"));
        }
    }

    fn columns(&self) -> Vec<Column> {
        CoreEvent.columns().into_iter().map(|column| column.through(to_stored)).collect()
    }
}

fn series(event: &At) {
    if let Some(series) = event.some("series") {
        series.get("count").at_least(2);
        series.get("lastObservedTime").need();
    }
}
