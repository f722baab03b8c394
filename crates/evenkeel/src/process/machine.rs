//! The machine process: the node and the Service proxy. It runs as root.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use evenkeel_network::proxy;
use evenkeel_pki::{Clients, Credential, server_config};
use evenkeel_supervisor::Link;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{NODE, Sockets, runner};
use crate::access::Access;
use crate::data_dir::DataDir;
use crate::parts::Part;
use crate::pki::Pki;
use crate::plan::Plan;

const WORKERS: usize = 2;
/// How long the node holds back for the proxy, so that a pod's first connection finds the Services in place.
const PROXY_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    folder: PathBuf,
    manifests: PathBuf,
    audit_folder: PathBuf,
    access: Access,
    serving: Credential,
    trusted_clients: String,
}

impl Orders {
    pub(super) fn new(dir: &DataDir, plan: &Plan, pki: &Pki) -> Result<Self> {
        Ok(Self {
            folder: dir.node(),
            manifests: dir.manifests(),
            audit_folder: dir.store(),
            access: pki.access(plan, &format!("system:node:{}", plan.node_name), "system:nodes")?,
            serving: pki.node_server(plan)?,
            trusted_clients: pki.node_clients.certificate().into(),
        })
    }
}

pub(super) fn run(link: &Arc<Link>, plan: &Plan, orders: &Orders, mut sockets: Sockets) -> Result<()> {
    runner::block_on(link, WORKERS, async |mut parts| {
        let cluster = orders.access.connect()?;
        let (ready, mut proxying) = watch::channel(!plan.has(Part::Network));
        if plan.has(Part::Network) {
            let config = proxy::Config { ranges: plan.ranges(), node_name: plan.node_name.clone(), ready };
            let cluster = cluster.clone();
            parts.keep("network", move || {
                let proxy = proxy::run(cluster.clone(), config.clone());
                async { match proxy.await? {} }
            });
        }
        let (registered, mut registering) = watch::channel(!plan.has(Part::Node));
        if plan.has(Part::Node) {
            let tls = Arc::new(server_config(&orders.serving, &Clients::Certified(&orders.trusted_clients))?);
            let listener: TcpListener = sockets.take(NODE)?;
            let (cluster, config, proxying) =
                (cluster.clone(), node_config(plan, orders, registered), proxying.clone());
            parts.keep("node", move || {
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
        parts.run(ready).await
    })
}

fn node_config(plan: &Plan, orders: &Orders, registered: watch::Sender<bool>) -> evenkeel_node::Config {
    evenkeel_node::Config {
        registered,
        manifests: Some(orders.manifests.clone()),
        dns_address: plan.ranges().dns,
        audit_dir: Some(orders.audit_folder.clone()),
        max_pods: plan.max_pods,
        thresholds: plan.thresholds.clone(),
        pressure_period: Duration::from_secs(plan.pressure_seconds.into()),
        kubernetes_version: evenkeel_apiserver::KUBERNETES_VERSION.into(),
        ..evenkeel_node::Config::new(&orders.folder, &plan.node_name, plan.node_ip)
    }
}
