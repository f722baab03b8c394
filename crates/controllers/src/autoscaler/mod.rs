//! Resizes each HorizontalPodAutoscaler's target to suit its metrics.

mod behavior;
mod metrics;
mod plan;
mod proposal;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cache, Change, Cluster, Error, Key, Queue, Recorder, now};
use evenkeel_kinds::selector::Selector;
use futures::FutureExt;
use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec, MetricSpec};
use k8s_openapi::api::core::v1::Pod;

use self::behavior::Record;
use self::metrics::{Fault, Reader};
use self::plan::{ABLE, ACTIVE, Report, Resize};
use self::proposal::{Proposal, Subject};
use crate::memory::Memory;
use crate::runner::{self, Outcome, trigger};
use crate::scale::Scalable;
use crate::workload::borrowed;
use crate::{note, patch};

/// Metrics can't be watched.
const TICK: Duration = Duration::from_secs(15);

struct Controller<'a> {
    cluster: &'a Cluster,
    autoscalers: Cache<HorizontalPodAutoscaler>,
    pods: Cache<Pod>,
    events: Recorder,
    records: Memory<Record>,
    /// That of each one's target.
    selectors: Memory<Option<Selector>>,
}

pub(crate) async fn run(cluster: &Cluster) {
    let this = Controller {
        cluster,
        autoscalers: runner::once_any(cluster).await,
        pods: cluster.cache().await,
        events: cluster.recorder("horizontal-pod-autoscaler"),
        records: Memory::default(),
        selectors: Memory::default(),
    };
    let queue = Queue::default();
    let _trigger = trigger(&this.autoscalers, &queue, |Change { key, old, new }| {
        let [old, new] = [old, new].map(|it| it.as_ref().map(|it| (&it.metadata.uid, &it.spec)));
        (old != new).then(|| key.clone())
    });
    runner::work(&queue, &|key| this.reconcile(key).boxed()).await;
}

fn selects(selector: &Selector, pod: &Pod) -> bool {
    selector.matches(|key| evenkeel_cluster::selector::label(&pod.metadata, key))
}

impl Controller<'_> {
    async fn reconcile(&self, key: Key) -> Outcome {
        self.autoscalers.settled().await?;
        let Some(autoscaler) = self.autoscalers.get(&key) else {
            self.records.forget(&key);
            self.selectors.forget(&key);
            return Ok(None);
        };
        let Some(spec) = &autoscaler.spec else { return Ok(None) };
        let mut report =
            Report { status: autoscaler.status.clone().unwrap_or_default(), notes: Vec::new(), now: now() };
        let named = &spec.scale_target_ref;
        let (api_version, target) =
            (named.api_version.as_deref().unwrap_or("v1"), Key::new(&key.namespace, &named.name));
        match Scalable::read(self.cluster, api_version, &named.kind, target).await {
            Err(error) => report.fail(ABLE, "FailedGetScale", &error.to_string()),
            Ok(target) if report.found(target.wanted()) => {
                if let Some(resize) = self.choose((&autoscaler, spec), &target, &mut report).await {
                    self.resize(&autoscaler, &target, &resize, &mut report).await?;
                }
            }
            Ok(_) => {}
        }
        note::record(&self.events, &*autoscaler, &report.notes);
        let api = self.cluster.api::<HorizontalPodAutoscaler>();
        patch::status(&api, &autoscaler.metadata, autoscaler.status.as_ref(), &report.status).await?;
        Ok(Some(TICK))
    }

    async fn choose(
        &self,
        (autoscaler, spec): (&HorizontalPodAutoscaler, &HorizontalPodAutoscalerSpec),
        target: &Scalable,
        report: &mut Report,
    ) -> Option<Resize> {
        if let Some(resize) = plan::out_of_bounds(spec, target.wanted()) {
            return Some(resize);
        }
        let observed = target.scale.status.clone().unwrap_or_default();
        let (namespace, selector) = (Key::of(&autoscaler.metadata).namespace, observed.selector.unwrap_or_default());
        let pods =
            self.pods_of(autoscaler, &selector).inspect_err(|(reason, why)| report.fail(ACTIVE, reason, why)).ok()?;
        let reader = Reader { cluster: self.cluster, namespace: &namespace, selector: &selector };
        let subject =
            Subject { wanted: target.wanted(), existing: observed.replicas, pods: &borrowed(&pods), now: report.now };
        let mut outcomes = Vec::new();
        for metric in spec.metrics.iter().flatten() {
            outcomes.push((metric, propose(&reader, &subject, metric).await));
        }
        self.records.with(&autoscaler.metadata, |record| report.weigh(spec, subject.wanted, &outcomes, record))
    }

    /// The target's pods, or the reason and message of why they can't be told.
    fn pods_of(
        &self,
        autoscaler: &HorizontalPodAutoscaler,
        selector: &str,
    ) -> Result<Vec<Arc<Pod>>, (&'static str, String)> {
        let selector = Selector::labels(selector).map_err(|error| ("InvalidSelector", error.to_string()))?;
        if selector.is_empty() {
            return Err(("InvalidSelector", "the target's scale has no selector".into()));
        }
        let key = Key::of(&autoscaler.metadata);
        let mut pods = self.pods.in_namespace(&key.namespace);
        pods.retain(|pod| selects(&selector, pod));
        self.selectors.with(&autoscaler.metadata, |own| *own = Some(selector));
        let overlaps =
            |other: &mut Option<Selector>| other.as_ref().is_some_and(|it| pods.iter().any(|pod| selects(it, pod)));
        let mut others = self.autoscalers.in_namespace(&key.namespace).into_iter();
        match others
            .find(|it| it.metadata.name != autoscaler.metadata.name && self.selectors.with(&it.metadata, overlaps))
        {
            Some(rival) => {
                Err(("AmbiguousSelector", format!("autoscaler {} has the same pods", Key::of(&rival.metadata).name)))
            }
            None => Ok(pods),
        }
    }

    async fn resize(
        &self,
        autoscaler: &HorizontalPodAutoscaler,
        target: &Scalable,
        resize: &Resize,
        report: &mut Report,
    ) -> Result<(), Error> {
        match target.resize(resize.0).await {
            Err(error) if error.is_conflict() => return Err(error),
            Err(error) => report.resized(resize, Some(error.to_string())),
            Ok(()) => {
                self.records.with(&autoscaler.metadata, |record| record.scaled(resize.0 - target.wanted(), report.now));
                report.resized(resize, None);
            }
        }
        Ok(())
    }
}

async fn propose(reader: &Reader<'_>, subject: &Subject<'_>, metric: &MetricSpec) -> Result<Proposal, Fault> {
    if let Some(it) = &metric.resource {
        subject.by_pod(&reader.resource(&it.name, None).await?, &it.target, Some((&it.name, None)))
    } else if let Some(it) = &metric.container_resource {
        let container = Some(it.container.as_str());
        subject.by_pod(&reader.resource(&it.name, container).await?, &it.target, Some((&it.name, container)))
    } else if let Some(it) = &metric.pods {
        subject.by_pod(&reader.pods(&it.metric).await?, &it.target, None)
    } else if let Some(it) = &metric.object {
        subject.by_total(reader.object(&it.described_object, &it.metric).await?, &it.target)
    } else {
        let it = metric.external.as_ref().ok_or(Fault::NoTarget)?;
        subject.by_total(reader.external(&it.metric).await?, &it.target)
    }
}
