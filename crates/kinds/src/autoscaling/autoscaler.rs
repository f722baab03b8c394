//! HorizontalPodAutoscaler, in the version that is stored.

use serde_json::{Value, json};

use super::{columns, v1};
use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

/// Each type of metric, with the field that describes it.
pub(super) const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

const DIRECTIONS: [&str; 2] = ["scaleUp", "scaleDown"];

pub(super) struct Autoscaler;

pub(super) fn cpu_metric(percent: &Value) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

impl Rules for Autoscaler {
    fn defaults(&self, autoscaler: &mut Value) {
        v1::take_annotations(autoscaler);
        let spec = &mut autoscaler["spec"];
        spec.default_to("minReplicas", 1);
        spec.default_to("metrics", json!([cpu_metric(&80.into())]));
        let Some(behavior) = spec.get_mut("behavior") else { return };
        let policy = |sort, value| json!({"type": sort, "value": value, "periodSeconds": 15});
        behavior["scaleUp"].default_to("stabilizationWindowSeconds", 0);
        behavior["scaleUp"].default_to("policies", json!([policy("Pods", 4), policy("Percent", 100)]));
        behavior["scaleDown"].default_to("policies", json!([policy("Percent", 100)]));
        DIRECTIONS.iter().for_each(|direction| behavior[direction].default_to("selectPolicy", "Max"));
    }

    fn prepare(&self, autoscaler: &mut Value, old: Option<&Value>, context: &mut Context) {
        if old.is_none() {
            autoscaler.unset("status");
        }
        for direction in DIRECTIONS {
            context.drop_field(autoscaler.pointer_mut(&format!("/spec/behavior/{direction}")), "tolerance");
        }
    }

    fn validate(&self, autoscaler: &At) {
        let spec = autoscaler.get("spec");
        spec.get("minReplicas").at_least(1);
        spec.get("maxReplicas").at_least(spec["minReplicas"].int().max(1));
        reference(&spec.get("scaleTargetRef"));
        let target = spec.get("scaleTargetRef.apiVersion");
        if !target.str().contains('/') && spec["scaleTargetRef"]["kind"] != "ReplicationController" {
            target.invalid("must have a group, as apps/v1 does");
        }
        spec.each("metrics").for_each(|it| metric(&it));
        for rules in DIRECTIONS.iter().filter_map(|direction| spec.get("behavior").some(direction)) {
            rules.get("stabilizationWindowSeconds").within(0..=3600);
            rules.get("selectPolicy").one_of(&["Disabled", "Max", "Min"]);
            for policy in rules.each("policies") {
                policy.get("type").one_of(&["Percent", "Pods"]);
                policy.get("value").at_least(1);
                policy.get("periodSeconds").within(1..=1800);
            }
        }
    }

    fn validate_status(&self, autoscaler: &At, _: &Value) {
        autoscaler.get("status").non_negative(&["currentReplicas", "desiredReplicas"]);
    }

    fn columns(&self) -> Vec<Column> {
        columns::all()
    }
}

fn reference(reference: &At) {
    ["kind", "name"].iter().for_each(|field| reference.get(field).must(names::path_segment));
    let form = |text: &str| names::require(text.matches('/').count() < 2, "must be VERSION or GROUP/VERSION");
    reference.get("apiVersion").check(form);
}

fn metric(metric: &At) {
    metric.get("type").must_be(&SOURCES.map(|(sort, _)| sort));
    for (sort, field) in SOURCES.iter().filter(|(sort, field)| metric["type"] == *sort && metric[field].is_null()) {
        metric.get(field).required(format!("must be given when `type` is {sort}"));
    }
    let given: Vec<_> = SOURCES.iter().filter_map(|(sort, field)| Some((*sort, metric.some(field)?))).collect();
    for (sort, source) in given.iter().filter(|(sort, _)| given.len() > 1 && metric["type"] != *sort) {
        source.forbidden(format!("may be given only when `type` is {sort}"));
    }
    given.first().inspect(|(sort, first)| source(sort, first));
}

fn source(sort: &str, source: &At) {
    let target = source.get("target");
    target.get("type").must_be(&["Utilization", "Value", "AverageValue"]);
    target.get("averageUtilization").at_least(1);
    for amount in ["value", "averageValue"].iter().filter_map(|it| target.some(it)) {
        if amount.quantity() <= Default::default() {
            amount.invalid("must be greater than zero");
        }
    }
    let by_resource = sort.ends_with("Resource");
    if by_resource {
        source.get("name").need();
    } else {
        source.get("metric.name").must(names::path_segment);
    }
    let [average, other] =
        ["averageValue", if by_resource { "averageUtilization" } else { "value" }].map(|it| target.get(it));
    match (sort, average.is_null(), other.is_null()) {
        ("Pods", true, _) => average.required(""),
        (_, true, true) if by_resource => other.required("either this or averageValue is needed"),
        (_, true, true) => average.required("either this or value is needed"),
        (_, false, false) if by_resource => average.forbidden("may not be set together with averageUtilization"),
        ("External", false, false) => other.forbidden("may not be set together with averageValue"),
        _ => {}
    }
    match sort {
        "Object" => reference(&source.get("describedObject")),
        "ContainerResource" => {
            source.get("name").check(crate::core::pod::resources::container_resource);
            source.get("container").must(names::label);
        }
        _ => {}
    }
}
