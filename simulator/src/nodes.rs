//! Simulated nodes, and Deployments that fill them.
//!
//! Each joins with a token, and then does with its own certificate what a real node does for its pods: it watches them and
//! itself, renews its lease, reports its health, gets a token for each pod and says that it is ready. It runs no container,
//! and has no Service proxy.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evenkeel_pki::NodeSet;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until};

use crate::client::{Client, Events};
use crate::{MAPS, config_map, figures, timed};

const PODS_A_NODE: usize = 30;
const REPLICAS: usize = 100;
const DEPLOYMENTS_A_PROJECT: usize = 30;
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const REPORT_EVERY: Duration = Duration::from_secs(5);
const PROBE_EVERY: Duration = Duration::from_millis(20);
/// ConfigMaps, which are written in turn.
const PROBED: u32 = 200;

pub(crate) async fn run(admin: &Client, count: usize, token: &str) -> Result<Value> {
    let (failures, mut failed) = mpsc::channel(1);
    let (began, mut writes) = (Instant::now(), Vec::new());
    let load = async {
        let joins = stream::iter(0..u32::try_from(count)?).map(|number| Node::join(admin, number, token));
        for node in joins.buffer_unordered(8).try_collect::<Vec<_>>().await? {
            let failures = failures.clone();
            tokio::spawn(async move { failures.send(node.work().await).await });
        }
        fill(admin, count * PODS_A_NODE / REPLICAS).await
    };
    tokio::select! {
        outcome = load => outcome?,
        outcome = probe(admin, &mut writes) => outcome?,
        Some(outcome) = failed.recv() => outcome.context("a node has failed")?,
    }
    figures(began.elapsed(), writes)
}

/// Writes as bystanders would, until dropped: on a timetable, so that a stall counts for every write that it delays.
async fn probe(admin: &Client, writes: &mut Vec<Duration>) -> Result<()> {
    let start = tokio::time::Instant::now();
    let due = stream::iter(0..u32::MAX).then(|number| sleep_until(start + PROBE_EVERY * number).map(move |()| number));
    let write = async |number: u32| {
        let (name, path) = (format!("probe-{}", number % PROBED), format!("{MAPS}/probe-{}", number % PROBED));
        let (method, path) = if number < PROBED { (Method::POST, MAPS) } else { (Method::PUT, &*path) };
        timed(admin.call(method, path, &config_map(&name, number))).await
    };
    let mut times = pin!(due.map(write).buffer_unordered(PROBED as usize / 2));
    while let Some(time) = times.try_next().await? {
        writes.push(time);
    }
    Ok(())
}

/// Creates Deployments with their Services, and waits until each counts all its pods as available.
async fn fill(admin: &Client, deployments: usize) -> Result<()> {
    let mut events = admin.watch("/apis/apps/v1/deployments", "").await?;
    let create = async {
        for number in 0..deployments {
            let (project, name) = (format!("load-{}", number / DEPLOYMENTS_A_PROJECT), format!("app-{number}"));
            if number % DEPLOYMENTS_A_PROJECT == 0 {
                admin.post("/api/v1/namespaces", &json!({"metadata": {"name": project}})).await?;
            }
            let (metadata, labels) = (json!({"name": name}), json!({"app": name}));
            let container =
                json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": "10m", "memory": "10Mi"}}});
            let pod = json!({"containers": [container], "nodeSelector": {"simulated": "true"}});
            let template = json!({"metadata": {"labels": labels}, "spec": pod});
            let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template});
            let service = json!({"metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 80}]}});
            admin.post(&format!("/api/v1/namespaces/{project}/services"), &service).await?;
            let deployment = json!({"metadata": metadata, "spec": spec});
            admin.post(&format!("/apis/apps/v1/namespaces/{project}/deployments"), &deployment).await?;
        }
        Ok::<_, anyhow::Error>(())
    };
    let available = async {
        let mut full = HashMap::new();
        while full.values().filter(|is_full| **is_full).count() < deployments {
            for line in events.next().await?.lines() {
                let object = &serde_json::from_str::<Value>(line)?["object"];
                full.insert(object["metadata"]["name"].to_string(), object["status"]["availableReplicas"] == REPLICAS);
            }
        }
        Ok(())
    };
    tokio::try_join!(create, available).map(drop)
}

struct Node {
    client: Client,
    name: String,
    address: Ipv4Addr,
    itself: Events,
    pods: Events,
}

#[derive(Deserialize)]
struct PodEvent {
    r#type: String,
    object: Pod,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Identity,
}

