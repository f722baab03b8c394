//! Rolls Deployments out through ReplicaSets.

pub(crate) mod goal;
mod plan;
mod revision;
#[cfg(test)]
mod simulation;
pub(crate) mod sizing;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_cluster::{Api, Cache, Change, Cluster, Error, Key, Queue, Recorder, now, reference, selector};
use evenkeel_kinds::openshift::image::triggers;
use futures::FutureExt;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentStatus, ReplicaSet};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use self::plan::Action;
use self::revision::REVISION;
use crate::replica_set::plan::replicas;
use crate::runner::{self, Outcome, itself, trigger};
use crate::{ownership, patch};

struct Controller {
    deployments: Cache<Deployment>,
    sets: Cache<ReplicaSet>,
    pods: Cache<Pod>,
    deployment_api: Api,
    set_api: Api,
    events: Recorder,
}

pub(crate) async fn run(cluster: &Cluster) {
    let (deployments, sets, pods) =
        tokio::join!(cluster.cache::<Deployment>(), cluster.cache::<ReplicaSet>(), cluster.cache::<Pod>());
    let queue = Queue::default();
    let (owners, parents) = (deployments.clone(), sets.clone());
    let _triggers = [
        trigger(&deployments, &queue, itself),
        trigger(&sets, &queue, move |change| ownership::concerned(change, &owners)),
        trigger(&pods, &queue, move |change| owner_of_stopped_pod(change, &parents)),
    ];
    let (deployment_api, set_api) = (cluster.api::<Deployment>(), cluster.api::<ReplicaSet>());
    let events = cluster.recorder("deployment-controller");
    let controller = Controller { deployments, sets, pods, deployment_api, set_api, events };
    runner::work(&queue, &|key| controller.reconcile(key).boxed()).await;
}

/// `Recreate` waits for terminating pods, which no ReplicaSet's status shows.
fn owner_of_stopped_pod(change: &Change<Pod>, sets: &Cache<ReplicaSet>) -> Option<Key> {
    let parent = ownership::controller(&change.old.as_ref()?.metadata)?;
    let still_its_own = |pod: &Pod| !pod_is_finished(pod) && ownership::controller(&pod.metadata) == Some(parent);
    if change.new.as_deref().is_some_and(still_its_own) {
        return None;
    }
    let set = sets.get(&Key::new(&change.key.namespace, &parent.name))?;
    Some(Key::new(&change.key.namespace, &ownership::controller(&set.metadata)?.name))
}

/// `oc new-app` and templates leave a space for the image that a trigger will set.
fn awaiting_image(deployment: &Deployment) -> Option<&str> {
    selector::annotation(&deployment.metadata, triggers::ANNOTATION)?;
    let pod = deployment.spec.as_ref()?.template.spec.as_ref()?;
    let mut all = pod.containers.iter().chain(pod.init_containers.iter().flatten());
    Some(&all.find(|it| it.image.as_deref().is_none_or(|image| image.trim().is_empty()))?.name)
}

impl Controller {
    async fn reconcile(&self, key: Key) -> Outcome {
        self.deployments.settled().await?;
        self.sets.settled().await?;
        let Some(deployment) = self.deployments.get(&key) else { return Ok(None) };
        let Some(spec) = &deployment.spec else { return Ok(None) };
        let sets = self.sets.in_namespace(&key.namespace);
        let candidates = (&self.set_api, sets.clone());
        if ownership::claim_among((&self.deployment_api, &*deployment), candidates).await?.is_none() {
            return Ok(None);
        }
        // A first revision without its image could only be refused its pods, again and again.
        let has_begun = sets.iter().any(|set| ownership::controls(&deployment.metadata, &set.metadata));
        if let Some(container) = awaiting_image(&deployment).filter(|_| !has_begun) {
            let message = format!("The container {container} waits for its trigger to give it an image");
            self.events.normal(reference(&*deployment), "WaitingForImage", message);
            return Ok(None);
        }
        let pods = self.pods.in_namespace(&key.namespace);
        let (sets, pods): (Vec<_>, Vec<_>) =
            (sets.iter().map(Arc::as_ref).collect(), pods.iter().map(Arc::as_ref).collect());
        let plan = plan::plan(&deployment, spec, &sets, &pods, now());
        for action in &plan.actions {
            if let Err(error) = self.act(&deployment, action).await {
                if let Action::Create(set) = action {
                    self.report_refusal(&deployment, set, &error).await?;
                }
                return Err(error);
            }
        }
        self.write_status(&deployment, &plan.status, plan.revision.as_deref()).await?;
        Ok(plan.wake)
    }

    async fn act(&self, deployment: &Deployment, action: &Action<'_>) -> Result<(), Error> {
        let (set, from, to) = match action {
            Action::Create(set) => {
                self.set_api.create(&Key::of(&set.metadata).namespace, &json!(set)).await?;
                (&**set, 0, replicas(set))
            }
            Action::Update { set, replicas: to, min_ready_seconds, annotations } => {
                let patch = json!({
                    "metadata": {"annotations": annotations},
                    "spec": {"replicas": to, "minReadySeconds": min_ready_seconds},
                });
                self.set_api.merge(&Key::of(&set.metadata), &patch::unless_changed(&set.metadata, patch)).await?;
                (*set, replicas(set), *to)
            }
            Action::Delete(set) => return self.set_api.delete(&set.metadata, json!({})).await,
        };
        if from != to {
            let (direction, name) = (if to > from { "up" } else { "down" }, Key::of(&set.metadata).name);
            let message = format!("Scaled {direction} replica set {name} from {from} to {to}");
            self.events.normal(reference(deployment), "ScalingReplicaSet", message);
        }
        Ok(())
    }

    async fn report_refusal(&self, deployment: &Deployment, set: &ReplicaSet, error: &Error) -> Result<(), Error> {
        if error.is_conflict() || error.is_transient() || error.is_namespace_terminating() {
            return Ok(());
        }
        let message = format!("Failed to create new replica set {:?}: {error}", Key::of(&set.metadata).name);
        self.events.warning(reference(deployment), status::CREATE_FAILED, &message);
        self.write_status(deployment, &status::create_failed(deployment, &message, now()), None).await
    }

    async fn write_status(
        &self,
        old: &Deployment,
        status: &DeploymentStatus,
        revision: Option<&str>,
    ) -> Result<(), Error> {
        let revision = revision.filter(|&revision| selector::annotation(&old.metadata, REVISION) != Some(revision));
        if revision.is_none() && old.status.as_ref() == Some(status) {
            return Ok(());
        }
        let mut patch = json!({"status": patch::between(&json!(old.status), &json!(status))});
        if let Some(revision) = revision {
            // Through `status`, an annotation doesn't raise the generation.
            patch["metadata"]["annotations"][REVISION] = revision.into();
        }
        let patch = patch::unless_changed(&old.metadata, patch);
        self.deployment_api.merge_status(&Key::of(&old.metadata), &patch).await.map(drop)
    }
}
