//! Each Service joined with its EndpointSlices, kept current from the caches.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use evenkeel_cluster::{Cache, Change, Changes, Cluster, Key};
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// A Service and its slices. Either may arrive, or go, before the other.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub(crate) service: Option<Arc<Service>>,
    pub(crate) slices: BTreeMap<String, Arc<EndpointSlice>>,
}

/// One endpoint of a Service.
pub(crate) struct Backend<'a> {
    pub(crate) address: Ipv4Addr,
    pub(crate) endpoint: &'a Endpoint,
    slice: &'a EndpointSlice,
}

impl Listing {
    pub(crate) fn spec(&self) -> Option<&ServiceSpec> {
        self.service.as_ref()?.spec.as_ref()
    }

    pub(crate) fn cluster_ip(&self) -> Option<Ipv4Addr> {
        let spec = self.spec()?;
        spec.cluster_ip.iter().chain(spec.cluster_ips.iter().flatten()).find_map(|address| address.parse().ok())
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = &ServicePort> {
        self.spec().into_iter().flat_map(|spec| spec.ports.iter().flatten())
    }

    /// An endpoint that is moving between slices may come twice.
    pub(crate) fn backends(&self) -> impl Iterator<Item = Backend<'_>> {
        self.slices.values().filter(|slice| slice.address_type == "IPv4").flat_map(|slice| {
            slice.endpoints.iter().filter_map(move |endpoint| {
                Some(Backend { address: endpoint.addresses.first()?.parse().ok()?, endpoint, slice })
            })
        })
    }
}

impl Backend<'_> {
    pub(crate) fn is_ready(&self) -> bool {
        self.endpoint.conditions.as_ref().and_then(|conditions| conditions.ready).unwrap_or(true)
    }

    pub(crate) fn is_on(&self, node: &str) -> bool {
        self.endpoint.node_name.as_deref() == Some(node)
    }

    /// Terminating, but still passing its readiness probe.
    pub(crate) fn is_draining(&self) -> bool {
        self.endpoint.conditions.as_ref().is_some_and(|it| it.terminating == Some(true) && it.serving != Some(false))
    }

    /// Its own port for one of the Service's. They are matched by name.
    pub(crate) fn port(&self, wanted: &ServicePort) -> Option<u16> {
        let name = wanted.name.as_deref().unwrap_or_default();
        let found = self.slice.ports.iter().flatten().find(|port| {
            port.name.as_deref().unwrap_or_default() == name
                && port.protocol.as_deref().unwrap_or("TCP") == protocol(wanted)
        });
        found?.port?.try_into().ok()
    }
}

pub(crate) fn protocol(port: &ServicePort) -> &str {
    port.protocol.as_deref().unwrap_or("TCP")
}

/// Listings that changed, as they are now. One that is gone is empty.
pub(crate) type Updates = Vec<(Key, Listing)>;

/// Follows the cluster's Services and EndpointSlices.
pub(crate) struct Directory {
    services: Changes<Service>,
    slices: Changes<EndpointSlice>,
    cache: Cache<EndpointSlice>,
    /// The updates given so far hold every change to a slice up to this revision.
    pub(crate) revision: u64,
    join: Join,
}

impl Directory {
    /// Waits until both kinds are wholly known, and gives every listing.
    pub(crate) async fn open(cluster: &Cluster) -> (Self, Updates) {
        let (services, slices) = tokio::join!(cluster.cache::<Service>(), cluster.cache::<EndpointSlice>());
        let mut directory = Self {
            services: services.subscribe().watched("Services"),
            slices: slices.subscribe().watched("EndpointSlices"),
            cache: slices,
            revision: 0,
            join: Join::default(),
        };
        let all = directory.drain();
        (directory, all)
    }

    /// Waits for a change, and gives it with all others that are waiting. Gives none if only the revision has moved.
    pub(crate) async fn changed(&mut self) -> Updates {
        tokio::select! {
            change = self.services.next() => self.join.service(change),
            change = self.slices.next() => self.join.slice(change),
            () = self.cache.passed(self.revision) => {}
        }
        self.drain()
    }

    /// Every listing, as last given.
    pub(crate) fn all(&self) -> Updates {
        self.join.listings.iter().map(|(key, listing)| (key.clone(), listing.clone())).collect()
    }

    fn drain(&mut self) -> Updates {
        self.revision = self.cache.revision();
        // `batch` takes what is waiting in one step, so a stream of changes can't keep this from returning.
        self.services.batch().now_or_never().into_iter().flatten().for_each(|change| self.join.service(change));
        self.slices.batch().now_or_never().into_iter().flatten().for_each(|change| self.join.slice(change));
        self.join.take()
    }
}

#[derive(Default)]
struct Join {
    listings: BTreeMap<Key, Listing>,
    touched: BTreeSet<Key>,
}

impl Join {
    fn service(&mut self, change: Change<Service>) {
        self.touch(change.key).service = change.new;
    }

    fn slice(&mut self, Change { key, old, new }: Change<EndpointSlice>) {
        let owner =
            |slice: &EndpointSlice| Some(Key::new(&key.namespace, slice.metadata.labels.as_ref()?.get(SERVICE_LABEL)?));
        if let Some(owner) = old.as_deref().and_then(owner) {
            self.touch(owner).slices.remove(&key.name);
        }
        if let Some((owner, slice)) = new.as_deref().and_then(owner).zip(new) {
            self.touch(owner).slices.insert(key.name, slice);
        }
    }

    fn touch(&mut self, key: Key) -> &mut Listing {
        self.touched.insert(key.clone());
        self.listings.entry(key).or_default()
    }

    fn take(&mut self) -> Updates {
        let touched = std::mem::take(&mut self.touched);
        let current = |key: Key| {
            let listing = self.listings.get(&key).cloned().unwrap_or_default();
            if listing.service.is_none() && listing.slices.is_empty() {
                self.listings.remove(&key);
            }
            (key, listing)
        };
        touched.into_iter().map(current).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relabelled_slice_moves_and_a_deleted_one_leaves_nothing() {
        let slice = |owner: &str| {
            let mut slice = EndpointSlice::default();
            slice.metadata.labels = Some([(SERVICE_LABEL.into(), owner.into())].into());
            Arc::new(slice)
        };
        let mut join = Join::default();
        let steps = [
            (None, Some("a"), vec![("a", 1)]),
            (Some("a"), Some("b"), vec![("a", 0), ("b", 1)]),
            (Some("b"), None, vec![("b", 0)]),
        ];
        for (old, new, expected) in steps {
            join.slice(Change { key: Key::new("shop", "slice"), old: old.map(slice), new: new.map(slice) });
            let updates = join.take();
            assert_eq!(Vec::from_iter(updates.iter().map(|(key, it)| (&*key.name, it.slices.len()))), expected);
        }
        assert!(join.listings.is_empty());
    }
}
