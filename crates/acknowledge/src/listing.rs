//! What the EndpointSlices say of one pod.
//!
//! Both judgements wait for a slice that lists the pod in its new state. That a slice merely lacks the pod proves
//! nothing: the controller may be about to add it, from an older view.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_placement::selector;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};

/// The label that gives a slice's Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// A Service that selects the pod, and its slices.
#[derive(Clone, Debug)]
pub struct Listing {
    pub service: Arc<Service>,
    pub slices: Vec<Arc<EndpointSlice>>,
}

/// The labels by which a Service gets its endpoints, if it does.
pub fn selector(service: &Service) -> Option<&BTreeMap<String, String>> {
    let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() != Some("ExternalName"))?;
    // Its slices are then the garbage collector's. Under any other finalizer, a deleted Service is still served.
    let collects = |finalizer: &String| matches!(finalizer.as_str(), "orphan" | "foregroundDeletion");
    let meta = &service.metadata;
    let is_being_collected = meta.deletion_timestamp.is_some() && meta.finalizers.iter().flatten().any(collects);
    spec.selector.as_ref().filter(|labels| !labels.is_empty() && !is_being_collected)
}

impl Listing {
    /// Whether `service` would belong in the pod's listings.
    pub fn concerns(service: &Service, pod: &Pod) -> bool {
        selector(service).is_some_and(|labels| selector::has_labels(labels, &pod.metadata))
    }

    fn endpoints(&self) -> impl Iterator<Item = (&EndpointSlice, &Endpoint)> {
        self.slices.iter().flat_map(|slice| slice.endpoints.iter().map(move |endpoint| (&**slice, endpoint)))
    }

    /// An endpoint that is moving between slices comes twice.
    fn entries_of<'l>(&'l self, pod: &'l Pod) -> impl Iterator<Item = (&'l EndpointSlice, &'l Endpoint)> {
        self.endpoints().filter(|(_, it)| it.target_ref.as_ref().is_some_and(|target| target.uid == pod.metadata.uid))
    }

    fn shows(&self, pod: &Pod, state: fn(&Endpoint) -> bool) -> bool {
        self.entries_of(pod).next().is_some() && self.entries_of(pod).all(|(_, endpoint)| state(endpoint))
    }

    /// Whether proxies go on sending to a pod that is listed as terminating: it counts as ready all the same, or they
    /// fall back to it for want of another.
    fn keeps(&self, pod: &Pod) -> bool {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        let can_stand_in = |it: &Endpoint| is_ready(it) && (!self.is_node_local() || it.node_name.as_ref() == node);
        self.entries_of(pod).any(|(_, it)| is_ready(it)) || !self.endpoints().any(|(_, it)| can_stand_in(it))
    }

    /// Whether every way into the Service leads only to endpoints on the client's own node.
    fn is_node_local(&self) -> bool {
        self.service.spec.as_ref().is_some_and(|spec| {
            spec.internal_traffic_policy.as_deref() == Some("Local")
                && spec.type_.as_deref().is_none_or(|sort| sort == "ClusterIP")
                && spec.external_ips.as_ref().is_none_or(Vec::is_empty)
        })
    }

    fn tcp_ports<'l>(&'l self, pod: &'l Pod) -> impl Iterator<Item = u16> {
        let ports = self.entries_of(pod).flat_map(|(slice, _)| slice.ports.iter().flatten());
        let tcp = ports.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"));
        tcp.filter_map(|port| port.port?.try_into().ok())
    }
}

fn is_ready(endpoint: &Endpoint) -> bool {
    endpoint.conditions.as_ref().and_then(|conditions| conditions.ready).unwrap_or(true)
}

fn is_terminating(endpoint: &Endpoint) -> bool {
    endpoint.conditions.as_ref().is_some_and(|conditions| conditions.terminating == Some(true))
}

fn revision(listings: &[Listing]) -> u64 {
    let slices = listings.iter().flat_map(|listing| &listing.slices);
    slices.filter_map(|slice| slice.metadata.resource_version.as_ref()?.parse().ok()).max().unwrap_or(0)
}

