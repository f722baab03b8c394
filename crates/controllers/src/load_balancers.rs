//! Gives Services of type LoadBalancer the ready nodes' addresses, and each port to one Service only.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use evenkeel_cluster::routes::FOR_ROUTER;
use evenkeel_cluster::{Cache, Change, Cluster, Key, Queue, conditions, now, reference};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    LoadBalancerIngress, LoadBalancerStatus, Node, PortStatus, Service, ServicePort, ServiceStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::runner::{self, Outcome, trigger};
use crate::{Config, patch};

const READY: &str = "LoadBalancerReady";
const PORT_IN_USE: &str = "PortInUse";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// A number and a protocol.
type Port<'a> = (i32, &'a str);
type Reserved = BTreeMap<u16, &'static str>;

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let (services, nodes) = tokio::join!(cluster.cache::<Service>(), cluster.cache::<Node>());
    // All Services share one key, so no two are given a port at the same time.
    let (queue, all) = (Queue::default(), || Key::global("load balancers"));
    let matters = |service: &Service| is_ours(service) || was_ours(service) || node_ports(service).next().is_some();
    let moved =
        |change: &Change<Node>| change.old.as_deref().and_then(address) != change.new.as_deref().and_then(address);
    let _triggers = [
        trigger(&services, &queue, move |change| change.versions().any(matters).then(all)),
        trigger(&nodes, &queue, move |change| moved(change).then(all)),
    ];
    runner::work(&queue, &|_| reconcile(cluster, &services, &nodes, &config.reserved_ports).boxed()).await;
}

async fn reconcile(cluster: &Cluster, services: &Cache<Service>, nodes: &Cache<Node>, reserved: &Reserved) -> Outcome {
    services.settled().await?;
    let (services, addresses) = (services.list(), nodes.list().iter().filter_map(|node| address(node)).collect());
    let write = async |service: &Service, status: ServiceStatus| {
        patch::status(&cluster.api::<Service>(), &service.metadata, service.status.as_ref(), &status).await?;
        let before = service.status.as_ref().and_then(readiness);
        let news = readiness(&status).filter(|it| before.is_none_or(|before| before.message != it.message));
        if let Some(trouble) = news.filter(|it| it.status == "False") {
            cluster.recorder("service-controller").warning(reference(service), &trouble.reason, &trouble.message);
        }
        Ok(())
    };
    let writes = plan(&services, &addresses, reserved, now())
        .into_iter()
        .map(|(service, status)| write(service, status).boxed());
    runner::all(writes.collect()).await.map(|()| None)
}

fn address(node: &Node) -> Option<Ipv4Addr> {
    let is_excluded = node.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(EXCLUDED));
    let status =
        node.status.as_ref().filter(|status| !is_excluded && conditions::is_true(&status.conditions, "Ready"))?;
    let internal = status.addresses.iter().flatten().filter(|it| it.type_ == "InternalIP");
    internal.filter_map(|it| it.address.parse::<Ipv4Addr>().ok()).find(|it| !it.is_loopback())
}

fn is_balancer(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"))
}

/// One that names a class is another controller's.
fn is_ours(service: &Service) -> bool {
    is_balancer(service) && service.spec.as_ref().is_some_and(|spec| spec.load_balancer_class.is_none())
}

fn was_ours(service: &Service) -> bool {
    !is_balancer(service) && service.status.as_ref().and_then(readiness).is_some()
}

fn readiness(status: &ServiceStatus) -> Option<&Condition> {
    status.conditions.iter().flatten().find(|it| it.type_ == READY)
}

fn set_readiness(status: &mut ServiceStatus, mut new: Option<Condition>) {
    if let Some((new, old)) = new.as_mut().zip(readiness(status)).filter(|(new, old)| new.status == old.status) {
        new.last_transition_time = old.last_transition_time.clone();
    }
    let others = status.conditions.take().into_iter().flatten().filter(|it| it.type_ != READY);
    status.conditions = Some(Vec::from_iter(others.chain(new))).filter(|all| !all.is_empty());
}

fn ports(service: &Service) -> impl Iterator<Item = &ServicePort> {
    service.spec.iter().flat_map(|spec| spec.ports.iter().flatten())
}

/// With the one for health checks.
fn node_ports(service: &Service) -> impl Iterator<Item = Port<'_>> {
    let health_check = service.spec.as_ref().and_then(|spec| spec.health_check_node_port).map(|port| (port, "TCP"));
    ports(service).filter_map(|port| Some((port.node_port?, named(port).1))).chain(health_check)
}

