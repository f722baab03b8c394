//! Counts each of a Job's pods exactly once, whenever it is deleted and wherever the controller is interrupted.
//!
//! A pod that has ended is first listed in the status as uncounted, then loses its finalizer, and only then moves from
//! the list to a counter. An index that succeeds needs no list: naming it twice does no harm.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::batch::v1::{JobSpec, JobStatus, UncountedTerminatedPods};
use k8s_openapi::api::core::v1::Pod;

use super::indexes::Indexes;
use super::pod::{self, Failures, has_failed, index, is_indexed, uid};
use super::policy::{Action, judge};
use crate::patch::{count, narrow};
use crate::pods::{self, BURST};

pub(super) struct Ledger<'a> {
    spec: &'a JobSpec,
    /// The pods that still have the finalizer.
    tracked: Vec<&'a Pod>,
    successes: Column,
    failures: Column,
    pub(super) completed: Indexes,
    pub(super) failed_indexes: Indexes,
    /// With `backoffLimitPerIndex`, the last pod of each index that waits for another try. It alone knows how often
    /// the index has failed, so it is held until its replacement exists.
    pub(super) retries: BTreeMap<i64, &'a Pod>,
}

struct Column {
    counted: i64,
    uncounted: BTreeSet<String>,
}

impl Column {
    fn read(counted: Option<i32>, listed: Option<Vec<String>>, tracked: &BTreeSet<&str>) -> Self {
        let (uncounted, released): (BTreeSet<_>, _) =
            listed.into_iter().flatten().partition(|uid| tracked.contains(uid.as_str()));
        Self { counted: i64::from(counted.unwrap_or(0)) + released.len() as i64, uncounted }
    }

    fn total(&self) -> i64 {
        self.counted + self.uncounted.len() as i64
    }

    fn list(&self) -> Option<Vec<String>> {
        (!self.uncounted.is_empty()).then(|| self.uncounted.iter().cloned().collect())
    }
}

impl<'a> Ledger<'a> {
    pub(super) fn new(spec: &'a JobSpec, status: &JobStatus, tracked: Vec<&'a Pod>) -> Self {
        let (uids, size) = (tracked.iter().map(|pod| uid(pod)).collect(), spec.completions.unwrap_or(0).into());
        let listed = status.uncounted_terminated_pods.clone().unwrap_or_default();
        let mut ledger = Self {
            spec,
            tracked,
            successes: Column::read(status.succeeded, listed.succeeded, &uids),
            failures: Column::read(status.failed, listed.failed, &uids),
            completed: Indexes::read(status.completed_indexes.as_deref(), size),
            failed_indexes: Indexes::read(status.failed_indexes.as_deref(), size),
            retries: BTreeMap::new(),
        };
        ledger.settle_indexes();
        ledger
    }

    fn settle_indexes(&mut self) {
        let spec = self.spec;
        let indexed: Vec<_> = self.tracked.iter().filter_map(|&pod| Some((index(spec, pod)?, pod))).collect();
        for &(index, pod) in &indexed {
            if pods::phase(pod) == "Succeeded" && !self.is_listed(pod) && !self.failed_indexes.contains(index) {
                self.completed.insert(index);
            }
        }
        let Some(limit) = spec.backoff_limit_per_index else { return };
        let mut latest = BTreeMap::new();
        for (index, pod) in indexed {
            let is_spent = || match judge(spec, pod) {
                Action::FailIndex => true,
                Action::Ignore => false,
                _ => i64::from(Failures::before(pod).counted) >= limit.into(),
            };
            if has_failed(spec, pod) && !self.completed.contains(index) && is_spent() {
                self.failed_indexes.insert(index);
            }
            let rank = |pod: &Pod| (Failures::before(pod).total(), !has_failed(spec, pod), pod::ended(pod));
            let last = latest.entry(index).or_insert(pod);
            *last = std::cmp::max_by_key(*last, pod, |pod| rank(pod));
        }
        latest.retain(|&index, pod| has_failed(spec, pod) && !self.is_settled(index));
        self.retries = latest;
    }

    /// Whether the index needs no more pods.
    pub(super) fn is_settled(&self, index: i64) -> bool {
        self.completed.contains(index) || self.failed_indexes.contains(index)
    }

    fn is_listed(&self, pod: &Pod) -> bool {
        self.successes.uncounted.contains(uid(pod)) || self.failures.uncounted.contains(uid(pod))
    }

    fn unlisted(&self) -> impl Iterator<Item = &'a Pod> {
        self.tracked.iter().copied().filter(|pod| !self.is_listed(pod))
    }

    fn is_chargeable(&self, pod: &Pod) -> bool {
        (!is_indexed(self.spec) || index(self.spec, pod).is_some()) && judge(self.spec, pod) != Action::Ignore
    }

    /// All so far, whether or not the status has them yet.
    pub(super) fn succeeded(&self) -> i64 {
        if is_indexed(self.spec) {
            return self.completed.count();
        }
        self.successes.total() + self.unlisted().filter(|pod| pods::phase(pod) == "Succeeded").count() as i64
    }

    /// All so far, whether or not the status has them yet.
    pub(super) fn failed(&self) -> i64 {
        let new = self.unlisted().filter(|pod| has_failed(self.spec, pod) && self.is_chargeable(pod));
        self.failures.total() + new.count() as i64
    }

    /// Enters the pods that have ended, and returns those that may lose their finalizer once the status is stored.
    pub(super) fn enter(&mut self, closing: Closing) -> Vec<&'a Pod> {
        let mut done = Vec::new();
        let (listed, unlisted): (Vec<_>, Vec<_>) = self.tracked.iter().partition(|pod| self.is_listed(pod));
        done.extend(listed);
        for pod in unlisted {
            let is_held =
                index(self.spec, pod).and_then(|it| self.retries.get(&it)).is_some_and(|it| uid(it) == uid(pod));
            if done.len() >= BURST {
                break;
            } else if pods::phase(pod) == "Succeeded" {
                self.successes.uncounted.extend((!is_indexed(self.spec)).then(|| uid(pod).into()));
            } else if closing == Closing::No && (is_held || !has_failed(self.spec, pod)) {
                continue;
            } else if (has_failed(self.spec, pod) || closing == Closing::InFailure) && self.is_chargeable(pod) {
                self.failures.uncounted.insert(uid(pod).into());
            }
            done.push(pod);
        }
        done
    }

    pub(super) fn write(&self, status: &mut JobStatus) {
        let indexed = is_indexed(self.spec);
        status.succeeded = count(narrow(if indexed { self.completed.count() } else { self.successes.counted }));
        status.failed = count(narrow(self.failures.counted));
        status.uncounted_terminated_pods =
            Some(UncountedTerminatedPods { succeeded: self.successes.list(), failed: self.failures.list() });
        status.completed_indexes = Some(self.completed.to_string()).filter(|text| !text.is_empty());
        status.failed_indexes = self.spec.backoff_limit_per_index.map(|_| self.failed_indexes.to_string());
    }
}

/// Whether the Job is ending, and so lets go of the pods that still run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Closing {
    No,
    /// They count as failed.
    InFailure,
    Otherwise,
}
