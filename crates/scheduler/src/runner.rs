//! Feeds the ledger from the caches, and has its decisions written.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cluster, Kind, Pace};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::StorageClass;

use crate::ledger::{Ledger, has_claims};
use crate::writer::Writer;

const RETRY_AFTER: Duration = Duration::from_secs(1);
const WRITES_AT_ONCE: usize = 32;

/// Schedules pods until dropped.
pub async fn run(cluster: Cluster) {
    let (mut nodes, mut pods, mut namespaces, mut claims, mut volumes, mut classes, mut budgets) = tokio::join!(
        cluster.cache::<Node>().map(|it| it.subscribe()),
        cluster.cache::<Pod>().map(|it| it.subscribe().watched("pods")),
        cluster.metadata(Kind::of::<Namespace>()).map(|it| it.subscribe()),
        cluster.cache::<PersistentVolumeClaim>().map(|it| it.subscribe()),
        cluster.cache::<PersistentVolume>().map(|it| it.subscribe()),
        cluster.cache::<StorageClass>().map(|it| it.subscribe()),
        cluster.cache::<PodDisruptionBudget>().map(|it| it.subscribe()),
    );
    let (writer, mut ledger, mut writes) = (Writer::new(&cluster), Ledger::default(), FuturesUnordered::new());
    // Apart from the writes, so that pods which keep being refused hold none of their places. Each keeps its seat
    // meanwhile: if its binding was stored after all, the watch will show it.
    let mut retries = FuturesUnordered::new();
    let later = |pod: Arc<Pod>| tokio::time::sleep(RETRY_AFTER).map(|()| pod);
    let mut pace = Pace::default();
    loop {
        pace.step().await;
        // Every change that is known is taken in before the next decision.
        tokio::select! {
            biased;
            Some(outcome) = writes.next() => retries.extend(Result::err(outcome).map(later)),
            Some(pod) = retries.next() => ledger.reconsider(&pod),
            change = nodes.next() => ledger.set_node(change),
            change = namespaces.next() => ledger.set_namespace(change),
            change = classes.next() => ledger.set(|world| &mut world.classes, change, has_claims),
            change = volumes.next() => ledger.set(|world| &mut world.volumes, change, has_claims),
            change = claims.next() => ledger.set(|world| &mut world.claims, change, has_claims),
            change = budgets.next() => ledger.set(|world| &mut world.budgets, change, |_| false),
            change = pods.next() => ledger.set_pod(&change.key, change.new),
            () = std::future::ready(()), if writes.len() < WRITES_AT_ONCE && ledger.has_waiting() => {
                writes.extend(ledger.decide().map(|(pod, decision)| writer.write(pod, decision)));
            }
        }
    }
}
