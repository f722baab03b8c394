//! Rolls DeploymentConfigs out through ReplicationControllers.

mod config;
mod hook;
mod plan;
mod revision;
mod rollout;
mod status;
#[cfg(test)]
mod tests;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_cluster::{Api, Cache, Change, Cluster, Error, Key, Queue, Recorder, reference, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config::rollout::CONFIG_NAME;
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use serde_json::json;

pub(crate) use self::config::DeploymentConfig;
use self::plan::Action;
use self::status::Status;
use crate::ownership::{self, is_deleting};
use crate::runner::{self, Outcome, itself, trigger};
use crate::workload::borrowed;
use crate::{note, patch};

struct Controller {
    configs: Cache<DeploymentConfig>,
    controllers: Cache<ReplicationController>,
    pods: Cache<Pod>,
    config_api: Api,
    controller_api: Api,
    pod_api: Api,
    events: Recorder,
}

pub(crate) async fn run(cluster: &Cluster) {
    let this = Controller {
        configs: runner::once_any(cluster).await,
        controllers: cluster.cache().await,
        pods: cluster.cache().await,
        config_api: cluster.api::<DeploymentConfig>(),
        controller_api: cluster.api::<ReplicationController>(),
        pod_api: cluster.api::<Pod>(),
        events: cluster.recorder("deploymentconfig-controller"),
    };
    let (queue, owners) = (Queue::default(), this.configs.clone());
    let _triggers = [
        trigger(&this.configs, &queue, itself),
        trigger(&this.controllers, &queue, move |change| ownership::concerned(change, &owners)),
        trigger(&this.pods, &queue, concerned),
    ];
    runner::work(&queue, &|key| this.reconcile(key).boxed()).await;
}

/// No ReplicationController's status shows a hook, or the end of a terminating pod.
fn concerned(change: &Change<Pod>) -> Option<Key> {
    let matters = change.new.as_deref().is_none_or(|pod| hook::is_hook(pod) || pod_is_finished(pod));
    let name = change.versions().find_map(|pod| selector::annotation(&pod.metadata, CONFIG_NAME));
    name.filter(|_| matters).map(|name| Key::new(&change.key.namespace, name))
}

impl Controller {
    async fn reconcile(&self, key: Key) -> Outcome {
        tokio::try_join!(self.configs.settled(), self.controllers.settled())?;
        let Some(config) = self.configs.get(&key).filter(|it| !is_deleting(&it.metadata)) else { return Ok(None) };
        let candidates = (&self.controller_api, self.controllers.in_namespace(&key.namespace));
        let Some(own) = ownership::claim_among((&self.config_api, &*config), candidates).await? else {
            return Ok(None);
        };
        // Read after the controllers, so that each pod that their statuses count is among these.
        self.pods.settled().await?;
        let pods = self.pods.in_namespace(&key.namespace);
        let plan = plan::plan(&config, &borrowed(&own), &borrowed(&pods), Timestamp::now());
        for action in &plan.actions {
            if let Err(error) = self.act(&key.namespace, action).await {
                self.report_refusal(&config, &plan.status, action, &error).await?;
                return Err(error);
            }
        }
        note::record(&self.events, &*config, &plan.notes);
        self.write_status(&config, &plan.status).await?;
        Ok(plan.wake)
    }

    async fn act(&self, namespace: &str, action: &Action<'_>) -> Result<(), Error> {
        match action {
            Action::Create(controller) => self.controller_api.create(namespace, controller).await.map(drop),
            Action::Update(old, patch) => self.controller_api.merge(&Key::of(&old.metadata), patch).await.map(drop),
            // Its hooks' pods go with it.
            Action::Delete(old) => {
                self.controller_api.delete(&old.metadata, json!({"propagationPolicy": "Background"})).await
            }
            Action::StartHook(pod) => self.pod_api.create(namespace, pod).await.map(drop),
            Action::StopHook(pod) => self.pod_api.delete(&pod.metadata, json!({})).await,
        }
    }

    async fn report_refusal(
        &self,
        config: &DeploymentConfig,
        planned: &Status,
        action: &Action<'_>,
        error: &Error,
    ) -> Result<(), Error> {
        let (holds, reason, what, object) = match action {
            _ if error.is_transient() || error.is_namespace_terminating() => return Ok(()),
            Action::Create(object) => ("False", status::CREATE_FAILED, "replication controller", object),
            Action::StartHook(object) => ("True", status::UPDATING, "hook pod", object),
            _ => return Ok(()),
        };
        let message = format!("couldn't create {what} {:?}: {error}", object["metadata"]["name"].text());
        self.events.warning(reference(config), "FailedCreate", &message);
        // From the stored conditions, so that the same refusal changes nothing and wakes nobody.
        let mut status = planned.clone();
        status.conditions.clone_from(&config.status.conditions);
        status.set_progress((holds, reason, message), Timestamp::now());
        self.write_status(config, &status).await
    }

    async fn write_status(&self, config: &DeploymentConfig, status: &Status) -> Result<(), Error> {
        patch::status(&self.config_api, &config.metadata, Some(&config.status), status).await
    }
}
