//! What pods take from a node. Amounts of `cpu` are in thousandths, and all others in whole units.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;

use evenkeel_schema::Quantity;
use k8s_openapi::api::core::v1::{Container, Node, Pod, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;

type Amounts = BTreeMap<String, i64>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// `None` for every address.
    pub address: Option<IpAddr>,
    pub protocol: String,
    pub port: i32,
}

impl HostPort {
    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && self.address.zip(other.address).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// The most that one pod needs at any point in its life.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub requests: Amounts,
    pub host_ports: Vec<HostPort>,
}

impl Demand {
    pub fn of(pod: &PodSpec) -> Self {
        // Init containers run one at a time, each beside the sidecars that started before it.
        let mut running = Amounts::new();
        let mut peak = Amounts::new();
        for container in pod.init_containers.iter().flatten() {
            let mut during = running.clone();
            combine(&mut during, requested(&container.resources), i64::saturating_add);
            if is_sidecar(container) {
                running.clone_from(&during);
            }
            combine(&mut peak, during, i64::max);
        }
        for container in &pod.containers {
            combine(&mut running, requested(&container.resources), i64::saturating_add);
        }
        combine(&mut peak, running, i64::max);
        peak.extend(requested(&pod.resources));
        combine(&mut peak, amounts(pod.overhead.as_ref()), i64::saturating_add);
        Self { requests: peak, host_ports: host_ports(pod) }
    }

    /// As [`Self::of`], but a container that is being resized counts with the larger of its old and new requests.
    /// A resize that the node has found infeasible counts for nothing.
    pub fn held_by(pod: &Pod) -> Self {
        let Some(mut spec) = pod.spec.as_ref().map(Cow::Borrowed) else { return Self::default() };
        let statuses =
            pod.status.iter().flat_map(|it| [&it.container_statuses, &it.init_container_statuses]).flatten().flatten();
        let mut conditions = pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
        if conditions.any(|it| it.type_ == "PodResizePending" && it.reason.as_deref() == Some("Infeasible")) {
            let PodSpec { containers, init_containers, .. } = spec.to_mut();
            let reported = |it: &&mut Container| statuses.clone().any(|status| status.name == it.name);
            containers
                .iter_mut()
                .chain(init_containers.iter_mut().flatten())
                .filter(reported)
                .for_each(|it| it.resources = None);
        }
        for status in statuses {
            let in_force = status.resources.iter().flat_map(|it| &it.requests).chain(&status.allocated_resources);
            for (resource, held) in in_force.flatten() {
                let is_short = |it: &Container| {
                    it.name == status.name && requested(&it.resources).get(resource).copied() < amount(resource, held)
                };
                if spec.containers.iter().chain(spec.init_containers.iter().flatten()).any(is_short) {
                    let PodSpec { containers, init_containers, .. } = spec.to_mut();
                    for container in
                        containers.iter_mut().chain(init_containers.iter_mut().flatten()).filter(|it| is_short(it))
                    {
                        let requests = container.resources.get_or_insert_default().requests.get_or_insert_default();
                        requests.insert(resource.clone(), held.clone());
                    }
                }
            }
        }
        Self::of(&spec)
    }
}

/// The sum of the demands on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pods: i64,
    /// Wide enough that a sum never saturates, so removing a demand undoes adding it.
    requests: BTreeMap<String, i128>,
    host_ports: Vec<HostPort>,
}

impl Load {
    pub fn add(&mut self, demand: &Demand) {
        self.shift(demand, 1);
        self.host_ports.extend_from_slice(&demand.host_ports);
    }

    pub fn remove(&mut self, demand: &Demand) {
        self.shift(demand, -1);
        for port in &demand.host_ports {
            if let Some(index) = self.host_ports.iter().position(|held| held == port) {
                self.host_ports.remove(index);
            }
        }
    }

    pub fn pods(&self) -> i64 {
        self.pods
    }

    pub fn requested(&self, resource: &str) -> i64 {
        self.requests.get(resource).map_or(0, |&sum| i64::try_from(sum).unwrap_or(i64::MAX))
    }

    pub fn host_ports(&self) -> &[HostPort] {
        &self.host_ports
    }

    fn shift(&mut self, demand: &Demand, sign: i64) {
        self.pods += sign;
        for (resource, &amount) in &demand.requests {
            *self.requests.entry(resource.clone()).or_default() += i128::from(sign) * i128::from(amount);
        }
        self.requests.retain(|_, sum| *sum != 0);
    }
}

/// How much of `resource` the node offers to pods.
pub fn allocatable(node: &Node, resource: &str) -> i64 {
    let offered = node.status.as_ref().and_then(|status| status.allocatable.as_ref()?.get(resource));
    offered.and_then(|text| amount(resource, text)).unwrap_or(0)
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

fn host_ports(pod: &PodSpec) -> Vec<HostPort> {
    let sidecars = pod.init_containers.iter().flatten().filter(|container| is_sidecar(container));
    let ports = sidecars.chain(&pod.containers).flat_map(|container| container.ports.iter().flatten());
    ports
        .filter_map(|port| {
            let address = port.host_ip.as_ref().and_then(|address| address.parse::<IpAddr>().ok());
            Some(HostPort {
                port: port.host_port.filter(|&port| port > 0)?,
                address: address.filter(|address| !address.is_unspecified()),
                protocol: port.protocol.clone().unwrap_or_else(|| "TCP".into()),
            })
        })
        .collect()
}

fn requested(resources: &Option<ResourceRequirements>) -> Amounts {
    amounts(resources.as_ref().and_then(|resources| resources.requests.as_ref()))
}

/// A request that can't be read fits nowhere.
fn amounts(list: Option<&BTreeMap<String, Text>>) -> Amounts {
    list.into_iter().flatten().map(|(name, text)| (name.clone(), amount(name, text).unwrap_or(i64::MAX))).collect()
}

fn amount(resource: &str, text: &Text) -> Option<i64> {
    let quantity = Quantity::parse(&text.0).ok()?;
    Some(if resource == "cpu" { quantity.milli() } else { quantity.whole() }.max(0))
}

fn combine(total: &mut Amounts, other: Amounts, operation: fn(i64, i64) -> i64) {
    for (resource, amount) in other {
        let sum = total.entry(resource).or_default();
        *sum = operation(*sum, amount);
    }
}
