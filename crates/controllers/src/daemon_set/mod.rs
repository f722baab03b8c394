//! Keeps one pod of each DaemonSet on every node that suits it.

mod plan;
mod pod;
mod project;
#[cfg(test)]
mod tests;

use evenkeel_cluster::{Cache, Cluster, Error, Key, conditions, selector};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, DaemonSetStatus};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use self::plan::{Failures, Observed, Step};
use self::pod::Blueprint;
use self::project::Projects;
use crate::arrivals::Arrivals;
use crate::history::{self, History, REVISION_LABEL};
use crate::memory::Memory;
use crate::note;
use crate::ownership::is_deleting;
use crate::patch::{self, count};
use crate::runner::{self, Outcome, trigger};
use crate::workload::{Workloads, borrowed};

struct Controller {
    sets: Workloads<DaemonSet>,
    history: History,
    nodes: Cache<Node>,
    projects: Projects,
    failures: Memory<Failures>,
}

pub(crate) async fn run(cluster: &Cluster, arrivals: &Arrivals) {
    let sets = Workloads::<DaemonSet>::once_needed(cluster, arrivals, "daemonset-controller").await;
    let history = History::of(cluster, &sets, REVISION_LABEL).await;
    let (nodes, known) = (cluster.cache::<Node>().await, sets.owners.clone());
    let _trigger = trigger(&nodes, &sets.queue, move |change| {
        let [old, new] = [&change.old, &change.new].map(|it| it.as_ref().map(|it| (&it.metadata.labels, &it.spec)));
        let sets = if old == new { Vec::new() } else { known.list() };
        sets.into_iter().map(|set| Key::of(&set.metadata))
    });
    let projects = Projects::follow(cluster, &sets.owners, &sets.queue).await;
    let this = Controller { sets, history, nodes, projects, failures: Memory::default() };
    runner::work(&this.sets.queue, &|key| this.reconcile(key).boxed()).await;
}

fn hash(meta: &ObjectMeta) -> Option<&str> {
    selector::label(meta, REVISION_LABEL)
}

impl Controller {
    async fn reconcile(&self, key: Key) -> Outcome {
        let Some(set) = self.sets.get(&key).await?.filter(|set| !is_deleting(&set.metadata)) else {
            self.failures.forget(&key);
            return Ok(None);
        };
        let (Some(spec), Some(pods)) = (&set.spec, self.sets.claim_pods(&set, |_| true).await?) else {
            return Ok(None);
        };
        let collisions = set.status.as_ref().and_then(|status| status.collision_count).unwrap_or(0);
        let Some(revisions) = self.history.record((&self.sets.api, &*set), &spec.template, collisions).await? else {
            return Ok(None);
        };
        let latest = hash(&revisions.latest.metadata).unwrap_or(history::name(&revisions.latest));
        let (mut blueprint, nodes, pods) =
            (Blueprint::new(&set.metadata, &spec.template, latest), self.nodes.list(), borrowed(&pods));
        let mut conditions = set.status.as_ref().and_then(|status| status.conditions.clone());
        match blueprint.confine(|own| self.projects.selector(&key.namespace, own)) {
            Ok(()) => conditions::remove(&mut conditions, project::CONFLICT),
            Err(why) => drop(conditions::set(&mut conditions, project::conflict(&why), evenkeel_cluster::now())),
        }
        let observed = Observed::new(spec, &blueprint, &borrowed(&nodes), &pods, Timestamp::now());
        let step = self.failures.with(&set.metadata, |failures| observed.step(failures));
        let acted = self.act(&set, &blueprint, &step).await;
        let status = DaemonSetStatus {
            observed_generation: set.metadata.generation,
            collision_count: count(revisions.collisions),
            conditions,
            ..observed.counts()
        };
        patch::status(&self.sets.api, &set.metadata, set.status.as_ref(), &status).await?;
        let is_used = |it: &ControllerRevision| pods.iter().any(|pod| hash(&pod.metadata) == hash(&it.metadata));
        self.history.prune(&revisions, spec.revision_history_limit, is_used).await?;
        acted.map(|()| step.wake.into_iter().chain(observed.availability.next_change(&pods)).min())
    }

    async fn act(&self, set: &DaemonSet, blueprint: &Blueprint, step: &Step<'_>) -> Result<(), Error> {
        note::record(&self.sets.events, set, &step.notes);
        self.sets.delete(set, &step.delete).await?;
        let new: Vec<_> = step.create.iter().map(|node| blueprint.for_node(node)).collect();
        self.sets.create(set, new.iter().collect()).await
    }
}
