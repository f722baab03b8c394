use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetStatus};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::claims::{self, Change, Claims};
use super::identity::{Set, Version};
use super::plan::{Observed, revision};
use crate::pods::{self, Availability};
use crate::testing::{at, from, merged, replica};

fn set(spec: Value) -> StatefulSet {
    let spec = merged(json!({"replicas": 3, "minReadySeconds": 10, "serviceName": "peers"}), spec);
    from(json!({"metadata": {"name": "db", "uid": "set"}, "spec": spec}))
}

/// The step from the revision `old` to `new` in words, and the status.
fn step(spec: &Value, pods: &[&str]) -> (String, StatefulSetStatus) {
    let owner = set(spec.clone());
    let set = Set::of(&owner).unwrap();
    let pods: Vec<_> = pods.iter().map(|text| replica(&format!("db-{text}"))).collect();
    let observed = Observed {
        set,
        status: &StatefulSetStatus::default(),
        pods: pods.iter().map(|pod| (set.ordinal(pods::name(pod)).unwrap(), pod)).collect(),
        claims: Claims::new(),
        current: Version("old", &set.spec.template),
        update: Version("new", &set.spec.template),
        availability: Availability { min_ready_seconds: set.spec.min_ready_seconds, now: at(100) },
    };
    let step = observed.step();
    let created = step.create.iter().map(|pod| format!("+{}:{}", pods::name(pod), revision(pod)));
    let words: Vec<_> = created.chain(step.delete.iter().map(|pod| format!("-{}", pods::name(pod)))).collect();
    (words.join(" ").replace("db-", ""), observed.status(&step, 0))
}

#[test]
fn pods_come_go_and_change_in_order() {
    let (ordered, parallel) = (json!({}), json!({"podManagementPolicy": "Parallel"}));
    let shifted = json!({"ordinals": {"start": 5}, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    for (spec, pods, expected) in [
        (&ordered, &[][..], "+0:new"),
        (&ordered, &["0 unready"], ""),
        (&ordered, &["0 fresh"], ""),
        (&ordered, &["0 deleted"], ""),
        (&ordered, &["0", "2"], "+1:new"),
        (&ordered, &["0", "1 failed"], "-1"),
        (&ordered, &["0", "1", "2", "3", "4"], "-4"),
        (&ordered, &["0", "1", "2", "3", "4 deleted"], ""),
        (&ordered, &["0", "1", "2", "3", "4 unready"], "-4"),
        (&ordered, &["0", "1", "2", "3 unready", "4 unready"], ""),
        (&ordered, &["0 unready", "1", "2", "3"], ""),
        (&ordered, &["0 old", "1 old", "2"], "-1"),
        (&ordered, &["0 old", "1 old", "2 fresh"], ""),
        (&parallel, &["1 unready", "3", "4"], "+0:new +2:new -4 -3"),
        (&parallel, &["0 old", "1 old", "2 old unready"], "-2"),
        (&parallel, &["0 old", "1 old", "2 old deleted"], ""),
        (&parallel, &["0 old", "1 old", "2 unready"], ""),
        (&shifted, &["0"], "+5:old"),
        (&shifted, &["5 old", "6 old"], "+7:new"),
        (&shifted, &["5 old", "6 old", "7 old"], "-7"),
        (&shifted, &["5 old", "6 old", "7"], ""),
        (&shifted, &["0", "5 old", "6 old", "7"], "-0"),
        (&on_delete, &["0 old", "1 old", "2 old"], ""),
        (&on_delete, &["0 old", "2 old"], "+1:new"),
    ] {
        assert_eq!(step(spec, pods).0, expected, "{spec} {pods:?}");
    }
    assert_eq!(step(&merged(parallel, json!({"replicas": i32::MAX})), &[]).0.split(' ').count(), 500);
}

#[test]
fn the_current_revision_moves_when_the_rollout_ends() {
    for (pods, expected) in [
        (["0 old", "1 old", "2"], ("old", Some(1), Some(1), Some(3))),
        (["0 unready", "1", "2 fresh"], ("old", None, Some(3), Some(1))),
        (["0", "1", "2"], ("new", Some(3), Some(3), Some(3))),
    ] {
        let it = step(&json!({}), &pods).1;
        let current = it.current_revision.as_deref().unwrap();
        assert_eq!((current, it.current_replicas, it.updated_replicas, it.available_replicas), expected);
    }
}

#[test]
fn a_pod_has_its_names_and_claims() {
    let volumes = json!([{"name": "data", "emptyDir": {}}, {"name": "scratch", "emptyDir": {}}]);
    let owner = set(json!({
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"spec": {"volumes": volumes}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
    }));
    let set = Set::of(&owner).unwrap();
    let spec = json!(set.new_pod(2, Version("new", &set.spec.template)).spec);
    assert_eq!((&spec["hostname"], &spec["subdomain"]), (&json!("db-2"), &json!("peers")));
    assert_eq!(
        spec["volumes"],
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-2"}}, volumes[1]])
    );
    assert_eq!(
        json!(claims::missing(set, 2, &Claims::new())[0].metadata),
        json!({"name": "data-db-2", "labels": {"app": "db"}})
    );
    assert_eq!(["db-10", "db-01", "db-x-1", "db--1"].map(|name| set.ordinal(name)), [Some(10), None, None, None]);

    let leaving: ObjectMeta = from(json!({"ownerReferences": [{"kind": "Pod", "name": "db-2"}]}));
    let found = Claims::from([("data-db-2", &leaving)]);
    assert_eq!((claims::doomed(set, 2, &found), claims::missing(set, 2, &found)), (Some("data-db-2".into()), vec![]));
}

#[test]
fn a_claim_belongs_to_what_it_is_deleted_with() {
    let pod: Pod = from(json!({"metadata": {"name": "db-3", "uid": "pod"}}));
    for (when_deleted, when_scaled, ordinal, pod, before, expected) in [
        ("Retain", "Retain", 3, Some(&pod), "", "unchanged"),
        ("Delete", "Retain", 3, Some(&pod), "", "set"),
        ("Retain", "Delete", 3, Some(&pod), "", "pod"),
        ("Retain", "Delete", 2, Some(&pod), "pod", ""),
        ("Delete", "Delete", 3, Some(&pod), "set", "pod"),
        ("Retain", "Retain", 3, None, "set", ""),
        ("Delete", "Retain", 3, None, "", "unchanged"),
        ("Delete", "Delete", 3, None, "earlier pod", "unchanged"),
        ("Delete", "Retain", 2, Some(&pod), "operator", "conflict"),
    ] {
        let policy = json!({"whenDeleted": when_deleted, "whenScaled": when_scaled});
        let owner = set(json!({"persistentVolumeClaimRetentionPolicy": policy}));
        let owners = (!before.is_empty()).then(|| json!([{"uid": before, "controller": true}]));
        let after = match claims::retention(
            Set::of(&owner).unwrap(),
            ordinal,
            &from(json!({"ownerReferences": owners})),
            pod,
        ) {
            None => "unchanged".into(),
            Some(Change::Conflict) => "conflict".into(),
            Some(Change::Owners(owners)) => owners.into_iter().map(|owner| owner.uid).collect::<String>(),
        };
        assert_eq!(after, expected, "{policy} {ordinal} {before}");
    }
}
