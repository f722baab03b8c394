//! What policies can see of a pod, and the stand-ins for what has no pod here.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use evenkeel_cluster::{Object, conditions};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::rules::Protocol;

pub(super) const DNS_PORT: u16 = 53;
const INGRESS_GROUP: [(&str, &str); 2] =
    [("policy-group.network.openshift.io/ingress", ""), ("network.openshift.io/policy-group", "ingress")];

/// Something that a policy can select.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Pod")]
pub struct Member {
    /// Only names, labels and the version.
    pub(super) metadata: ObjectMeta,
    pub(super) place: Place,
    pub(super) ports: Vec<(String, Protocol, u16)>,
    /// Of a stand-in: labels that its namespace counts as having, whether or not that exists.
    pub(super) implied: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Place {
    /// It hasn't started, or has ended.
    #[default]
    Nowhere,
    Own {
        node: String,
        address: Ipv4Addr,
    },
    HostNetwork {
        node: String,
    },
}

impl Member {
    pub(super) fn of(pod: &Pod) -> Self {
        let ObjectMeta { name, namespace, uid, labels, resource_version, .. } = &pod.metadata;
        let metadata = ObjectMeta {
            name: name.clone(),
            namespace: namespace.clone(),
            uid: uid.clone(),
            labels: labels.clone(),
            resource_version: resource_version.clone(),
            ..ObjectMeta::default()
        };
        Self { metadata, place: place(pod).unwrap_or_default(), ports: named_ports(pod), implied: BTreeMap::new() }
    }

    pub(super) fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The DNS pods of Kubernetes and of OpenShift.
    pub(super) fn for_dns() -> [Self; 2] {
        let ports = vec![("dns".into(), Protocol::Udp, DNS_PORT), ("dns-tcp".into(), Protocol::Tcp, DNS_PORT)];
        [
            Self::stand_in("kube-system", &[], &[("k8s-app", "kube-dns")]),
            Self::stand_in("openshift-dns", &[], &[("dns.operator.openshift.io/daemonset-dns", "default")]),
        ]
        .map(|member| Self { ports: ports.clone(), ..member })
    }

    /// What OpenShift calls the host network, and its routers.
    pub(super) fn for_nodes() -> [Self; 2] {
        let host = [&[("policy-group.network.openshift.io/host-network", "")][..], &INGRESS_GROUP].concat();
        let router = ("ingresscontroller.operator.openshift.io/deployment-ingresscontroller", "default");
        [
            Self::stand_in("openshift-host-network", &host, &[]),
            Self::stand_in("openshift-ingress", &INGRESS_GROUP, &[router]),
        ]
    }

    fn stand_in(namespace: &str, implied: &[(&str, &str)], labels: &[(&str, &str)]) -> Self {
        let owned =
            |pairs: &[(&str, &str)]| pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
        let metadata =
            ObjectMeta { namespace: Some(namespace.into()), labels: Some(owned(labels)), ..ObjectMeta::default() };
        let implied = owned(&[implied, &[("kubernetes.io/metadata.name", namespace)]].concat());
        Self { metadata, implied, ..Self::default() }
    }
}

fn place(pod: &Pod) -> Option<Place> {
    let spec = pod.spec.as_ref().filter(|_| !conditions::pod_is_finished(pod))?;
    let node = spec.node_name.clone()?;
    if spec.host_network == Some(true) {
        return Some(Place::HostNetwork { node });
    }
    Some(Place::Own { node, address: pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()? })
}

fn named_ports(pod: &Pod) -> Vec<(String, Protocol, u16)> {
    let containers = pod.spec.iter().flat_map(|spec| {
        let sidecars =
            spec.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
        spec.containers.iter().chain(sidecars)
    });
    let ports = containers.flat_map(|container| container.ports.iter().flatten());
    ports
        .filter_map(|port| {
            Some((port.name.clone()?, Protocol::named(port.protocol.as_deref())?, port.container_port.try_into().ok()?))
        })
        .collect()
}

impl From<Pod> for Member {
    fn from(pod: Pod) -> Self {
        Self::of(&pod)
    }
}

/// Two versions of a pod are equal if no policy can tell them apart.
impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        let (this, that) = (&self.metadata, &other.metadata);
        (&this.uid, &this.namespace, &this.labels) == (&that.uid, &that.namespace, &that.labels)
            && (&self.place, &self.ports) == (&other.place, &other.ports)
    }
}

impl Eq for Member {}

impl Object for Member {
    fn object_meta(&self) -> &ObjectMeta {
        &self.metadata
    }
}
