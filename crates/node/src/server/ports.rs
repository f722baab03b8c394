//! `/portForward/NAMESPACE/POD`: TCP connections to a pod's loopback address.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;
use std::time::Duration;

use evenkeel_netfilter::pod::in_namespace;
use evenkeel_streams::Purpose;
use http::Response;
use k8s_openapi::api::core::v1::Pod;
use tokio::net::{TcpSocket, TcpStream};

use super::session::Upgrade;
use super::{Body, Query, Refusal};
use crate::context::Context;
use crate::layout::PodFolders;
use crate::pod::PodExt;
use crate::pod::sandbox::Sandbox;

/// As many as a WebSocket has channels for.
const MAX_PORTS: usize = 127;
const CONNECT_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
enum Unreachable {
    #[error("the pod is not running")]
    NotRunning,
    #[error(transparent)]
    Namespace(#[from] evenkeel_netfilter::Error),
    #[error("cannot connect to it on the pod's loopback address: {0}")]
    Connect(#[from] io::Error),
}

pub(super) fn answer(context: &Context, pod: &Pod, query: &Query, upgrade: Upgrade) -> Result<Response<Body>, Refusal> {
    let port = |(index, text): (usize, &str)| {
        let port = text.parse().ok().filter(|port| *port != 0 && index < MAX_PORTS);
        port.ok_or_else(|| Refusal::Parameter { name: "port".into(), value: text.into() })
    };
    let ports = query.all("port").flat_map(|list| list.split(',')).enumerate().map(port);
    let ports: Vec<u16> = ports.collect::<Result<_, _>>()?;
    let folders = context.layout.pod(context.statics.local_uid(pod));
    if Sandbox::find(&folders).is_none() {
        return Err(Refusal::PodNotRunning(pod.name().into()));
    }
    upgrade.accept(Purpose::Ports, async move |socket, protocol| {
        evenkeel_streams::forward(socket, protocol, &ports, |port| connect(folders.clone(), port)).await
    })
}

async fn connect(folders: PodFolders, port: u16) -> Result<TcpStream, Unreachable> {
    let opening = tokio::task::spawn_blocking(move || {
        let open = || (TcpSocket::new_v4(), TcpSocket::new_v6());
        if Sandbox::find(&folders).ok_or(Unreachable::NotRunning)?.host_network {
            return Ok(open());
        }
        let namespace = File::open(folders.network_namespace()).map_err(|_| Unreachable::NotRunning)?;
        Ok::<_, Unreachable>(in_namespace(namespace.as_fd(), open)?)
    });
    let (v4, v6) = opening.await.map_err(io::Error::other)??;
    let connecting = async {
        match (v4?.connect((Ipv4Addr::LOCALHOST, port).into()).await, v6) {
            (Err(error), Ok(v6)) => v6.connect((Ipv6Addr::LOCALHOST, port).into()).await.map_err(|_| error),
            (outcome, _) => outcome,
        }
    };
    let stream = tokio::time::timeout(CONNECT_TIME, connecting).await.map_err(io::Error::from)??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
