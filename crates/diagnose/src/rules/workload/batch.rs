//! Jobs, CronJobs and autoscalers.

use serde_json::Value;

use super::{pods_of, refusal};
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{API_SERVICE, AUTOSCALER, CRON_JOB, JOB, WORKLOADS};
use crate::object::{Json, Object, containers};
use crate::rules::extension;
use crate::rules::pod::{self, Owner};
use crate::text::{nearest, word};
use crate::{Code, Stage, Standing};

/// For a Job's other containers to end after one has.
const HELPER_SECONDS: i64 = 30;
/// For a new pod's first metrics.
const METRICS_SECONDS: i64 = 90;

pub(super) fn of_job<'f>(case: &Case<'f>, job: &'f Value) -> Causes {
    let id = JOB.id(job.name());
    if job.is("Complete") {
        case.link(Stage::Workload, Standing::Working, format!("{id} has completed"));
        return Vec::new();
    }
    let mut causes = pod::diagnose_all(case, &pods_of(case, &[job], job.namespace()));
    causes.extend(pods_of(case, &[job], job.namespace()).into_iter().find_map(|pod| held_open(case, job, pod)));
    causes.extend(refusal::diagnose(case, JOB, job));
    let failure = job.condition("Failed");
    let told =
        format!("{id} has failed: {} ({}).", failure["message"].text().trim_end_matches('.'), failure["reason"].text());
    if job.is("Failed") && (causes.is_empty() || failure["reason"] == "DeadlineExceeded") {
        let limit =
            job["spec"]["activeDeadlineSeconds"].as_i64().map(|limit| format!("Its activeDeadlineSeconds is {limit}."));
        let cause = Cause::new(Code::JobFailed, JOB, job, &told)
            .because_all(limit)
            .because(format!("{} of it failed.", crate::text::count(job["status"]["failed"].int(), "pod")));
        let history = format!("evenkeel why {id} -n {} --since 3h", job.namespace());
        causes =
            vec![cause.fixed_by(
                "Its pods are gone or were stopped. Give it more time, or see what happened to them",
                history,
            )];
    }
    match (job.is("Failed"), causes.is_empty()) {
        (true, _) => case.link(Stage::Workload, Standing::Broken, told),
        (false, true) => case.link(Stage::Workload, Standing::Waiting, format!("{id} is running")),
        (false, false) => case.link(Stage::Workload, Standing::Broken, format!("{id} has not completed")),
    }
    causes
}

/// One container has done its work, and a helper beside it runs on.
fn held_open(case: &Case, job: &Value, pod: &Value) -> Option<Cause> {
    let statuses = pod["status"]["containerStatuses"].items();
    let has_long_ended = |it: &&Value| {
        it["state"]["terminated"]["exitCode"] == 0
            && case.age(&it["state"]["terminated"]["finishedAt"]) >= HELPER_SECONDS
    };
    let (done, open) = (
        statuses.iter().find(has_long_ended)?["name"].text(),
        statuses.iter().find(|it| it["state"]["running"].is_object())?["name"].text(),
    );
    let id = JOB.id(job.name());
    let cause = Cause::new(
        Code::JobHeldOpen,
        JOB,
        job,
        format!("{id} can't complete: its container {done} has ended, but {open} keeps running."),
    );
    let advice =
        format!("If {open} is only a helper, move it to initContainers with restartPolicy: Always. To see the Job");
    Some(
        cause
            .because("A pod ends only when all its containers have.")
            .fixed_by(advice, case.command(job.namespace(), format!("get {id} -o yaml"))),
    )
}

/// Its running Jobs, and the last that ended.
pub(super) fn of_cron_job<'f>(case: &Case<'f>, cron: &'f Value) -> Causes {
    let mut jobs: Vec<_> = case.each(JOB, cron.namespace()).filter(|job| job.is_controlled_by(cron)).collect();
    jobs.sort_by_key(|job| job["metadata"]["creationTimestamp"].text());
    let (ended, running): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| job.is("Complete") || job.is("Failed"));
    let mut causes: Causes =
        running.iter().chain(ended.last()).flat_map(|job| super::diagnose(case, JOB, job)).collect();
    causes.extend(refusal::diagnose(case, CRON_JOB, cron));
    case.link(
        Stage::Workload,
        Standing::Working,
        format!("{} has the schedule {}", CRON_JOB.id(cron.name()), cron["spec"]["schedule"]),
    );
    causes
}

pub(super) fn of_autoscaler<'f>(case: &Case<'f>, scaler: &'f Value) -> Causes {
    let (id, target) = (AUTOSCALER.id(scaler.name()), &scaler["spec"]["scaleTargetRef"]);
    let is_unmet = |it: &&Value| it["status"] == "False" && it["reason"] != "ScalingDisabled";
    let Some(unmet) = ["AbleToScale", "ScalingActive"].into_iter().map(|name| scaler.condition(name)).find(is_unmet)
    else {
        return Vec::new();
    };
    let cause = |why: &str| {
        Cause::new(Code::AutoscalerFails, AUTOSCALER, scaler, format!("{id} can't scale: {why}."))
            .because(unmet["message"].text())
    };
    let edit = case.command(scaler.namespace(), format!("edit {id}"));
    let kind = WORKLOADS.into_iter().find(|kind| target["kind"] == kind.name);
    let Some((kind, all)) = kind.and_then(|kind| Some((kind, case.list(kind, scaler.namespace())?))) else {
        return vec![cause("it can't read its target").fixed_by("Correct its scaleTargetRef", edit)];
    };
    let Some(workload) = all.iter().find(|it| target["name"] == it.name()) else {
        let near = nearest(target["name"].text(), all.iter().map(Object::name))
            .first()
            .map(|it| format!("There is {}.", kind.id(it)));
        return vec![
            cause(&format!("{} doesn't exist", kind.id(target["name"].text())))
                .because_all(near)
                .fixed_by("Correct its scaleTargetRef", edit),
        ];
    };
    let relative = scaler["spec"]["metrics"]
        .items()
        .iter()
        .map(|it| &it["resource"])
        .filter(|it| it["target"]["type"] == "Utilization");
    let is_unrequested = |resource: &&str| {
        containers(&workload["spec"]["template"]["spec"]).any(|it| {
            it["resources"]["requests"][*resource].is_null() && it["resources"]["limits"][*resource].is_null()
        })
    };
    if let Some(resource) = relative.map(|it| it["name"].text()).find(is_unrequested) {
        let request = word(format!("--requests={resource}={}", if resource == "cpu" { "100m" } else { "128Mi" }));
        let cause = cause(&format!("its target is a share of the {resource} request, and a container has none"));
        return vec![cause.fixed_by(
            "Give each container a request",
            Owner::itself(kind, workload).command(case, "set resources", &request),
        )];
    }
    let metrics =
        case.peek(API_SERVICE, "").unwrap_or_default().iter().filter(|it| it.name().ends_with("metrics.k8s.io"));
    let mut causes: Causes = metrics.flat_map(|api| case.aside(|| extension::of_api(case, api))).collect();
    causes.extend(super::diagnose(case, kind, workload));
    if causes.is_empty() && case.age(&unmet["lastTransitionTime"]) >= METRICS_SECONDS {
        causes.push(cause("it gets no metrics").fixed_by("Correct its metrics, or install what serves them", edit));
    }
    causes
}
