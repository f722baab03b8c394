//! The spec of a Job, which a CronJob holds too.

use serde_json::Value;

use super::indexes;
use crate::check::{At, Unique, names};
use crate::core::pod;
use crate::json::Json;

/// Limits that keep the lists of indexes in a Job's status short enough to store.
const MANY_INDEXES: i64 = 100_000;
const FEW_INDEXES: i64 = 10_000;
const MAX_RULES: usize = 20;

pub(super) fn is_indexed(spec: &Value) -> bool {
    spec["completionMode"] == "Indexed"
}

pub(super) fn default_patterns(spec: &mut Value) {
    for rule in spec.pointer_mut("/podFailurePolicy/rules").into_iter().flat_map(Json::items_mut) {
        for pattern in rule["onPodConditions"].items_mut().iter_mut().filter(|it| it["status"].is_blank()) {
            pattern.set("status", "True");
        }
    }
}

pub(super) fn validate(spec: &At) {
    spec.non_negative(&[
        "parallelism",
        "completions",
        "activeDeadlineSeconds",
        "backoffLimit",
        "ttlSecondsAfterFinished",
        "backoffLimitPerIndex",
        "maxFailedIndexes",
    ]);
    spec.get("managedBy").check(names::domain_path);
    spec.get("managedBy").max_bytes(63);
    spec.get("completionMode").one_of(&["NonIndexed", "Indexed"]);
    if !spec["maxFailedIndexes"].is_null() && spec["backoffLimitPerIndex"].is_null() {
        spec.get("backoffLimitPerIndex").required("must be given with `maxFailedIndexes`");
    }
    if is_indexed(spec) {
        indexed(spec);
    } else {
        let known = matches!(spec["completionMode"].as_str(), None | Some("NonIndexed"));
        let per_index = ["backoffLimitPerIndex", "maxFailedIndexes"].iter().filter(|_| known);
        for field in per_index.chain(&["successPolicy"]).filter_map(|it| spec.some(it)) {
            field.invalid("needs `completionMode` to be Indexed");
        }
    }
    pod::validate_template(&spec.get("template"));
    let (restart, replacement) = (spec.get("template.spec.restartPolicy"), spec.get("podReplacementPolicy"));
    match restart.str() {
        "Always" => restart.required("a Job's pods need OnFailure or Never"),
        _ => restart.one_of(&["OnFailure", "Never"]),
    }
    let Some(policy) = spec.some("podFailurePolicy") else {
        return replacement.one_of(&["Failed", "TerminatingOrFailed"]);
    };
    replacement.one_of(&["Failed"]);
    if restart.str() == "OnFailure" {
        restart.invalid("must be Never when there is a `podFailurePolicy`");
    }
    policy.get("rules").max_items(MAX_RULES);
    policy.each("rules").for_each(|rule| failure_rule(&rule, spec));
}

fn indexed(spec: &At) {
    let (completions, most_failed) = (spec.get("completions"), spec.get("maxFailedIndexes"));
    if completions.is_null() {
        completions.required("must be given when `completionMode` is Indexed");
    } else if most_failed.int() > completions.int() && !most_failed.is_null() {
        most_failed.invalid("must not be more than `completions`");
    }
    let is_large = completions.int() > MANY_INDEXES && !spec["backoffLimitPerIndex"].is_null();
    if is_large && most_failed.is_null() {
        most_failed.required(format!("must be given with `backoffLimitPerIndex` and over {MANY_INDEXES} completions"));
    }
    for field in [spec.get("parallelism"), most_failed] {
        field.within(0..=if is_large { FEW_INDEXES } else { MANY_INDEXES });
    }
    if let Some(policy) = spec.some("successPolicy") {
        policy.get("rules").need();
        policy.get("rules").max_items(MAX_RULES);
        policy.each("rules").for_each(|rule| success_rule(&rule, completions.int()));
    }
}

fn success_rule(rule: &At, completions: i64) {
    if rule.is_blank() {
        rule.required("must have `succeededIndexes`, `succeededCount` or both");
    }
    let mut most = completions;
    if let Some(listed) = rule.some("succeededIndexes") {
        listed.max_bytes(64 << 10);
        match indexes::parse(listed.str(), completions) {
            Ok(set) => most = indexes::count(&set),
            Err(problem) => listed.invalid(problem),
        }
    }
    rule.get("succeededCount").within(0..=most);
}

fn failure_rule(rule: &At, spec: &At) {
    let action = rule.get("action");
    action.must_be(&["Count", "FailIndex", "FailJob", "Ignore"]);
    if action.str() == "FailIndex" && spec["backoffLimitPerIndex"].is_null() {
        action.invalid("needs `backoffLimitPerIndex`");
    }
    if rule["onExitCodes"].is_null() == rule["onPodConditions"].is_null() {
        rule.invalid("must have exactly one of `onExitCodes` and `onPodConditions`");
    }
    rule.get("onPodConditions").max_items(MAX_RULES);
    for pattern in rule.each("onPodConditions") {
        pattern.get("type").check(names::qualified);
        pattern.get("status").must_be(&["False", "True", "Unknown"]);
    }
    let Some(codes) = rule.some("onExitCodes") else { return };
    codes.get("operator").must_be(&["In", "NotIn"]);
    let pod = &spec["template"]["spec"];
    let mut containers = pod["containers"].items().iter().chain(pod["initContainers"].items());
    if let Some(name) = codes.some("containerName").filter(|name| !containers.any(|it| it["name"] == **name)) {
        name.invalid("must be the name of one of the template's containers");
    }
    let (values, mut seen) = (codes.get("values"), Unique::default());
    values.max_items(255);
    if values.is_blank() || !values.items().iter().map(Json::int).is_sorted() {
        values.invalid("must be one or more exit codes, in increasing order");
    }
    for value in values.list() {
        seen.add(&value);
        if value.int() == 0 && codes["operator"] == "In" {
            value.invalid("0 is success, so the operator In can't list it");
        }
    }
}
