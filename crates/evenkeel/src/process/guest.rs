//! A part that answers on the API server's port, under the name and with the certificate of its Service.

use std::sync::Arc;

use evenkeel_apiserver::Guest;
use evenkeel_cluster::Cluster;
use evenkeel_kinds::openshift::hosted::Site;
use evenkeel_pki::Credential;
use evenkeel_registry::Body;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use super::runner::{self, Parts};

type Request = http::Request<Body>;
type Answer = BoxFuture<'static, http::Response<Body>>;
type Handler = Box<dyn Fn(Request) -> Answer + Send + Sync>;

pub(super) struct Hosted {
    site: Site,
    certificate: watch::Sender<Option<Arc<CertifiedKey>>>,
    for_clients: Handler,
    for_peers: Option<Handler>,
}

impl Hosted {
    pub(super) fn new(site: Site, answer: impl Fn(Request) -> Answer + Send + Sync + 'static) -> Self {
        Self { site, certificate: watch::Sender::default(), for_clients: Box::new(answer), for_peers: None }
    }

    pub(super) fn with_peers(self, answer: impl Fn(Request) -> Answer + Send + Sync + 'static) -> Self {
        Self { for_peers: Some(Box::new(answer)), ..self }
    }

    /// Follows the certificate, as a piece of `part`.
    pub(super) fn keep(self, parts: &mut Parts, part: &'static str, cluster: &Cluster) -> Arc<dyn Guest> {
        let (guest, cluster) = (Arc::new(self), cluster.clone());
        let kept = guest.clone();
        parts.keep(part, move || runner::endless(kept.clone().follow_certificate(cluster.clone())));
        guest
    }

    async fn follow_certificate(self: Arc<Self>, cluster: Cluster) {
        let fields = format!("metadata.namespace={},metadata.name={}", self.site.namespace, self.site.certificate);
        let mut changes = cluster.cache_where::<Secret>(&fields).await.subscribe().watched("its certificate");
        loop {
            // While a deleted one is being replaced, the last still serves.
            let Some(secret) = changes.next().await.new else { continue };
            let text = |key| Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(key)?.0).into_owned());
            let [certificate, key] = ["tls.crt", "tls.key"].map(|key| text(key).unwrap_or_default());
            match evenkeel_pki::certified(&Credential { certificate, key }) {
                Ok(certified) => drop(self.certificate.send_replace(Some(Arc::new(certified)))),
                Err(cause) => tracing::warn!("the certificate of {} can't be used: {cause}", self.site.host()),
            }
        }
    }
}

impl Guest for Hosted {
    fn site(&self) -> Site {
        self.site
    }

    fn certificate(&self) -> Option<Arc<CertifiedKey>> {
        self.certificate.borrow().clone()
    }

    fn answer(&self, request: Request) -> Answer {
        (self.for_clients)(request)
    }

    fn answer_peer(&self, request: Request) -> Answer {
        self.for_peers.as_ref().unwrap_or(&self.for_clients)(request)
    }
}
