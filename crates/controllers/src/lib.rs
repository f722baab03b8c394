//! The controllers that move the cluster toward what was asked.
//!
//! Each is a pure function from observed objects and the time to a plan, and a `run` that feeds it from the caches and
//! writes the plan. `runner` holds what those share.

mod account_tokens;
mod arrivals;
mod autoscaler;
mod build;
mod certificates;
mod cron_job;
mod daemon_set;
mod deployment;
mod deployment_config;
mod discovery;
mod disruption;
mod endpoints;
mod event_expiry;
mod garbage;
mod history;
mod images;
mod ingress;
mod job;
mod load_balancers;
mod memory;
mod namespace_defaults;
mod namespace_deletion;
mod nodes;
mod note;
mod ownership;
mod pod_cleanup;
mod pods;
mod quota;
mod replica_set;
mod role_aggregation;
mod routes;
mod runner;
mod scale;
mod service_ca;
mod stateful_set;
mod storage;
mod template_instance;
#[cfg(test)]
mod testing;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::patch;
use evenkeel_cluster::{Cluster, Vitals};
use evenkeel_pki::Authority;
use futures::FutureExt;
use ipnet::Ipv4Net;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::ReplicationController;
use tokio::task::JoinSet;

pub use crate::arrivals::Arrivals;
use crate::runner::Start;

#[derive(Clone)]
pub struct Config {
    /// The authority that pods trust the API by, published in every namespace.
    pub root_ca_pem: String,
    /// Signs the certificates that are asked for through the API.
    pub signer: Arc<Authority>,
    /// The range that nodes' pod ranges are cut from.
    pub pod_range: Ipv4Net,
    /// The size of each node's range: 23 gives it 512 addresses.
    pub node_prefix_len: u8,
    /// Ports that no load balancer gets, each with what it is kept for.
    pub reserved_ports: BTreeMap<u16, &'static str>,
    pub arrivals: Arrivals,
    /// For how long a node may be silent before it counts as lost.
    pub node_grace: Duration,
    /// How often scheduled tags are imported.
    pub import_period: Duration,
}

const CONTROLLERS: &[(&str, Start)] = &[
    ("namespace defaults", |cluster, config| namespace_defaults::run(cluster, config).boxed()),
    ("service authority", |cluster, _| service_ca::run(cluster).boxed()),
    ("arrivals", |cluster, config| arrivals::run(cluster, &config.arrivals).boxed()),
    ("node taints", |cluster, config| nodes::taints::run(cluster, config).boxed()),
    ("node liveness", |cluster, config| nodes::liveness::run(cluster, config).boxed()),
    ("taint eviction", |cluster, _| nodes::eviction::run(cluster).boxed()),
    ("deployments", |cluster, _| deployment::run(cluster).boxed()),
    ("replica sets", |cluster, config| replica_set::run::<ReplicaSet>(cluster, &config.arrivals).boxed()),
    ("replication controllers", |cluster, config| {
        replica_set::run::<ReplicationController>(cluster, &config.arrivals).boxed()
    }),
    ("deployment configs", |cluster, _| deployment_config::run(cluster).boxed()),
    ("images", |cluster, config| images::run(cluster, config).boxed()),
    ("builds", |cluster, _| build::run(cluster).boxed()),
    ("template instances", |cluster, _| template_instance::run(cluster).boxed()),
    ("stateful sets", |cluster, config| stateful_set::run(cluster, &config.arrivals).boxed()),
    ("daemon sets", |cluster, config| daemon_set::run(cluster, &config.arrivals).boxed()),
    ("cron jobs", |cluster, _| cron_job::run(cluster).boxed()),
    ("jobs", |cluster, config| job::run(cluster, &config.arrivals).boxed()),
    ("pods without a job", |cluster, _| job::orphans::run(cluster).boxed()),
    ("disruption budgets", |cluster, config| disruption::run(cluster, &config.arrivals).boxed()),
    ("autoscalers", |cluster, _| autoscaler::run(cluster).boxed()),
    ("endpoints", |cluster, config| endpoints::run(cluster, config).boxed()),
    ("outages", |cluster, config| endpoints::outages::run(cluster, config).boxed()),
    ("load balancers", |cluster, config| load_balancers::run(cluster, config).boxed()),
    ("routes", |cluster, _| routes::run(cluster).boxed()),
    ("ingresses", |cluster, _| ingress::run(cluster).boxed()),
    ("role aggregation", |cluster, _| role_aggregation::run(cluster).boxed()),
    ("account tokens", |cluster, config| account_tokens::run(cluster, config).boxed()),
    ("certificates", |cluster, config| certificates::run(cluster, config).boxed()),
    ("namespace deletion", |cluster, _| namespace_deletion::run(cluster).boxed()),
    ("garbage collection", |cluster, _| garbage::run(cluster).boxed()),
    ("quotas", |cluster, _| quota::run(cluster).boxed()),
    ("storage", |cluster, _| storage::run(cluster).boxed()),
    ("ephemeral volumes", |cluster, _| storage::run_ephemeral(cluster).boxed()),
    ("storage protection", |cluster, _| storage::protection::run(cluster).boxed()),
    ("lost pods", |cluster, _| nodes::lost_pods::run(cluster).boxed()),
    ("pod clean-up", |cluster, _| pod_cleanup::run(cluster).boxed()),
    ("event expiry", |cluster, _| event_expiry::run(cluster).boxed()),
];

/// Gives nodes their ranges of pod addresses, until dropped. It runs apart from the others, because a node needs it even
/// under another controller manager.
pub async fn allocate_pod_ranges(cluster: Cluster, config: Config) {
    runner::keep_running("pod ranges", |cluster, config| nodes::ranges::run(cluster, config).boxed(), cluster, config)
        .await;
}

/// Runs every other controller, each in a task of its own, until dropped.
pub async fn run(cluster: Cluster, config: Config) {
    let mut tasks = JoinSet::new();
    for (name, start) in CONTROLLERS.iter().copied() {
        let controller = runner::keep_running(name, start, cluster.clone(), config.clone());
        match Vitals::current() {
            Some(vitals) => tasks.spawn(vitals.adopt(controller)),
            None => tasks.spawn(controller),
        };
    }
    while tasks.join_next().await.is_some() {}
}
