//! Whether a Job has succeeded or failed, and why.

use std::time::Duration;

use evenkeel_cluster::conditions::{self, pod_is_finished};
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{JobSpec, JobStatus};
use k8s_openapi::api::core::v1::Pod;

use super::ledger::Ledger;
use super::pod::has_failed;
use super::policy::{self, Action};
use crate::pods;
use crate::runner::time_left;

const FAILURE_TARGET: &str = "FailureTarget";
const CRITERIA_MET: &str = "SuccessCriteriaMet";

pub(super) struct Verdict {
    pub(super) is_success: bool,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Verdict {
    fn new(is_success: bool, reason: &str, message: impl Into<String>) -> Self {
        Self { is_success, reason: reason.into(), message: message.into() }
    }

    /// The condition that is set at once, and the one that follows when no pod runs any more.
    pub(super) fn conditions(&self) -> (&'static str, &'static str) {
        if self.is_success { (CRITERIA_MET, "Complete") } else { (FAILURE_TARGET, "Failed") }
    }
}

/// A verdict that the status already has stands. Otherwise failure is looked for first.
pub(super) fn reach(
    (spec, status): (&JobSpec, &JobStatus),
    pods: &[&Pod],
    ledger: &Ledger<'_>,
    now: Timestamp,
) -> Option<Verdict> {
    let recorded = [(CRITERIA_MET, true), (FAILURE_TARGET, false)].into_iter().find_map(|(sort, is_success)| {
        let found = conditions::find(&status.conditions, sort).filter(|it| it.status == "True")?.clone();
        Some(Verdict::new(is_success, &found.reason.unwrap_or_default(), found.message.unwrap_or_default()))
    });
    recorded.or_else(|| failure((spec, status), pods, ledger, now)).or_else(|| success(spec, pods, ledger))
}

fn failure(
    (spec, status): (&JobSpec, &JobStatus),
    pods: &[&Pod],
    ledger: &Ledger<'_>,
    now: Timestamp,
) -> Option<Verdict> {
    for pod in pods.iter().filter(|pod| has_failed(spec, pod)) {
        if let Action::FailJob(message) = policy::judge(spec, pod) {
            return Some(Verdict::new(false, "PodFailurePolicy", message));
        }
    }
    let (limit, lost) = (i64::from(spec.backoff_limit.unwrap_or(6)), ledger.failed_indexes.count());
    let (reason, message) = if ledger.failed() > limit || restarts(spec, pods) >= limit.max(1) {
        ("BackoffLimitExceeded", "The Job's pods have failed more often than its backoff limit allows")
    } else if deadline(spec, status, now) == Some(Duration::ZERO) {
        ("DeadlineExceeded", "The Job was still active at its deadline")
    } else if spec.max_failed_indexes.is_some_and(|most| lost > most.into()) {
        ("MaxFailedIndexesExceeded", "More indexes have failed than maxFailedIndexes allows")
    } else if lost > 0 && lost + ledger.completed.count() >= spec.completions.unwrap_or(0).into() {
        ("FailedIndexes", "Every index has ended, and some have failed")
    } else {
        return None;
    };
    Some(Verdict::new(false, reason, message))
}

fn success(spec: &JobSpec, pods: &[&Pod], ledger: &Ledger<'_>) -> Option<Verdict> {
    if let Some(position) = policy::met_rule(spec, &ledger.completed) {
        return Some(Verdict::new(true, "SuccessPolicy", format!("The success rule at index {position} is met")));
    }
    (ledger.succeeded() >= spec.completions.unwrap_or(1).into() && !pods.iter().any(|pod| pods::is_active(pod)))
        .then(|| Verdict::new(true, "CompletionsReached", "Enough pods have succeeded"))
}

/// With `restartPolicy: OnFailure`, containers fail rather than pods.
fn restarts(spec: &JobSpec, pods: &[&Pod]) -> i64 {
    let in_place = spec.template.spec.as_ref().is_some_and(|it| it.restart_policy.as_deref() == Some("OnFailure"));
    let running = pods.iter().filter(|pod| in_place && !pod_is_finished(pod));
    running.flat_map(|pod| pods::container_statuses(pod)).map(|it| i64::from(it.restart_count)).sum()
}

/// The time left until the active deadline, if one is running.
pub(super) fn deadline(spec: &JobSpec, status: &JobStatus, now: Timestamp) -> Option<Duration> {
    let seconds = spec.active_deadline_seconds.filter(|_| spec.suspend != Some(true))?;
    Some(time_left(status.start_time.as_ref()?.0, seconds, now).unwrap_or_default())
}
