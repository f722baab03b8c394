//! When a CronJob runs, which Jobs it keeps, and its status. `jobs` are always its own.

use std::time::Duration;

use evenkeel_cluster::{Key, Kind, reference, selector};
use evenkeel_kinds::batch::schedule::Schedule;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::{CronJob, CronJobSpec, CronJobStatus, Job};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

use crate::job::ending;
use crate::note::Note;
use crate::ownership::{controlled_by, is_deleting};
use crate::pods::set_annotation;
use crate::runner::time_left;

const SCHEDULED: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
const MANY_MISSES: usize = 100;
/// A time that lies further ahead was written by a clock that was wrong. To wait for it could take years.
const CREDIBLE: SignedDuration = SignedDuration::from_hours(3);

#[derive(Default)]
pub(super) struct Step<'a> {
    /// Replaced by the new one.
    pub(super) delete: Vec<&'a Job>,
    pub(super) create: Option<Job>,
    pub(super) notes: Vec<Note>,
    pub(super) wake: Option<Duration>,
}

/// `None` for a Job that was started by hand.
fn scheduled(job: &Job) -> Option<Timestamp> {
    selector::annotation(&job.metadata, SCHEDULED)?.parse().ok()
}

fn is_credible(time: Timestamp, now: Timestamp) -> bool {
    time.duration_since(now) <= CREDIBLE
}

fn active<'a>(jobs: &[&'a Job]) -> Vec<&'a Job> {
    jobs.iter().copied().filter(|job| scheduled(job).is_some() && ending(job).is_none()).collect()
}

/// The Jobs are evidence too, in case the controller stopped between making one and saying so.
fn last_scheduled(cron: &CronJob, jobs: &[&Job], now: Timestamp) -> Option<Timestamp> {
    let recorded = cron.status.as_ref().and_then(|status| Some(status.last_schedule_time.as_ref()?.0));
    jobs.iter().filter_map(|job| scheduled(job)).chain(recorded).filter(|&time| is_credible(time, now)).max()
}

pub(super) fn step<'a>((cron, spec): (&CronJob, &CronJobSpec), jobs: &[&'a Job], now: Timestamp) -> Step<'a> {
    let mut step = Step::default();
    if spec.suspend == Some(true) || is_deleting(&cron.metadata) {
        return step;
    }
    let schedule = match Schedule::parse(&spec.schedule, spec.time_zone.as_deref()) {
        Ok(schedule) => schedule,
        Err(problem) => return step.noting(Note::warning("UnparseableSchedule", format!("The schedule {problem}"))),
    };
    // Without a credible past, only a run that is due about now is owed.
    let created = cron.metadata.creation_timestamp.as_ref().map(|time| time.0);
    let was_wrong =
        cron.status.iter().filter_map(|it| it.last_schedule_time.as_ref()).any(|it| !is_credible(it.0, now));
    let since = last_scheduled(cron, jobs, now).or(created.filter(|&time| is_credible(time, now) && !was_wrong));
    let since = since.unwrap_or_else(|| schedule.just_before(now));
    let due = schedule.latest(since, now);
    step.wake = schedule.next(due.unwrap_or(since)).and_then(|next| time_left(next, 0, now));
    let Some(due) = due else {
        let never =
            step.wake.is_none().then(|| Note::warning("InvalidSchedule", "The schedule names no date that comes"));
        step.notes.extend(never);
        return step;
    };
    let job = new_job((cron, spec), due, &schedule);
    let policy = spec.concurrency_policy.as_deref();
    // Jobs are named by the minute, so a minute has one run.
    if jobs.iter().any(|other| other.metadata.name == job.metadata.name) {
        step.wake = step.wake.max(time_left(now, 60 - now.as_second().rem_euclid(60), now));
        return step;
    } else if spec.starting_deadline_seconds.is_some_and(|limit| now.duration_since(due).as_secs() > limit) {
        return step.noting(Note::warning("MissSchedule", format!("The run of {due} is past its starting deadline")));
    } else if policy == Some("Forbid") && !active(jobs).is_empty() {
        return step.noting(Note::normal("JobAlreadyActive", "A run is due, but waits for the one before to end"));
    }
    let mut owed = std::iter::successors(Some(since), |&time| schedule.next(time)).take_while(|&time| time < due);
    if spec.starting_deadline_seconds.is_none() && owed.nth(MANY_MISSES).is_some() {
        let message = format!("More than {MANY_MISSES} runs were missed, and only the last is made up for");
        step.notes.push(Note::warning("TooManyMissedTimes", message));
    }
    let delete = if policy == Some("Replace") { active(jobs) } else { Vec::new() };
    Step { delete, create: Some(job), ..step }
}

