//! The columns of a HorizontalPodAutoscaler.

use serde_json::Value;

use super::autoscaler::SOURCES;
use crate::json::Json;
use crate::table::{Column, NONE, UNKNOWN, or};

const SHOWN_TARGETS: usize = 2;

pub(super) fn all() -> Vec<Column> {
    let reference = |it: &Value| ["kind", "name"].map(|field| it["spec"]["scaleTargetRef"][field].text()).join("/");
    vec![
        Column::text("Reference", reference),
        Column::text("Targets", targets),
        Column::text("MinPods", |it| it["spec"]["minReplicas"].int().to_string()),
        Column::number("MaxPods", "/spec/maxReplicas"),
        Column::number("Replicas", "/status/currentReplicas"),
        Column::age(),
    ]
}

fn targets(autoscaler: &Value) -> String {
    let (metrics, statuses) = (autoscaler["spec"]["metrics"].items(), &autoscaler["status"]["currentMetrics"]);
    let shown = metrics.iter().take(SHOWN_TARGETS).enumerate().map(|(index, metric)| target(metric, &statuses[index]));
    let shown = or(shown.collect::<Vec<_>>().join(", "), NONE);
    match metrics.len().saturating_sub(SHOWN_TARGETS) {
        0 => shown,
        more => format!("{shown} + {more} more..."),
    }
}

fn target(metric: &Value, status: &Value) -> String {
    let Some((sort, field)) = SOURCES.iter().find(|(sort, _)| metric["type"] == *sort) else {
        return "<unknown type>".into();
    };
    let (wanted, current) = (&metric[field]["target"], &status[field]["current"]);
    let pair = |measure: &str| {
        let show = |amount: &Value| amount.as_i64().map_or(amount.text().into(), |percent| format!("{percent}%"));
        format!("{}/{}", or(show(&current[measure]), UNKNOWN), or(show(&wanted[measure]), "<auto>"))
    };
    match (*sort, wanted["averageValue"].is_null()) {
        ("Pods", _) => pair("averageValue"),
        ("Object" | "External", true) => pair("value"),
        ("Object" | "External", false) => format!("{} (avg)", pair("averageValue")),
        (_, true) => format!("{}: {}", metric[field]["name"].text(), pair("averageUtilization")),
        (_, false) => format!("{}: {}", metric[field]["name"].text(), pair("averageValue")),
    }
}
