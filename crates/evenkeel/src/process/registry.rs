//! The registry, as a guest on the API server's port.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use evenkeel_apiserver::{ApiServer, Guest, servers};
use evenkeel_cluster::Cluster;
use evenkeel_registry::{Body, Config, Peers, Registry};
use futures::future::BoxFuture;
use rustls::sign::CertifiedKey;

use super::runner::{self, Parts};
use crate::plan::Plan;

struct Hosted(Registry);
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
    let hosted = Arc::new(Hosted(registry.clone()));
    parts.keep(evenkeel_evidence::health::REGISTRY, move || runner::endless(registry.clone().run()));
    hosted
}

impl Guest for Hosted {
    fn is_named(&self, name: &str) -> bool {
        Registry::is_named(name)
    }

    fn certificate(&self) -> Option<Arc<CertifiedKey>> {
        self.0.certificate()
    }

    fn answer(&self, request: http::Request<Body>) -> BoxFuture<'static, http::Response<Body>> {
        self.0.answer(request)
    }

    fn answer_peer(&self, request: http::Request<Body>) -> BoxFuture<'static, http::Response<Body>> {
        self.0.answer_peer(request)
    }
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
