//! The machine process: the node and the Service proxy. It runs as root.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use evenkeel_cluster::{Cluster, Gate, Key};
use evenkeel_evidence::health;
use evenkeel_network::{dns, firewall, policy, proxy, resolved};
use evenkeel_pki::{Clients, Credential, Renewable};
use evenkeel_supervisor::Link;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio_util::task::TaskTracker;

use super::runner::{self, End, Parts};
use super::{NODE, Note, Role, Sockets};
use crate::access::Access;
use crate::data_dir::DataDir;
use crate::join::removal;
use crate::line::Line;
use crate::parts::Part;
use crate::pki::NodeKeys;
use crate::plan::Plan;

const WORKERS: usize = 2;
/// How long the node holds back for the proxy, so that a pod's first connection finds the Services in place.
const PROXY_PATIENCE: Duration = Duration::from_secs(5);
/// For work that was under way when the parts stopped.
const SETTLING_TIME: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    dir: DataDir,
    access: Access,
    serving: Credential,
    trusted_clients: String,
    /// Whether the node may ever have to turn to another address than its server's first.
    may_move: bool,
}

impl Orders {
    pub(super) fn new(dir: &DataDir, keys: &NodeKeys, may_move: bool) -> Self {
        let (access, serving) = (keys.machine.clone(), keys.serving.clone());
        Self { dir: dir.clone(), access, serving, trusted_clients: keys.trusted_clients.clone(), may_move }
    }
}

pub(super) fn run(link: &Arc<Link>, plan: &Plan, orders: &Orders, mut sockets: Sockets) -> Result<()> {
    runner::block_on(link, WORKERS, async |mut parts| {
        link.await_turn()?;
        let connections = TaskTracker::new();
        let doubted = Arc::new(Notify::new());
        let doubt = doubted.clone();
        let (line, serving, recalled) =
            (orders.access.line()?, Renewable::new(&orders.serving)?, watch::Sender::default());
        let cluster = line.cluster(move || doubt.notify_one());
        let reports = follow(link, orders, &cluster, (line, serving.clone()), recalled.subscribe())?;
        if !plan.has(Part::Api) {
            let (cluster, dir) = (cluster.clone(), orders.dir.clone());
            parts.keep(health::NODE, move || removal::watch(cluster.clone(), dir.clone(), doubted.clone()));
        }
        let (ready, mut proxying) = watch::channel(!plan.has(Part::Network));
        let programmed = plan.has(Part::Network).then(watch::Sender::default);
        if let Some(programmed) = programmed.clone() {
            let config = proxy::Config {
                ranges: plan.ranges(),
                node_name: plan.node_name.clone(),
                reserved_ports: plan.reserved_ports(),
                ready,
                programmed,
            };
            let cluster = cluster.clone();
            parts.keep(health::NETWORK, move || {
                let proxy = proxy::run(cluster.clone(), config.clone());
                async { match proxy.await? {} }
            });
        }
        if plan.has(Part::Network) {
            tend_host(&mut parts, &cluster, plan);
        }
        let (registered, mut registering) = watch::channel(!plan.has(Part::Node));
        if plan.has(Part::Node) {
            let tls = Arc::new(serving.server_config(&Clients::Certified(&orders.trusted_clients))?);
            let listener: TcpListener = sockets.take(NODE)?;
            let gate = plan.has(Part::Network).then(|| enforce_policies(&mut parts, &cluster, plan, &orders.dir));
            let config = evenkeel_node::Config {
                proxy: programmed,
                gate,
                recalled,
                connections: connections.clone(),
                ..node_config(plan, orders, registered)
            };
            if plan.has(Part::Network) {
                relay_upgrades(&mut parts, link, &cluster, plan, reports);
                check_paths(&mut parts, cluster.clone(), config.clone());
            }
            let (cluster, proxying) = (cluster.clone(), proxying.clone());
            parts.keep(health::NODE, move || {
                let (cluster, config, tls) = (cluster.clone(), config.clone(), tls.clone());
                let (listener, mut proxying) = (listener.try_clone(), proxying.clone());
                async move {
                    let _ = tokio::time::timeout(PROXY_PATIENCE, proxying.wait_for(|ready| *ready)).await;
                    Ok(evenkeel_node::run(cluster, config, listener?, tls).await?)
                }
            });
        }
        let ready = async {
            let _ = proxying.wait_for(|ready| *ready).await;
            let _ = registering.wait_for(|done| *done).await;
        };
        match parts.run(&cluster, &plan.node_name, ready).await? {
            End::MakeWay => finish_streams(link, &connections).await,
            End::Stop => {}
        }
        Ok(())
    })
}

