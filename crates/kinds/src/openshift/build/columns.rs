//! How builds are listed.

use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::Value;

use crate::json::Json;
use crate::table::{Column, duration, since};

pub(super) fn of_config() -> Vec<Column> {
    vec![sort(), Column::text("From", source), Column::number("Latest", "/status/lastVersion")]
}

pub(super) fn of_build() -> Vec<Column> {
    let started = |build: &Value, now| match &build["status"]["startTimestamp"] {
        Value::Null => String::new(),
        start => format!("{} ago", since(start, now)),
    };
    vec![
        sort(),
        Column::text("From", source),
        Column::text("Status", status),
        Column::timed("Started", started),
        Column::timed("Duration", took),
    ]
}

fn sort() -> Column {
    Column::field("Type", "/spec/strategy/type", "")
}

/// Such as `Git@main`, or for a Build that knows its commit, `Git@1a2b3c4`.
fn source(object: &Value) -> String {
    let (source, commit) = (&object["spec"]["source"], object["spec"]["revision"]["git"]["commit"].text());
    let sorts = [("Dockerfile", "dockerfile"), ("Git", "git"), ("Binary", "binary")];
    let mut text = Vec::from_iter(sorts.iter().filter(|it| !source[it.1].is_null()).map(|it| it.0)).join(",");
    let place = if commit.is_empty() { source["git"]["ref"].text() } else { &commit[..commit.floor_char_boundary(7)] };
    if !place.is_empty() {
        text.extend(["@", place]);
    }
    text
}

fn status(build: &Value) -> String {
    match (build["status"]["phase"].text(), build["status"]["reason"].text()) {
        (phase, "") => phase.into(),
        (phase, reason) => format!("{phase} ({reason})"),
    }
}

fn took(build: &Value, now: Timestamp) -> String {
    let [start, end] = ["startTimestamp", "completionTimestamp"].map(|it| time::parse(build["status"][it].text()));
    start.map(|start| duration(end.unwrap_or(now).duration_since(start).as_secs())).unwrap_or_default()
}