#[derive(Deserialize)]
struct Identity {
    namespace: String,
    name: String,
    uid: String,
}

fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

impl Node {
    async fn join(admin: &Client, number: u32, token: &str) -> Result<Self> {
        // The range that is set aside for benchmarks.
        let (name, address) = (format!("simulated-{number}"), Ipv4Addr::from_bits(0xc612_0001 + number));
        let (private, public) = NodeSet::generate()?;
        let application = json!({"token": token, "name": name, "address": address, "keys": public});
        let mut grant: Value =
            serde_json::from_slice(&admin.with(None)?.post("/evenkeel/v1/join", &application).await?)?;
        let client = admin.with(Some(&private.with(serde_json::from_value(grant["certificates"].take())?).client))?;
        let path = format!("/api/v1/nodes/{name}");
        let labels = json!({"simulated": "true", "kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
        client.call(Method::PATCH, &path, &json!({"metadata": {"labels": labels}})).await?;
        let room = json!({"cpu": "8", "memory": "32Gi", "pods": "250"});
        let ready = json!({"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": now()});
        let status = json!({"status": {"capacity": room, "allocatable": room, "conditions": [ready]}});
        client.call(Method::PATCH, &format!("{path}/status"), &status).await?;
        let lease = json!({"metadata": {"name": name}, "spec": {"holderIdentity": name, "leaseDurationSeconds": 40}});
        client.post(LEASES, &lease).await?;
        let itself = client.watch("/api/v1/nodes", &format!("fieldSelector=metadata.name={name}")).await?;
        let pods = client.watch("/api/v1/pods", &format!("fieldSelector=spec.nodeName={name}")).await?;
        Ok(Self { client, name, address, itself, pods })
    }

    /// Ends only by failing.
    async fn work(self) -> Result<()> {
        let Self { client, name, address, mut itself, pods } = self;
        let mut range = None;
        while range.is_none() {
            let latest: Value = serde_json::from_str(itself.next().await?.lines().last().unwrap_or_default())?;
            range = latest["object"]["spec"]["podCIDR"].as_str().and_then(|it| it.split('/').next()?.parse().ok());
        }
        let follow = async {
            loop {
                itself.next().await?;
            }
        };
        tokio::select! {
            outcome = follow => outcome,
            outcome = beat(&client, &name, address) => outcome,
            outcome = start_pods(&client, pods, address, range.context("no range")?) => outcome,
        }
    }
}

async fn beat(client: &Client, name: &str, address: Ipv4Addr) -> Result<()> {
    // Real nodes don't start at the same moment.
    sleep(REPORT_EVERY * (address.to_bits() % 97) / 97).await;
    let parts = ["node", "network", "connectivity"].map(|part| json!({"part": part, "state": "working"}));
    loop {
        let renewal = json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
        client.call(Method::PATCH, &format!("{LEASES}/{name}"), &renewal).await?;
        for _ in 0..2 {
            client.post("/evenkeel/parts", &json!({"node": name, "parts": parts})).await?;
            sleep(REPORT_EVERY).await;
        }
    }
}

async fn start_pods(client: &Client, mut events: Events, host: Ipv4Addr, mut last: Ipv4Addr) -> Result<()> {
    loop {
        for line in events.next().await?.lines() {
            let PodEvent { r#type, object: Pod { metadata: Identity { namespace, name, uid } } } =
                serde_json::from_str(line)?;
            if r#type != "ADDED" {
                continue;
            }
            let (base, at) = (format!("/api/v1/namespaces/{namespace}"), now());
            let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid});
            client
                .post(&format!("{base}/serviceaccounts/default/token"), &json!({"spec": {"boundObjectRef": bound}}))
                .await?;
            last = Ipv4Addr::from_bits(last.to_bits() + 1);
            let conditions = ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"]
                .map(|sort| json!({"type": sort, "status": "True", "lastTransitionTime": at}));
            let container = json!({
                "name": "app", "image": "app", "imageID": "app", "containerID": format!("simulated://{uid}"), "ready": true,
                "started": true, "restartCount": 0, "state": {"running": {"startedAt": at}},
            });
            let status = json!({
                "phase": "Running", "startTime": at, "hostIP": host, "podIP": last, "podIPs": [{"ip": last}],
                "conditions": conditions, "containerStatuses": [container],
            });
            client.call(Method::PATCH, &format!("{base}/pods/{name}/status"), &json!({"status": status})).await?;
        }
    }
}
