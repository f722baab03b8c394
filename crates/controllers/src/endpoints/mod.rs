//! Publishes each Service's backends, as EndpointSlices and as Endpoints.

mod backends;
mod legacy;
mod mirror;
pub(crate) mod outages;
mod slices;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use evenkeel_acknowledge::SERVICE_NAME;
use evenkeel_cluster::{Api, Cache, Change, Cluster, Error, Index, Key, Listings, Queue, selector};
use futures::FutureExt;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{Endpoints, Node, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::json;

use self::backends::Backend;
use crate::Config;
use crate::garbage::is_being_collected;
use crate::runner::{self, Outcome, itself, trigger};

const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Debug)]
enum Write<K> {
    Create(K),
    Replace(K),
    Delete(Box<ObjectMeta>),
}

struct Controller<'a> {
    listings: &'a Listings,
    pods: Cache<Pod>,
    by_label: Index<Pod>,
    nodes: Cache<Node>,
    endpoints: Cache<Endpoints>,
    slice_api: Api,
    endpoints_api: Api,
    pod_range: Ipv4Net,
}

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let (listings, pods, nodes, endpoints) =
        tokio::join!(config.arrivals.listings(cluster), cluster.cache(), cluster.cache(), cluster.cache());
    let (slice_api, endpoints_api) = (cluster.api::<EndpointSlice>(), cluster.api::<Endpoints>());
    let by_label = Index::under_each(&pods, |pod: &Pod| pod.metadata.labels.iter().flatten().map(as_term).collect());
    let this = Controller {
        listings,
        pods,
        by_label,
        nodes,
        endpoints,
        slice_api,
        endpoints_api,
        pod_range: config.pod_range,
    };
    let queue = Queue::default();
    let (for_pods, for_nodes) = (listings.clone(), listings.services.clone());
    let _triggers = [
        trigger(&listings.services, &queue, itself),
        trigger(&this.endpoints, &queue, itself),
        trigger(&listings.slices, &queue, services_of_slice),
        trigger(&this.pods, &queue, move |change| services_of_pod(change, &for_pods)),
        trigger(&this.nodes, &queue, move |change| services_of_node(change, &for_nodes)),
    ];
    runner::work(&queue, &|key| this.reconcile(key).boxed()).await;
}

fn as_term((key, value): (&String, &String)) -> String {
    format!("{key}={value}")
}

fn services_of_slice(change: &Change<EndpointSlice>) -> Vec<Key> {
    let names = change.versions().filter_map(|slice| selector::label(&slice.metadata, SERVICE_NAME));
    names.map(|name| Key::new(&change.key.namespace, name)).collect()
}

fn services_of_pod(change: &Change<Pod>, listings: &Listings) -> Vec<Key> {
    let mut services: Vec<_> = change.versions().flat_map(|pod| listings.selecting(pod)).collect();
    if change.old.as_deref().and_then(mirror::address_of) != change.new.as_deref().and_then(mirror::address_of) {
        let neighbours = listings.services.in_namespace(&change.key.namespace).into_iter();
        services.extend(neighbours.filter(|service| backends::selector(service).is_none()));
    }
    services.iter().map(|service| Key::of(&service.metadata)).collect()
}

fn services_of_node(change: &Change<Node>, services: &Cache<Service>) -> Vec<Key> {
    let moved = change.old.as_deref().and_then(zone) != change.new.as_deref().and_then(zone);
    if moved { services.list().iter().map(|service| Key::of(&service.metadata)).collect() } else { Vec::new() }
}

fn zone(node: &Node) -> Option<String> {
    selector::label(&node.metadata, ZONE).map(Into::into)
}

impl Controller<'_> {
    async fn reconcile(&self, key: Key) -> Outcome {
        self.listings.slices.settled().await?;
        self.endpoints.settled().await?;
        let service = self.listings.services.get(&key);
        // What such a Service leaves is for the garbage collector to remove or to orphan. One that another finalizer
        // holds is still served, so its endpoints must stay true.
        if service.as_ref().is_some_and(|service| is_being_collected(&service.metadata)) {
            return Ok(None);
        }
        let service = service.as_deref().filter(|service| backends::has_endpoints(service));
        let stored = self.endpoints.get(&key);
        let pods = match service.map(|service| backends::selector(service)?.first_key_value()) {
            Some(Some(label)) => self.by_label.get(&key.namespace, &as_term(label)),
            Some(None) => self.pods.in_namespace(&key.namespace),
            None => Vec::new(),
        };
        let zone_of = |name: &str| zone(self.nodes.get(&Key::global(name))?.as_ref());
        let (wanted, legacy) = match service {
            Some(service) if backends::selector(service).is_some() => {
                let backends: Vec<_> = pods.iter().filter_map(|pod| Backend::of(service, pod)).collect();
                (
                    Some(slices::of_service(service, &backends, &zone_of)),
                    legacy::plan(service, &backends, stored.as_deref()),
                )
            }
            Some(_) => (stored.as_deref().and_then(|it| mirror::of_endpoints(it, &pods, self.pod_range)), None),
            None => (None, stored.as_deref().and_then(legacy::withdraw)),
        };
        let existing = self.listings.slices_of(&key);
        let writes = slices::plan(wanted, &existing.iter().map(Arc::as_ref).collect::<Vec<_>>());
        let (slices, legacy) = tokio::join!(
            apply(&self.slice_api, &key, writes),
            apply(&self.endpoints_api, &key, Vec::from_iter(legacy))
        );
        slices.and(legacy).map(|()| None)
    }
}

async fn apply<K: Serialize + evenkeel_cluster::Typed>(
    api: &Api,
    key: &Key,
    writes: Vec<Write<K>>,
) -> Result<(), Error> {
    for write in writes {
        match write {
            Write::Create(object) => drop(api.create(&key.namespace, &json!(object)).await?),
            Write::Replace(object) => drop(api.replace(&Key::of(object.metadata()), "", &json!(object)).await?),
            Write::Delete(meta) => api.delete(&meta, json!({})).await?,
        }
    }
    Ok(())
}
