//! What the kinds that keep copies of a pod running have in common.

use serde_json::Value;

use crate::check::{At, Problem, names};
use crate::core::pod;
use crate::json::Json;
use crate::selector::Selector;
use crate::table::Column;
use crate::{Context, meta};

/// Among the counts in the status of a ReplicaSet or a ReplicationController, each first is a part of its second.
pub(crate) const REPLICA_SUBSETS: &[(&str, &str)] =
    &[("fullyLabeledReplicas", "replicas"), ("readyReplicas", "replicas"), ("availableReplicas", "readyReplicas")];

pub(crate) fn prepare(workload: &mut Value, old: Option<&Value>, context: &mut Context) {
    if let Some(spec) = workload.pointer_mut("/spec/template/spec") {
        pod::drop_disabled_fields(spec, context);
    }
    if old.is_none() {
        workload.unset("status");
    }
}

pub(super) fn drop_disabled_status(workload: &mut Value) {
    workload["status"].unset("terminatingReplicas");
}

/// The replica count, the selector and the template.
pub(super) fn validate(spec: &At) {
    spec.non_negative(&["replicas", "minReadySeconds", "revisionHistoryLimit"]);
    match spec.get("selector") {
        selector if selector.is_null() => selector.required(""),
        selector if selector.is_blank() => selector.invalid("an empty selector would match every pod"),
        selector if !At::faults_of(&selector, meta::selector).is_empty() => return meta::selector(&selector),
        _ => validate_selector(spec),
    }
    long_running_template(&spec.get("template"));
}

/// The selector must be well formed, and match the template.
pub(crate) fn validate_selector(spec: &At) {
    let (selector, labels) = (spec.get("selector"), spec.get("template.metadata.labels"));
    meta::selector(&selector);
    if At::faults_of(&selector, meta::selector).is_empty() && !Selector::from_object(&selector).matches_map(&labels) {
        labels.invalid("`selector` does not match template `labels`");
    }
}

pub(crate) fn long_running_template(template: &At) {
    pod::validate_template(template);
    template.get("spec.restartPolicy").one_of(&["Always"]);
    template.get("spec.activeDeadlineSeconds").absent("pods that are meant to keep running can't have a deadline");
}

/// A count of pods, or a share of them. Returns the number, for either.
pub(crate) fn count_or_percent(amount: &At, at_most_all: bool) -> i64 {
    amount.at_least(0);
    let Some(text) = amount.as_str() else { return amount.int() };
    match names::percentage(text) {
        None => amount.invalid("must be an integer or a percentage, such as 25%"),
        Some(101..) if at_most_all => amount.invalid("must not be greater than 100%"),
        Some(_) => {}
    }
    names::percentage(text).map_or(0, u64::cast_signed)
}

/// Counts of pods, none of which may be negative. In each pair of `subsets`, the first is a part of the second.
pub(crate) fn validate_counts(status: &At, subsets: &[(&str, &str)]) {
    for (name, _) in status.entries() {
        status.get(name).at_least(0);
    }
    for (part, whole) in subsets.iter().filter(|(part, whole)| status[part].int() > status[whole].int()) {
        status
            .get(part)
            .report(Problem::Invalid(status[part].clone()), format!("cannot be greater than status.{whole}"));
    }
}

pub(super) fn validate_collisions(workload: &At, old: &Value) {
    if workload["status"]["collisionCount"].int() < old["status"]["collisionCount"].int() {
        workload.get("status.collisionCount").invalid("cannot be decremented");
    }
}

pub(crate) fn advise(workload: &At) {
    advise_on_name(workload);
    pod::advise_template(&workload.get("spec.template"));
}

pub(crate) fn advise_on_name(workload: &At) {
    if names::label(workload["metadata"]["name"].text()).is_err() {
        workload
            .get("metadata.name")
            .warn("its pods' host names come from this, so a DNS label is better: at most 63 characters, and no dots");
    }
}

pub(super) fn ready_column() -> Column {
    Column::text("Ready", |it| format!("{}/{}", it["status"]["readyReplicas"].int(), it["spec"]["replicas"].int()))
}

/// The columns of a ReplicaSet or a ReplicationController.
pub(crate) fn replica_columns(selector: Column) -> Vec<Column> {
    let own = [
        Column::number("Desired", "/spec/replicas"),
        Column::number("Current", "/status/replicas"),
        Column::number("Ready", "/status/readyReplicas"),
        Column::age(),
    ];
    own.into_iter().chain(Column::template("/spec/template")).chain([selector]).collect()
}
