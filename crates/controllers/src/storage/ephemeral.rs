//! Makes the claims of pods' ephemeral volumes. They belong to their pod, and so go with it.

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_cluster::{Cache, Cluster, Key, Kind, Queue, reference};
use evenkeel_placement::volumes;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::json;

use crate::ownership::{controlled_by, controller, is_deleting};
use crate::runner::{self, Outcome, trigger};

pub(crate) async fn run(cluster: &Cluster) {
    let (pods, claims) = tokio::join!(cluster.cache::<Pod>(), cluster.cache::<PersistentVolumeClaim>());
    let queue = Queue::default();
    let _triggers = [
        trigger(&pods, &queue, |change| {
            let has_some = change.new.as_ref().is_some_and(|pod| volumes::claims(pod).any(|claim| claim.is_ephemeral));
            has_some.then(|| change.key.clone())
        }),
        // A pod that was made again waits for the claim of the one before it to go.
        trigger(&claims, &queue, |change| {
            let gone = change.old.as_ref().filter(|_| change.new.is_none())?;
            controller(&gone.metadata).map(|owner| Key::new(&change.key.namespace, &owner.name))
        }),
    ];
    runner::work(&queue, &|key| reconcile(cluster, &pods, &claims, key).boxed()).await;
}

async fn reconcile(cluster: &Cluster, pods: &Cache<Pod>, claims: &Cache<PersistentVolumeClaim>, key: Key) -> Outcome {
    claims.settled().await?;
    let Some(pod) = pods.get(&key).filter(|pod| !is_deleting(&pod.metadata) && !pod_is_finished(pod)) else {
        return Ok(None);
    };
    for volume in pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()) {
        let template = volume.ephemeral.as_ref().and_then(|source| source.volume_claim_template.as_ref());
        let Some((template, used)) = template.zip(volumes::claim_of(&pod, volume)) else { continue };
        if claims.get(&Key::new(&key.namespace, &used.name)).is_some() {
            continue;
        }
        let mut metadata = template.metadata.clone().unwrap_or_default();
        metadata.name = Some(used.name);
        metadata.owner_references = Some(vec![controlled_by(&Kind::of::<Pod>(), &pod.metadata)]);
        let claim =
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": template.spec});
        cluster.api::<PersistentVolumeClaim>().create(&key.namespace, &claim).await.inspect_err(|cause| {
            let message = format!("ephemeral volume {}: {cause}", volume.name);
            cluster.recorder("ephemeral_volume").warning(reference(&*pod), "FailedBinding", message);
        })?;
    }
    Ok(None)
}
