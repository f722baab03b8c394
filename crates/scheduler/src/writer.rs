//! Writes decisions to the API.

use std::sync::Arc;

use evenkeel_cluster::conditions::{self, Condition};
use evenkeel_cluster::{Api, Cluster, Error, Key, Recorder, now, reference};
use evenkeel_placement::volumes::{BOUND_BY_CONTROLLER, SELECTED_NODE};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, PodCondition};
use serde_json::json;

use crate::choice::Decision;
use crate::ledger::NAME;
use crate::refusal::Refusal;
use crate::storage::Step;

pub(crate) struct Writer {
    pods: Api,
    claims: Api,
    volumes: Api,
    events: Recorder,
}

impl Writer {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let (claims, volumes) = (cluster.api::<PersistentVolumeClaim>(), cluster.api::<PersistentVolume>());
        Self { pods: cluster.api::<Pod>(), claims, volumes, events: cluster.recorder(NAME) }
    }

    /// Gives the pod back if it needs another decision.
    pub(crate) async fn write(&self, pod: Arc<Pod>, decision: Decision) -> Result<(), Arc<Pod>> {
        let outcome = match &decision {
            Decision::Bind(node) => self.bind(&pod, node).await,
            Decision::Prepare(node, steps) => {
                try_join_all(steps.iter().map(|it| self.prepare(it, node))).await.map(drop)
            }
            Decision::Preempt { node, victims, why } => {
                let removing = try_join_all(victims.iter().map(|victim| self.preempt(victim, &pod, node)));
                tokio::try_join!(self.refuse(&pod, why, Some(node)), removing).map(drop)
            }
            Decision::Refuse(why) => self.refuse(&pod, why, None).await,
        };
        match outcome {
            Err(error) if !error.is_not_found() => {
                tracing::debug!(pod = %Key::of(&pod.metadata), %error, "could not write a scheduling decision");
                Err(pod)
            }
            _ => Ok(()),
        }
    }

    async fn bind(&self, pod: &Pod, node: &str) -> Result<(), Error> {
        let key = Key::of(&pod.metadata);
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": key.namespace, "name": key.name, "uid": pod.metadata.uid},
            "target": {"kind": "Node", "name": node},
        });
        let outcome = self.pods.create_subresource(&key, "binding", &binding).await;
        match &outcome {
            Ok(_) => self.events.normal(reference(pod), "Scheduled", format!("Successfully assigned {key} to {node}")),
            Err(error) if error.is_not_found() || error.is_conflict() || error.is_transient() => {}
            Err(error) => self.events.warning(reference(pod), "FailedScheduling", format!("Binding rejected: {error}")),
        }
        outcome.map(drop)
    }

    /// The binder, or the class's provisioner, does the rest.
    async fn prepare(&self, step: &Step, node: &str) -> Result<(), Error> {
        let (api, seen, mut patch) = match step {
            Step::Wait => return Ok(()),
            Step::Provision(claim) => {
                (&self.claims, &claim.metadata, json!({"metadata": {"annotations": {SELECTED_NODE: node}}}))
            }
            Step::Reserve(claim, volume) => {
                let metadata = json!({"annotations": {BOUND_BY_CONTROLLER: "yes"}});
                (
                    &self.volumes,
                    &volume.metadata,
                    json!({"metadata": metadata, "spec": {"claimRef": reference(&**claim)}}),
                )
            }
        };
        patch["metadata"]["resourceVersion"] = json!(seen.resource_version);
        unless_overtaken(api.merge(&Key::of(seen), &patch).await).map(drop)
    }

    async fn preempt(&self, victim: &Pod, pod: &Pod, node: &str) -> Result<(), Error> {
        let why = format!("{NAME}: preempting to accommodate a higher priority pod");
        let mut list = None;
        conditions::set(&mut list, PodCondition::new("DisruptionTarget", true, "PreemptionByScheduler", &why), now());
        let patch = json!({"metadata": {"uid": victim.metadata.uid}, "status": {"conditions": list}});
        if unless_overtaken(self.pods.patch_status(&Key::of(&victim.metadata), &patch).await)? {
            self.pods.delete(&victim.metadata, json!({})).await?;
            let message = format!("Preempted by pod {} on node {node}", Key::of(&pod.metadata));
            self.events.normal(reference(victim), "Preempted", message);
        }
        Ok(())
    }

    async fn refuse(&self, pod: &Pod, why: &Refusal, nominated: Option<&String>) -> Result<(), Error> {
        let (message, status) = (why.to_string(), pod.status.as_ref());
        let mut list = status.and_then(|status| status.conditions.clone());
        let is_news =
            conditions::set(&mut list, PodCondition::new("PodScheduled", false, "Unschedulable", &message), now());
        if !is_news && status.and_then(|status| status.nominated_node_name.as_ref()) == nominated {
            return Ok(());
        }
        // The version keeps this from landing after a later binding.
        let metadata = json!({"resourceVersion": pod.metadata.resource_version});
        let patch = json!({"metadata": metadata, "status": {"conditions": list, "nominatedNodeName": nominated}});
        if unless_overtaken(self.pods.merge_status(&Key::of(&pod.metadata), &patch).await)? && is_news {
            self.events.warning(reference(pod), "FailedScheduling", message);
        }
        Ok(())
    }
}

/// Whether the write was made. If the object has changed or gone, that is on its way through the watch, and brings a
/// decision of its own.
fn unless_overtaken<T>(outcome: Result<T, Error>) -> Result<bool, Error> {
    match outcome {
        Err(error) if error.is_conflict() || error.is_not_found() => Ok(false),
        outcome => outcome.map(|_| true),
    }
}
