//! From a pod to its Services, and from those to their EndpointSlices, at a cost that others don't raise.

use std::sync::Arc;

use evenkeel_acknowledge::{Listing, SERVICE_NAME};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;

use crate::{Cache, Cluster, Index, Key, selector};

/// Cheap to clone.
#[derive(Clone)]
pub struct Listings {
    pub services: Cache<Service>,
    pub slices: Cache<EndpointSlice>,
    by_label: Arc<Index<Service>>,
    by_service: Arc<Index<EndpointSlice>>,
}

impl Listings {
    /// Waits for as long as the API is away.
    pub async fn open(cluster: &Cluster) -> Self {
        let (services, slices) = tokio::join!(cluster.cache::<Service>(), cluster.cache::<EndpointSlice>());
        // A pod that a Service selects has every one of its labels, so any one of them will do.
        let by_label = Index::new(&services, |service| {
            service.spec.as_ref()?.selector.as_ref()?.first_key_value().map(|(key, value)| format!("{key}={value}"))
        });
        let by_service = Index::new(&slices, |slice| selector::label(&slice.metadata, SERVICE_NAME).map(Into::into));
        Self { services, slices, by_label: by_label.into(), by_service: by_service.into() }
    }

    /// The Services that take their endpoints from `pod`, among others.
    pub fn selecting(&self, pod: &Pod) -> Vec<Arc<Service>> {
        let (namespace, labels) = (pod.metadata.namespace.as_deref().unwrap_or_default(), pod.metadata.labels.iter());
        let candidates =
            labels.flatten().flat_map(|(key, value)| self.by_label.get(namespace, &format!("{key}={value}")));
        candidates.filter(|service| Listing::concerns(service, pod)).collect()
    }

    pub fn slices_of(&self, service: &Key) -> Vec<Arc<EndpointSlice>> {
        self.by_service.get(&service.namespace, &service.name)
    }

    /// Waits until `judge` finds what it looks for in the pod's listings. The caller bounds the wait.
    pub async fn until<T>(&self, pod: &Pod, judge: fn(&Pod, &[Listing]) -> Option<T>) -> T {
        loop {
            let (services, slices) = (self.services.revision(), self.slices.revision());
            let list = |service: Arc<Service>| Listing { slices: self.slices_of(&Key::of(&service.metadata)), service };
            if let Some(found) = judge(pod, &Vec::from_iter(self.selecting(pod).into_iter().map(list))) {
                return found;
            }
            tokio::select! {
                () = self.services.passed(services) => {}
                () = self.slices.passed(slices) => {}
            }
        }
    }
}
