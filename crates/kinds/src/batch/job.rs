//! Job.

use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::Value;

use super::job_spec;
use super::job_status::{self, has};
use crate::apps::workload;
use crate::check::{At, names};
use crate::json::Json;
use crate::selector::Selector;
use crate::table::{Column, duration};
use crate::{Context, Rules};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

/// The labels that a Job's pods get, each with the field of the Job's metadata that is its value.
/// A Job that an older cluster made has only the first two.
const POD_LABELS: [(&str, &str); 4] =
    [("job-name", "name"), ("controller-uid", "uid"), ("batch.kubernetes.io/job-name", "name"), (UID_LABEL, "uid")];

pub(super) struct Job;

impl Rules for Job {
    fn defaults(&self, job: &mut Value) {
        let spec = &mut job["spec"];
        if spec["parallelism"].is_null() {
            spec.set("parallelism", 1);
            spec.default_to("completions", 1);
        }
        let retries = if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX };
        spec.default_to("backoffLimit", retries);
        spec.default_to("completionMode", "NonIndexed");
        spec.default_to("suspend", false);
        spec.default_to("manualSelector", false);
        let replaced = if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" };
        spec.default_to("podReplacementPolicy", replaced);
        job_spec::default_patterns(spec);
    }

    fn prepare(&self, job: &mut Value, old: Option<&Value>, context: &mut Context) {
        workload::prepare(job, old, context);
        if old.is_none() && job["spec"]["manualSelector"] != true {
            for (label, field) in POD_LABELS {
                let value = job["metadata"][field].clone();
                job["spec"]["template"]["metadata"]["labels"].default_to(label, value);
            }
            let uid = job["metadata"]["uid"].clone();
            job["spec"]["selector"]["matchLabels"].default_to(UID_LABEL, uid);
        }
        // A name that can't be a label is the template's fault alone.
        let is_fit = |labels: &&Value| At::faults_of(labels, crate::meta::labels).is_empty();
        let labels = job.pointer("/spec/template/metadata/labels").filter(is_fit).cloned();
        job["metadata"].default_to("labels", labels);
    }

    fn validate(&self, job: &At) {
        let spec = job.get("spec");
        job_spec::validate(&spec);
        if spec["selector"].is_null() {
            return spec.get("selector").required("must be given when `manualSelector` is true");
        }
        workload::validate_selector(&spec);
    }

    fn validate_create(&self, job: &At) {
        let (spec, name) = (job.get("spec"), job.get("metadata.name"));
        if job_spec::is_indexed(&spec) && spec["completions"].int() > 0 {
            let host = format!("{}-{}", name.str(), spec["completions"].int() - 1);
            if names::label(&host).is_err() {
                name.invalid(format!("the last pod's host name would be {host}, which is not a DNS label"));
            }
        }
        validate_generated(job, &POD_LABELS);
    }

    fn validate_update(&self, job: &At, old: &Value) {
        let (spec, before) = (job.get("spec"), &old["spec"]);
        let fixed =
            ["selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy"];
        spec.immutable(before, &fixed);
        validate_generated(job, &POD_LABELS[..2]);
        if spec["completions"] != before["completions"]
            && !(job_spec::is_indexed(&spec) && spec["completions"] == spec["parallelism"])
        {
            spec.get("completions").invalid("can change only in an Indexed Job, and only to the same as `parallelism`");
        }
        let unstarted = before["suspend"] == true && old["status"]["startTime"].is_null();
        let [template, old_template] = [&spec["template"], &before["template"]];
        if template != old_template && !(unstarted && without_placement(template) == without_placement(old_template)) {
            spec.get("template")
                .invalid("field is immutable, but for the placement of a suspended Job that has never started");
        }
    }

    fn validate_status(&self, job: &At, old: &Value) {
        job_status::validate(job, old);
    }

    fn advise(&self, job: &At) {
        workload::advise(job);
    }

    fn columns(&self) -> Vec<Column> {
        let own = [
            Column::text("Status", status),
            Column::text("Completions", completions),
            Column::timed("Duration", run_time),
            Column::age(),
        ];
        own.into_iter().chain(Column::template("/spec/template")).chain([Column::selector()]).collect()
    }
}

/// Unless the selector is manual, the template must have these labels, and the selector ask for no others.
fn validate_generated(job: &At, labels: &[(&str, &str)]) {
    let spec = job.get("spec");
    if spec["manualSelector"] == true || spec["selector"].is_null() {
        return;
    }
    let generated: Value = POD_LABELS.iter().map(|(key, field)| (*key, job["metadata"][field].clone())).collect();
    for (key, field) in labels {
        let label = spec.get("template.metadata.labels").key(key);
        if *label != job["metadata"][field] {
            label.invalid(format!("must be the Job's {field}, or left out"));
        }
    }
    if !Selector::from_object(&spec["selector"]).matches_map(&generated) {
        spec.get("selector").invalid("is generated: leave it out, or set `manualSelector` to true");
    }
}

/// The template without what a queueing system may set before it lets the Job start.
fn without_placement(template: &Value) -> Value {
    let mut template = template.clone();
    ["labels", "annotations"].iter().for_each(|field| drop(template["metadata"].unset(field)));
    let spec = &mut template["spec"];
    ["nodeSelector", "tolerations", "schedulingGates"].iter().for_each(|field| drop(spec.unset(field)));
    let mut affinity = spec.unset("affinity");
    affinity.unset("nodeAffinity");
    spec.set("affinity", Some(affinity).filter(|rest| !rest.is_blank()));
    template
}

fn status(job: &Value) -> String {
    let first = |sorts: &[&'static str]| sorts.iter().copied().find(|sort| has(job, sort));
    let deleted = (!job["metadata"]["deletionTimestamp"].is_null()).then_some("Terminating");
    let pending = || first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]);
    first(&["Complete", "Failed"]).or(deleted).or_else(pending).unwrap_or("Running").into()
}

fn completions(job: &Value) -> String {
    let succeeded = job["status"]["succeeded"].int();
    match (job["spec"]["completions"].as_i64(), job["spec"]["parallelism"].int()) {
        (Some(wanted), _) => format!("{succeeded}/{wanted}"),
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}"),
        (None, _) => format!("{succeeded}/1"),
    }
}

fn run_time(job: &Value, now: Timestamp) -> String {
    let [start, end] = ["startTime", "completionTime"].map(|field| time::parse(job["status"][field].text()));
    start.map(|start| duration(end.unwrap_or(now).duration_since(start).as_secs())).unwrap_or_default()
}
