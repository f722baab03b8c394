//! Cluster IPs and node ports. The stored Services are the only record of what is taken, so none can leak.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_store::Write;
use serde_json::{Value, json};

use super::Turn;

use crate::call::Call;
use crate::failure::Failure;
use crate::server::Server;
use crate::stored;

/// What one Service holds.
pub(crate) struct Allocated {
    address: Option<Ipv4Addr>,
    ports: Vec<u32>,
}

impl Allocated {
    pub(crate) fn of(service: &Value) -> Self {
        let spec = &service["spec"];
        let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
        Self { address: spec["clusterIP"].text().parse().ok(), ports: ports.filter_map(as_port).collect() }
    }
}

fn as_port(value: &Value) -> Option<u32> {
    u32::try_from(value.as_u64()?).ok()
}

/// Gives a valid Service what it lacks, and checks what it asks for. The turn must be held until it is stored.
pub(super) async fn allocate<'c>(call: &'c Call, service: &mut Value) -> Result<Option<Turn<'c>>, Failure> {
    let (guard, config) = (Turn::take(&call.server, &call.server.allocating, "allocation").await, &call.server.config);
    let range = config.service_range;
    let mut addresses =
        Pool::new(range.network().to_bits().saturating_add(1)..=range.broadcast().to_bits().saturating_sub(1));
    let mut ports = Pool::new(u32::from(*config.node_ports.start())..=u32::from(*config.node_ports.end()));
    addresses.taken.extend(config.reserved_addresses.iter().map(|address| address.to_bits()));
    let name = service["metadata"]["name"].text().to_owned();
    let own_key = stored::key(&call.namespace, &name);
    if own_key != "default/kubernetes" {
        addresses.reserve(*addresses.range.start());
    }
    for other in call.server.summaries("services", "") {
        let Some(allocated) = &other.allocated else { continue };
        let side = if *other.entry.key == own_key { Pool::keep } else { Pool::reserve };
        allocated.address.iter().for_each(|address| side(&mut addresses, address.to_bits()));
        allocated.ports.iter().for_each(|port| side(&mut ports, *port));
    }
    let spec = &mut service["spec"];
    let outcome =
        allocate_address(spec, &mut addresses, &range.to_string()).and_then(|()| allocate_ports(spec, &mut ports));
    call.refuse(&call.resource, &name, outcome.err().into_iter().collect())?;
    Ok(Some(guard))
}

/// A Service's Endpoints go with it, even those that a user made.
pub(crate) async fn delete_endpoints(server: &Server, key: &str) {
    let Some(entry) = server.store.get("endpoints", key) else { return };
    let (collection, key, value) = ("endpoints".into(), entry.key.clone(), entry.value.clone());
    if let Err(cause) =
        server.store.write(Write { collection, key, expected: Some(entry.revision), value, delete: true }).await
    {
        tracing::debug!("the Endpoints {} outlive their Service: {cause}", entry.key);
    }
}

fn allocate_address(spec: &mut Value, pool: &mut Pool, range: &str) -> Result<(), Fault> {
    if spec["type"] == "ExternalName" || spec["clusterIP"] == "None" {
        return Ok(());
    }
    // An IPv6 address is outside any range that there is.
    let asked = spec["clusterIP"].as_str().map(|text| text.parse().map_or(0, Ipv4Addr::to_bits));
    let address = pool.take(asked).map(Ipv4Addr::from_bits).map_err(|why| {
        Fault::new(
            "spec.clusterIPs",
            Problem::Invalid(spec["clusterIP"].clone()),
            format!("{why}; the range is {range}"),
        )
    })?;
    spec.set("clusterIP", address.to_string());
    spec.set("clusterIPs", json!([address.to_string()]));
    Ok(())
}