/// Without a stream it just ends, which is the surest way to leave the machine to its successor.
async fn finish_streams(link: &Link, connections: &TaskTracker) {
    connections.close();
    if tokio::time::timeout(SETTLING_TIME, connections.wait()).await.is_err() {
        link.released();
        let _ = tokio::time::timeout(Link::LINGER, connections.wait()).await;
    }
}

fn tend_host(parts: &mut Parts, cluster: &Cluster, plan: &Plan) {
    let (ranges, cluster, node) = (plan.ranges(), cluster.clone(), plan.node_name.clone());
    parts.keep(health::NETWORK, move || {
        let keeping = firewall::run(cluster.clone(), node.clone(), ranges.pods);
        async { match keeping.await? {} }
    });
    let names = move || resolved::run(dns::Config { ranges, ..dns::Config::default() });
    parts.keep(health::NETWORK, move || async move { match names().await {} });
}

fn check_paths(parts: &mut Parts, cluster: Cluster, config: evenkeel_node::Config) {
    parts.keep(health::CONNECTIVITY, move || {
        let checking = evenkeel_node::checks::run(cluster.clone(), config.clone());
        async { match checking.await? {} }
    });
}

fn relay_upgrades(
    parts: &mut Parts,
    link: &Arc<Link>,
    cluster: &Cluster,
    plan: &Plan,
    reports: watch::Receiver<Value>,
) {
    let (link, cluster, node) = (link.clone(), cluster.clone(), plan.node_name.clone());
    parts.keep(health::NODE, move || {
        let link = link.clone();
        let tell = move |order| link.note(json!(Note::Upgrade(Box::new(order))));
        let relaying = evenkeel_upgrade::relay::run(cluster.clone(), node.clone(), reports.clone(), tell);
        async { match relaying.await {} }
    });
}

/// Takes up new certificates, and has the supervisor keep the servers' addresses. Returns its reports on upgrades.
fn follow(
    link: &Arc<Link>,
    orders: &Orders,
    cluster: &Cluster,
    (line, serving): (Line, Renewable),
    recalled: watch::Receiver<Option<SocketAddr>>,
) -> Result<watch::Receiver<Value>> {
    let (slices, mut known) = (Arc::new(OnceLock::new()), orders.access.others.clone());
    if orders.may_move {
        let (slices, cluster) = (slices.clone(), cluster.clone());
        tokio::spawn(async move { _ = slices.set(cluster.cache::<EndpointSlice>().await) });
    }
    super::follow_orders(link, move |role| {
        if let Some(Role::Machine(new)) = role {
            new.access.take_over(&line)?;
            serving.renew(&new.serving)?;
            known = new.access.others;
        }
        let listed = slices.get().and_then(|all| all.get(&Key::new("default", "kubernetes"))).map(|it| addresses(&it));
        let wanted = BTreeSet::from_iter(
            listed.filter(|it| !it.is_empty()).unwrap_or(known.clone()).into_iter().chain(*recalled.borrow()),
        );
        Ok(Some(Vec::from_iter(wanted)).filter(|wanted| *wanted != known).map(Note::Servers))
    })
}

fn addresses(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let port = slice.ports.iter().flatten().find_map(|it| it.port?.try_into().ok());
    slice.endpoints.iter().filter_map(|it| Some(SocketAddr::new(it.addresses.first()?.parse().ok()?, port?))).collect()
}

fn enforce_policies(parts: &mut Parts, cluster: &Cluster, plan: &Plan, dir: &DataDir) -> Arc<dyn Gate> {
    let guard = Arc::new(policy::Guard::new(cluster.clone(), dir.node().join("has-network-policies")));
    let (shared, node, dns) = (guard.clone(), plan.node_name.clone(), plan.ranges().dns);
    parts.keep(health::NETWORK, move || {
        let enforcing = policy::run(shared.clone(), node.clone(), dns);
        async { match enforcing.await? {} }
    });
    guard
}

fn node_config(plan: &Plan, orders: &Orders, registered: watch::Sender<bool>) -> evenkeel_node::Config {
    evenkeel_node::Config {
        registered,
        manifests: Some(orders.dir.manifests()),
        dns_address: plan.ranges().dns,
        audit_dir: plan.has(Part::Api).then(|| orders.dir.store()),
        part_logs: Some(orders.dir.path().join(evenkeel_supervisor::LOGS)),
        releases: Some(orders.dir.releases()),
        version: crate::Build::own().version,
        read_rules: plan.has(Part::Network).then_some(proxy::read_back),
        lease: plan.node_grace(),
        is_remote: !plan.has(Part::Api),
        router_ports: plan.router(),
        max_pods: plan.max_pods,
        thresholds: plan.thresholds.clone(),
        pressure_period: Duration::from_secs(plan.pressure_seconds.into()),
        kubernetes_version: evenkeel_apiserver::KUBERNETES_VERSION.into(),
        ..evenkeel_node::Config::new(orders.dir.node(), &plan.node_name, plan.node_ip)
    }
}
