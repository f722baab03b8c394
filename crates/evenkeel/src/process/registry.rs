//! The registry, as a guest on the API server's port.

use std::path::Path;
use std::sync::Arc;

use evenkeel_apiserver::Guest;
use evenkeel_cluster::Cluster;
use evenkeel_registry::{Body, Config, Registry};
use futures::future::BoxFuture;
use rustls::sign::CertifiedKey;

use super::runner::{self, Parts};
use crate::plan::Plan;

struct Hosted(Registry);

/// `folder` is the control process's own.
pub(super) fn keep(parts: &mut Parts, plan: &Plan, cluster: &Cluster, folder: &Path) -> Arc<dyn Guest> {
    let registry = Registry::new(cluster.clone(), Config { folder: folder.join("registry"), keep: plan.image_keep });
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
}
