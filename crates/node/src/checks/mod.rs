//! The connectivity checker: keeps the node's own PodNetworkConnectivityChecks, and runs those and its pods'.
//!
//! It goes on while the API is away, and writes what it saw once it can.

pub(crate) mod goals;
mod record;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Api, Cache, Cluster, Key, Kind, Object, Pulse, conditions, now, selector};
use evenkeel_evidence::examination::Goal;
use evenkeel_kinds::openshift::connectivity::{self, API_VERSION, KIND, NAMESPACE, PLURAL, SOURCE_PREFIX, TARGET};
use futures::future::join_all;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use self::goals::Goals;
use self::record::{Record, Try};
use crate::layout::Layout;
use crate::pod::PodExt;
use crate::reach::{Held, Network, Resolver, Vantage};
use crate::{Config, Error, statics};

/// Leaves the machine to the first pods.
const START_AFTER: Duration = Duration::from_millis(500);
const PERIOD: Duration = Duration::from_secs(5);
/// While any check fails, so that an outage's end is known to the second.
const TROUBLED_PERIOD: Duration = Duration::from_secs(1);
const WRITE_PATIENCE: Duration = Duration::from_secs(2);
/// Of one namespace, on one node.
const MOST_CHECKS: usize = 32;

#[derive(Deserialize)]
struct Check {
    metadata: ObjectMeta,
    spec: Spec,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    source_pod: String,
    target_endpoint: String,
}

impl Object for Check {
    fn object_meta(&self) -> &ObjectMeta {
        &self.metadata
    }
}

/// How a check is run here.
enum Job<'a> {
    Own(&'a Goal, SocketAddrV4),
    OfPod(Network, Resolver),
    /// A condition's reason and message.
    Suspended(&'static str, &'static str),
}

struct Checker<'a> {
    cluster: &'a Cluster,
    config: &'a Config,
    layout: Layout,
    api: Api,
    checks: Cache<Check>,
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    held: Held,
    target: SocketAddrV4,
    /// By the check's UID.
    records: BTreeMap<String, (Key, Record)>,
}

/// Runs until dropped. The node must have a proxy.
pub async fn run(cluster: Cluster, config: Config) -> Result<Infallible, Error> {
    let _ = config.registered.subscribe().wait_for(|registered| *registered).await;
    sleep(START_AFTER).await;
    let kind = Kind { api_version: API_VERSION.into(), kind: KIND.into(), plural: PLURAL.into(), namespaced: true };
    let own_pods = format!("spec.nodeName={}", config.name);
    let (checks, nodes, pods) =
        tokio::join!(cluster.view::<Check>(kind.clone(), ""), cluster.cache::<Node>(), cluster.cache_where(&own_pods));
    let (address, vantage, node_address) =
        (address(&nodes, &config.name).await, config.vantage.clone(), config.address);
    let (held, listener) = spawn_blocking(move || vantage.open(address, node_address)).await??;
    let listener = listener.set_nonblocking(true).and_then(|()| listener.try_into()).map_err(Error::Listen)?;
    let (layout, api, target) =
        (Layout::new(&config.dir)?, cluster.api_for(kind), SocketAddrV4::new(address, Vantage::PORT));
    let (cluster, config, records) = (&cluster, &config, BTreeMap::new());
    let checker = Checker { cluster, config, layout, api, checks, nodes, pods, held, target, records };
    tokio::select! {
        outcome = checker.keep() => outcome,
        never = turn_away(listener) => match never {},
    }
}

/// The last of the node's range, which no pod gets.
async fn address(nodes: &Cache<Node>, name: &str) -> Ipv4Addr {
    let mut changes = nodes.subscribe();
    loop {
        let node = changes.next().await.new.filter(|node| node.metadata.name.as_deref() == Some(name));
        if let Some(range) = node.and_then(|node| node.spec.as_ref()?.pod_cidr.as_ref()?.parse::<Ipv4Net>().ok()) {
            return range.broadcast();
        }
    }
}

