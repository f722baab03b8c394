//! Takes the tracking finalizer off pods that no Job will ever count.

use evenkeel_cluster::{Cache, Cluster, Key, Queue};
use futures::FutureExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;

use super::pod::has_finalizer;
use super::{ending, is_ours, release};
use crate::ownership::{controller, controls};
use crate::runner::{self, Outcome, trigger};

pub(crate) async fn run(cluster: &Cluster) {
    let (jobs, pods) = tokio::join!(cluster.cache::<Job>(), cluster.cache::<Pod>());
    let (queue, known_pods) = (Queue::default(), pods.clone());
    let _triggers = [
        trigger(&jobs, &queue, move |change| {
            let goes_on = |old: &Job, new: &Job| old.metadata.uid == new.metadata.uid && ending(new).is_none();
            let Some(old) =
                change.old.as_deref().filter(|old| !change.new.as_ref().is_some_and(|new| goes_on(old, new)))
            else {
                return Vec::new();
            };
            let pods = known_pods.in_namespace(&change.key.namespace);
            let held = pods.iter().filter(|pod| has_finalizer(pod) && controls(&old.metadata, &pod.metadata));
            held.map(|pod| Key::of(&pod.metadata)).collect()
        }),
        trigger(&pods, &queue, move |change| {
            let pod = change.new.as_deref().filter(|pod| has_finalizer(pod))?;
            is_abandoned(pod, job_of(pod).and_then(|key| jobs.get(&key)).as_deref()).then(|| change.key.clone())
        }),
    ];
    runner::work(&queue, &|key| reconcile(cluster, &pods, key).boxed()).await;
}

fn job_of(pod: &Pod) -> Option<Key> {
    Some(Key::new(pod.metadata.namespace.as_ref()?, &controller(&pod.metadata)?.name))
}

/// `job` is the one with the name of the pod's controller. Another kind of controller may use the finalizer too.
pub(super) fn is_abandoned(pod: &Pod, job: Option<&Job>) -> bool {
    let is_foreign = controller(&pod.metadata).is_some_and(|it| it.kind != "Job" || it.api_version != "batch/v1");
    let job = job.filter(|job| controls(&job.metadata, &pod.metadata));
    !is_foreign && job.is_none_or(|job| is_ours(job) && ending(job).is_some())
}

async fn reconcile(cluster: &Cluster, pods: &Cache<Pod>, key: Key) -> Outcome {
    let Some(pod) = pods.get(&key).filter(|pod| has_finalizer(pod)) else { return Ok(None) };
    // The cache may not have met the Job yet.
    let job = match job_of(&pod) {
        Some(job) => cluster.api::<Job>().get(&job).await?.map(|reply| reply.decode::<Job>()).transpose()?,
        None => None,
    };
    if is_abandoned(&pod, job.as_ref()) {
        release(&cluster.api::<Pod>(), &pod).await?;
    }
    Ok(None)
}