impl Step<'_> {
    fn noting(mut self, note: Note) -> Self {
        self.notes.push(note);
        self
    }
}

fn new_job((cron, spec): (&CronJob, &CronJobSpec), due: Timestamp, schedule: &Schedule) -> Job {
    let ObjectMeta { labels, annotations, .. } = spec.job_template.metadata.clone().unwrap_or_default();
    let Key { namespace, name } = Key::of(&cron.metadata);
    let mut metadata = ObjectMeta {
        namespace: Some(namespace),
        name: Some(format!("{name}-{}", due.as_second() / 60)),
        owner_references: Some(vec![controlled_by(&Kind::of::<CronJob>(), &cron.metadata)]),
        labels,
        annotations,
        ..ObjectMeta::default()
    };
    set_annotation(&mut metadata, SCHEDULED, schedule.local(due));
    Job { metadata, spec: spec.job_template.spec.clone(), status: None }
}

/// The status, and the events for the Jobs that are active no longer.
pub(super) fn status(cron: &CronJob, jobs: &[&Job], now: Timestamp) -> (CronJobStatus, Vec<Note>) {
    let old = cron.status.clone().unwrap_or_default();
    let point_at = |job: &Job| {
        let listed = old.active.iter().flatten().find(|it| it.uid == job.metadata.uid);
        listed.cloned().unwrap_or_else(|| reference(job))
    };
    let active: Vec<ObjectReference> = active(jobs).into_iter().map(point_at).collect();
    let notes = old.active.iter().flatten().filter(|it| !active.contains(it)).map(|gone| {
        let name = gone.name.as_deref().unwrap_or_default();
        match jobs.iter().find(|job| job.metadata.uid == gone.uid).and_then(|job| ending(job)) {
            Some(end) => Note::normal("SawCompletedJob", format!("Job {name} has ended as {}", end.type_)),
            None => Note::normal("MissingJob", format!("Job {name} was deleted while it was active")),
        }
    });
    let notes = notes.collect();
    let successes = jobs.iter().filter_map(|job| job.status.as_ref()?.completion_time.as_ref());
    let last_success =
        successes.chain(&old.last_successful_time).map(|time| time.0).filter(|&it| is_credible(it, now)).max();
    let status = CronJobStatus {
        active: (!active.is_empty()).then_some(active),
        last_schedule_time: last_scheduled(cron, jobs, now).map(Time).or(old.last_schedule_time),
        last_successful_time: last_success.map(Time),
    };
    (status, notes)
}

