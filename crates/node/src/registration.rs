//! Keeps the Node object true, and its Lease fresh.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use evenkeel_acknowledge::ANNOTATION;
use evenkeel_cluster::conditions::{self, Condition};
use evenkeel_cluster::{Backoff, Error, Key, acknowledgements, now, reference};
use evenkeel_kinds::openshift::router;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::context::Context;
use crate::eviction::Pressure;
use crate::host::{self, Capacity};
use crate::pod::sandbox::HANDLERS;

/// So many renewals may fail before the node counts as lost.
const RENEWALS_A_LEASE: u32 = 4;
/// A registration that lasted this long resets the back-off.
const HEALTHY: Duration = Duration::from_secs(10);
const REPORT_EVERY: Duration = Duration::from_secs(300);

pub(crate) async fn run(context: &Context, port: u16) -> Infallible {
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let Err(error) = stay_registered(context, port).await else { continue };
        failures = if started.elapsed() > HEALTHY { 0 } else { failures + 1 };
        if failures % 60 == 10 {
            tracing::warn!(%error, "cannot register the node");
        }
        sleep(Backoff::RECONNECT.delay(failures)).await;
    }
}

/// Reports the node, then renews its Lease until another report is due.
async fn stay_registered(context: &Context, port: u16) -> Result<(), Error> {
    let (mut pressures, reported) = (context.pressure.subscribe(), Instant::now());
    let pressure = pressures.borrow_and_update().clone();
    let node = report(context, port, &pressure).await?;
    context.config.registered.send_replace(true);
    let mut changes = context.node().await.subscribe();
    while reported.elapsed() < REPORT_EVERY {
        renew(context, &node).await?;
        let disowned = async {
            while changes.next().await.new.is_some_and(|node| is_ready(&node)) {}
            // Should somebody keep overwriting the status, don't fight at full speed.
            sleep_until(reported + Duration::from_secs(1)).await;
        };
        tokio::select! {
            () = sleep(context.config.lease / RENEWALS_A_LEASE) => {}
            () = disowned => break,
            _ = pressures.changed() => break,
        }
    }
    Ok(())
}

fn is_ready(node: &Node) -> bool {
    node.status.as_ref().is_some_and(|status| conditions::is_true(&status.conditions, "Ready"))
}

async fn report(context: &Context, port: u16, pressure: &Pressure) -> Result<Node, Error> {
    let (api, name) = (context.cluster.api::<Node>(), &context.config.name);
    let key = Key::global(name);
    let found: Option<Node> = api.get(&key).await?.map(|found| found.decode()).transpose()?;
    // Nobody has waited for a node that wasn't Ready, so it may still route to pods that have stopped.
    if let Some(proxy) = context.config.proxy.as_ref().filter(|_| !found.as_ref().is_some_and(is_ready)) {
        acknowledgements::catch_up(&context.cluster, proxy).await?;
    }
    let node = match found {
        Some(found) => with_facts(context, found).await?,
        None => {
            let (labels, status) = (labels(context), status(context, port, pressure, None));
            // Only in a patch does a null mean none.
            let set = BTreeMap::from_iter(annotations(context).into_iter().filter(|(_, value)| value.is_some()));
            let metadata = json!({"name": name, "labels": labels, "annotations": set});
            let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status});
            let node = api.create("", &node).await?.decode()?;
            context.events.normal(reference(&node), "NodeReady", format!("Node {name} status is now: NodeReady"));
            if is_ready(&node) {
                return Ok(node);
            }
            node
        }
    };
    let status = status(context, port, pressure, node.status.and_then(|status| status.conditions));
    let metadata = json!({"resourceVersion": node.metadata.resource_version, "annotations": annotations(context)});
    api.merge_status(&key, &json!({"metadata": metadata, "status": status})).await?.decode()
}

fn annotations(context: &Context) -> BTreeMap<&'static str, Option<String>> {
    let ports = context.config.router_ports.map(|[http, https]| format!("{http},{https}"));
    [(ANNOTATION, context.config.proxy.as_ref().map(|_| "proxy".into())), (router::PORTS, ports)].into()
}

