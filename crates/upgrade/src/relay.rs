//! Between the API and a machine's supervisor, which so needs no connection of its own until there is an upgrade.

use std::convert::Infallible;
use std::time::Duration;

use evenkeel_cluster::{Backoff, Cluster, Key, selector};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::state::{KEY, MAP, Order, REPORT, State};

/// In case an order was lost on its way.
const REPEAT_EVERY: Duration = Duration::from_secs(2);

/// `reports` has the supervisor's latest, or null. Any new one is answered with the order, since it may come from a new supervisor.
pub async fn run(cluster: Cluster, node: String, reports: watch::Receiver<Value>, tell: impl Fn(Order)) -> Infallible {
    tokio::select! {
        never = bring_orders(&cluster, &node, reports.clone(), tell) => never,
        never = publish(&cluster, &node, reports) => never,
    }
}

async fn bring_orders(
    cluster: &Cluster,
    node: &str,
    mut reports: watch::Receiver<Value>,
    tell: impl Fn(Order),
) -> Infallible {
    let maps = cluster.cache_where::<ConfigMap>(&format!("metadata.namespace={},metadata.name={}", MAP.0, MAP.1)).await;
    let mut changes = maps.subscribe();
    loop {
        let state = maps
            .get(&Key::new(MAP.0, MAP.1))
            .and_then(|map| serde_json::from_str::<State>(map.data.as_ref()?.get(KEY)?).ok());
        state.iter().for_each(|state| tell(state.order(node)));
        tokio::select! {
            _ = changes.batch() => {}
            Ok(()) = reports.changed() => {}
            () = sleep(REPEAT_EVERY), if state.is_some_and(|it| it.attempt.is_some()) => {}
        }
    }
}

async fn publish(cluster: &Cluster, node: &str, mut reports: watch::Receiver<Value>) -> Infallible {
    let (nodes, key, mut failures) =
        (cluster.cache_where::<Node>(&format!("metadata.name={node}")).await, Key::global(node), 0);
    let mut changes = nodes.subscribe();
    loop {
        let report = Some(reports.borrow_and_update().clone()).filter(|it| !it.is_null()).map(|it| it.to_string());
        let is_due = |report: &String| {
            nodes.get(&key).is_some_and(|it| selector::annotation(&it.metadata, REPORT) != Some(report))
        };
        if let Some(report) = report.filter(is_due) {
            let patch = json!({"metadata": {"annotations": {REPORT: report}}});
            if let Err(error) = cluster.api::<Node>().merge(&key, &patch).await {
                tracing::debug!("cannot report this machine's release: {error}");
                let _ = timeout(Backoff::RETRY.delay(failures).min(REPEAT_EVERY), reports.changed()).await;
                failures = failures.saturating_add(1);
                continue;
            }
        }
        failures = 0;
        tokio::select! {
            _ = changes.batch() => {}
            Ok(()) = reports.changed() => {}
        }
    }
}
