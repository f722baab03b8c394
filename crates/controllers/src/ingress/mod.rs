//! Serves an Ingress through Routes, one for each of its hosts and paths.

mod plan;

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_cluster::routes::{Route, Spec};
use evenkeel_cluster::{Cache, Change, Cluster, Error, Key, Kind, Metadata, Queue, reference, selector};
use evenkeel_kinds::networking::CLASS_ANNOTATION;
use evenkeel_kinds::openshift::router::CONTROLLER;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use serde::Deserialize;
use serde_json::{Value, json};

use self::plan::{Plan, place, secret_names};
use crate::ownership::{controller, controls, is_deleting};
use crate::runner::{self, Outcome, itself, trigger};

/// Starts the host name in a status that is ours.
const CANONICAL: &str = "router-default.";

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
    let Plan { routes: mut wanted, mut complaints } = match is_ours(&ingress, &caches.classes) {
        true => {
            let secrets = secrets(cluster, &ingress).await?;
            plan::plan(&ingress, &|name| caches.services.get(&Key::new(&key.namespace, name)), &secrets)
        }
        false => Plan::default(),
    };
    let (api, mut hostnames, mut surplus) = (cluster.api::<Route>(), BTreeSet::new(), Vec::new());
    let mut outcomes = Vec::new();
    for old in &owned {
        let Some(new) = wanted.remove(&place(old)) else {
            surplus.push(old);
            continue;
        };
        if let Some(replacement) = replacement(old, new) {
            outcomes.push(api.replace(&Key::of(&old.metadata), "", &replacement).await);
        }
        let refusal = old.verdict().filter(|it| it.status == "False");
        complaints.extend(refusal.map(|it| format!("{} is not admitted: {}", old.spec.host, it.message)));
        let admitted = old.status.ingress.first().filter(|_| old.admitted_host().is_some());
        hostnames.extend(admitted.map(|it| it.router_canonical_hostname.as_str()));
    }
    for new in wanted.values() {
        outcomes.push(api.create(&key.namespace, new).await);
    }
    // Last, so that the namespace never lets go of a host that it still wants.
    for old in surplus {
        api.delete(&old.metadata, json!({})).await?;
    }
    let (invalid, failed): (Vec<_>, Vec<_>) =
        outcomes.into_iter().filter_map(Result::err).partition(|error| error.code() == Some(422));
    for complaint in complaints.into_iter().chain(invalid.iter().map(Error::to_string)) {
        cluster.recorder("ingress-to-route").warning(reference(&*ingress), "IncompleteIngressToRouteRules", complaint);
    }
    report(cluster, &ingress, &hostnames).await?;
    failed.into_iter().next().map_or(Ok(None), Err)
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

fn replacement(old: &Route, mut new: Value) -> Option<Value> {
    let mut metadata = json!(old.metadata);
    let mut is_same = Spec::deserialize(&new["spec"]).is_ok_and(|spec| spec == old.spec);
    for field in ["labels", "annotations"] {
        is_same &= metadata[field] == new["metadata"][field];
        metadata[field] = new["metadata"][field].take();
    }
    new["metadata"] = metadata;
    (!is_same).then_some(new)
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
