//! The pods behind a Service.

use std::collections::BTreeMap;
use std::net::IpAddr;

use evenkeel_cluster::conditions::{pod_is_finished, pod_is_ready};
use evenkeel_cluster::{reference, selector};
use k8s_openapi::api::core::v1::{ObjectReference, Pod, PodSpec, Service, ServicePort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::ownership::is_deleting;

const HEADLESS: &str = "service.kubernetes.io/headless";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Port {
    pub(super) name: String,
    pub(super) number: i32,
    pub(super) protocol: String,
    pub(super) app_protocol: Option<String>,
}

impl Port {
    pub(super) fn new(name: &Option<String>, number: i32, protocol: &Option<String>, app: &Option<String>) -> Self {
        let protocol = protocol.clone().unwrap_or_else(|| "TCP".into());
        Self { name: name.clone().unwrap_or_default(), number, protocol, app_protocol: app.clone() }
    }
}

pub(super) struct Backend {
    pub(super) target: ObjectReference,
    pub(super) addresses: Vec<IpAddr>,
    /// Those of the Service's ports that the pod has, sorted.
    pub(super) ports: Vec<Port>,
    pub(super) node: Option<String>,
    pub(super) hostname: Option<String>,
    /// Should get new connections.
    pub(super) ready: bool,
    /// Passes its readiness probe, even if terminating.
    pub(super) serving: bool,
    pub(super) terminating: bool,
}

impl Backend {
    pub(super) fn of(service: &Service, pod: &Pod) -> Option<Self> {
        if !selects(service, pod) || pod_is_finished(pod) {
            return None;
        }
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
        let addresses = status.pod_ips.iter().flatten().map(|address| &address.ip).chain(&status.pod_ip);
        let mut ports: Vec<_> = service_ports(service).iter().filter_map(|port| resolve(port, spec)).collect();
        ports.sort();
        let (serving, terminating) = (pod_is_ready(pod), is_deleting(&pod.metadata));
        Some(Self {
            // With no version, so that an unrelated change to the pod rewrites nothing.
            target: ObjectReference { api_version: None, resource_version: None, ..reference(pod) },
            addresses: addresses.filter_map(|address| address.parse().ok()).collect(),
            ports,
            node: spec.node_name.clone(),
            hostname: spec.hostname.clone().filter(|_| spec.subdomain == service.metadata.name),
            ready: service.spec.as_ref()?.publish_not_ready_addresses == Some(true) || (serving && !terminating),
            serving,
            terminating,
        })
    }

    pub(super) fn address(&self, wanted: &str) -> Option<String> {
        self.addresses.iter().find(|address| family(address) == wanted).map(ToString::to_string)
    }
}

fn resolve(port: &ServicePort, pod: &PodSpec) -> Option<Port> {
    let mut resolved = Port::new(&port.name, port.port, &port.protocol, &port.app_protocol);
    match &port.target_port {
        None | Some(IntOrString::Int(0)) => {}
        Some(IntOrString::Int(number)) => resolved.number = *number,
        Some(IntOrString::String(name)) => {
            let sidecars =
                pod.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
            let mut offered = pod.containers.iter().chain(sidecars).flat_map(|it| it.ports.iter().flatten());
            let found = offered.find(|it| {
                it.name.as_ref() == Some(name) && it.protocol.as_deref().unwrap_or("TCP") == resolved.protocol
            });
            resolved.number = found?.container_port;
        }
    }
    Some(resolved)
}

pub(super) fn family(address: &IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

/// The Service's address families, the primary first.
pub(super) fn families(service: &Service) -> Vec<&str> {
    let listed = service.spec.as_ref().and_then(|spec| spec.ip_families.as_ref()).filter(|list| !list.is_empty());
    listed.map_or_else(|| vec!["IPv4"], |list| list.iter().map(String::as_str).collect())
}

pub(super) fn service_ports(service: &Service) -> &[ServicePort] {
    service.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default()
}

pub(super) fn has_endpoints(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() != Some("ExternalName"))
}

pub(super) fn selector(service: &Service) -> Option<&BTreeMap<String, String>> {
    service.spec.as_ref()?.selector.as_ref().filter(|labels| !labels.is_empty())
}

pub(super) fn selects(service: &Service, pod: &Pod) -> bool {
    selector(service).is_some_and(|labels| selector::has_labels(labels, &pod.metadata))
}

/// The labels that a Service passes on to its slices and Endpoints.
pub(super) fn labels(service: &Service) -> BTreeMap<String, String> {
    let mut labels = service.metadata.labels.clone().unwrap_or_default();
    labels.remove(HEADLESS);
    if service.spec.as_ref().is_some_and(|spec| spec.cluster_ip.as_deref() == Some("None")) {
        labels.insert(HEADLESS.into(), String::new());
    }
    labels
}