/// The object of a node that has joined was made by the server, which knows nothing of the machine.
async fn with_facts(context: &Context, node: Node) -> Result<Node, Error> {
    let is_missing = |key: &str| node.metadata.labels.as_ref().is_none_or(|labels| !labels.contains_key(key));
    let missing: BTreeMap<_, _> = facts(context).into_iter().filter(|(key, _)| is_missing(key)).collect();
    if missing.is_empty() {
        return Ok(node);
    }
    let patch = json!({"metadata": {"labels": missing}});
    context.cluster.api::<Node>().merge(&Key::of(&node.metadata), &patch).await?.decode()
}

fn labels(context: &Context) -> BTreeMap<String, &str> {
    let roles = context.config.roles.iter().map(|role| (format!("node-role.kubernetes.io/{role}"), ""));
    facts(context).into_iter().map(|(key, value)| (key.to_owned(), value)).chain(roles).collect()
}

fn facts(context: &Context) -> [(&'static str, &str); 5] {
    // A label's value is shorter than a node's name may be.
    let hostname = context.config.name.get(..63).unwrap_or(&context.config.name).trim_end_matches(['-', '.']);
    [
        ("kubernetes.io/hostname", hostname),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", evenkeel_images::architecture()),
        ("beta.kubernetes.io/os", "linux"),
        ("beta.kubernetes.io/arch", evenkeel_images::architecture()),
    ]
}

fn status(context: &Context, port: u16, pressure: &Pressure, mut all: Option<Vec<NodeCondition>>) -> Value {
    let config = &context.config;
    let either = |kind, what: &str, [fine, bad]: [&str; 2]| match pressure.contains(kind) {
        true => NodeCondition::new(kind, true, bad, &format!("the node is short of {what}")),
        false => NodeCondition::new(kind, false, fine, &format!("the node has enough {what}")),
    };
    for condition in [
        either("MemoryPressure", "memory", ["KubeletHasSufficientMemory", "KubeletHasInsufficientMemory"]),
        either("DiskPressure", "disk space", ["KubeletHasNoDiskPressure", "KubeletHasDiskPressure"]),
        either("PIDPressure", "process IDs", ["KubeletHasSufficientPID", "KubeletHasInsufficientPID"]),
        NodeCondition::new("Ready", true, "KubeletReady", "the node is ready for pods"),
    ] {
        conditions::set(&mut all, NodeCondition { last_heartbeat_time: Some(Time(now())), ..condition }, now());
    }
    let resources = |capacity: Capacity| {
        json!({
            "cpu": capacity.cores.to_string(),
            "memory": format!("{}Ki", capacity.memory_bytes / 1024),
            "ephemeral-storage": format!("{}Ki", capacity.storage_bytes / 1024),
            "pods": config.max_pods.to_string(),
        })
    };
    json!({
        "addresses": [{"type": "InternalIP", "address": config.address}, {"type": "Hostname", "address": config.name}],
        "capacity": resources(context.capacity),
        "allocatable": resources(context.allocatable()),
        "conditions": all,
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        "features": {"supplementalGroupsPolicy": true},
        "runtimeHandlers": HANDLERS.map(|name| json!({"name": name, "features": {"recursiveReadOnlyMounts": true, "userNamespaces": false}})),
        "nodeInfo": host::system_info(config.version, &config.kubernetes_version),
    })
}

async fn renew(context: &Context, node: &Node) -> Result<(), Error> {
    let (api, name) = (context.cluster.api::<Lease>(), &context.config.name);
    let key = Key::new("kube-node-lease", name);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata.uid});
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": context.config.lease.as_secs(), "renewTime": MicroTime(Timestamp::now())},
    });
    match api.merge(&key, &lease).await {
        Err(error) if error.is_not_found() => api.create(&key.namespace, &lease).await.map(drop),
        outcome => outcome.map(drop),
    }
}
