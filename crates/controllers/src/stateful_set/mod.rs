//! Gives each ordinal of a StatefulSet its pod and its claims.

mod claims;
mod identity;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use evenkeel_cluster::{Api, Cache, Cluster, Error, Key, reference, selector};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ControllerRevision, StatefulSet};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::json;

use self::claims::Change;
use self::identity::{Set, Version};
use self::plan::{Observed, Step};
use crate::arrivals::Arrivals;
use crate::history::{self, History};
use crate::ownership::{self, is_deleting};
use crate::pods::{self, Availability};
use crate::runner::{self, Outcome, trigger};
use crate::workload::{Workloads, borrowed};
use crate::{note, patch};

struct Controller {
    sets: Workloads<StatefulSet>,
    history: History,
    claims: Cache<PersistentVolumeClaim>,
    claim_api: Api,
}

pub(crate) async fn run(cluster: &Cluster, arrivals: &Arrivals) {
    let sets = Workloads::<StatefulSet>::once_needed(cluster, arrivals, "statefulset-controller").await;
    let history = History::of(cluster, &sets, "controller.kubernetes.io/hash").await;
    let (claims, known) = (cluster.cache().await, sets.owners.clone());
    let _trigger = trigger(&claims, &sets.queue, move |change| {
        let mut sets = known.in_namespace(&change.key.namespace);
        sets.retain(|set| Set::of(set).and_then(|set| set.claim_ordinal(&change.key.name)).is_some());
        sets.into_iter().map(|set| Key::of(&set.metadata))
    });
    let this = Controller { sets, history, claims, claim_api: cluster.api::<PersistentVolumeClaim>() };
    runner::work(&this.sets.queue, &|key| this.reconcile(key).boxed()).await;
}

impl Controller {
    async fn reconcile(&self, key: Key) -> Outcome {
        let Some(owner) = self.sets.get(&key).await? else { return Ok(None) };
        let (Some(set), status) = (Set::of(&owner), owner.status.clone().unwrap_or_default()) else { return Ok(None) };
        let ordinal = |pod: &Pod| set.ordinal(pods::name(pod));
        let Some(pods) = self.sets.claim_pods(&owner, |pod| ordinal(pod).is_some()).await? else { return Ok(None) };
        let (pods, collisions) = (borrowed(&pods), status.collision_count.unwrap_or(0));
        let Some(revisions) = self.history.record((&self.sets.api, &*owner), &set.spec.template, collisions).await?
        else {
            return Ok(None);
        };
        let update = Version(history::name(&revisions.latest), &set.spec.template);
        let current = revisions.older.iter().find(|it| it.metadata.name == status.current_revision);
        let current = current.and_then(|it| Some((history::name(it), history::template(it)?)));
        self.claims.settled().await?;
        let claims = self.claims.in_namespace(&key.namespace);
        let named = claims.iter().filter_map(|claim| Some((claim.metadata.name.as_deref()?, &claim.metadata)));
        let observed = Observed {
            set,
            status: &status,
            pods: pods.iter().filter_map(|&pod| Some((ordinal(pod)?, pod))).collect(),
            claims: named.filter(|(name, _)| set.claim_ordinal(name).is_some()).collect(),
            current: current.as_ref().map_or(update, |(name, template)| Version(name, template)),
            update,
            availability: Availability { min_ready_seconds: set.spec.min_ready_seconds, now: Timestamp::now() },
        };
        let step = observed.step();
        let acted = self.act(&owner, &observed, &step).await;
        let status = observed.status(&step, revisions.collisions);
        patch::status(&self.sets.api, set.meta, owner.status.as_ref(), &status).await?;
        let is_used = |it: &ControllerRevision| {
            it.metadata.name == status.current_revision
                || pods.iter().any(|pod| plan::revision(pod) == history::name(it))
        };
        self.history.prune(&revisions, set.spec.revision_history_limit, is_used).await?;
        acted.map(|()| observed.availability.next_change(&pods))
    }

    async fn act(&self, owner: &StatefulSet, observed: &Observed<'_>, step: &Step<'_>) -> Result<(), Error> {
        if is_deleting(&owner.metadata) {
            return Ok(());
        }
        self.keep_retention(owner, observed).await?;
        self.keep_labels(observed).await?;
        note::record(&self.sets.events, owner, &step.notes);
        self.sets.delete(owner, &step.delete).await?;
        for claim in &step.claims {
            self.create_claim(owner, claim).await?;
        }
        self.sets.create(owner, step.create.iter().collect()).await
    }

    async fn keep_retention(&self, owner: &StatefulSet, observed: &Observed<'_>) -> Result<(), Error> {
        for (name, claim) in &observed.claims {
            let Some(ordinal) = observed.set.claim_ordinal(name) else { continue };
            match claims::retention(observed.set, ordinal, claim, observed.pods.get(&ordinal).copied()) {
                // A set that has just orphaned its claims would take them with it.
                Some(Change::Owners(_)) if !ownership::may_adopt(&self.sets.api, &owner.metadata).await? => {
                    return Err(Error::Stale);
                }
                Some(Change::Owners(owners)) => ownership::set_owners(&self.claim_api, claim, &owners).await?,
                Some(Change::Conflict) => {
                    let message =
                        format!("Claim {name} has another controller, so the retention policy passes it over");
                    self.sets.events.warning(reference(owner), "ConflictingController", message);
                }
                None => {}
            }
        }
        Ok(())
    }

    async fn keep_labels(&self, observed: &Observed<'_>) -> Result<(), Error> {
        for (&ordinal, pod) in observed.pods.iter().filter(|(_, pod)| pods::is_active(pod)) {
            let labels = observed.set.labels(ordinal);
            if labels.iter().any(|(key, value)| selector::label(&pod.metadata, key) != Some(value)) {
                let patch = json!({"metadata": {"labels": BTreeMap::from(labels)}});
                self.sets.pod_api.merge(&Key::of(&pod.metadata), &patch::unless_changed(&pod.metadata, patch)).await?;
            }
        }
        Ok(())
    }

    async fn create_claim(&self, owner: &StatefulSet, claim: &PersistentVolumeClaim) -> Result<(), Error> {
        let outcome = self.claim_api.create(&Key::of(&owner.metadata).namespace, &json!(claim)).await;
        let (events, name) = (&self.sets.events, Key::of(&claim.metadata).name);
        match &outcome {
            Ok(_) => events.normal(reference(owner), "SuccessfulCreate", format!("Created claim: {name}")),
            Err(error) => {
                events.warning(reference(owner), "FailedCreate", format!("Error creating claim {name}: {error}"))
            }
        }
        outcome.map(drop)
    }
}