fn named(port: &ServicePort) -> Port<'_> {
    (port.port, port.protocol.as_deref().unwrap_or("TCP"))
}

fn holds(service: &Service, port: Port<'_>) -> bool {
    let first = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref()?.first());
    first
        .iter()
        .flat_map(|it| it.ports.iter().flatten())
        .any(|it| it.error.is_none() && (it.port, &*it.protocol) == port)
}

/// The statuses that must change. A port stays with its holder, and a free one goes to the oldest Service that asks.
fn plan<'a>(
    services: &'a [Arc<Service>],
    addresses: &BTreeSet<Ipv4Addr>,
    reserved: &Reserved,
    now: Timestamp,
) -> Vec<(&'a Service, ServiceStatus)> {
    let services = || services.iter().map(Arc::as_ref);
    let mut owners = BTreeMap::<Port<'_>, &Service>::new();
    for service in services() {
        owners.extend(node_ports(service).map(|port| (port, service)));
    }
    let mut claims: Vec<_> =
        services().filter(|it| is_ours(it)).flat_map(|it| ports(it).map(move |port| (named(port), it))).collect();
    claims.sort_by_key(|(port, service)| (!holds(service, *port), service.metadata.creation_timestamp.clone()));
    claims.into_iter().for_each(|(port, service)| _ = owners.entry(port).or_insert(service));

    let changed = |service: &'a Service| {
        let obstacle = |(number, protocol): Port<'_>| {
            let purpose = u16::try_from(number).ok().and_then(|number| reserved.get(&number));
            // The router speaks only TCP, and takes no port from a Service that was there before it.
            let yields = protocol != "TCP" || holds(service, (number, protocol));
            let purpose = purpose.filter(|purpose| !(yields && **purpose == FOR_ROUTER));
            let owner = owners.get(&(number, protocol)).filter(|owner| !std::ptr::eq(**owner, service));
            let why = purpose
                .map(|it| format!("kept for {it}"))
                .or_else(|| Some(format!("taken by the Service {}", Key::of(&owner?.metadata))));
            Some(format!("port {number}/{protocol} is {}", why?))
        };
        let mut status = service.status.clone().unwrap_or_default();
        if is_ours(service) {
            fill(&mut status, service, addresses, &obstacle, now);
        } else {
            set_readiness(&mut status, None);
        }
        (service.status.as_ref() != Some(&status)).then_some((service, status))
    };
    services().filter(|it| is_ours(it) || was_ours(it)).filter_map(changed).collect()
}