/// A check never completes its connection. Anybody else's would fill the queue.
async fn turn_away(listener: TcpListener) -> Infallible {
    loop {
        if listener.accept().await.is_err() {
            sleep(TROUBLED_PERIOD).await;
        }
    }
}

impl Checker<'_> {
    async fn keep(mut self) -> Result<Infallible, Error> {
        let pulse = Pulse::new("checks");
        let (mut checks, mut nodes) = (self.checks.subscribe(), self.nodes.subscribe());
        loop {
            let began = Instant::now();
            pulse.during(self.round()).await?;
            let is_troubled = self.records.values().any(|(_, record)| record.is_troubled() || record.is_unsaved);
            let news = async {
                // A new check or a new node needn't wait for the period, but no amount of news makes rounds shorter.
                while !tokio::select! {
                    all = checks.batch() => all.iter().any(|change| change.old.is_none() || change.new.is_none()),
                    _ = nodes.batch() => true,
                } {}
            };
            let _ = timeout(if is_troubled { Duration::ZERO } else { PERIOD }, news).await;
            tokio::time::sleep_until(began + TROUBLED_PERIOD).await;
        }
    }

    async fn round(&mut self) -> Result<(), Error> {
        if self.records.values().any(|(_, record)| record.is_troubled()) {
            let held = self.held.clone();
            spawn_blocking(move || held.repair()).await??;
        }
        let goals = goals::current(self.cluster, self.config).await;
        if let Ok(Err(error)) = timeout(WRITE_PATIENCE, self.declare(&goals)).await {
            tracing::debug!(%error, "cannot write the node's checks");
        }
        let checks = self.checks.list();
        let jobs = self.jobs(&checks, &goals);
        let tries = join_all(jobs.iter().map(|(check, job)| self.attempt(check, job))).await;
        let mut records = BTreeMap::new();
        for ((check, job), tried) in jobs.iter().zip(tries) {
            let (uid, key) = (check.metadata.uid.clone().unwrap_or_default(), Key::of(&check.metadata));
            let mut record =
                self.records.remove(&uid).map_or_else(|| Record::resuming(check.status.clone()), |it| it.1);
            tried.into_iter().for_each(|tried| record.add(tried));
            if let Job::Suspended(reason, message) = job {
                record.suspend(reason, message, now());
            }
            records.insert(uid, (key, record));
        }
        self.records = records;
        let unsaved = self.records.iter_mut().filter(|(_, (_, record))| record.is_unsaved);
        join_all(unsaved.map(|(uid, (key, record))| save(&self.api, uid, key, record))).await;
        Ok(())
    }

    /// Makes the node's own objects say what it checks, and where it can be checked.
    async fn declare(&self, goals: &Goals) -> Result<(), evenkeel_cluster::Error> {
        let Some(node) = self.nodes.get(&Key::global(&self.config.name)) else { return Ok(()) };
        if selector::annotation(&node.metadata, TARGET) != Some(&self.target.to_string()) {
            let patch = json!({"metadata": {"annotations": {TARGET: self.target}}});
            self.cluster.api::<Node>().merge(&Key::of(&node.metadata), &patch).await?;
        }
        let source = format!("{SOURCE_PREFIX}{}", self.config.name);
        let mut wanted: BTreeMap<_, _> =
            goals.iter().map(|(goal, to)| (goals::check_name(&self.config.name, goal), to.to_string())).collect();
        for check in self.checks.in_namespace(NAMESPACE).iter().filter(|check| check.spec.source_pod == source) {
            let key = Key::of(&check.metadata);
            match wanted.remove(&key.name) {
                Some(to) if to == check.spec.target_endpoint => {}
                Some(to) => drop(self.api.merge(&key, &json!({"spec": {"targetEndpoint": to}})).await?),
                None => self.api.delete(&check.metadata, json!({})).await?,
            }
        }
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": self.config.name, "uid": node.metadata.uid});
        for (name, to) in wanted {
            let (metadata, spec) =
                (json!({"name": name, "ownerReferences": [owner]}), json!({"sourcePod": source, "targetEndpoint": to}));
            let check = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec});
            self.api.create(NAMESPACE, &check).await?;
        }
        self.checks.settled().await
    }

    fn jobs<'j>(&self, checks: &'j [Arc<Check>], goals: &'j Goals) -> Vec<(&'j Check, Job<'j>)> {
        let mut counts = BTreeMap::<String, usize>::new();
        let mut job = |check: &Check| {
            let Key { namespace, name } = Key::of(&check.metadata);
            let own = goals
                .iter()
                .find(|(goal, _)| namespace == NAMESPACE && goals::check_name(&self.config.name, goal) == name);
            if let Some((goal, to)) = own {
                return Some(Job::Own(goal, *to));
            }
            let stopped = Job::Suspended("SourcePodNotRunning", "The source pod is not running.");
            let Some(pod) = self.pods.get(&Key::new(&namespace, &check.spec.source_pod)) else {
                let last = self.records.get(check.metadata.uid.as_ref()?).map(|(_, record)| record)?;
                // Once that is said, the check is for whichever node gets a pod of the name.
                return (namespace != NAMESPACE && (last.is_unsaved || !last.is_suspended())).then_some(stopped);
            };
            let count = counts.entry(namespace).and_modify(|count| *count += 1).or_insert(1);
            let folders =
                self.layout.pod(statics::mirrored(&pod).filter(|uid| statics::is_static(uid)).unwrap_or(pod.uid()));
            Some(match Network::of_pod(&folders).filter(|_| !conditions::pod_is_finished(&pod)) {
                _ if *count > MOST_CHECKS => {
                    Job::Suspended("TooManyChecks", "A node runs at most 32 checks of one namespace.")
                }
                _ if pod.on_host_network() => Job::Suspended("HostNetwork", "No check is run from the host's network."),
                Some(network) => Job::OfPod(network, Resolver::of_pod(&folders)),
                None => stopped,
            })
        };
        checks.iter().filter_map(|check| Some((&**check, job(check)?))).collect()
    }

    async fn attempt(&self, check: &Check, job: &Job<'_>) -> Option<Try> {
        let (at, began, target) = (now(), Instant::now(), &check.spec.target_endpoint);
        let (is_dns, outcome) = match job {
            Job::Suspended(..) => return None,
            Job::Own(goal, to) => (
                **goal == Goal::Dns,
                goals::attempt(&self.held.network(), goal, *to, &self.config.cluster_domain).await,
            ),
            Job::OfPod(network, resolver) => {
                let (host, port) = connectivity::endpoint(target)?;
                match resolver.resolve(network, host).await {
                    Ok(ip) => (false, network.dial(SocketAddrV4::new(ip, port)).await.map(drop)),
                    Err(failure) => (true, Err(failure)),
                }
            }
        };
        let (reason, message) = match (is_dns, &outcome) {
            (true, Ok(())) => ("DNSResolve", format!("{target} resolved a name")),
            (true, Err(failure)) => ("DNSError", format!("the look-up for {target} failed: {failure}")),
            (false, Ok(())) => ("TCPConnect", format!("{target} took a connection")),
            (false, Err(failure)) => ("TCPConnectError", format!("the connection to {target} failed: {failure}")),
        };
        Some(Try { at, latency: began.elapsed(), succeeded: outcome.is_ok(), reason, message })
    }
}

/// A refusal would only be repeated.
async fn save(api: &Api, uid: &str, key: &Key, record: &mut Record) {
    let patch = json!({"metadata": {"uid": uid}, "status": record.status});
    match timeout(WRITE_PATIENCE, api.merge_status(key, &patch)).await {
        Ok(Ok(_)) => {
            tracing::info!("{key}: {}", record.status["conditions"][0]["message"].as_str().unwrap_or_default())
        }
        Ok(Err(error)) if !error.is_transient() => tracing::info!("{key}: the status was refused: {error}"),
        _ => return,
    }
    record.is_unsaved = false;
}
