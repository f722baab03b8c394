//! The edge process: cluster DNS. Unprivileged.

use std::net::{TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use evenkeel_network::dns;
use evenkeel_supervisor::{Link, hand_over};
use k8s_openapi::api::core::v1::Service;
use serde::{Deserialize, Serialize};

use super::{DNS_TCP, DNS_UDP, EDGE_ID, Sockets, runner};
use crate::access::Access;
use crate::data_dir::{self, DataDir};
use crate::pki::NodeKeys;
use crate::plan::Plan;

const SAVED_NAMES: &str = "names";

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

pub(super) fn run(link: &Arc<Link>, plan: &Plan, orders: &Orders, mut sockets: Sockets) -> Result<()> {
    enter(&orders.folder)?;
    link.drop_privilege(EDGE_ID)?;
    let (udp, tcp): (UdpSocket, TcpListener) = (sockets.take(DNS_UDP)?, sockets.take(DNS_TCP)?);
    let config = dns::Config { ranges: plan.ranges(), ..dns::Config::default() };
    runner::block_on(link, 1, async |mut parts| {
        let cluster = orders.access.connect()?;
        let shared = cluster.clone();
        parts.keep("DNS", move || {
            let (cluster, config, udp, tcp) = (shared.clone(), config.clone(), udp.try_clone(), tcp.try_clone());
            async { match dns::run(cluster, config, SAVED_NAMES.into(), udp?, tcp?).await? {} }
        });
        parts.run(async { drop(cluster.cache::<Service>().await) }).await
    })
}

/// Takes the folder as the working directory, which stays within reach however private the folders above it are. A
/// private mount or a new root, as the control process has, could hide the host's `resolv.conf`.
fn enter(folder: &Path) -> Result<()> {
    data_dir::create_private(folder)?;
    // A disk that has turned read-only must not keep DNS from starting.
    if let Err(error) = hand_over(folder, EDGE_ID) {
        tracing::warn!("cannot give {} to the user {EDGE_ID}: {error}", folder.display());
    }
    std::env::set_current_dir(folder).with_context(|| format!("cannot enter {}", folder.display()))
}
