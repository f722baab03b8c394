//! A StatefulSet's claims. Its retention policy is kept by giving each the owner that it should be collected with.

use std::collections::BTreeMap;

use evenkeel_cluster::Kind;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::identity::Set;
use crate::ownership::{controlled_by, is_deleting, owners};

/// The claims of the namespace that have one of the set's names, by name.
pub(super) type Claims<'a> = BTreeMap<&'a str, &'a ObjectMeta>;

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Owners(Vec<OwnerReference>),
    /// Another controller has the claim, so the policy can't be kept.
    Conflict,
}

/// Whether the policy deletes claims with the set, and on scaling down.
fn deletes(set: Set<'_>) -> (bool, bool) {
    let policy = set.spec.persistent_volume_claim_retention_policy.clone().unwrap_or_default();
    (policy.when_deleted.as_deref() == Some("Delete"), policy.when_scaled.as_deref() == Some("Delete"))
}

fn wanted_owner(set: Set<'_>, ordinal: i64, pod: Option<&Pod>) -> Option<OwnerReference> {
    let (with_set, on_scaling) = deletes(set);
    match pod {
        Some(pod) if on_scaling && !set.ordinals().contains(&ordinal) => {
            Some(controlled_by(&Kind::of::<Pod>(), &pod.metadata))
        }
        _ => with_set.then(|| controlled_by(&Kind::of::<StatefulSet>(), set.meta)),
    }
}

/// What must change in a claim, given the pod that now has its ordinal.
pub(super) fn retention(set: Set<'_>, ordinal: i64, claim: &ObjectMeta, pod: Option<&Pod>) -> Option<Change> {
    let is_ours = |owner: &&OwnerReference| {
        [Some(set.meta), pod.map(|pod| &pod.metadata)].iter().flatten().any(|it| it.uid.as_ref() == Some(&owner.uid))
    };
    let (ours, mut others): (Vec<_>, Vec<_>) = owners(claim).iter().partition(is_ours);
    // Without a pod, only the name links the claim to the set, and two sets' names can overlap.
    let wanted = wanted_owner(set, ordinal, pod).filter(|_| pod.is_some() || !ours.is_empty());
    if is_deleting(claim) || ours.iter().copied().eq(&wanted) {
        return None;
    }
    let is_taken = others.iter().any(|owner| owner.controller == Some(true));
    if is_taken && ours.is_empty() {
        return Some(Change::Conflict);
    }
    others.extend(wanted.as_ref().filter(|_| !is_taken));
    Some(Change::Owners(others.into_iter().cloned().collect()))
}

/// The name of a claim that is going with the last pod of this ordinal. The next pod must wait for a fresh one.
pub(super) fn doomed(set: Set<'_>, ordinal: i64, claims: &Claims<'_>) -> Option<String> {
    let was_the_pods = |owner: &OwnerReference| owner.kind == "Pod" && owner.name == set.pod_name(ordinal);
    let is_doomed = |claim: &&ObjectMeta| is_deleting(claim) || owners(claim).iter().any(was_the_pods);
    let mut names = set.claim_templates().map(|(template, _)| set.claim_name(template, ordinal));
    names.find(|name| claims.get(name.as_str()).is_some_and(is_doomed))
}

pub(super) fn missing(set: Set<'_>, ordinal: i64, claims: &Claims<'_>) -> Vec<PersistentVolumeClaim> {
    let mut missing = BTreeMap::new();
    for (template_name, template) in set.claim_templates() {
        let name = set.claim_name(template_name, ordinal);
        if claims.contains_key(name.as_str()) {
            continue;
        }
        let ObjectMeta { labels, annotations, finalizers, .. } = template.metadata.clone();
        let selected = set.spec.selector.match_labels.clone();
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some(labels.into_iter().chain(selected).flatten().collect()),
            owner_references: wanted_owner(set, ordinal, None).map(|owner| vec![owner]),
            annotations,
            finalizers,
            ..ObjectMeta::default()
        };
        missing.insert(name, PersistentVolumeClaim { metadata, spec: template.spec.clone(), status: None });
    }
    missing.into_values().collect()
}
