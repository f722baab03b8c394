//! Starts each CronJob's Jobs on its schedule.

mod plan;

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Api, Cache, Cluster, Error, Key, Queue, Recorder, reference};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use serde_json::json;
use tokio::time::Instant;

use crate::ownership::{controller, controls};
use crate::runner::{self, Outcome, itself, trigger};
use crate::workload::borrowed;
use crate::{note, patch};

const CLOCK_CHECK: Duration = Duration::from_secs(15);

struct Controller {
    crons: Cache<CronJob>,
    jobs: Cache<Job>,
    cron_api: Api,
    job_api: Api,
    events: Recorder,
}

pub(crate) async fn run(cluster: &Cluster) {
    let (crons, jobs) = (runner::once_any(cluster).await, cluster.cache::<Job>().await);
    let queue = Queue::default();
    let _triggers = [
        trigger(&crons, &queue, itself),
        trigger(&jobs, &queue, |change| {
            let owners = change.versions().filter_map(|job| controller(&job.metadata));
            owners
                .filter(|it| it.kind == "CronJob")
                .map(|it| Key::new(&change.key.namespace, &it.name))
                .collect::<Vec<_>>()
        }),
    ];
    let (cron_api, job_api) = (cluster.api::<CronJob>(), cluster.api::<Job>());
    let this = Controller { crons, jobs, cron_api, job_api, events: cluster.recorder("cronjob-controller") };
    let reconcile = |key| this.reconcile(key).boxed();
    tokio::join!(runner::work(&queue, &reconcile), follow_clock(&this.crons, &queue));
}

/// Timers run on a clock that is never set and that stops while the machine sleeps. So while there are CronJobs, it
/// is compared with the time of day, and each timer is set anew when the two have parted.
async fn follow_clock(crons: &Cache<CronJob>, queue: &Queue) {
    let (mut wall, mut steady) = (Timestamp::now(), Instant::now());
    loop {
        crons.subscribe().next().await;
        tokio::time::sleep(CLOCK_CHECK).await;
        if (Timestamp::now().duration_since(wall).as_secs_f64() - steady.elapsed().as_secs_f64()).abs() > 1.0 {
            (wall, steady) = (Timestamp::now(), Instant::now());
            crons.list().iter().for_each(|cron| queue.add(Key::of(&cron.metadata)));
        }
    }
}

impl Controller {
    async fn reconcile(&self, key: Key) -> Outcome {
        self.crons.settled().await?;
        self.jobs.settled().await?;
        let Some(cron) = self.crons.get(&key) else { return Ok(None) };
        let Some(spec) = &cron.spec else { return Ok(None) };
        let mut own = self.jobs.in_namespace(&key.namespace);
        own.retain(|job| controls(&cron.metadata, &job.metadata));
        let step = plan::step((&cron, spec), &borrowed(&own), Timestamp::now());
        note::record(&self.events, &*cron, &step.notes);
        let started = self.start(&cron, &step).await;
        let made = started.as_ref().ok().and_then(Option::as_deref);
        let jobs: Vec<_> = borrowed(&own).into_iter().chain(made).collect();
        let (status, notes) = plan::status(&cron, &jobs, Timestamp::now());
        patch::status(&self.cron_api, &cron.metadata, cron.status.as_ref(), &status).await?;
        note::record(&self.events, &*cron, &notes);
        // Only now, because the status must outlast the Jobs as the record of what has run.
        for job in plan::expired(spec, &jobs) {
            self.delete(&cron, job).await?;
        }
        started.map(|_| step.wake)
    }

    async fn start(&self, cron: &CronJob, step: &plan::Step<'_>) -> Result<Option<Arc<Job>>, Error> {
        let Some(job) = &step.create else { return Ok(None) };
        for replaced in &step.delete {
            self.delete(cron, replaced).await?;
        }
        let Key { namespace, name } = Key::of(&job.metadata);
        let outcome = self.job_api.create(&namespace, &json!(job)).await;
        match &outcome {
            Ok(_) => self.events.normal(reference(cron), "SuccessfulCreate", format!("Created job {name}")),
            Err(error) if error.is_namespace_terminating() => {}
            Err(error) => self.events.warning(reference(cron), "FailedCreate", format!("Error creating job: {error}")),
        }
        outcome?.decode().map(Some)
    }

    async fn delete(&self, cron: &CronJob, job: &Job) -> Result<(), Error> {
        let outcome = self.job_api.delete(&job.metadata, json!({"propagationPolicy": "Background"})).await;
        let name = Key::of(&job.metadata).name;
        match &outcome {
            Ok(()) => self.events.normal(reference(cron), "SuccessfulDelete", format!("Deleted job {name}")),
            Err(error) => self.events.warning(reference(cron), "FailedDelete", format!("Error deleting job: {error}")),
        }
        outcome
    }
}