fn allocate_ports(spec: &mut Value, pool: &mut Pool) -> Result<(), Fault> {
    let balanced = spec["type"] == "LoadBalancer";
    let automatic = spec["type"] == "NodePort" || (balanced && spec["allocateLoadBalancerNodePorts"] == true);
    let range = format!("the range of node ports is {}-{}", pool.range.start(), pool.range.end());
    let mut take = |asked: Option<u32>, field: String| {
        pool.take(asked).map_err(|why| Fault::new(field, Problem::Invalid(asked.into()), format!("{why}; {range}")))
    };
    // Ports that differ only in protocol share a node port. Those asked for are taken first, so none is given away.
    let (mut asked_for, mut by_port) = (HashSet::new(), HashMap::new());
    for (index, port) in spec["ports"].items().iter().enumerate() {
        let Some(asked) = as_port(&port["nodePort"]) else { continue };
        if asked_for.insert(asked) {
            take(Some(asked), format!("spec.ports[{index}].nodePort"))?;
        }
        by_port.insert(port["port"].int(), asked);
    }
    if balanced && spec["externalTrafficPolicy"] == "Local" {
        spec.set(
            "healthCheckNodePort",
            take(as_port(&spec["healthCheckNodePort"]), "spec.healthCheckNodePort".into())?,
        );
    }
    let ports = spec.get_mut("ports").into_iter().flat_map(Json::items_mut);
    for (index, port) in ports.enumerate().filter(|(_, port)| automatic && port["nodePort"].is_null()) {
        let shared = by_port.get(&port["port"].int()).copied();
        let node_port = shared.map_or_else(|| take(None, format!("spec.ports[{index}].nodePort")), Ok)?;
        by_port.insert(port["port"].int(), node_port);
        port.set("nodePort", node_port);
    }
    Ok(())
}

struct Pool {
    range: RangeInclusive<u32>,
    taken: HashSet<u32>,
    /// What the Service already has. It may keep that even if the range has changed since.
    own: HashSet<u32>,
}

impl Pool {
    fn new(range: RangeInclusive<u32>) -> Self {
        Self { range, taken: HashSet::new(), own: HashSet::new() }
    }

    fn reserve(&mut self, number: u32) {
        self.taken.insert(number);
    }

    fn keep(&mut self, number: u32) {
        self.own.insert(number);
    }

    fn take(&mut self, asked: Option<u32>) -> Result<u32, &'static str> {
        let number = match asked {
            Some(number) if !self.range.contains(&number) && !self.own.contains(&number) => {
                return Err("is out of range");
            }
            Some(number) => number,
            None => self.any_free().ok_or("none is free")?,
        };
        if self.taken.insert(number) { Ok(number) } else { Err("is already allocated") }
    }

    /// A random one, so that what was just released isn't reused at once. The lowest sixteenth is given out last,
    /// which leaves it to those who choose their own.
    fn any_free(&self) -> Option<u32> {
        let (first, last) = (*self.range.start(), *self.range.end());
        let upper = first + last.checked_sub(first)? / 16;
        let start = fastrand::u32(upper..=last);
        (start..=last).chain(upper..start).chain(first..upper).find(|number| !self.taken.contains(number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_gives_out_each_number_once() {
        let mut pool = Pool::new(10..=49);
        assert_eq!((pool.take(Some(9)), pool.take(Some(20))), (Err("is out of range"), Ok(20)));
        assert_eq!(pool.take(Some(20)), Err("is already allocated"));
        let rest: Vec<u32> = std::iter::from_fn(|| pool.take(None).ok()).collect();
        assert_eq!((rest.len(), &rest[37..]), (39, &[10, 11][..]));
    }

    #[test]
    fn ports_that_differ_in_protocol_share_a_node_port() {
        let ports = json!([{"port": 53}, {"port": 80, "nodePort": 2}, {"port": 53, "protocol": "UDP"}]);
        let mut spec = json!({"type": "NodePort", "ports": ports});
        allocate_ports(&mut spec, &mut Pool::new(1..=2)).unwrap();
        assert_eq!(Allocated::of(&json!({"spec": spec})).ports, [1, 2, 1]);
    }
}
