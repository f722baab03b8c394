//! Serves an Ingress through Routes, one for each of its hosts and paths.

mod changes;
mod plan;

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_cluster::routes::Route;
use evenkeel_cluster::{Cache, Change, Cluster, Error, Key, Kind, Metadata, Queue, reference, selector};
use evenkeel_kinds::networking::CLASS_ANNOTATION;
use evenkeel_kinds::openshift::router::CONTROLLER;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use serde_json::json;

use self::changes::Changes;
use self::plan::{Plan, secret_names};
use crate::ownership::{controller, controls, is_deleting};
use crate::runner::{self, Outcome, itself, trigger};

/// Starts the host name in a status that is ours.
const CANONICAL: &str = "router-default.";
/// For one look at an Ingress, since all controllers' events share one backlog.
const MAX_EVENTS: usize = 16;

struct Caches {
    ingresses: Cache<Ingress>,
    classes: Cache<IngressClass>,
    routes: Cache<Route>,
    services: Cache<Service>,
}

pub(crate) async fn run(cluster: &Cluster) {
    let ingresses = runner::once_any::<Ingress>(cluster).await;
    let (classes, routes, services, secrets) =
        tokio::join!(cluster.cache(), cluster.cache(), cluster.cache(), cluster.metadata(Kind::of::<Secret>()));
    let (queue, caches) = (Queue::default(), Caches { ingresses, classes, routes, services });
    let (all, key) = (caches.ingresses.clone(), |ingress: std::sync::Arc<Ingress>| Key::of(&ingress.metadata));
    let (by_service, by_secret) = (all.clone(), all.clone());
    let _triggers = [
        trigger(&caches.ingresses, &queue, itself),
        trigger(&caches.classes, &queue, move |_| all.list().into_iter().map(key)),
        trigger(&caches.services, &queue, move |it| by_service.in_namespace(&it.key.namespace).into_iter().map(key)),
        trigger(&secrets, &queue, move |change: &Change<Metadata>| {
            let mut users = by_secret.in_namespace(&change.key.namespace);
            users.retain(|ingress| secret_names(ingress).any(|name| name == change.key.name));
            users.into_iter().map(key)
        }),
        trigger(&caches.routes, &queue, |change| {
            let owners = change.versions().filter_map(|it| controller(&it.metadata)).filter(|it| it.kind == "Ingress");
            Vec::from_iter(owners.map(|owner| Key::new(&change.key.namespace, &owner.name)))
        }),
    ];
    runner::work(&queue, &|key| reconcile(cluster, &caches, key).boxed()).await;
}

/// One that names no class is ours.
fn is_ours(ingress: &Ingress, classes: &Cache<IngressClass>) -> bool {
    let named = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_deref());
    let Some(name) = named.or(selector::annotation(&ingress.metadata, CLASS_ANNOTATION)) else { return true };
    let class = classes.get(&Key::global(name));
    class.is_some_and(|it| it.spec.as_ref().and_then(|spec| spec.controller.as_deref()) == Some(CONTROLLER))
}

async fn reconcile(cluster: &Cluster, caches: &Caches, key: Key) -> Outcome {
    caches.routes.settled().await?;
    let Some(ingress) = caches.ingresses.get(&key).filter(|it| !is_deleting(&it.metadata)) else { return Ok(None) };
    let mut owned = caches.routes.in_namespace(&key.namespace);
    owned.retain(|route| controls(&ingress.metadata, &route.metadata));
    let Plan { routes, mut complaints } = match is_ours(&ingress, &caches.classes) {
        true => {
            let secrets = secrets(cluster, &ingress).await?;
            plan::plan(&ingress, &|name| caches.services.get(&Key::new(&key.namespace, name)), &secrets)
        }
        false => Plan::default(),
    };
    let changes = Changes::between(&owned, routes);
    let errors = apply(cluster, &key.namespace, &changes).await;
    let (invalid, failed): (Vec<_>, Vec<_>) = errors.into_iter().partition(|error| error.code() == Some(422));
    let refusals = invalid.iter().chain(failed.iter().filter(|error| error.code() == Some(403)));
    complaints.extend(refusals.map(Error::to_string).chain(changes.refusals()));
    for complaint in complaints.into_iter().take(MAX_EVENTS) {
        cluster.recorder("ingress-to-route").warning(reference(&*ingress), "IncompleteIngressToRouteRules", complaint);
    }
    report(cluster, &ingress, &changes.hostnames()).await?;
    failed.into_iter().next().map_or(Ok(None), Err)
}

/// One Route's error holds back no other.
async fn apply(cluster: &Cluster, namespace: &str, changes: &Changes<'_>) -> Vec<Error> {
    let (api, mut errors, mut has_created) = (cluster.api::<Route>(), Vec::new(), false);
    for (key, new) in &changes.replaced {
        errors.extend(api.replace(key, "", new).await.err());
    }
    for new in &changes.created {
        let outcome = api.create(namespace, new).await;
        has_created |= outcome.is_ok();
        errors.extend(outcome.err());
    }
    for old in changes.deleted(has_created) {
        errors.extend(api.delete(&old.metadata, json!({})).await.err());
    }
    errors
}

async fn secrets(cluster: &Cluster, ingress: &Ingress) -> Result<BTreeMap<String, Secret>, Error> {
    let (namespace, mut all) = (Key::of(&ingress.metadata).namespace, BTreeMap::new());
    for name in BTreeSet::from_iter(secret_names(ingress)) {
        if let Some(found) = cluster.api::<Secret>().get(&Key::new(&namespace, name)).await? {
            all.insert(name.to_owned(), found.decode()?);
        }
    }
    Ok(all)
}

/// Leaves alone what another controller has written there, unless we serve the Ingress.
async fn report(cluster: &Cluster, ingress: &Ingress, hostnames: &BTreeSet<&str>) -> Result<(), Error> {
    let points = ingress.status.iter().flat_map(|it| &it.load_balancer).flat_map(|it| it.ingress.iter().flatten());
    let old = BTreeSet::from_iter(points.map(|it| it.hostname.as_deref().unwrap_or_default()));
    if old == *hostnames || (hostnames.is_empty() && !old.iter().any(|name| name.starts_with(CANONICAL))) {
        return Ok(());
    }
    let points = Vec::from_iter(hostnames.iter().map(|name| json!({"hostname": name})));
    let patch = json!({"status": {"loadBalancer": {"ingress": points}}});
    cluster.api::<Ingress>().merge_status(&Key::of(&ingress.metadata), &patch).await.map(drop)
}
