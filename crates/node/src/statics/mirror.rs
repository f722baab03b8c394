//! Keeps a mirror pod in the API for each static pod, and no others.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use evenkeel_cluster::{Backoff, Error, Key};
use evenkeel_kinds::core::pod::mirror::MIRROR;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use serde_json::json;
use tokio::sync::watch;

use super::mirrored;
use crate::context::Context;
use crate::pod::PodExt;
use crate::pod::publish::{Report, Stored};

/// `oc delete` waits until it sees the name unused, and would wait for ever if the mirror were back at once.
const ABSENCE: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff { first: Duration::from_millis(200), limit: Duration::from_secs(10) };

pub(super) async fn run(context: &Context) -> Infallible {
    let (cache, mut statics) = (context.pods().await, context.statics.0.subscribe());
    let (touched, mut mirrors) = watch::channel(());
    let _observer = cache.on_change(move |change| {
        if change.versions().any(|pod| mirrored(pod).is_some()) {
            touched.send_replace(());
        }
    });
    let (mut stored, mut failures) = (HashMap::new(), 0);
    loop {
        let (all, mut failure) = (statics.borrow_and_update().clone(), None);
        let is_true = |key: &Key, mirror: &Pod| {
            mirror.metadata.deletion_timestamp.is_none()
                && all.get(key).is_some_and(|(pod, _)| mirrored(mirror) == Some(pod.uid()))
        };
        for stale in cache.list().iter().filter(|pod| mirrored(pod).is_some() && !is_true(&Key::of(&pod.metadata), pod))
        {
            let deleted = context.cluster.api::<Pod>().delete(&stale.metadata, json!({"gracePeriodSeconds": 0})).await;
            if deleted.is_ok() && stale.metadata.deletion_timestamp.is_some() {
                tokio::time::sleep(ABSENCE).await;
            }
            failure = deleted.err().or(failure);
        }
        stored.retain(|uid: &String, _| all.keys().any(|key| cache.get(key).is_some_and(|mirror| mirror.uid() == uid)));
        for (key, (pod, status)) in &all {
            let outcome = match (cache.get(key), status) {
                (Some(mirror), Some(status)) if is_true(key, &mirror) => {
                    publish(context, stored.entry(mirror.uid().to_owned()).or_default(), &mirror, status).await
                }
                (Some(mirror), _) if mirrored(&mirror).is_some() => Ok(()),
                _ => create(context, pod).await,
            };
            failure = outcome.err().or(failure);
        }
        failures = if failure.is_some() { failures + 1 } else { 0 };
        if let Some(error) = failure.filter(|error| failures % 60 == 5 && !error.is_transient()) {
            tracing::warn!(%error, "a static pod runs, but the API does not show it as it is");
        }
        tokio::select! {
            _ = statics.changed() => {}
            _ = mirrors.changed() => {}
            () = tokio::time::sleep(RETRY.delay(failures)), if failures > 0 => {}
        }
    }
}

async fn publish(context: &Context, stored: &mut Stored, mirror: &Pod, status: &PodStatus) -> Result<(), Error> {
    stored.update(&context.cluster.api::<Pod>(), mirror, Report { status: status.clone(), released: false }).await
}

async fn create(context: &Context, pod: &Pod) -> Result<(), Error> {
    let name = &context.config.name;
    let uid = context.node().await.get(&Key::global(name)).and_then(|node| node.metadata.uid.clone());
    let mut mirror = serde_json::to_value(pod)?;
    mirror["metadata"]["annotations"][MIRROR] = mirror["metadata"]["uid"].take();
    mirror["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": true}]);
    context.cluster.api::<Pod>().create(pod.namespace(), &mirror).await.map(drop)
}
