//! The ControllerRevisions of a StatefulSet or DaemonSet: one for each template, as `rollout history` and `undo` read
//! them.

use std::sync::Arc;

use evenkeel_cluster::{Api, Cache, Cluster, Error, Key, Kind, Observer};
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use serde::Deserialize;
use serde_json::json;

use crate::ownership::{self, Owner, controlled_by, is_deleting};
use crate::runner::trigger;
use crate::workload::{Workloads, borrowed};
use crate::{patch, pods};

/// On each pod: its revision's name in a StatefulSet, and its revision's hash in a DaemonSet.
pub(crate) const REVISION_LABEL: &str = "controller-revision-hash";
/// With the hash, a name must fit a label.
const NAME_BYTES: usize = 52;

pub(crate) struct History {
    revisions: Cache<ControllerRevision>,
    api: Api,
    hash_label: &'static str,
    _trigger: Observer,
}

/// An owner's revisions, oldest first.
pub(crate) struct Revisions {
    pub(crate) older: Vec<Arc<ControllerRevision>>,
    /// That of the owner's template.
    pub(crate) latest: Arc<ControllerRevision>,
    pub(crate) collisions: i32,
}

#[derive(Debug, PartialEq)]
enum Step {
    Keep(usize),
    /// A rollback makes an old revision the latest.
    Renumber(usize, i64),
    Create(i64),
}

pub(crate) fn name(revision: &ControllerRevision) -> &str {
    revision.metadata.name.as_deref().unwrap_or_default()
}

pub(crate) fn template(revision: &ControllerRevision) -> Option<PodTemplateSpec> {
    PodTemplateSpec::deserialize(revision.data.as_ref()?.0.pointer("/spec/template")?).ok()
}

/// `own` are in the order of their numbers. They are matched by template, so imported ones are recognised.
fn step(own: &[&ControllerRevision], wanted: &PodTemplateSpec) -> Step {
    let next = own.last().map_or(1, |last| last.revision.saturating_add(1));
    match own.iter().rposition(|revision| template(revision).as_ref() == Some(wanted)) {
        Some(position) if position + 1 == own.len() => Step::Keep(position),
        Some(position) => Step::Renumber(position, next),
        None => Step::Create(next),
    }
}

/// Its data is the strategic merge patch that brings the template back.
fn new_revision(
    kind: &Kind,
    owner: &ObjectMeta,
    template: &PodTemplateSpec,
    hash: &str,
    number: i64,
) -> ControllerRevision {
    let Key { namespace, name } = Key::of(owner);
    let mut data = json!({"spec": {"template": template}});
    data["spec"]["template"]["$patch"] = "replace".into();
    let metadata = ObjectMeta {
        namespace: Some(namespace),
        name: Some(format!("{}-{hash}", name[..name.floor_char_boundary(NAME_BYTES)].trim_end_matches('.'))),
        labels: template.metadata.as_ref().and_then(|meta| meta.labels.clone()),
        annotations: owner.annotations.clone(),
        owner_references: Some(vec![controlled_by(kind, owner)]),
        ..ObjectMeta::default()
    };
    ControllerRevision { metadata, data: Some(RawExtension(data)), revision: number }
}

impl Revisions {
    /// The oldest of those that nothing uses, beyond the limit. A negative limit keeps all.
    fn surplus(&self, limit: Option<i32>, is_used: impl Fn(&ControllerRevision) -> bool) -> Vec<&ControllerRevision> {
        let mut unused = borrowed(&self.older);
        unused.retain(|revision| !is_used(revision));
        unused.truncate(unused.len().saturating_sub(usize::try_from(limit.unwrap_or(10)).unwrap_or(usize::MAX)));
        unused
    }
}

impl History {
    /// Each revision shows its hash in `hash_label`.
    pub(crate) async fn of<K: Owner>(cluster: &Cluster, sets: &Workloads<K>, hash_label: &'static str) -> Self {
        let (revisions, owners) = (cluster.cache().await, sets.owners.clone());
        let _trigger = trigger(&revisions, &sets.queue, move |change| ownership::concerned(change, &owners));
        Self { revisions, api: cluster.api::<ControllerRevision>(), hash_label, _trigger }
    }

    /// Makes `template` the latest revision. `None` means that the owner will be looked at again, or is on its way out.
    pub(crate) async fn record<K: Owner>(
        &self,
        (owner_api, owner): (&Api, &K),
        template: &PodTemplateSpec,
        mut collisions: i32,
    ) -> Result<Option<Revisions>, Error> {
        self.revisions.settled().await?;
        let namespace = Key::of(owner.metadata()).namespace;
        let candidates = (&self.api, self.revisions.in_namespace(&namespace));
        let Some(mut older) = ownership::claim_among((owner_api, owner), candidates).await? else { return Ok(None) };
        older.sort_by_key(|revision| revision.revision);
        let latest = match step(&borrowed(&older), template) {
            Step::Keep(position) => older.remove(position),
            _ if is_deleting(owner.metadata()) => return Ok(None),
            Step::Renumber(position, number) => {
                let seen = &older.remove(position).metadata;
                self.api
                    .merge(&Key::of(seen), &patch::unless_changed(seen, json!({"revision": number})))
                    .await?
                    .decode()?
            }
            Step::Create(number) => loop {
                let hash = pods::template_hash(template, collisions);
                let mut new = new_revision(owner_api.kind(), owner.metadata(), template, &hash, number);
                if self.revisions.get(&Key::of(&new.metadata)).is_none() {
                    pods::set_label(&mut new.metadata, self.hash_label, hash);
                    break self.api.create(&namespace, &json!(new)).await?.decode()?;
                }
                collisions = collisions.wrapping_add(1);
            },
        };
        Ok(Some(Revisions { older, latest, collisions }))
    }

    pub(crate) async fn prune(
        &self,
        revisions: &Revisions,
        limit: Option<i32>,
        is_used: impl Fn(&ControllerRevision) -> bool,
    ) -> Result<(), Error> {
        for revision in revisions.surplus(limit, is_used) {
            self.api.delete(&revision.metadata, json!({})).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    fn running(image: &str) -> PodTemplateSpec {
        from(json!({"spec": {"containers": [{"name": "main", "image": image}]}}))
    }

    fn revisions() -> Vec<Arc<ControllerRevision>> {
        let (kind, owner) = (Kind::of::<ControllerRevision>(), from(json!({"name": "db"})));
        [("a", 1), ("b", 2), ("c", 5), ("d", 6)]
            .map(|(it, number)| new_revision(&kind, &owner, &running(it), it, number).into())
            .into()
    }

    #[test]
    fn a_template_has_one_revision() {
        for (image, expected) in [("d", Step::Keep(3)), ("b", Step::Renumber(1, 7)), ("e", Step::Create(7))] {
            assert_eq!(step(&borrowed(&revisions()), &running(image)), expected);
        }
        assert_eq!(step(&[], &running("a")), Step::Create(1));
    }

    #[test]
    fn only_unused_revisions_count_toward_the_limit() {
        let mut older = revisions();
        let all = Revisions { latest: older.pop().unwrap(), older, collisions: 0 };
        for (limit, expected) in [(0, &["db-b", "db-c"][..]), (1, &["db-b"]), (2, &[]), (-1, &[])] {
            let surplus = all.surplus(Some(limit), |revision| name(revision) == "db-a");
            assert_eq!(surplus.into_iter().map(name).collect::<Vec<_>>(), expected);
        }
    }
}
