//! The downward API: what a pod may learn about itself. Pure.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{Container, Pod, ResourceFieldSelector};

use super::PodExt;
use crate::container::resources::{amount, effective_limit, request};
use crate::fault::Fault;
use crate::host::Capacity;

pub(crate) struct Downward<'a> {
    pub(crate) pod: &'a Pod,
    pub(crate) host_address: Ipv4Addr,
    pub(crate) pod_address: Option<Ipv4Addr>,
    pub(crate) capacity: Capacity,
}

impl Downward<'_> {
    pub(crate) fn field(&self, path: &str) -> Result<String, Fault> {
        let (pod, meta) = (self.pod, &self.pod.metadata);
        let (path, key) = path
            .strip_suffix("']")
            .and_then(|rest| rest.split_once("['"))
            .map_or((path, None), |(path, key)| (path, Some(key)));
        let from = |map: &Option<BTreeMap<String, String>>| match key {
            Some(key) => map.as_ref().and_then(|map| map.get(key)).cloned().unwrap_or_default(),
            None => {
                let lines = map.iter().flatten().map(|(key, value)| format!("{key}={}", serde_json::json!(value)));
                lines.collect::<Vec<_>>().join("\n")
            }
        };
        Ok(match path {
            "metadata.name" => pod.name().into(),
            "metadata.namespace" => pod.namespace().into(),
            "metadata.uid" => pod.uid().into(),
            "metadata.labels" => from(&meta.labels),
            "metadata.annotations" => from(&meta.annotations),
            "spec.nodeName" => pod.spec().node_name.clone().unwrap_or_default(),
            "spec.serviceAccountName" => pod.spec().service_account_name.clone().unwrap_or_default(),
            "status.hostIP" | "status.hostIPs" => self.host_address.to_string(),
            "status.podIP" | "status.podIPs" => self.pod_address.map(|ip| ip.to_string()).unwrap_or_default(),
            _ => return Err(Fault::invalid("the field path", path)),
        })
    }

    /// A request or limit, rounded up to the divisor. A container without a limit may use the whole node.
    pub(crate) fn resource(&self, selector: &ResourceFieldSelector, own: Option<&Container>) -> Result<String, Fault> {
        let name = selector.container_name.as_deref().unwrap_or_default();
        let container = if name.is_empty() { own } else { self.pod.containers().find(|one| one.name == name) };
        let container = container.ok_or_else(|| Fault::invalid("the container name", name))?;
        let (value, resource) = match selector.resource.split_once('.') {
            Some(("requests", resource)) => (request(container, resource).unwrap_or(0), resource),
            Some(("limits", resource)) => {
                let whole_node = match resource {
                    "cpu" => self.capacity.cores * 1000,
                    "memory" => self.capacity.memory_bytes,
                    "ephemeral-storage" => self.capacity.storage_bytes,
                    _ => 0,
                };
                (effective_limit(self.pod, container, resource).unwrap_or(whole_node), resource)
            }
            _ => return Err(Fault::invalid("the resource", &selector.resource)),
        };
        let divisor = selector.divisor.as_ref().and_then(|divisor| amount(resource, divisor));
        let divisor = divisor.unwrap_or(if resource == "cpu" { 1000 } else { 1 });
        Ok(value.unsigned_abs().div_ceil(divisor.unsigned_abs()).to_string())
    }
}
