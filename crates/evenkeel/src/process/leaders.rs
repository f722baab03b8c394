//! The parts of which one server runs each at a time.

use std::sync::Arc;

use evenkeel_apiserver::{ApiServer, CONTROLLERS_USER};
use evenkeel_cluster::Cluster;
use evenkeel_controllers::{Arrivals, Config};
use evenkeel_evidence::health;
use evenkeel_pki::Authority;
use futures::future::{BoxFuture, OptionFuture};

use super::runner::Parts;
use crate::parts::Part;
use crate::plan::Plan;

#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) api: ApiServer,
    /// A server that can have no other needs no term, so all its parts share this client's caches.
    pub(super) lone: Option<Cluster>,
}

pub(super) fn keep(
    parts: &mut Parts,
    plan: &Plan,
    candidate: Candidate,
    root_ca_pem: String,
    signer: Arc<Authority>,
) -> anyhow::Result<()> {
    let own = crate::Build::own().installed()?;
    let (has_all, patience) = (plan.has(Part::Controllers), plan.patience);
    let config = Config {
        root_ca_pem,
        signer,
        pod_range: plan.fixed.pod_range,
        node_prefix_len: plan.fixed.node_prefix_len(),
        reserved_ports: plan.reserved_ports(),
        arrivals: Arrivals::new(patience),
        node_grace: plan.node_grace(),
        import_period: plan.import_period,
    };
    if has_all || plan.has(Part::Node) {
        let (part, role) = if has_all {
            (health::CONTROLLERS, "kube-controller-manager")
        } else {
            (health::API, "evenkeel-pod-ranges")
        };
        candidate.stand(parts, part, role, move |cluster| {
            let config = Config { arrivals: Arrivals::new(patience), ..config.clone() };
            let others =
                OptionFuture::from(has_all.then(|| evenkeel_controllers::run(cluster.clone(), config.clone())));
            let upgrades =
                OptionFuture::from(has_all.then(|| evenkeel_upgrade::controller::run(cluster.clone(), own.clone())));
            Box::pin(async move {
                _ = tokio::join!(evenkeel_controllers::allocate_pod_ranges(cluster, config), others, upgrades)
            })
        });
    }
    if plan.has(Part::Scheduler) {
        candidate
            .stand(parts, health::SCHEDULER, "kube-scheduler", |cluster| Box::pin(evenkeel_scheduler::run(cluster)));
    }
    Ok(())
}

impl Candidate {
    /// Runs `work` afresh in each term that this server wins.
    pub(super) fn stand(
        &self,
        parts: &mut Parts,
        part: &'static str,
        role: &'static str,
        work: impl Fn(Cluster) -> BoxFuture<'static, ()> + Clone + Send + Sync + 'static,
    ) {
        let candidate = self.clone();
        parts.keep(part, move || {
            let (Self { api, lone }, work) = (candidate.clone(), work.clone());
            async move {
                loop {
                    let term = api.lead(role).await;
                    let cluster = lone
                        .clone()
                        .unwrap_or_else(|| Cluster::new(kube::Client::new(term.local(CONTROLLERS_USER), "default")));
                    tokio::select! {
                        () = work(cluster) => return Ok(()),
                        () = term.end() => {}
                    }
                }
            }
        });
    }
}
