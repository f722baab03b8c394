//! The web console, which each server has. One of them at a time publishes its address.

use std::sync::Arc;

use evenkeel_apiserver::Guest;
use evenkeel_cluster::Cluster;
use evenkeel_console::Console;
use evenkeel_evidence::health::CONSOLE;
use evenkeel_kinds::openshift::hosted;

use super::guest::Hosted;
use super::leaders::Candidate;
use super::runner::Parts;
use crate::plan::Plan;

pub(super) fn keep(parts: &mut Parts, plan: &Plan, candidate: &Candidate, cluster: &Cluster) -> Arc<dyn Guest> {
    let (api, ports) = (candidate.api.clone(), plan.router_ports);
    let console = Console::new(Arc::new(move |request| api.answer_passed_on(request)), ports);
    candidate.stand(parts, CONSOLE, "console-operator", move |cluster| evenkeel_console::publish(cluster, ports));
    Hosted::new(hosted::CONSOLE, move |request| console.answer(request)).keep(parts, CONSOLE, cluster)
}