/// The oldest finished Jobs beyond the history limits.
pub(super) fn expired<'a>(spec: &CronJobSpec, jobs: &[&'a Job]) -> Vec<&'a Job> {
    let limits = [("Complete", spec.successful_jobs_history_limit), ("Failed", spec.failed_jobs_history_limit)];
    let beyond = limits.into_iter().flat_map(|(sort, limit)| {
        let mut ended = jobs.to_vec();
        ended.retain(|job| ending(job).is_some_and(|end| end.type_ == sort) && !is_deleting(&job.metadata));
        ended.sort_by_key(|job| job.status.as_ref().and_then(|status| Some(status.start_time.as_ref()?.0)));
        ended.truncate(ended.len().saturating_sub(limit.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX)));
        ended
    });
    beyond.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, from, merged};

    const HOUR: i64 = 3600;

    fn cron(spec: Value, last: Option<i64>) -> CronJob {
        from(json!({
            "metadata": {"name": "c", "creationTimestamp": at(10)},
            "spec": merged(json!({"schedule": "0 * * * *"}), spec),
            "status": {"lastScheduleTime": last.map(at)},
        }))
    }

    fn job(hour: i64, end: Option<&str>) -> Job {
        let (name, time) = (format!("c-{}", hour * 60), at(hour * HOUR));
        let conditions = end.map(|sort| json!([{"type": sort, "status": "True"}]));
        let completed = (end == Some("Complete")).then_some(time);
        from(json!({
            "metadata": {"name": name, "uid": name, "annotations": {SCHEDULED: time}},
            "status": {"startTime": time, "completionTime": completed, "conditions": conditions},
        }))
    }

    #[test]
    fn the_latest_run_that_is_owed_starts_once() {
        let policy = |name: &str| json!({"concurrencyPolicy": name});
        let (running, done) = ([job(1, None)], [job(1, Some("Complete"))]);
        for (spec, last, jobs, now, expected) in [
            (json!({}), None, &[][..], HOUR - 1, "wake:1"),
            (json!({}), None, &[], HOUR, "+c-60 wake:3600"),
            (json!({}), None, &running, HOUR + 5, "wake:3595"),
            (json!({}), Some(HOUR), &running, 5 * HOUR, "+c-300 wake:3600"),
            (json!({}), Some(HOUR), &[], 500 * HOUR, "+c-30000 TooManyMissedTimes wake:3600"),
            (json!({"suspend": true}), None, &[], HOUR, ""),
            (json!({"startingDeadlineSeconds": 60}), None, &[], HOUR + 60, "+c-60 wake:3540"),
            (json!({"startingDeadlineSeconds": 60}), None, &[], HOUR + 61, "MissSchedule wake:3539"),
            (policy("Forbid"), None, &running, 2 * HOUR, "JobAlreadyActive wake:3600"),
            (policy("Forbid"), None, &done, 2 * HOUR + 600, "+c-120 wake:3000"),
            (policy("Replace"), None, &running, 2 * HOUR, "-c-60 +c-120 wake:3600"),
            (json!({"timeZone": "Asia/Kolkata"}), None, &[], HOUR / 2, "+c-30 wake:3600"),
            (json!({"schedule": "@every 1s"}), None, &running, HOUR + 20, "wake:40"),
            (json!({"schedule": "0 0 30 2 *"}), None, &[], HOUR, "InvalidSchedule"),
            // The clock was set back: by a little, and by a lot.
            (json!({}), Some(5 * HOUR), &[], 4 * HOUR, "wake:7200"),
            (json!({}), Some(900 * HOUR), &[], 4 * HOUR - 600, "wake:600"),
            (json!({}), Some(900 * HOUR), &[], 4 * HOUR, "+c-240 wake:3600"),
        ] {
            let cron = cron(spec.clone(), last);
            let step = step((&cron, cron.spec.as_ref().unwrap()), &jobs.iter().collect::<Vec<_>>(), at(now));
            let mut words: Vec<_> = step.delete.iter().map(|job| format!("-{}", Key::of(&job.metadata).name)).collect();
            words.extend(step.create.map(|job| format!("+{}", Key::of(&job.metadata).name)));
            words.extend(step.notes.into_iter().map(|note| note.reason));
            words.extend(step.wake.map(|wake| format!("wake:{}", wake.as_secs())));
            assert_eq!(words.join(" "), expected, "{spec} {last:?} {now}");
        }
    }

    #[test]
    fn the_status_and_the_history_follow_the_jobs() {
        let mut cron = cron(json!({"successfulJobsHistoryLimit": 1, "failedJobsHistoryLimit": 0}), Some(HOUR));
        cron.status.as_mut().unwrap().active = from(json!([{"uid": "c-180"}, {"uid": "gone"}]));
        let jobs = [job(2, Some("Complete")), job(1, Some("Complete")), job(3, Some("Failed")), job(4, None)];
        let jobs: Vec<_> = jobs.iter().collect();
        let (status, notes) = status(&cron, &jobs, at(4 * HOUR));
        assert_eq!(status.active, Some(vec![reference(jobs[3])]));
        assert_eq!(
            [status.last_schedule_time, status.last_successful_time],
            [4, 2].map(|it| Some(Time(at(it * HOUR))))
        );
        assert_eq!(notes.iter().map(|note| &note.reason).collect::<Vec<_>>(), ["SawCompletedJob", "MissingJob"]);
        assert_eq!(expired(cron.spec.as_ref().unwrap(), &jobs), [jobs[1], jobs[2]]);
    }
}
