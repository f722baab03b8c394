//! The edge process: cluster DNS. Unprivileged.

use std::net::{TcpListener, UdpSocket};
use std::sync::Arc;

use anyhow::Result;
use evenkeel_network::dns;
use evenkeel_supervisor::Link;
use k8s_openapi::api::core::v1::Service;
use serde::{Deserialize, Serialize};

use super::{DNS_TCP, DNS_UDP, EDGE_ID, Sockets, runner};
use crate::access::Access;
use crate::pki::NodeKeys;
use crate::plan::Plan;

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    access: Access,
}

impl Orders {
    pub(super) fn new(keys: &NodeKeys) -> Self {
        Self { access: keys.edge.clone() }
    }
}

pub(super) fn run(link: &Arc<Link>, plan: &Plan, orders: &Orders, mut sockets: Sockets) -> Result<()> {
    link.drop_privilege(EDGE_ID)?;
    let (udp, tcp): (UdpSocket, TcpListener) = (sockets.take(DNS_UDP)?, sockets.take(DNS_TCP)?);
    let config = dns::Config { ranges: plan.ranges(), ..dns::Config::default() };
    runner::block_on(link, 1, async |mut parts| {
        let cluster = orders.access.connect()?;
        let shared = cluster.clone();
        parts.keep("DNS", move || {
            let (cluster, config, udp, tcp) = (shared.clone(), config.clone(), udp.try_clone(), tcp.try_clone());
            async { match dns::run(cluster, config, udp?, tcp?).await? {} }
        });
        parts.run(async { drop(cluster.cache::<Service>().await) }).await
    })
}
