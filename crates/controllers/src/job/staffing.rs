//! Which pods a running Job adds or dismisses, and how long it waits after a failure.

use std::collections::BTreeSet;
use std::time::Duration;

use evenkeel_cluster::Backoff;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::Pod;

use super::ledger::Ledger;
use super::pod::{self, Failures, awaits_termination, has_failed, index, is_indexed};
use super::policy::{Action, judge};
use crate::pods::{self, Availability, BURST};
use crate::runner::time_left;

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(10), limit: Duration::from_secs(600) };
/// More failures in a row don't lengthen the wait.
const LONGEST_STREAK: usize = 8;

/// The failures since the last success. It outlasts their pods, and after a restart is rebuilt from those that remain.
#[derive(Default)]
pub(super) struct Streak {
    last_success: Option<Timestamp>,
    failures: Vec<(Timestamp, String)>,
}

impl Streak {
    /// Takes in the pods that have ended, any number of times. One that the Job dismissed is no failure.
    pub(super) fn observe(&mut self, spec: &JobSpec, pods: &[&Pod]) {
        for pod in pods {
            let was_dismissed = pod.metadata.deletion_timestamp.is_some() && !pod::has_finalizer(pod);
            if pods::phase(pod) == "Succeeded" {
                self.last_success = self.last_success.max(Some(pod::ended(pod)));
            } else if has_failed(spec, pod) && !was_dismissed && !self.has(pod) {
                self.failures.push((pod::ended(pod), pod::uid(pod).into()));
                self.failures.sort_by(|a, b| b.cmp(a));
                self.failures.truncate(LONGEST_STREAK);
            }
        }
        self.failures.retain(|(time, _)| Some(*time) > self.last_success);
    }

    fn has(&self, pod: &Pod) -> bool {
        self.failures.iter().any(|(_, uid)| uid == pod::uid(pod))
    }

    fn wait(&self, now: Timestamp) -> Option<Duration> {
        wait_after(self.failures.first()?.0, u32::try_from(self.failures.len() - 1).ok()?, now)
    }
}

fn wait_after(failure: Timestamp, earlier: u32, now: Timestamp) -> Option<Duration> {
    time_left(failure, BACKOFF.delay(earlier).as_secs().cast_signed(), now)
}

pub(super) struct Staffing<'a, 'b> {
    pub(super) job: &'a Job,
    pub(super) spec: &'a JobSpec,
    pub(super) pods: &'b [&'a Pod],
    pub(super) ledger: &'b Ledger<'a>,
    pub(super) now: Timestamp,
}

impl<'a> Staffing<'a, '_> {
    fn active(&self) -> Vec<&'a Pod> {
        self.pods.iter().copied().filter(|pod| pods::is_active(pod)).collect()
    }

    fn wanted(&self) -> usize {
        let (parallelism, succeeded) = (i64::from(self.spec.parallelism.unwrap_or(1)), self.ledger.succeeded());
        let wanted = match self.spec.completions {
            _ if self.spec.suspend == Some(true) => 0,
            Some(completions) => parallelism.min(i64::from(completions) - succeeded),
            // One success says that the work queue is empty. The other pods may finish what they took.
            None if succeeded > 0 => return self.active().len(),
            None => parallelism,
        };
        usize::try_from(wanted).unwrap_or(0)
    }

    /// The active pods that are too many, or whose index is taken, settled or gone.
    pub(super) fn surplus(&self) -> Vec<&'a Pod> {
        let order = pods::deletion_order(&self.active(), Availability { min_ready_seconds: None, now: self.now });
        let mut taken = BTreeSet::new();
        let (needed, mut surplus): (Vec<_>, Vec<_>) = order.into_iter().rev().partition(|pod| {
            !is_indexed(self.spec)
                || index(self.spec, pod).is_some_and(|index| !self.ledger.is_settled(index) && taken.insert(index))
        });
        surplus.extend(needed.into_iter().skip(self.wanted()));
        surplus.truncate(BURST);
        surplus
    }

    /// The pods to make now, and how soon a back-off ends.
    pub(super) fn recruits(&self, streak: &Streak) -> (Vec<Pod>, Option<Duration>) {
        let has_place =
            |pod: &&Pod| pods::is_active(pod) || (awaits_termination(self.spec) && pods::is_terminating(pod));
        let placed: Vec<_> = self.pods.iter().copied().filter(has_place).collect();
        let room = self.wanted().saturating_sub(placed.len()).min(BURST);
        let wait = streak.wait(self.now).filter(|_| self.spec.backoff_limit_per_index.is_none());
        if room == 0 || wait.is_some() {
            return (Vec::new(), wait);
        }
        if !is_indexed(self.spec) {
            return (vec![pod::new(self.job, self.spec); room], None);
        }
        let taken: BTreeSet<_> = placed.iter().filter_map(|pod| index(self.spec, pod)).collect();
        let (mut recruits, mut waits) = (Vec::new(), Vec::new());
        for index in self.open_indexes().filter(|index| !taken.contains(index)).take(room) {
            let last = self.ledger.retries.get(&index);
            match last.and_then(|pod| wait_after(pod::ended(pod), Failures::before(pod).total(), self.now)) {
                Some(wait) => waits.push(wait),
                None => {
                    let failures = last.map(|pod| self.failures_through(pod)).unwrap_or_default();
                    recruits.push(pod::new_indexed(self.job, self.spec, index, failures));
                }
            }
        }
        (recruits, waits.into_iter().min())
    }

    fn open_indexes(&self) -> impl Iterator<Item = i64> {
        let first_from = |mut index| {
            while let Some(end) = self.ledger.completed.end_of(index).or(self.ledger.failed_indexes.end_of(index)) {
                index = end + 1;
            }
            (index < self.spec.completions.unwrap_or(0).into()).then_some(index)
        };
        std::iter::successors(first_from(0), move |index| first_from(index + 1))
    }

    fn failures_through(&self, failed: &Pod) -> Failures {
        let mut failures = Failures::before(failed);
        let sort =
            if judge(self.spec, failed) == Action::Ignore { &mut failures.ignored } else { &mut failures.counted };
        *sort = sort.saturating_add(1);
        failures
    }
}
