//! What becomes of one object, given its owners and dependents.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use crate::ownership::{is_deleting, owners};

pub(super) const FOREGROUND: &str = "foregroundDeletion";
pub(super) const ORPHAN: &str = "orphan";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Present,
    /// Being deleted in the foreground.
    Waiting,
    Gone,
    /// It can't be looked up, so it may well exist.
    Unknown,
}

impl Owner {
    pub(super) fn judge(reference: &OwnerReference, found: Option<&ObjectMeta>) -> Self {
        match found.filter(|found| found.uid.as_ref() == Some(&reference.uid)) {
            None => Self::Gone,
            Some(found) if awaits(found, FOREGROUND) => Self::Waiting,
            Some(_) => Self::Present,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Keep,
    SetOwners(Vec<OwnerReference>),
    /// With this propagation policy.
    Delete(&'static str),
}

/// Whether the object is being deleted, and is held by `finalizer`.
pub(super) fn awaits(meta: &ObjectMeta, finalizer: &str) -> bool {
    is_deleting(meta) && has_finalizer(meta, finalizer)
}

/// Whether the collector is at work on the object's dependents.
pub(crate) fn is_being_collected(meta: &ObjectMeta) -> bool {
    awaits(meta, ORPHAN) || awaits(meta, FOREGROUND)
}

fn has_finalizer(meta: &ObjectMeta, finalizer: &str) -> bool {
    meta.finalizers.iter().flatten().any(|held| held == finalizer)
}

/// Whether `dependent` holds up the foreground deletion of the owner with this `uid`.
pub(super) fn blocks(dependent: &ObjectMeta, uid: &str) -> bool {
    owners(dependent).iter().any(|owner| owner.uid == uid && owner.block_owner_deletion == Some(true))
}

/// For an object that isn't being deleted yet. `states` has an entry for each of its owners.
pub(super) fn step(object: &ObjectMeta, states: &[Owner], dependents: &[&ObjectMeta]) -> Step {
    let references = owners(object);
    let holding = references.iter().zip(states).filter(|(_, state)| matches!(state, Owner::Present | Owner::Unknown));
    let holding: Vec<_> = holding.map(|(reference, _)| reference.clone()).collect();
    if holding.len() == references.len() {
        return Step::Keep;
    }
    if !holding.is_empty() {
        return Step::SetOwners(holding);
    }
    if states.contains(&Owner::Waiting) && !dependents.is_empty() {
        // A dependent that is waiting too may be our own owner. Then each would block the other for ever.
        let blocking = references.iter().any(|owner| owner.block_owner_deletion == Some(true));
        if blocking && dependents.iter().any(|dependent| awaits(dependent, FOREGROUND)) {
            let unblocked =
                |owner: &OwnerReference| OwnerReference { block_owner_deletion: Some(false), ..owner.clone() };
            return Step::SetOwners(references.iter().map(unblocked).collect());
        }
        return Step::Delete("Foreground");
    }
    match (has_finalizer(object, ORPHAN), has_finalizer(object, FOREGROUND)) {
        (true, _) => Step::Delete("Orphan"),
        (_, true) => Step::Delete("Foreground"),
        _ => Step::Delete("Background"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Owner::{Gone, Present, Unknown, Waiting};
    use super::*;
    use crate::testing::{at, from};

    #[test]
    fn an_object_lives_while_any_owner_may() {
        let owner = |uid: &str, blocks: bool| from::<OwnerReference>(json!({"uid": uid, "blockOwnerDeletion": blocks}));
        let plain = ObjectMeta::default();
        let waiting = from(json!({"deletionTimestamp": at(1), "finalizers": [FOREGROUND]}));
        for (states, dependents, finalizer, expected) in [
            ([Present, Unknown], vec![], "", Step::Keep),
            ([Gone, Present], vec![], "", Step::SetOwners(vec![owner("b", true)])),
            ([Unknown, Waiting], vec![], "", Step::SetOwners(vec![owner("a", true)])),
            ([Gone, Gone], vec![&plain], "", Step::Delete("Background")),
            ([Gone, Gone], vec![&plain], ORPHAN, Step::Delete("Orphan")),
            ([Gone, Waiting], vec![], "", Step::Delete("Background")),
            ([Gone, Waiting], vec![&plain], "", Step::Delete("Foreground")),
            ([Gone, Waiting], vec![&waiting], "", Step::SetOwners(vec![owner("a", false), owner("b", false)])),
        ] {
            let object =
                from(json!({"ownerReferences": [owner("a", true), owner("b", true)], "finalizers": [finalizer]}));
            assert_eq!(step(&object, &states, &dependents), expected, "{states:?}");
        }
        assert_eq!(step(&plain, &[], &[]), Step::Keep);
        assert_eq!(Owner::judge(&owner("a", true), Some(&from(json!({"uid": "a namesake"})))), Gone);
    }
}
