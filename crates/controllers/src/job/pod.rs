//! A pod as one attempt of a Job: its index, its earlier failures and its end.

use evenkeel_cluster::{Key, Kind, conditions, selector};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, ObjectFieldSelector, Pod};

use crate::ownership::is_deleting;
use crate::pods::{self, set_annotation, set_label};

/// Holds a pod until the Job's status has counted it.
pub(crate) const FINALIZER: &str = "batch.kubernetes.io/job-tracking";
const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";
/// The API server keeps this much of a `generateName`.
const PREFIX_BYTES: usize = 58;

/// How often one index has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Failures {
    pub(super) counted: u32,
    pub(super) ignored: u32,
}

impl Failures {
    /// Those before this pod was made.
    pub(super) fn before(pod: &Pod) -> Self {
        let number = |key| selector::annotation(&pod.metadata, key).and_then(|it| it.parse().ok()).unwrap_or(0);
        Self { counted: number(FAILURES), ignored: number(IGNORED_FAILURES) }
    }

    pub(super) fn total(self) -> u32 {
        self.counted.saturating_add(self.ignored)
    }
}

pub(super) fn uid(pod: &Pod) -> &str {
    pod.metadata.uid.as_deref().unwrap_or_default()
}

pub(super) fn has_finalizer(pod: &Pod) -> bool {
    pod.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER)
}

pub(super) fn is_indexed(spec: &JobSpec) -> bool {
    spec.completion_mode.as_deref() == Some("Indexed")
}

/// `None` unless the Job has that index.
pub(super) fn index(spec: &JobSpec, pod: &Pod) -> Option<i64> {
    let index: i32 = selector::annotation(&pod.metadata, INDEX)?.parse().ok()?;
    (is_indexed(spec) && (0..spec.completions?).contains(&index)).then_some(index.into())
}

/// Whether a pod that was deleted keeps its place until it has stopped.
pub(super) fn awaits_termination(spec: &JobSpec) -> bool {
    spec.pod_replacement_policy.as_deref() == Some("Failed") || spec.pod_failure_policy.is_some()
}

pub(super) fn has_failed(spec: &JobSpec, pod: &Pod) -> bool {
    match pods::phase(pod) {
        "Failed" => true,
        "Succeeded" => false,
        _ => is_deleting(&pod.metadata) && !awaits_termination(spec),
    }
}

/// The best evidence of when the pod ended.
pub(super) fn ended(pod: &Pod) -> Timestamp {
    let meta = &pod.metadata;
    let exits =
        pods::container_statuses(pod).filter_map(|it| it.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref());
    let exited = exits.map(|time| time.0).max().filter(|_| conditions::pod_is_finished(pod));
    let grace = SignedDuration::from_secs(meta.deletion_grace_period_seconds.unwrap_or(0));
    let deleted = || meta.deletion_timestamp.as_ref()?.0.checked_sub(grace).ok();
    let unready = || conditions::find(&pod.status.as_ref()?.conditions, "Ready")?.last_transition_time.as_ref();
    let fallback = || unready().or(meta.creation_timestamp.as_ref()).map(|time| time.0);
    exited.or_else(deleted).or_else(fallback).unwrap_or_default()
}

pub(super) fn new(job: &Job, spec: &JobSpec) -> Pod {
    let mut pod = pods::from_template(&Kind::of::<Job>(), &job.metadata, &spec.template);
    if !has_finalizer(&pod) {
        pod.metadata.finalizers.get_or_insert_default().push(FINALIZER.into());
    }
    pod
}

pub(super) fn new_indexed(job: &Job, spec: &JobSpec, index: i64, failures: Failures) -> Pod {
    let (mut pod, name, suffix) = (new(job, spec), Key::of(&job.metadata).name, format!("-{index}-"));
    let meta = &mut pod.metadata;
    meta.generate_name = Some(format!("{}{suffix}", &name[..name.floor_char_boundary(PREFIX_BYTES - suffix.len())]));
    set_label(meta, INDEX, index);
    set_annotation(meta, INDEX, index);
    if spec.backoff_limit_per_index.is_some() {
        set_annotation(meta, FAILURES, failures.counted);
        if failures.ignored > 0 {
            set_annotation(meta, IGNORED_FAILURES, failures.ignored);
        }
    }
    let field = ObjectFieldSelector { field_path: format!("metadata.labels['{INDEX}']"), api_version: None };
    let source = EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() };
    let pod_spec = pod.spec.get_or_insert_default();
    pod_spec.hostname = Some(format!("{name}-{index}"));
    for container in pod_spec.containers.iter_mut().chain(pod_spec.init_containers.iter_mut().flatten()) {
        let env = container.env.get_or_insert_default();
        if !env.iter().any(|variable| variable.name == INDEX_VARIABLE) {
            env.push(EnvVar { name: INDEX_VARIABLE.into(), value: None, value_from: Some(source.clone()) });
        }
    }
    pod
}
