//! What the kinds that keep copies of a pod running have in common.

use serde_json::Value;

use crate::check::{At, Problem, names};
use crate::core::pod;
use crate::json::Json;
use crate::selector::Selector;
use crate::{Context, meta};

pub(crate) fn prepare(workload: &mut Value, context: &mut Context) {
    if let Some(spec) = workload.pointer_mut("/spec/template/spec") {
        pod::drop_disabled_fields(spec, context);
    }
}

/// The replica count, the selector and the template.
pub(super) fn validate(spec: &At) {
    spec.non_negative(&["replicas", "minReadySeconds", "revisionHistoryLimit"]);
    match spec.get("selector") {
        selector if selector.is_null() => selector.required(""),
        selector if selector.is_blank() => selector.invalid("an empty selector would match every pod"),
        selector => {
            let before = At::faults_of(&selector, meta::selector);
            meta::selector(&selector);
            let labels = spec.get("template.metadata.labels");
            if !before.is_empty() {
                return;
            }
            if !Selector::from_object(&selector).matches_map(&labels) {
                labels.invalid("`selector` does not match template `labels`");
            }
        }
    }
    long_running_template(&spec.get("template"));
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
