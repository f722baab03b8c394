//! The Service that leads from pods to the routers of the ready nodes. DNS gives its address for the Routes' domain.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_acknowledge::SERVICE_NAME;
use evenkeel_cluster::routes::{self, DOMAINS};
use evenkeel_cluster::{Cache, Change, Cluster, Key, Kind, Listings, Queue, conditions, selector};
use evenkeel_kinds::check::names;
use evenkeel_kinds::openshift::router;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{Value, json};

use super::{Ingress, domains};
use crate::ownership::controlled_by;
use crate::runner::{self, Outcome, trigger};

pub(super) async fn run(cluster: &Cluster, settings: &Cache<Ingress>) {
    let (listings, nodes) = tokio::join!(Listings::open(cluster), cluster.cache::<Node>());
    let (queue, here) = (Queue::default(), |key: &Key| (key.namespace == router::NAMESPACE).then(routes::service));
    let moved = |change: &Change<Node>| change.old.as_deref().and_then(place) != change.new.as_deref().and_then(place);
    let _triggers = [
        trigger(settings, &queue, |_| Some(routes::service())),
        trigger(&nodes, &queue, move |change| moved(change).then(routes::service)),
        trigger(&listings.services, &queue, move |change| here(&change.key)),
        trigger(&listings.slices, &queue, move |change| here(&change.key)),
    ];
    runner::work(&queue, &|key| reconcile(cluster, &listings, nodes.list(), domains(settings), key).boxed()).await;
}

/// The ports and the address of a ready node's router.
fn place(node: &Node) -> Option<([u16; 2], &str)> {
    let is_labelled = selector::label(&node.metadata, router::LABEL).is_some();
    let ports = router::ports(is_labelled, |key| selector::annotation(&node.metadata, key))?;
    let status = node.status.as_ref().filter(|status| conditions::is_true(&status.conditions, "Ready"))?;
    let mut addresses = status.addresses.iter().flatten().filter(|it| it.type_ == "InternalIP");
    Some((ports, &addresses.find(|it| names::routable_ip(&it.address).is_ok())?.address))
}

async fn reconcile(
    cluster: &Cluster,
    listings: &Listings,
    nodes: Vec<Arc<Node>>,
    domains: Vec<String>,
    key: Key,
) -> Outcome {
    tokio::try_join!(listings.services.settled(), listings.slices.settled())?;
    let (domains, api) = (domains.join(","), cluster.api::<Service>());
    let metadata = json!({"name": key.name, "annotations": {DOMAINS: domains}});
    let Some(service) = listings.services.get(&key) else {
        let service = json!({"metadata": metadata, "spec": {"ports": ports([80, 443])}});
        return api.create(&key.namespace, &service).await.map(|_| None);
    };
    if selector::annotation(&service.metadata, DOMAINS) != Some(&domains) {
        api.merge(&key, &json!({"metadata": metadata})).await?;
    }
    let (api, mut wanted) = (cluster.api::<EndpointSlice>(), slices(&service, &nodes));
    for old in listings.slices_of(&key) {
        match old.metadata.name.as_ref().and_then(|name| wanted.remove(name)) {
            Some(new) if new["endpoints"] == json!(old.endpoints) && new["ports"] == json!(old.ports) => {}
            Some(new) => drop(api.merge(&Key::of(&old.metadata), &new).await?),
            None => api.delete(&old.metadata, json!({})).await?,
        }
    }
    for new in wanted.values() {
        api.create(&key.namespace, new).await?;
    }
    Ok(None)
}

fn ports([http, https]: [u16; 2]) -> Value {
    json!([{"name": "http", "port": http, "protocol": "TCP"}, {"name": "https", "port": https, "protocol": "TCP"}])
}

/// By name. Nodes with the same ports share one.
fn slices(service: &Service, nodes: &[Arc<Node>]) -> BTreeMap<String, Value> {
    let mut endpoints = BTreeMap::<_, Vec<_>>::new();
    for (ports, address) in nodes.iter().filter_map(|node| place(node)) {
        endpoints.entry(ports).or_default().push(json!({"addresses": [address], "conditions": {"ready": true}}));
    }
    let (key, owner) = (Key::of(&service.metadata), controlled_by(&Kind::of::<Service>(), &service.metadata));
    let slice = |(own, endpoints): ([u16; 2], Vec<Value>)| {
        let name = format!("{}-{}-{}", key.name, own[0], own[1]);
        let labels = json!({SERVICE_NAME: key.name, "endpointslice.kubernetes.io/managed-by": "router.evenkeel.io"});
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": [owner]});
        (name, json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": ports(own)}))
    };
    endpoints.into_iter().map(slice).collect()
}