fn fill(
    status: &mut ServiceStatus,
    service: &Service,
    addresses: &BTreeSet<Ipv4Addr>,
    obstacle: &dyn Fn(Port<'_>) -> Option<String>,
    now: Timestamp,
) {
    let asked = service.spec.as_ref().and_then(|spec| spec.load_balancer_ip.as_deref()).filter(|it| !it.is_empty());
    let addresses: Vec<_> =
        addresses.iter().map(Ipv4Addr::to_string).filter(|it| asked.is_none_or(|asked| asked == it)).collect();
    let obstacles: Vec<_> = ports(service).filter_map(|port| obstacle(named(port))).collect();
    let (reason, message) = match asked {
        _ if !obstacles.is_empty() => (PORT_IN_USE, format!("On the nodes' addresses, {}", obstacles.join(", and "))),
        _ if !addresses.is_empty() => ("OnNodes", "Served on the addresses of the ready nodes".into()),
        Some(asked) => ("NoAddress", format!("The loadBalancerIP {asked} is not the address of a ready node")),
        None => ("NoAddress", "No ready node has an address that others can reach".into()),
    };
    let port_status = |port: Port<'_>| PortStatus {
        port: port.0,
        protocol: port.1.into(),
        error: obstacle(port).map(|_| PORT_IN_USE.into()),
    };
    let statuses: Vec<_> = ports(service).map(named).map(port_status).collect();
    let is_served = !addresses.is_empty() && obstacles.len() < statuses.len();
    let ingress = |ip| LoadBalancerIngress {
        ip: Some(ip),
        ip_mode: Some("VIP".into()),
        ports: Some(statuses.clone()),
        hostname: None,
    };
    status.load_balancer =
        Some(LoadBalancerStatus { ingress: is_served.then(|| addresses.into_iter().map(ingress).collect()) });
    let condition = Condition {
        type_: READY.into(),
        status: if is_served && obstacles.is_empty() { "True" } else { "False" }.into(),
        reason: reason.into(),
        message,
        last_transition_time: Time(now),
        observed_generation: None,
    };
    set_readiness(status, Some(condition));
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, from, merged};

    fn service(name: &str, created: i64, ports: &[i32], more: Value) -> Arc<Service> {
        let ports: Vec<_> = ports.iter().map(|port| json!({"port": port, "protocol": "TCP"})).collect();
        let spec = merged(json!({"type": "LoadBalancer", "ports": ports}), more);
        Arc::new(from(
            json!({"metadata": {"namespace": "shop", "name": name, "creationTimestamp": at(created)}, "spec": spec}),
        ))
    }

    /// Writes what is planned, and sums up each status that changed.
    fn settle(services: &mut [Arc<Service>]) -> Vec<String> {
        let (addresses, reserved) =
            ([1, 2].map(|last| Ipv4Addr::new(192, 0, 2, last)).into(), [(6443, "the API")].into());
        let (before, mut lines) = (services.to_vec(), Vec::new());
        for (service, status) in plan(&before, &addresses, &reserved, at(9)) {
            let count = status.load_balancer.iter().flat_map(|it| it.ingress.iter().flatten()).count();
            let said = readiness(&status).map(|it| if it.status == "True" { "ready" } else { &it.message });
            lines.push(format!("{} {count} {}", Key::of(&service.metadata).name, said.unwrap_or("nothing")));
            Arc::make_mut(services.iter_mut().find(|it| it.metadata == service.metadata).unwrap()).status =
                Some(status);
        }
        assert_eq!(plan(services, &addresses, &reserved, at(10)).len(), 0);
        lines
    }

    #[test]
    fn each_port_has_one_owner_and_the_others_are_told() {
        let mut services = [
            service("late", 2, &[80], json!({})),
            service("early", 1, &[80], json!({})),
            service("partly", 3, &[81, 6443, 30080], json!({})),
            service("classy", 0, &[80], json!({"loadBalancerClass": "example.com/other"})),
            service("node-port", 4, &[], json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]})),
            service("udp", 5, &[], json!({"ports": [{"port": 80, "protocol": "UDP"}], "loadBalancerIP": "192.0.2.2"})),
            service("elsewhere", 6, &[82], json!({"loadBalancerIP": "192.0.2.9", "healthCheckNodePort": 31000})),
            service("nosy", 0, &[31000], json!({})),
        ];
        let expected = [
            "late 0 On the nodes' addresses, port 80/TCP is taken by the Service shop/early",
            "early 2 ready",
            "partly 2 On the nodes' addresses, port 6443/TCP is kept for the API, and port 30080/TCP is taken by the Service shop/node-port",
            "udp 1 ready",
            "elsewhere 0 The loadBalancerIP 192.0.2.9 is not the address of a ready node",
            "nosy 0 On the nodes' addresses, port 31000/TCP is taken by the Service shop/elsewhere",
        ];
        assert_eq!(settle(&mut services), expected);
    }

    #[test]
    fn the_routers_ports_stay_only_with_those_that_had_them() {
        let mut services = [service("old", 1, &[80], json!({})), service("new", 2, &[443], json!({}))];
        settle(&mut services[..1]);
        let (addresses, reserved) =
            ([Ipv4Addr::new(192, 0, 2, 1)].into(), [(80, FOR_ROUTER), (443, FOR_ROUTER)].into());
        let statuses = plan(&services, &addresses, &reserved, at(10));
        let said = Vec::from_iter(statuses.iter().map(|(_, status)| readiness(status).unwrap()));
        assert!(said.len() == 2 && said[0].status == "True" && said[1].message.contains("kept for the router"));
    }

    #[test]
    fn a_holder_keeps_its_port_until_it_lets_go() {
        let mut services = [service("old", 1, &[80], json!({})), service("young", 2, &[81], json!({}))];
        settle(&mut services);
        Arc::make_mut(&mut services[0]).spec = service("", 0, &[81], json!({})).spec.clone();
        assert_eq!(
            settle(&mut services),
            ["old 0 On the nodes' addresses, port 81/TCP is taken by the Service shop/young"]
        );
        let young = Arc::make_mut(&mut services[1]);
        (young.spec.as_mut().unwrap().type_, young.status.as_mut().unwrap().load_balancer) = (None, None);
        assert_eq!(settle(&mut services), ["old 2 ready", "young 0 nothing"]);
    }
}
