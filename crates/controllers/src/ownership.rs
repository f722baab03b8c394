//! Which objects a controller owns, and how it adopts and releases them.

use std::borrow::Cow;
use std::sync::Arc;

use evenkeel_cluster::{Api, Cache, Change, Error, Key, Kind, Object, Typed, selector};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ReplicationController;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use crate::{job, patch};

/// A kind that controls the objects that its selector matches.
pub(crate) trait Owner: Typed {
    /// What a child gets when it is adopted.
    const FINALIZER: Option<&str> = None;

    fn selector(&self) -> Option<Cow<'_, LabelSelector>>;
}

macro_rules! owners {
    ($($kind:ty),*) => {$(
        impl Owner for $kind {
            fn selector(&self) -> Option<Cow<'_, LabelSelector>> {
                Some(Cow::Borrowed(&self.spec.as_ref()?.selector))
            }
        }
    )*};
}

owners!(DaemonSet, Deployment, ReplicaSet, StatefulSet);

impl Owner for Job {
    const FINALIZER: Option<&str> = Some(job::FINALIZER);

    fn selector(&self) -> Option<Cow<'_, LabelSelector>> {
        self.spec.as_ref()?.selector.as_ref().map(Cow::Borrowed)
    }
}

impl Owner for ReplicationController {
    fn selector(&self) -> Option<Cow<'_, LabelSelector>> {
        let labels = self.spec.as_ref()?.selector.clone()?;
        Some(Cow::Owned(LabelSelector { match_labels: Some(labels), match_expressions: None }))
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Claim {
    Own,
    Adopt,
    Release,
    Ignore,
}

pub(crate) fn owners(meta: &ObjectMeta) -> &[OwnerReference] {
    meta.owner_references.as_deref().unwrap_or_default()
}

pub(crate) fn controller(meta: &ObjectMeta) -> Option<&OwnerReference> {
    owners(meta).iter().find(|owner| owner.controller == Some(true))
}

pub(crate) fn controls(owner: &ObjectMeta, child: &ObjectMeta) -> bool {
    controller(child).is_some_and(|reference| Some(&reference.uid) == owner.uid.as_ref())
}

pub(crate) fn is_deleting(meta: &ObjectMeta) -> bool {
    meta.deletion_timestamp.is_some()
}

pub(crate) fn controlled_by(kind: &Kind, owner: &ObjectMeta) -> OwnerReference {
    OwnerReference {
        api_version: kind.api_version.clone(),
        kind: kind.kind.clone(),
        name: owner.name.clone().unwrap_or_default(),
        uid: owner.uid.clone().unwrap_or_default(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

/// Replaces the owners of `child`, unless it has changed since it was seen.
pub(crate) async fn set_owners(api: &Api, child: &ObjectMeta, owners: &[OwnerReference]) -> Result<(), Error> {
    let patch = json!({"metadata": {"ownerReferences": (!owners.is_empty()).then_some(owners)}});
    api.merge(&Key::of(child), &patch::unless_changed(child, patch)).await.map(drop)
}

/// The owners that a change to a child concerns: its controller, or else any that might adopt it.
pub(crate) fn concerned<K: Owner, Child: Object>(change: &Change<Child>, candidates: &Cache<K>) -> Vec<Key> {
    let namespace = &change.key.namespace;
    let controllers = change.versions().filter_map(|child| controller(child.object_meta()));
    let mut keys: Vec<_> =
        controllers.filter(|it| it.kind == K::KIND).map(|it| Key::new(namespace, &it.name)).collect();
    if let Some(orphan) = change.new.as_deref().map(Child::object_meta).filter(|meta| controller(meta).is_none()) {
        let selects = |owner: &Arc<K>| owner.selector().is_some_and(|it| selector::matches(&it, orphan));
        keys.extend(candidates.in_namespace(namespace).into_iter().filter(selects).map(|it| Key::of(it.metadata())));
    }
    keys
}

fn claim(owner: &ObjectMeta, selector: &LabelSelector, child: &ObjectMeta) -> Claim {
    if controls(owner, child) {
        if is_deleting(owner) || selector::matches(selector, child) { Claim::Own } else { Claim::Release }
    } else if controller(child).is_none()
        && !is_deleting(owner)
        && !is_deleting(child)
        && selector::matches(selector, child)
    {
        Claim::Adopt
    } else {
        Claim::Ignore
    }
}

/// Asks past the cache. An owner that is being deleted must not take back the children that it has just orphaned.
pub(crate) async fn may_adopt(api: &Api, owner: &ObjectMeta) -> Result<bool, Error> {
    let live = api.get(&Key::of(owner)).await?.map(|reply| reply.metadata()).transpose()?;
    Ok(live.is_some_and(|live| live.uid == owner.uid && !is_deleting(&live)))
}

/// Adopts and releases among `candidates` until the owner controls exactly those that it selects.
///
/// Returns them if it did already. If not, the caches are behind, and their next change brings the owner back.
pub(crate) async fn claim_among<K: Owner, Child: Object>(
    (owner_api, owner): (&Api, &K),
    (child_api, mut candidates): (&Api, Vec<Arc<Child>>),
) -> Result<Option<Vec<Arc<Child>>>, Error> {
    let (Some(selector), owner) = (owner.selector(), owner.metadata()) else { return Ok(None) };
    let claims = candidates.iter().map(|child| child.object_meta()).map(|it| (it, claim(owner, &selector, it)));
    let moves: Vec<_> = claims.filter(|(_, claim)| matches!(claim, Claim::Adopt | Claim::Release)).collect();
    if moves.is_empty() {
        candidates.retain(|child| controls(owner, child.object_meta()));
        return Ok(Some(candidates));
    }
    if may_adopt(owner_api, owner).await? {
        let reference = controlled_by(owner_api.kind(), owner);
        for (child, claim) in moves {
            child_api.merge(&Key::of(child), &transfer(child, &claim, &reference, K::FINALIZER)).await?;
        }
    }
    Ok(None)
}

fn transfer(child: &ObjectMeta, claim: &Claim, owner: &OwnerReference, finalizer: Option<&str>) -> Value {
    let mut kept: Vec<_> = owners(child).iter().filter(|it| it.uid != owner.uid).collect();
    let mut finalizers: Vec<_> = child.finalizers.iter().flatten().map(String::as_str).collect();
    if *claim == Claim::Adopt {
        kept.push(owner);
        finalizers.extend(finalizer.filter(|it| !finalizers.contains(it)));
    }
    patch::unless_changed(child, json!({"metadata": {"ownerReferences": kept, "finalizers": finalizers}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, from};

    #[test]
    fn claims() {
        let (owner, leaving) = (json!({"uid": "me"}), json!({"uid": "me", "deletionTimestamp": at(1)}));
        let child = |app: &str, uid: &str| json!({"labels": {"app": app}, "ownerReferences": [{"uid": uid, "controller": !uid.is_empty()}]});
        for (owner, child, expected) in [
            (&owner, child("web", "me"), Claim::Own),
            (&owner, child("web", ""), Claim::Adopt),
            (&owner, child("db", "me"), Claim::Release),
            (&owner, child("db", ""), Claim::Ignore),
            (&owner, child("web", "another"), Claim::Ignore),
            (&owner, json!({"labels": {"app": "web"}, "deletionTimestamp": at(1)}), Claim::Ignore),
            (&leaving, child("web", ""), Claim::Ignore),
            (&leaving, child("db", "me"), Claim::Own),
        ] {
            let selector = from(json!({"matchLabels": {"app": "web"}}));
            assert_eq!(claim(&from(owner.clone()), &selector, &from(child.clone())), expected, "{owner} {child}");
        }
    }
}
