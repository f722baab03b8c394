//! Runs Jobs to their end, and deletes them when their time to live is over.

mod indexes;
mod ledger;
pub(crate) mod orphans;
mod plan;
mod pod;
mod policy;
mod staffing;
#[cfg(test)]
mod tests;
mod verdict;

use std::time::Duration;

use evenkeel_cluster::{Api, Cluster, Error, Key, now};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{Job, JobCondition};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use self::plan::Recollection;
pub(crate) use self::pod::FINALIZER;
use crate::arrivals::Arrivals;
use crate::memory::Memory;
use crate::ownership::is_deleting;
use crate::runner::{self, Outcome, time_left};
use crate::workload::{Workloads, borrowed};
use crate::{note, patch};

const MANAGER: &str = "kubernetes.io/job-controller";

struct Controller {
    jobs: Workloads<Job>,
    memory: Memory<Recollection>,
}

pub(crate) async fn run(cluster: &Cluster, arrivals: &Arrivals) {
    let this = Controller {
        jobs: Workloads::once_needed(cluster, arrivals, "job-controller").await,
        memory: Memory::default(),
    };
    runner::work(&this.jobs.queue, &|key| this.reconcile(key).boxed()).await;
}

/// The condition `Complete` or `Failed` of a finished Job.
pub(crate) fn ending(job: &Job) -> Option<&JobCondition> {
    let mut conditions = job.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|it| matches!(&*it.type_, "Complete" | "Failed") && it.status == "True")
}

fn is_ours(job: &Job) -> bool {
    job.spec.as_ref().and_then(|spec| spec.managed_by.as_deref()).is_none_or(|manager| manager == MANAGER)
}

/// How much longer a finished Job is kept, if not for ever.
fn time_to_live(job: &Job, now: Timestamp) -> Option<Duration> {
    let seconds = job.spec.as_ref()?.ttl_seconds_after_finished.filter(|_| !is_deleting(&job.metadata))?;
    Some(time_left(ending(job)?.last_transition_time.as_ref()?.0, seconds, now).unwrap_or_default())
}

/// Removes the tracking finalizer, whatever else has changed in the pod.
async fn release(api: &Api, pod: &Pod) -> Result<(), Error> {
    let patch = json!({"metadata": {"uid": pod.metadata.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]}});
    match api.patch(&Key::of(&pod.metadata), &patch).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

impl Controller {
    async fn reconcile(&self, key: Key) -> Outcome {
        match self.jobs.get(&key).await? {
            Some(job) if is_ours(&job) && ending(&job).is_none() => self.advance(&job).await,
            other => {
                self.memory.forget(&key);
                let Some(job) = other else { return Ok(None) };
                self.expire(&job).await
            }
        }
    }

    async fn advance(&self, job: &Job) -> Outcome {
        let (Some(spec), Some(pods)) = (&job.spec, self.jobs.claim_pods(job, |_| true).await?) else { return Ok(None) };
        let plan = self.memory.with(&job.metadata, |memory| plan::plan((job, spec), &borrowed(&pods), memory, now()));
        // Set first, so that a deadline holds while pods are being refused.
        plan.wake.inspect(|&wake| self.jobs.queue.add_after(Key::of(&job.metadata), wake));
        patch::status(&self.jobs.api, &job.metadata, job.status.as_ref(), &plan.status).await?;
        note::record(&self.jobs.events, job, &plan.notes);
        runner::all(plan.release.iter().map(|pod| self.release(job, pod).boxed()).collect()).await?;
        self.jobs.delete(job, &plan.delete).await?;
        self.jobs.create(job, plan.create.iter().collect()).await?;
        Ok(None)
    }

    async fn release(&self, job: &Job, pod: &Pod) -> Result<(), Error> {
        release(&self.jobs.pod_api, pod).await?;
        self.memory.with(&job.metadata, |memory| memory.released.insert(pod::uid(pod).into()));
        Ok(())
    }

    async fn expire(&self, job: &Job) -> Outcome {
        let left = time_to_live(job, now());
        if left != Some(Duration::ZERO) {
            return Ok(left);
        }
        // Its time to live may just have been extended.
        let unchanged = json!({"uid": job.metadata.uid, "resourceVersion": job.metadata.resource_version});
        let options = json!({"propagationPolicy": "Foreground", "preconditions": unchanged});
        self.jobs.api.delete(&job.metadata, options).await?;
        Ok(None)
    }
}
