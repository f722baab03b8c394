//! A DeploymentConfig's strategy and its hooks.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::apps::workload::count_or_percent;
use crate::check::{At, Problem};
use crate::core::pod;
use crate::json::Json;
use crate::meta;

const PARAMETERS: [&str; 2] = ["rollingParams", "recreateParams"];
const HOOKS: [&str; 3] = ["pre", "mid", "post"];
const NO_CUSTOM: &str = "Evenkeel runs no deployer pod, so it doesn't support custom ones: use Rolling or Recreate";

pub(super) fn defaults(spec: &mut Value) {
    let only_container = match spec.pointer("/template/spec/containers").map(Json::items) {
        Some([only]) => only["name"].clone(),
        _ => Value::Null,
    };
    let strategy = &mut spec["strategy"];
    strategy.default_to("type", "Rolling");
    strategy.default_to("activeDeadlineSeconds", 6 * 3600);
    match strategy["type"].text() {
        "Rolling" => strategy.default_to("rollingParams", json!({})),
        "Recreate" => strategy.default_to("recreateParams", json!({})),
        _ => {}
    }
    strategy.get_mut("rollingParams").into_iter().for_each(rolling_defaults);
    for name in PARAMETERS {
        let Some(parameters) = strategy.get_mut(name) else { continue };
        parameters.default_to("timeoutSeconds", 600);
        for hook in HOOKS {
            let pod = parameters.pointer_mut(&format!("/{hook}/execNewPod"));
            if let Some(pod) = pod.filter(|it| it["containerName"].is_blank()) {
                pod.set("containerName", only_container.clone());
            }
        }
    }
}

/// A limit that is left out is zero, unless nothing could move then.
fn rolling_defaults(rolling: &mut Value) {
    const LIMITS: [&str; 2] = ["maxSurge", "maxUnavailable"];
    let is_stuck = LIMITS.iter().map(|limit| &rolling[limit]).all(|it| it.is_null() || *it == 0 || *it == "0%");
    LIMITS.iter().for_each(|limit| rolling.default_to(limit, if is_stuck { json!("25%") } else { json!(0) }));
    rolling.default_to("updatePeriodSeconds", 1);
    rolling.default_to("intervalSeconds", 1);
}

pub(super) fn validate(spec: &At) {
    let strategy = spec.get("strategy");
    match strategy.get("type") {
        sort if sort.str() == "Custom" => sort.forbidden(NO_CUSTOM),
        _ if !strategy["customParams"].is_blank() => strategy.get("customParams").forbidden(NO_CUSTOM),
        sort => sort.one_of(&["Rolling", "Recreate"]),
    }
    strategy.get("activeDeadlineSeconds").within(1..=i32::MAX.into());
    meta::labels_and_annotations(&strategy);
    pod::resources::validate(&strategy.get("resources"), &spec.get("template.spec"));
    for parameters in PARAMETERS.iter().filter_map(|name| strategy.some(name)) {
        for period in ["timeoutSeconds", "updatePeriodSeconds", "intervalSeconds"] {
            parameters.get(period).at_least(1);
        }
        if spec["minReadySeconds"].int() >= parameters["timeoutSeconds"].int().max(1) {
            spec.get("minReadySeconds").invalid("must be less than the strategy's timeoutSeconds");
        }
        HOOKS.iter().filter_map(|name| parameters.some(name)).for_each(|hook| validate_hook(&hook, spec));
    }
    if let Some(rolling) = strategy.some("rollingParams") {
        let unavailable = count_or_percent(&rolling.get("maxUnavailable"), true);
        if count_or_percent(&rolling.get("maxSurge"), false) == 0 && unavailable == 0 {
            rolling.get("maxUnavailable").invalid("may not be 0 when `maxSurge` is 0");
        }
    }
}

/// OpenShift accepts these slips, and published templates may have them.
pub(super) fn advise(spec: &At) {
    let strategy = spec.get("strategy");
    let used = if strategy["type"] == "Recreate" { "recreateParams" } else { "rollingParams" };
    let volumes: HashSet<_> = spec["template"]["spec"]["volumes"].items().iter().map(|it| it["name"].text()).collect();
    for parameters in PARAMETERS {
        for hook in HOOKS.iter().filter_map(|name| strategy.get(parameters).some(name)) {
            if parameters != used {
                hook.warn(format!("this hook never runs, since the strategy's type takes its hooks from {used}"));
            }
            let missing = hook.each("execNewPod.volumes").filter(|name| !volumes.contains(name.str()));
            missing.for_each(|name| name.warn("the pod template has no such volume"));
        }
    }
}

fn validate_hook(hook: &At, spec: &Value) {
    hook.get("failurePolicy").must_be(&["Abort", "Retry", "Ignore"]);
    if let Some(tags) = hook.some("tagImages") {
        return tags.forbidden("Evenkeel doesn't support hooks that tag images");
    }
    let Some(run) = hook.some("execNewPod") else { return hook.get("execNewPod").required("") };
    run.get("command").need();
    pod::validate_env(&run);
    let containers = spec["template"]["spec"]["containers"].items();
    if let Some(name) = run.get("containerName").need()
        && !containers.iter().any(|container| container["name"] == *name.value())
    {
        name.report(Problem::NotFound(name.value().clone()), "must be the name of one of the template's containers");
    }
}
