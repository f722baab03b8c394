//! Packs endpoints into EndpointSlices. An endpoint stays in its slice, so one pod's change is one write.

use std::collections::BTreeMap;

use evenkeel_acknowledge::SERVICE_NAME;
use evenkeel_cluster::{Key, Kind, selector};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Write;
use super::backends::{self, Backend, Port};
use crate::ownership::{controlled_by, is_deleting, owners};

const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const FROM_PODS: &str = "endpointslice-controller.k8s.io";
pub(super) const FROM_ENDPOINTS: &str = "endpointslicemirroring-controller.k8s.io";
const CAPACITY: usize = 100;

/// What the endpoints of one slice share: address family and ports.
type Shape = (String, Vec<Port>);
/// Tells one endpoint from another: its address, and the uid of its pod, since pods on a host's network share one.
type Identity = (Vec<String>, Option<String>);

/// What a Service's slices should hold between them.
pub(super) struct Wanted {
    metadata: ObjectMeta,
    groups: BTreeMap<Shape, BTreeMap<Identity, Endpoint>>,
}

impl Wanted {
    pub(super) fn new(kind: &Kind, owner: &ObjectMeta, manager: &str, mut labels: BTreeMap<String, String>) -> Self {
        let Key { namespace, name } = Key::of(owner);
        labels.extend([(SERVICE_NAME.into(), name.clone()), (MANAGED_BY.into(), manager.into())]);
        let metadata = ObjectMeta {
            namespace: Some(namespace),
            generate_name: Some(format!("{name}-")),
            labels: Some(labels),
            owner_references: Some(vec![controlled_by(kind, owner)]),
            ..ObjectMeta::default()
        };
        Self { metadata, groups: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, family: &str, ports: &[Port], endpoint: Endpoint) {
        self.groups.entry((family.into(), ports.into())).or_default().entry(identity(&endpoint)).or_insert(endpoint);
    }
}

pub(super) fn of_service(service: &Service, backends: &[Backend], zone_of: &dyn Fn(&str) -> Option<String>) -> Wanted {
    let mut wanted = Wanted::new(&Kind::of::<Service>(), &service.metadata, FROM_PODS, backends::labels(service));
    for family in backends::families(service) {
        for backend in backends {
            let Some(address) = backend.address(family) else { continue };
            let Backend { ready, serving, terminating, .. } = *backend;
            let endpoint = Endpoint {
                addresses: vec![address],
                conditions: Some(EndpointConditions {
                    ready: Some(ready),
                    serving: Some(serving),
                    terminating: Some(terminating),
                }),
                hostname: backend.hostname.clone(),
                node_name: backend.node.clone(),
                target_ref: Some(backend.target.clone()),
                zone: backend.node.as_deref().and_then(zone_of),
                ..Endpoint::default()
            };
            wanted.add(family, &backend.ports, endpoint);
        }
        // An empty slice tells readers that there are no endpoints, rather than that none are known yet.
        if !wanted.groups.keys().any(|(other, _)| other == family) {
            wanted.groups.insert((family.into(), Vec::new()), BTreeMap::new());
        }
    }
    wanted
}

/// The writes that turn a Service's `existing` slices into what is `wanted`. Other managers' slices are left alone.
pub(super) fn plan(wanted: Option<Wanted>, existing: &[&EndpointSlice]) -> Vec<Write<EndpointSlice>> {
    let ours = |slice: &&EndpointSlice| {
        matches!(selector::label(&slice.metadata, MANAGED_BY), Some(FROM_PODS | FROM_ENDPOINTS))
            && !is_deleting(&slice.metadata)
    };
    let mut spare: Vec<_> = existing.iter().copied().filter(ours).collect();
    let mut writes = Vec::new();
    if let Some(Wanted { metadata, groups }) = wanted {
        let fits = |slice: &EndpointSlice, family: &str| {
            slice.address_type == family && owners(&slice.metadata) == owners(&metadata)
        };
        let mut packed = Vec::new();
        for (shape, endpoints) in groups {
            let homes: Vec<_> =
                spare.extract_if(.., |slice| fits(slice, &shape.0) && ports(slice) == shape.1).collect();
            let bins = pack(&homes, endpoints);
            spare.extend(homes.into_iter().filter(|home| !bins.iter().any(|bin| bin.home == Some(home))));
            packed.extend(bins.into_iter().map(|bin| (shape.clone(), bin)));
        }
        for (shape, mut bin) in packed {
            bin.home = bin.home.or_else(|| spare.extract_if(.., |slice| fits(slice, &shape.0)).next());
            writes.extend(bin.write(shape, &metadata));
        }
    }
    writes.extend(spare.into_iter().map(|slice| Write::Delete(slice.metadata.clone().into())));
    writes
}

/// The contents of one slice, and the stored slice that is to hold them.
#[derive(Default)]
struct Bin<'a> {
    home: Option<&'a EndpointSlice>,
    endpoints: Vec<Endpoint>,
}

/// At least one bin, and no empty one beside another.
fn pack<'a>(homes: &[&'a EndpointSlice], mut endpoints: BTreeMap<Identity, Endpoint>) -> Vec<Bin<'a>> {
    let mut bins = Vec::new();
    for &home in homes {
        let staying: Vec<_> = home.endpoints.iter().filter_map(|old| endpoints.remove(&identity(old))).collect();
        bins.extend((!staying.is_empty()).then_some(Bin { home: Some(home), endpoints: staying }));
    }
    for endpoint in endpoints.into_values() {
        match bins.iter_mut().find(|bin| bin.endpoints.len() < CAPACITY) {
            Some(bin) => bin.endpoints.push(endpoint),
            None => bins.push(Bin { home: None, endpoints: vec![endpoint] }),
        }
    }
    if bins.is_empty() {
        bins.push(Bin::default());
    }
    bins
}

impl Bin<'_> {
    fn write(self, (address_type, wanted_ports): Shape, template: &ObjectMeta) -> Option<Write<EndpointSlice>> {
        let same = |home: &EndpointSlice| {
            home.endpoints == self.endpoints && ports(home) == wanted_ports && home.metadata.labels == template.labels
        };
        if self.home.is_some_and(same) {
            return None;
        }
        let port = |Port { name, number, protocol, app_protocol }| EndpointPort {
            name: Some(name),
            port: Some(number),
            protocol: Some(protocol),
            app_protocol,
        };
        let slice = EndpointSlice {
            metadata: ObjectMeta {
                labels: template.labels.clone(),
                ..self.home.map_or(template, |home| &home.metadata).clone()
            },
            address_type,
            ports: Some(wanted_ports.into_iter().map(port).collect()),
            endpoints: self.endpoints,
        };
        Some(if self.home.is_some() { Write::Replace(slice) } else { Write::Create(slice) })
    }
}

fn identity(endpoint: &Endpoint) -> Identity {
    (endpoint.addresses.clone(), endpoint.target_ref.as_ref().and_then(|target| target.uid.clone()))
}

fn ports(slice: &EndpointSlice) -> Vec<Port> {
    let ports = slice.ports.iter().flatten();
    let mut ports: Vec<_> =
        ports.map(|it| Port::new(&it.name, it.port.unwrap_or(0), &it.protocol, &it.app_protocol)).collect();
    ports.sort();
    ports
}
