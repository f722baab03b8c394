//! HorizontalPodAutoscaler in `autoscaling/v1`, which has fields only for a target of CPU use. The rest travels in
//! annotations, so that a client of this version loses nothing by writing back what it read.

use evenkeel_schema::{Shape, conform, shape_of};
use serde_json::{Value, json};

use super::autoscaler::{Autoscaler, SOURCES, cpu_metric};
use crate::check::At;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Conversion, Rules};

const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";
const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
const CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";

/// The keys within the annotations, in the order in which they are written.
const KEY_ORDER: &str = "type status lastTransitionTime reason message target kind name apiVersion metricName \
    metricSelector targetValue currentValue targetAverageUtilization currentAverageUtilization targetAverageValue \
    currentAverageValue selector averageValue container matchLabels ScaleUp ScaleDown StabilizationWindowSeconds \
    SelectPolicy Policies Tolerance Type Value PeriodSeconds";

pub(super) const CONVERSION: Conversion =
    Conversion { collection: "horizontalpodautoscalers.autoscaling", to_stored, from_stored };

pub(super) struct AutoscalerV1;

impl Rules for AutoscalerV1 {
    fn defaults(&self, autoscaler: &mut Value) {
        *autoscaler = from_stored(to_stored(autoscaler.take()));
    }

    fn prepare(&self, autoscaler: &mut Value, old: Option<&Value>, context: &mut Context) {
        let mut stored = to_stored(autoscaler.take());
        let old = old.cloned().map(to_stored);
        old.iter().for_each(|old| stored.copy_from(old, "status"));
        Autoscaler.prepare(&mut stored, old.as_ref(), context);
        *autoscaler = from_stored(stored);
    }

    fn validate(&self, autoscaler: &At) {
        Autoscaler.validate(&autoscaler.holding(&to_stored(autoscaler.value().clone())));
    }

    fn prepare_status(&self, autoscaler: &mut Value, old: &Value) {
        for key in [METRICS, BEHAVIOR] {
            autoscaler["metadata"]["annotations"].copy_from(&old["metadata"]["annotations"], key);
        }
    }

    fn validate_status(&self, autoscaler: &At, old: &Value) {
        Autoscaler.validate_status(autoscaler, old);
    }

    fn columns(&self) -> Vec<Column> {
        Autoscaler.columns().into_iter().map(|column| column.through(to_stored)).collect()
    }
}

/// Removes the annotations, and returns what they held. One that isn't JSON holds nothing.
pub(super) fn take_annotations(autoscaler: &mut Value) -> [Value; 4] {
    [METRICS, BEHAVIOR, CURRENT_METRICS, CONDITIONS].map(|key| {
        let text = autoscaler.pointer_mut("/metadata/annotations").map(|all| all.unset(key)).unwrap_or_default();
        serde_json::from_str(text.text()).unwrap_or_default()
    })
}

