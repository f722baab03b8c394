//! What a controller may write in a Job's status. Others than ours may manage Jobs, so the rules are strict.

use serde_json::Value;

use super::{indexes, job_spec};
use crate::check::{At, Unique};
use crate::json::Json;

/// Whether the Job has this condition, and it is true.
pub(super) fn has(job: &Value, condition: &str) -> bool {
    job["status"]["conditions"].items().iter().any(|it| it["type"] == condition && it["status"] == "True")
}

pub(super) fn validate(job: &At, old: &Value) {
    let (status, before) = (job.get("status"), &old["status"]);
    status.non_negative(&["active", "succeeded", "failed", "ready", "terminating"]);
    let mut seen = Unique::default();
    for uid in status.each("uncountedTerminatedPods.succeeded").chain(status.each("uncountedTerminatedPods.failed")) {
        uid.need();
        seen.add(&uid);
    }
    conditions(job, old);
    times(job, before);
    completion_indexes(job, before);
    if has(job, "Complete") || has(job, "Failed") {
        for count in ["active", "terminating"].map(|it| status.get(it)).iter().filter(|count| count.int() > 0) {
            count.invalid("must be 0 for a finished Job");
        }
        if !status["uncountedTerminatedPods"].is_blank() {
            status.get("uncountedTerminatedPods").invalid("must be empty for a finished Job");
        }
    }
    if status["ready"].int() > status["active"].int() {
        status.get("ready").invalid("cannot be greater than status.active");
    }
    // An Indexed Job that is scaled down forgets the indexes that it has lost.
    let elastic = job_spec::is_indexed(&job["spec"]) && job["spec"]["completions"] == job["spec"]["parallelism"];
    for counter in ["failed"].into_iter().chain((!elastic).then_some("succeeded")) {
        if status[counter].int() < before[counter].int() {
            status.get(counter).invalid("cannot be decreased");
        }
    }
}

fn conditions(job: &At, old: &Value) {
    let conditions = job.get("status.conditions");
    for lasting in ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"] {
        if has(old, lasting) && !has(job, lasting) {
            conditions.invalid(format!("{lasting} can't be taken back"));
        }
    }
    for success in ["Complete", "SuccessCriteriaMet"].into_iter().filter(|it| has(job, it)) {
        for failure in ["Failed", "FailureTarget"].into_iter().filter(|it| has(job, it)) {
            conditions.invalid(format!("{success} and {failure} can't both be true"));
        }
    }
    for (end, omen) in [("Complete", "SuccessCriteriaMet"), ("Failed", "FailureTarget")] {
        if has(job, end) && !has(job, omen) {
            conditions.invalid(format!("{end} can be true only if {omen} is"));
        }
    }
}

fn times(job: &At, before: &Value) {
    let (start, end) = (job.get("status.startTime"), job.get("status.completionTime"));
    if end.is_null() == has(job, "Complete") {
        end.invalid("must be set when the Job is Complete, and only then");
    }
    // Canonical times sort as text.
    if !end.is_null() && end.str() < start.str() {
        end.invalid("must not be before startTime");
    }
    if !before["completionTime"].is_null() && *end != before["completionTime"] {
        end.invalid("field is immutable");
    }
    let suspended = job["spec"]["suspend"] == true;
    let is_empty_and_suspended = suspended && job["spec"]["completions"] == 0;
    if start.is_null() && (has(job, "Complete") || has(job, "Failed")) && !is_empty_and_suspended {
        start.required("a finished Job must have one");
    }
    let resumed = before["conditions"].items().iter().any(|it| it["type"] == "Suspended" && it["status"] == "True");
    if !before["startTime"].is_null() && *start != before["startTime"] && !suspended && !resumed {
        start.required("can change only while the Job is suspended, or as it resumes");
    }
}

fn completion_indexes(job: &At, before: &Value) {
    let spec = &job["spec"];
    let fields = [
        ("completedIndexes", job_spec::is_indexed(spec), "is only for an Indexed Job"),
        ("failedIndexes", !spec["backoffLimitPerIndex"].is_null(), "is only for a Job with `backoffLimitPerIndex`"),
    ];
    let [completed, failed] = fields.map(|(name, allowed, otherwise)| {
        let field = job.get("status").get(name);
        let parsed = indexes::parse(field.str(), spec["completions"].int());
        match parsed {
            _ if field.is_null() || *field == before[name] => {}
            _ if !allowed => field.invalid(otherwise),
            Err(problem) => field.invalid(problem),
            Ok(_) => {}
        }
        parsed.unwrap_or_default()
    });
    if indexes::overlap(&completed, &failed) {
        job.get("status.failedIndexes").invalid("an index can't be both completed and failed");
    }
}
