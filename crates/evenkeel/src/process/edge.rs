//! The edge process: cluster DNS and the router. Unprivileged.

use std::net::{TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_evidence::health;
use evenkeel_network::dns;
use evenkeel_router::Router;
use evenkeel_supervisor::{Link, hand_over};
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::Service;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::runner::{self, End};
use super::{DNS_TCP, DNS_UDP, EDGE_ID, HTTP, HTTPS, Sockets, cores};
use crate::access::Access;
use crate::data_dir::DataDir;
use crate::files;
use crate::parts::Part;
use crate::pki::NodeKeys;
use crate::plan::Plan;

const SAVED_NAMES: &str = "names";
/// For how long a successor leaves all queries to its predecessor, if the API is slow to give it the names.
const NAMES_PATIENCE: Duration = Duration::from_secs(10);
/// For a predecessor's last queries, which it may have forwarded.
const QUERY_TIME: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    folder: PathBuf,
    access: Access,
}

impl Orders {
    pub(super) fn new(dir: &DataDir, keys: &NodeKeys) -> Self {
        Self { folder: dir.edge(), access: keys.edge.clone() }
    }
}

/// Half of the cores, since the pods that requests go to need some too.
pub(super) fn workers() -> usize {
    (cores() / 2).clamp(1, 4)
}

pub(super) fn run(link: &Arc<Link>, plan: &Plan, orders: &Orders, mut sockets: Sockets) -> Result<()> {
    enter(&orders.folder)?;
    link.drop_privilege(EDGE_ID)?;
    let (udp, tcp): (UdpSocket, TcpListener) = (sockets.take(DNS_UDP)?, sockets.take(DNS_TCP)?);
    let config = dns::Config { ranges: plan.ranges(), ..dns::Config::default() };
    let worker = (!plan.has(Part::Api)).then(|| plan.node_name.clone());
    let router = match plan.has(Part::Router) {
        true => Some(Arc::new(Router::new([sockets.take(HTTP)?, sockets.take(HTTPS)?], worker))),
        false => None,
    };
    runner::block_on(link, workers(), async |mut parts| {
        let line = orders.access.line()?;
        let cluster = line.cluster(|| {});
        super::follow_orders(link, move |role| match role {
            Some(super::Role::Edge(new)) => new.access.take_over(&line).map(|()| None),
            _ => Ok(None),
        })?;
        let _services =
            if link.is_successor() { timeout(NAMES_PATIENCE, cluster.cache::<Service>()).await.ok() } else { None };
        let shared = cluster.clone();
        parts.keep(health::DNS, move || {
            let (cluster, config, udp, tcp) = (shared.clone(), config.clone(), udp.try_clone(), tcp.try_clone());
            async { match dns::run(cluster, config, SAVED_NAMES.into(), udp?, tcp?).await? {} }
        });
        if let Some(router) = router.clone() {
            let cluster = cluster.clone();
            parts.keep(health::ROUTER, move || {
                let (cluster, router) = (cluster.clone(), router.clone());
                async move { match router.run(&cluster).await? {} }
            });
        }
        let ready = async {
            _ = tokio::join!(cluster.cache::<Service>(), OptionFuture::from(router.as_ref().map(|it| it.settled())))
        };
        let outcome = parts.watch(&cluster, &plan.node_name, ready).await;
        if let Ok(End::MakeWay) = outcome {
            parts.stop(health::DNS);
            link.released();
            let finishing = OptionFuture::from(router.as_deref().map(Router::make_way));
            let _ = tokio::join!(timeout(Link::LINGER, finishing), sleep(QUERY_TIME));
        } else {
            drop(parts);
            OptionFuture::from(router.as_deref().map(Router::drain)).await;
        }
        outcome.map(drop)
    })
}

/// Takes the folder as the working directory, which stays within reach however private the folders above it are. A
/// private mount or a new root, as the control process has, could hide the host's `resolv.conf`.
fn enter(folder: &Path) -> Result<()> {
    files::create_private(folder)?;
    // A disk that has turned read-only must not keep DNS from starting.
    if let Err(error) = hand_over(folder, EDGE_ID) {
        tracing::warn!("cannot give {} to the user {EDGE_ID}: {error}", folder.display());
    }
    std::env::set_current_dir(folder).with_context(|| format!("cannot enter {}", folder.display()))
}
