//! One step of an unfinished Job.

use std::collections::HashSet;
use std::time::Duration;

use evenkeel_cluster::conditions::{self, Condition, pod_is_finished, pod_is_ready};
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{Job, JobCondition, JobSpec, JobStatus};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::ledger::{Closing, Ledger};
use super::pod::{has_finalizer, uid};
use super::staffing::{Staffing, Streak};
use super::verdict::{self, Verdict};
use crate::note::Note;
use crate::ownership::is_deleting;
use crate::patch::count;
use crate::pods::{self, tally};

const SUSPENDED: &str = "Suspended";

#[derive(Default)]
pub(super) struct Recollection {
    streak: Streak,
    /// The uids of pods whose finalizer is gone, though the cache may still show it.
    pub(super) released: HashSet<String>,
}

/// To be carried out in the order of the fields, and no further than the first failure.
#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) status: JobStatus,
    pub(super) notes: Vec<Note>,
    /// These lose their finalizer.
    pub(super) release: Vec<&'a Pod>,
    pub(super) delete: Vec<&'a Pod>,
    pub(super) create: Vec<Pod>,
    pub(super) wake: Option<Duration>,
}

/// `pods` are all of the Job's own.
pub(super) fn plan<'a>(
    (job, spec): (&'a Job, &'a JobSpec),
    pods: &[&'a Pod],
    memory: &mut Recollection,
    now: Timestamp,
) -> Plan<'a> {
    let mut plan = Plan { status: job.status.clone().unwrap_or_default(), ..Plan::default() };
    let held: HashSet<_> = pods.iter().filter(|pod| has_finalizer(pod)).map(|pod| uid(pod)).collect();
    memory.released.retain(|uid| held.contains(uid.as_str()));
    memory.streak.observe(spec, pods);
    let is_tracked = |pod: &&Pod| has_finalizer(pod) && !memory.released.contains(uid(pod));
    let mut ledger = Ledger::new(spec, &plan.status, pods.iter().copied().filter(is_tracked).collect());

    plan.start_or_resume(spec, now);
    let verdict = verdict::reach((spec, &plan.status), pods, &ledger, now);
    if let Some(verdict) = &verdict {
        plan.release = ledger.enter(if verdict.is_success { Closing::Otherwise } else { Closing::InFailure });
        plan.delete = pods.iter().copied().filter(|pod| pods::is_active(pod)).collect();
    } else if is_deleting(&job.metadata) {
        plan.release = ledger.enter(Closing::Otherwise);
    } else {
        plan.release = ledger.enter(Closing::No);
        let staffing = Staffing { job, spec, pods, ledger: &ledger, now };
        // Released before they are deleted, so that they don't count as failures.
        plan.delete = staffing.surplus();
        plan.release.extend(plan.delete.iter().copied().filter(is_tracked));
        (plan.create, plan.wake) = staffing.recruits(&memory.streak);
        plan.wake = plan.wake.into_iter().chain(verdict::deadline(spec, &plan.status, now)).min();
        if spec.suspend == Some(true)
            && plan.set(JobCondition::new(SUSPENDED, true, "JobSuspended", "Job suspended"), now)
        {
            plan.notes.push(Note::normal(SUSPENDED, "Job suspended"));
        }
    }
    ledger.write(&mut plan.status);
    plan.status.active = count(tally(pods, pods::is_active));
    plan.status.ready = Some(tally(pods, |pod| pods::is_active(pod) && pod_is_ready(pod)));
    plan.status.terminating = Some(tally(pods, pods::is_terminating));
    if let Some(verdict) = verdict {
        plan.conclude(&verdict, plan.release.is_empty() && pods.iter().all(|pod| pod_is_finished(pod)), now);
    }
    plan
}

impl Plan<'_> {
    /// The deadline runs from the latest resumption.
    fn start_or_resume(&mut self, spec: &JobSpec, now: Timestamp) {
        if spec.suspend == Some(true) {
            return;
        }
        if conditions::is_true(&self.status.conditions, SUSPENDED) {
            self.set(JobCondition::new(SUSPENDED, false, "JobResumed", "Job resumed"), now);
            self.notes.push(Note::normal("Resumed", "Job resumed"));
            self.status.start_time = None;
        }
        self.status.start_time.get_or_insert(Time(now));
    }

    fn conclude(&mut self, verdict: &Verdict, is_at_rest: bool, now: Timestamp) {
        let (omen, end) = verdict.conditions();
        self.set(JobCondition::new(omen, true, &verdict.reason, &verdict.message), now);
        if !is_at_rest {
            return;
        }
        self.set(JobCondition::new(end, true, &verdict.reason, &verdict.message), now);
        let start = self.status.start_time.get_or_insert(Time(now)).0;
        if verdict.is_success {
            // The clock may have been set back.
            self.status.completion_time = Some(Time(now.max(start)));
            self.notes.push(Note::normal("Completed", "Job completed"));
        } else {
            self.notes.push(Note::warning(&verdict.reason, &verdict.message));
        }
    }

    /// Says whether the condition's status is news.
    fn set(&mut self, condition: JobCondition, now: Timestamp) -> bool {
        let list = &mut self.status.conditions;
        conditions::find(list, &condition.type_).is_none_or(|old| old.status != condition.status)
            && conditions::set(list, JobCondition { last_probe_time: Some(Time(now)), ..condition }, now)
    }
}
