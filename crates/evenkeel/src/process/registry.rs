//! The registry, as a guest on the API server's port.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use evenkeel_apiserver::{ApiServer, Guest, servers};
use evenkeel_cluster::Cluster;
use evenkeel_evidence::health;
use evenkeel_kinds::openshift::hosted;
use evenkeel_registry::{Body, Config, Peers, Registry};
use futures::future::BoxFuture;

use super::guest::Hosted;
use super::runner::{self, Parts};
use crate::plan::Plan;

struct Others(servers::Peers);

/// `folder` is the control process's own.
pub(super) fn keep(
    parts: &mut Parts,
    plan: &Plan,
    api: &ApiServer,
    cluster: &Cluster,
    folder: &Path,
) -> Arc<dyn Guest> {
    let registry = Registry::new(
        cluster.clone(),
        Config {
            folder: folder.join(crate::storage::REGISTRY),
            keep: plan.image_keep,
            peers: Arc::new(Others(api.peers())),
        },
    );
    let (for_clients, for_peers) = (registry.clone(), registry.clone());
    parts.keep(health::REGISTRY, move || runner::endless(registry.clone().run()));
    let guest = Hosted::new(hosted::REGISTRY, move |request| for_clients.answer(request));
    guest.with_peers(move |request| for_peers.answer_peer(request)).keep(parts, health::REGISTRY, cluster)
}

impl Peers for Others {
    fn addresses(&self) -> Vec<SocketAddr> {
        self.0.addresses()
    }

    fn is_eldest(&self) -> bool {
        self.0.is_eldest()
    }

    fn change(&self) -> BoxFuture<'static, ()> {
        Box::pin(self.0.change())
    }

    fn send(
        &self,
        to: SocketAddr,
        request: http::Request<Body>,
    ) -> BoxFuture<'_, Result<http::Response<Body>, tower::BoxError>> {
        Box::pin(self.0.send(to, request))
    }
}
