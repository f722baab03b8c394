//! Feeds the ledger from the caches, and writes its decisions.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::conditions::{self, Condition};
use evenkeel_cluster::{Api, Cluster, Error, Key, Recorder, now, reference};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};
use serde_json::json;

use crate::choice::Refusal;
use crate::ledger::{Ledger, NAME};

const WRITES_AT_ONCE: usize = 32;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Schedules pods until dropped. After a panic it starts again from the caches.
pub async fn run(cluster: Cluster) {
    while AssertUnwindSafe(schedule(&cluster)).catch_unwind().await.is_err() {
        tracing::error!("the scheduler panicked; starting it again");
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

async fn schedule(cluster: &Cluster) {
    let (nodes, pods) = tokio::join!(cluster.cache::<Node>(), cluster.cache::<Pod>());
    let (mut nodes, mut pods) = (nodes.subscribe(), pods.subscribe());
    let writer = Writer { pods: cluster.api::<Pod>(), events: cluster.recorder(NAME) };
    let mut ledger = Ledger::default();
    let mut writes = FuturesUnordered::new();
    loop {
        while let Some(change) = nodes.try_next() {
            ledger.set_node(&change.key.name, change.new);
        }
        while let Some(change) = pods.try_next() {
            ledger.set_pod(&change.key, change.new);
        }
        while writes.len() < WRITES_AT_ONCE
            && let Some((pod, choice)) = ledger.decide()
        {
            writes.push(writer.write(pod, choice));
        }
        tokio::select! {
            change = nodes.next() => ledger.set_node(&change.key.name, change.new),
            change = pods.next() => ledger.set_pod(&change.key, change.new),
            Some(outcome) = writes.next() => if let Err(pod) = outcome {
                ledger.reconsider(&pod);
            },
        }
    }
}

struct Writer {
    pods: Api,
    events: Recorder,
}

impl Writer {
    /// Gives the pod back if it needs another decision.
    async fn write(&self, pod: Arc<Pod>, choice: Result<String, Refusal>) -> Result<(), Arc<Pod>> {
        let outcome = match choice {
            Ok(node) => self.bind(&pod, &node).await,
            Err(refusal) => self.refuse(&pod, &refusal.to_string()).await,
        };
        match outcome {
            Err(error) if !error.is_not_found() => {
                tracing::debug!(pod = %Key::of(&pod.metadata), %error, "could not write a scheduling decision");
                // The seat stays taken meanwhile: if the binding was stored after all, the watch will show it.
                tokio::time::sleep(RETRY_AFTER).await;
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

    async fn refuse(&self, pod: &Pod, message: &str) -> Result<(), Error> {
        let mut list = pod.status.as_ref().and_then(|status| status.conditions.clone());
        if !conditions::set(&mut list, PodCondition::new("PodScheduled", false, "Unschedulable", message), now()) {
            return Ok(());
        }
        // The version keeps this from landing after a later binding.
        let patch =
            json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": {"conditions": list}});
        match self.pods.merge_status(&Key::of(&pod.metadata), &patch).await {
            Ok(_) => self.events.warning(reference(pod), "FailedScheduling", message),
            // The newer pod is on its way through the watch, and gets a decision of its own.
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