fn to_stored(mut autoscaler: Value) -> Value {
    let [metrics, behavior, current, conditions] = take_annotations(&mut autoscaler);
    let spec = &mut autoscaler["spec"];
    let mut metrics = read_list(metrics.items().iter().map(|it| widen(it, "target")), "MetricSpec");
    metrics
        .extend(Some(spec.unset("targetCPUUtilizationPercentage")).filter(|it| !it.is_null()).as_ref().map(cpu_metric));
    spec.set("metrics", Some(metrics).filter(|all| !all.is_empty()));
    let behavior = read(recase(&behavior, u8::to_ascii_lowercase), "HorizontalPodAutoscalerBehavior");
    spec.set("behavior", behavior.filter(|it| !it.is_blank()));
    let status = &mut autoscaler["status"];
    let (cpu, mut current) = (
        status.unset("currentCPUUtilizationPercentage"),
        read_list(current.items().iter().map(|it| widen(it, "current")), "MetricStatus"),
    );
    if current.is_empty() && !cpu.is_null() {
        current.push(json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": cpu}}}));
    }
    status.set("currentMetrics", current);
    status.set("conditions", read_list(conditions.items().iter().cloned(), "HorizontalPodAutoscalerCondition"));
    Autoscaler.defaults(&mut autoscaler);
    autoscaler
}

fn from_stored(mut autoscaler: Value) -> Value {
    let cpu_use = |metric: &Value, side: &str| {
        let is_cpu = metric["type"] == "Resource" && metric["resource"]["name"] == "cpu";
        metric["resource"][side]["averageUtilization"].as_i64().filter(|_| is_cpu)
    };
    let spec = &mut autoscaler["spec"];
    let (metrics, mut behavior) = (spec.unset("metrics"), spec.unset("behavior"));
    spec.set("targetCPUUtilizationPercentage", metrics.items().iter().find_map(|it| cpu_use(it, "target")));
    let others = metrics.items().iter().filter(|it| cpu_use(it, "target").is_none());
    for rules in behavior.as_object_mut().into_iter().flat_map(|directions| directions.values_mut()) {
        // These are written even when they are null.
        ["stabilizationWindowSeconds", "tolerance"].iter().for_each(|field| rules[field] = rules[field].take());
    }
    let status = &mut autoscaler["status"];
    let (current, conditions) = (status.unset("currentMetrics"), status.unset("conditions"));
    status.set("currentCPUUtilizationPercentage", current.items().iter().rev().find_map(|it| cpu_use(it, "current")));
    let annotations = [
        (METRICS, others.map(|it| narrow(it, "target")).collect()),
        (BEHAVIOR, recase(&behavior, u8::to_ascii_uppercase)),
        (CURRENT_METRICS, current.items().iter().map(|it| narrow(it, "current")).collect()),
        (CONDITIONS, conditions),
    ];
    for (key, value) in annotations.iter().filter(|(_, value)| !value.is_blank()) {
        autoscaler["metadata"]["annotations"].set(key, write(value));
    }
    autoscaler
}

/// The fields of one type of metric: the name in v1, and where in v2 it is. `side` is `target` or `current`.
fn fields(sort: &str, side: &str) -> Vec<(String, [String; 2])> {
    let moved = |old: &str, holder: &str, new: &str| (old.to_owned(), [holder.to_owned(), new.to_owned()]);
    let amount = |old: &str, new: &str| moved(&format!("{side}{old}"), side, new);
    let (name, average) = (moved("metricName", "metric", "name"), amount("AverageValue", "averageValue"));
    let selector = moved(if sort == "External" { "metricSelector" } else { "selector" }, "metric", "selector");
    match sort {
        "Object" => {
            let described = moved("target", "", "describedObject");
            vec![described, name, selector, amount("Value", "value"), moved("averageValue", side, "averageValue")]
        }
        "External" => vec![name, selector, amount("Value", "value"), average],
        "Pods" => vec![name, selector, average],
        _ => {
            let utilization = amount("AverageUtilization", "averageUtilization");
            vec![moved("name", "", "name"), moved("container", "", "container"), utilization, average]
        }
    }
}

/// A metric as v1 writes it.
fn narrow(metric: &Value, side: &str) -> Value {
    let mut narrowed = json!({"type": metric["type"]});
    for (sort, field) in SOURCES.iter().filter(|(_, field)| !metric[field].is_null()) {
        let (source, own) = (&metric[field], &mut narrowed[field]);
        for (old, [holder, new]) in fields(sort, side) {
            own.set(&old, if holder.is_empty() { source } else { &source[&holder] }[&new].clone());
        }
        // v1 writes these amounts even when they are unset.
        match (*sort, side) {
            ("Object", _) | ("External", "current") => own.default_to(&format!("{side}Value"), "0"),
            ("Pods", _) | (_, "current") => own.default_to(&format!("{side}AverageValue"), "0"),
            _ => {}
        }
    }
    narrowed
}

/// A metric as v2 writes it. `metric` is whatever JSON an annotation held.
fn widen(metric: &Value, side: &str) -> Value {
    if !metric.is_object() {
        return metric.clone();
    }
    let mut widened = json!({"type": metric["type"]});
    for (sort, field) in SOURCES.iter().filter(|(_, field)| !metric[field].is_null()) {
        let own = &mut widened[field];
        for (old, [holder, new]) in fields(sort, side) {
            if holder.is_empty() { &mut *own } else { &mut own[&holder] }.set(&new, metric[field][&old].clone());
        }
        if side == "target" {
            let target = &mut own["target"];
            let has = |field: &str| target.get(field).is_some();
            let measure = match *sort {
                "Object" if !has("averageValue") => "Value",
                "External" if has("value") => "Value",
                _ if has("averageUtilization") => "Utilization",
                _ => "AverageValue",
            };
            target.set("type", measure);
            if measure == "AverageValue" && target["value"] == "0" {
                target.unset("value");
            }
        }
    }
    widened
}

/// `value` as one of v2's types, if it is one.
fn read(mut value: Value, type_name: &str) -> Option<Value> {
    let shape = shape_of(&format!("autoscaling/v2.{type_name}")).unwrap_or(Shape::Raw);
    conform(&mut value, &shape).ok().map(|_| value)
}

fn read_list(items: impl Iterator<Item = Value>, type_name: &str) -> Vec<Value> {
    items.map(|item| read(item, type_name)).collect::<Option<_>>().unwrap_or_default()
}

/// Changes the first letter of every key. The behaviour's annotation has them in capitals.
fn recase(value: &Value, change: fn(&u8) -> u8) -> Value {
    let rename = |key: &str| match key.as_bytes().first().filter(|first| first.is_ascii()) {
        Some(first) => format!("{}{}", char::from(change(first)), &key[1..]),
        None => key.to_owned(),
    };
    match value {
        Value::Object(entries) => entries.iter().map(|(key, it)| (rename(key), recase(it, change))).collect(),
        Value::Array(items) => items.iter().map(|it| recase(it, change)).collect(),
        other => other.clone(),
    }
}

fn write(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(write).collect::<Vec<_>>().join(",")),
        Value::Object(entries) => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| KEY_ORDER.split(' ').position(|known| known == *key).unwrap_or(usize::MAX));
            let entry = |(key, it): (&String, &Value)| {
                format!("{}:{}", json!(key), if key == "matchLabels" { it.to_string() } else { write(it) })
            };
            format!("{{{}}}", entries.into_iter().map(entry).collect::<Vec<_>>().join(","))
        }
        other => other.to_string(),
    }
}