/// For a pod that has become ready: the revision from which nodes route to it, once the slices have one.
pub fn arrival(pod: &Pod, listings: &[Listing]) -> Option<u64> {
    listings.iter().all(|listing| listing.shows(pod, is_ready)).then(|| revision(listings))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Departure {
    /// No Service can do without the pod, so waiting would gain nothing.
    Indispensable,
    /// From this revision, nodes send no new connection to these TCP ports of the pod.
    Withdrawn { revision: u64, ports: BTreeSet<u16> },
}

/// For a pod that is being deleted, once the slices show that.
pub fn departure(pod: &Pod, listings: &[Listing]) -> Option<Departure> {
    if !listings.iter().all(|listing| listing.shows(pod, is_terminating)) {
        return None;
    }
    let (keeping, leaving): (Vec<_>, Vec<_>) = listings.iter().partition(|listing| listing.keeps(pod));
    if leaving.is_empty() {
        return Some(Departure::Indispensable);
    }
    let [kept, left] = [keeping, leaving].map(|all| BTreeSet::from_iter(all.iter().flat_map(|it| it.tcp_ports(pod))));
    Some(Departure::Withdrawn { revision: revision(listings), ports: &left - &kept })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// A Service with one port. Each slice is a list of pods; `+` marks one as ready, and `-` as terminating.
    fn listing(port: u16, slices: &[&str]) -> Listing {
        let slice = |(revision, pods): (u64, &&str)| {
            let endpoint = |pod: &str| {
                let conditions = json!({"ready": pod.contains('+'), "terminating": pod.contains('-')});
                json!({"addresses": [], "targetRef": {"uid": pod.trim_matches(['+', '-'])}, "conditions": conditions})
            };
            let endpoints: Vec<_> = pods.split_whitespace().map(endpoint).collect();
            let metadata = json!({"resourceVersion": revision.to_string()});
            let slice =
                json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": [{"port": port}]});
            Arc::new(from_value(slice).unwrap())
        };
        Listing { service: Arc::default(), slices: (1..).zip(slices).map(slice).collect() }
    }

    fn me() -> Pod {
        from_value(json!({"metadata": {"uid": "me"}})).unwrap()
    }

    #[test]
    fn a_pod_arrives_once_every_service_lists_it_as_ready() {
        for (listings, expected) in [
            (vec![], Some(0)),
            (vec![listing(80, &[])], None),
            (vec![listing(80, &["me other+"])], None),
            (vec![listing(80, &["me+"]), listing(81, &["other+"])], None),
            (vec![listing(80, &["me+"]), listing(81, &["other+", "me+"])], Some(2)),
        ] {
            assert_eq!(arrival(&me(), &listings), expected, "{listings:?}");
        }
    }

    #[test]
    fn the_last_endpoint_on_its_node_is_indispensable_to_a_local_service() {
        for (spec, others_node, is_indispensable) in [
            (json!({"internalTrafficPolicy": "Local"}), "there", true),
            (json!({"internalTrafficPolicy": "Local"}), "here", false),
            (json!({"internalTrafficPolicy": "Local", "type": "NodePort"}), "there", false),
            (json!({"internalTrafficPolicy": "Cluster"}), "there", false),
        ] {
            let mut listing = listing(80, &["me- other+"]);
            listing.service = Arc::new(from_value(json!({"spec": spec})).unwrap());
            Arc::make_mut(&mut listing.slices[0]).endpoints[1].node_name = Some(others_node.into());
            let me = from_value(json!({"metadata": {"uid": "me"}, "spec": {"nodeName": "here", "containers": []}}));
            let found = departure(&me.unwrap(), &[listing]).unwrap();
            assert_eq!(found == Departure::Indispensable, is_indispensable, "{spec} {others_node}");
        }
    }

    #[test]
    fn a_pod_departs_once_every_service_lists_it_as_terminating() {
        let withdrawn =
            |revision, ports: &[u16]| Some(Departure::Withdrawn { revision, ports: ports.iter().copied().collect() });
        for (listings, expected) in [
            (vec![], Some(Departure::Indispensable)),
            (vec![listing(80, &["other+"])], None),
            (vec![listing(80, &["me+ other+"])], None),
            (vec![listing(80, &["me-", "me+ other+"])], None),
            (vec![listing(80, &["me-", "other+"])], withdrawn(2, &[80])),
            (vec![listing(80, &["me- other-"])], Some(Departure::Indispensable)),
            (vec![listing(80, &["me+- other+"])], Some(Departure::Indispensable)),
            (vec![listing(80, &["me- other+"]), listing(81, &["me-"])], withdrawn(1, &[80])),
            (vec![listing(80, &["me- other+"]), listing(80, &["me-"])], withdrawn(1, &[])),
        ] {
            assert_eq!(departure(&me(), &listings), expected, "{listings:?}");
        }
    }
}
