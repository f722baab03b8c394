//! Keeps one Service from filling every node's memory: the table needs an element for each combination of its ports,
//! addresses and endpoints, so a small object can ask for thousands of millions.

use k8s_openapi::api::core::v1::{Service, ServiceSpec};

use super::{MOST_ENDPOINTS, affinity, external_ips, ingresses};

const COMBINATIONS: usize = 250_000;
/// With session affinity, each takes two rules as well.
const STICKY_COMBINATIONS: usize = 25_000;
/// The cluster IP and the node port.
const USUAL_ADDRESSES: usize = 2;

/// How much of a Service is served.
pub(super) struct Allowance {
    /// External addresses, of load balancers or not.
    pub(super) addresses: usize,
    pub(super) endpoints: usize,
    asked_addresses: usize,
}

impl Allowance {
    /// `sources` is the number of ranges that a load balancer admits.
    pub(super) fn of(service: &Service, spec: &ServiceSpec, sources: usize) -> Self {
        let combinations = if affinity(spec).is_some() { STICKY_COMBINATIONS } else { COMBINATIONS };
        let for_each_port = combinations / spec.ports.as_ref().map_or(0, Vec::len).max(1);
        let asked_addresses = ingresses(service).count() + external_ips(spec).count();
        let addresses = asked_addresses.min(for_each_port.saturating_sub(USUAL_ADDRESSES) / (1 + sources));
        let endpoints = (for_each_port / (USUAL_ADDRESSES + addresses)).clamp(1, MOST_ENDPOINTS as usize);
        Self { addresses, endpoints, asked_addresses }
    }

    /// What is left out of a Service with this many endpoints.
    pub(super) fn shortfall(&self, endpoints: usize) -> Option<String> {
        let parts = [
            (self.asked_addresses > self.addresses).then(|| format!("{} of its external addresses", self.addresses)),
            (endpoints > self.endpoints).then(|| format!("{} of its endpoints", self.endpoints)),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        let why = "The Service has too many combinations of ports, addresses and endpoints";
        (!parts.is_empty()).then(|| format!("{why}, and uses only {}", parts.join(" and ")))
    }
}
