//! Carries a pod's latest status to the API, apart from its worker, which must go on while the API is away.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Api, Backoff, Error, Key, conditions};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::status::owned;

/// Most pods are running sooner than this, and then cost one write instead of three.
const PENDING_WITHHELD: Duration = Duration::from_millis(300);

#[derive(Clone, PartialEq)]
pub(crate) struct Report {
    pub(crate) status: PodStatus,
    /// The pod was deleted and nothing of it runs: once the status is stored, the object may go.
    pub(crate) released: bool,
}

fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

pub(super) async fn run(api: Api, mut pods: watch::Receiver<Arc<Pod>>, mut reports: watch::Receiver<Report>) {
    let _ = timeout(PENDING_WITHHELD, async {
        let _ = reports.wait_for(|report| report.status.phase.as_deref() != Some("Pending")).await;
    })
    .await;
    let mut stored = Stored::default();
    let mut failures = 0;
    loop {
        let (pod, report) = (pods.borrow_and_update().clone(), reports.borrow_and_update().clone());
        if let Err(error) = stored.update(&api, &pod, report).await {
            if !error.is_transient() && !error.is_not_found() {
                tracing::warn!(pod = %Key::of(&pod.metadata), %error, "the pod's status was refused");
            }
            sleep(if error.is_transient() { Backoff::RECONNECT.delay(failures) } else { Duration::from_secs(2) }).await;
            failures += 1;
            continue;
        }
        failures = 0;
        // The worker answers every change of the pod with a report, so `pods` needs no watching of its own.
        if reports.changed().await.is_err() {
            return;
        }
    }
}

/// What the API holds, as far as we know.
#[derive(Default)]
pub(crate) struct Stored {
    version: u64,
    status: Option<PodStatus>,
    released: bool,
}

impl Stored {
    pub(crate) async fn update(&mut self, api: &Api, pod: &Pod, report: Report) -> Result<(), Error> {
        // The cache lags behind our own writes. Only a later version can show that somebody else changed the status.
        if version(&pod.metadata) > self.version || self.status.is_none() {
            (self.version, self.status) = (version(&pod.metadata), Some(owned(pod.status.as_ref())));
        }
        if self.status.as_ref() != Some(&report.status) {
            let reply =
                api.patch_status(&Key::of(&pod.metadata), &patch(pod, self.status.as_ref(), &report.status)?).await?;
            (self.version, self.status) = (version(&reply.metadata()?), Some(report.status));
        }
        if report.released && !self.released {
            api.delete(&pod.metadata, json!({"gracePeriodSeconds": 0})).await?;
            self.released = true;
        }
        Ok(())
    }
}

/// A strategic merge patch that leaves other writers' conditions alone, and fails on a later pod of the same name.
fn patch(pod: &Pod, stored: Option<&PodStatus>, status: &PodStatus) -> Result<Value, Error> {
    let before = stored.iter().flat_map(|stored| stored.conditions.iter().flatten());
    let dropped =
        before.filter(|old| status.conditions.is_some() && conditions::find(&status.conditions, &old.type_).is_none());
    let dropped: Vec<Value> = dropped.map(|old| json!({"type": old.type_, "$patch": "delete"})).collect();
    let mut status = serde_json::to_value(status)?;
    // Indexing adds a missing field as null, which clears it.
    for field in ["message", "podIP", "podIPs"] {
        let _ = &mut status[field];
    }
    for condition in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        for field in ["reason", "message"] {
            let _ = &mut condition[field];
        }
    }
    if let Some(all) = status.get_mut("conditions").and_then(Value::as_array_mut) {
        all.extend(dropped);
    }
    // These lists merge by address, which would keep the old one beside a new one.
    let old = pod.status.as_ref();
    for (list, old) in
        [("podIPs", old.and_then(|s| s.pod_ip.as_ref())), ("hostIPs", old.and_then(|s| s.host_ip.as_ref()))]
    {
        if let Some(addresses) = status.get_mut(list).and_then(Value::as_array_mut).filter(|_| old.is_some()) {
            addresses.push(json!({"$patch": "replace"}));
        }
    }
    Ok(json!({"metadata": {"uid": pod.metadata.uid}, "status": status}))
}
