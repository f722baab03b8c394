//! The service catalog, which one server runs at a time, and the template service broker, which each has.

use std::sync::Arc;

use bytes::Bytes;
use evenkeel_apiserver::{ApiServer, Errand, Guest};
use evenkeel_catalog::{Call, TemplateBroker, Transport, Undelivered};
use evenkeel_cluster::Cluster;
use evenkeel_evidence::health::{CATALOG, TEMPLATE_BROKER};
use evenkeel_kinds::openshift::hosted;
use futures::future::BoxFuture;

use super::guest::Hosted;
use super::leaders::Candidate;
use super::runner::{self, Parts};

struct ByServer(ApiServer);

pub(super) fn keep(parts: &mut Parts, candidate: &Candidate, cluster: &Cluster) -> Arc<dyn Guest> {
    let (broker, transport) = (TemplateBroker::new(cluster.clone()), Arc::new(ByServer(candidate.api.clone())));
    let (kept, called) = (broker.clone(), broker.clone());
    parts.keep(TEMPLATE_BROKER, move || runner::endless(kept.run()));
    candidate.stand(parts, CATALOG, "service-catalog-controller-manager", move |cluster| {
        evenkeel_catalog::run(cluster, transport.clone(), called.clone())
    });
    Hosted::new(hosted::TEMPLATE_BROKER, move |request| broker.answer(request)).keep(parts, TEMPLATE_BROKER, cluster)
}

impl Transport for ByServer {
    fn send(&self, call: Call) -> BoxFuture<'_, Result<http::Response<Bytes>, Undelivered>> {
        let Call { request, authorities, is_tenants, time_limit, most_bytes } = call;
        Box::pin(async move {
            let outcome = self.0.run_errand(Errand { request, authorities, is_tenants, time_limit, most_bytes }).await;
            outcome.map_err(|cause| Undelivered { may_have_arrived: cause.may_have_arrived(), cause: cause.into() })
        })
    }
}
