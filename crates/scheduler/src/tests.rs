use std::sync::Arc;

use evenkeel_cluster::{Change, Key, Object};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::choice::Decision;
use crate::ledger::{Ledger, has_claims};
use crate::storage::Step;

fn arrival<K: Object>(object: Value) -> Change<K> {
    let object: Arc<K> = serde_json::from_value(object).unwrap();
    Change { key: Key::of(object.object_meta()), old: None, new: Some(object) }
}

/// It has 2 cores. Its zone is the first letter of its name.
fn node(ledger: &mut Ledger, name: &str, spec: Value) {
    let (labels, status) =
        (json!({"name": name, "zone": &name[..1]}), json!({"allocatable": {"cpu": "2", "pods": "9"}}));
    ledger.set_node(arrival(json!({"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status})));
}

fn with_nodes(names: &[&str]) -> Ledger {
    let mut ledger = Ledger::default();
    names.iter().for_each(|name| node(&mut ledger, name, json!({})));
    ledger
}

/// Its controller, and its label `app`, are the first letter of its name.
fn pod(ledger: &mut Ledger, name: &str, cpu: &str, mut spec: Value) -> Arc<Pod> {
    spec["containers"] = json!([{"resources": {"requests": {"cpu": cpu}}}]);
    let (owner, labels) = (json!({"uid": &name[..1], "controller": true}), json!({"app": &name[..1]}));
    let pod =
        json!({"metadata": {"name": name, "uid": name, "labels": labels, "ownerReferences": [owner]}, "spec": spec});
    let pod: Arc<Pod> = serde_json::from_value(pod).unwrap();
    ledger.set_pod(&Key::global(name), Some(pod.clone()));
    pod
}

fn describe(decision: Decision) -> String {
    let step = |step: &Step| match step {
        Step::Reserve(_, volume) => format!(" reserve {}", Key::of(&volume.metadata)),
        Step::Provision(claim) => format!(" provision {}", Key::of(&claim.metadata)),
        Step::Wait => " wait".into(),
    };
    match decision {
        Decision::Bind(node) => node,
        Decision::Prepare(node, steps) => node + &steps.iter().map(step).collect::<String>(),
        Decision::Preempt { node, victims, .. } => {
            victims.iter().fold(node + " after", |text, victim| format!("{text} {}", Key::of(&victim.metadata)))
        }
        Decision::Refuse(why) => why.to_string(),
    }
}

fn decisions(ledger: &mut Ledger) -> Vec<String> {
    let all = std::iter::from_fn(|| ledger.decide());
    all.map(|(pod, decision)| format!("{}: {}", Key::of(&pod.metadata), describe(decision))).collect()
}

#[track_caller]
fn decides(ledger: &mut Ledger, expected: &str) {
    let all = decisions(ledger);
    assert!(all.len() == 1 && all[0].contains(expected), "{all:?} isn't one decision with {expected:?}");
}

#[test]
fn a_decision_holds_its_seat_until_undone() {
    let ledger = &mut Ledger::default();
    let full = "a: 0/1 nodes are available: 1 Insufficient cpu. Refused: n1 (Insufficient cpu).";
    node(ledger, "n1", json!({}));
    pod(ledger, "a", "2", json!({}));
    let urgent = pod(ledger, "b", "2", json!({"priority": 5}));
    assert_eq!(decisions(ledger), ["b: n1", full]);
    pod(ledger, "b", "2", json!({"priority": 5}));
    let mut heartbeat =
        arrival(json!({"metadata": {"name": "n1"}, "status": {"allocatable": {"cpu": "2", "pods": "9"}}}));
    heartbeat.old = heartbeat.new.clone();
    ledger.set_node(heartbeat);
    assert!(decisions(ledger).is_empty());
    ledger.reconsider(&urgent);
    assert_eq!(decisions(ledger), ["b: n1", full]);
    pod(ledger, "b", "2", json!({"nodeName": "n1"}));
    assert!(decisions(ledger).is_empty());
    ledger.set_pod(&Key::global("b"), None);
    assert_eq!(decisions(ledger), ["a: n1"]);
}

#[test]
fn a_refusal_counts_the_nodes_and_ends_when_one_changes() {
    let ledger = &mut Ledger::default();
    pod(ledger, "a", "1", json!({}));
    assert_eq!(decisions(ledger), ["a: no nodes available to schedule pods"]);
    node(ledger, "n1", json!({"unschedulable": true, "taints": [{"key": "k", "effect": "NoSchedule"}]}));
    node(ledger, "n2", json!({"unschedulable": true}));
    node(ledger, "n3", json!({"taints": [{"key": "k", "effect": "NoSchedule"}]}));
    let why = "a: 0/3 nodes are available: 1 node(s) had untolerated taint {k: }, 2 node(s) were unschedulable. \
               Refused: n3 (had untolerated taint {k: }); n1, n2 (were unschedulable).";
    assert_eq!(decisions(ledger), [why]);
    node(ledger, "n2", json!({}));
    assert_eq!(decisions(ledger), ["a: n2"]);
}

#[test]
fn gated_and_foreign_pods_are_left_alone() {
    let ledger = &mut Ledger::default();
    node(ledger, "n1", json!({}));
    pod(ledger, "a", "0", json!({"schedulingGates": [{"name": "g"}]}));
    pod(ledger, "b", "0", json!({"schedulerName": "other"}));
    assert!(decisions(ledger).is_empty());
    pod(ledger, "a", "0", json!({}));
    assert_eq!(decisions(ledger), ["a: n1"]);
    pod(ledger, "c", "0", json!({"resourceClaims": [{"name": "gpu"}]}));
    assert!(decisions(ledger)[0].contains("does not support"));
}

#[test]
fn siblings_spread_unless_they_prefer_a_node() {
    let ledger = &mut Ledger::default();
    node(ledger, "n0", json!({"taints": [{"key": "k", "effect": "PreferNoSchedule"}]}));
    node(ledger, "n1", json!({}));
    node(ledger, "n2", json!({}));
    pod(ledger, "x", "1", json!({"nodeName": "n1"}));
    pod(ledger, "a1", "0", json!({}));
    pod(ledger, "a2", "0", json!({}));
    let wish =
        json!({"weight": 1, "preference": {"matchExpressions": [{"key": "name", "operator": "In", "values": ["n1"]}]}});
    pod(
        ledger,
        "a3",
        "0",
        json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}}),
    );
    assert_eq!(decisions(ledger), ["a1: n2", "a2: n1", "a3: n1"]);
}

fn term(app: &str, key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key})
}

fn must(affinity: &str, term: Value) -> Value {
    json!({"affinity": {affinity: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

fn would_rather(affinity: &str, term: Value) -> Value {
    let wish = json!({"weight": 5, "podAffinityTerm": term});
    json!({"affinity": {affinity: {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}})
}

fn spread(max_skew: i32, key: &str, more: Value) -> Value {
    let mut rule = term("d", key);
    (rule["maxSkew"], rule["whenUnsatisfiable"]) = (max_skew.into(), "DoNotSchedule".into());
    rule.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"topologySpreadConstraints": [rule]})
}

#[test]
fn other_pods_attract_and_repel() {
    let mut elsewhere = term("d", "zone");
    elsewhere["namespaces"] = json!(["other"]);
    let mut in_zone_b = spread(1, "zone", json!({}));
    in_zone_b["nodeSelector"] = json!({"zone": "b"});
    for (name, spec, expected) in [
        ("w", must("podAffinity", term("d", "name")), "w: b1"),
        ("w", must("podAffinity", term("d", "zone")), "w: b2"),
        ("w", must("podAffinity", elsewhere), "3 node(s) didn't match pod affinity rules"),
        ("w", must("podAffinity", term("w", "zone")), "w: a1"),
        ("w", must("podAffinity", term("w", "rack")), "didn't match pod affinity rules"),
        ("w", must("podAntiAffinity", term("d", "zone")), "w: a1"),
        ("w", would_rather("podAffinity", term("d", "name")), "w: b1"),
        ("w", would_rather("podAntiAffinity", term("g", "name")), "w: b2"),
        ("x", json!({"nodeSelector": {"name": "a1"}}), "a1 (didn't satisfy existing pods anti-affinity rules)"),
        ("d2", spread(1, "zone", json!({})), "d2: a1"),
        ("d2", in_zone_b, "d2: b2"),
        ("d2", spread(1, "rack", json!({})), "(missing required label)"),
        ("d2", spread(1, "zone", json!({"whenUnsatisfiable": "ScheduleAnyway"})), "d2: a1"),
    ] {
        let ledger = &mut with_nodes(&["a1", "b1", "b2"]);
        let mut guard = must("podAntiAffinity", term("x", "zone"));
        guard["nodeName"] = "a1".into();
        pod(ledger, "g", "0", guard);
        pod(ledger, "d", "1", json!({"nodeName": "b1"}));
        pod(ledger, "f", "0", json!({"nodeName": "b2"}));
        pod(ledger, name, "0", spec);
        decides(ledger, expected);
    }
}

#[test]
fn a_pod_waits_for_its_friend_and_for_its_domains() {
    let ledger = &mut with_nodes(&["a1"]);
    pod(ledger, "w", "0", must("podAffinity", term("f", "name")));
    decides(ledger, "pod affinity");
    pod(ledger, "f", "0", json!({}));
    assert_eq!(decisions(ledger), ["f: a1", "w: a1"]);
    pod(ledger, "d1", "0", spread(1, "zone", json!({"minDomains": 2})));
    decides(ledger, "d1: a1");
    pod(ledger, "d2", "0", spread(1, "zone", json!({"minDomains": 2})));
    decides(ledger, "didn't match pod topology spread constraints.");
    node(ledger, "b1", json!({}));
    decides(ledger, "d2: b1");
}

#[test]
fn a_pod_that_is_avoided_for_its_namespace_is_woken_when_that_changes() {
    let ledger = &mut with_nodes(&["a1"]);
    let mut avoided = term("p", "name");
    avoided["namespaceSelector"] = json!({"matchLabels": {"team": "red"}});
    let mut guard = must("podAntiAffinity", avoided);
    guard["nodeName"] = "a1".into();
    pod(ledger, "g", "0", guard);
    pod(ledger, "p", "0", json!({}));
    for (team, expected) in [("red", "existing pods anti-affinity"), ("blue", "p: a1")] {
        ledger.set_namespace(arrival(json!({"metadata": {"labels": {"team": team}}})));
        decides(ledger, expected);
    }
}

#[test]
fn preemption_does_the_least_harm() {
    let budget = |app: &str| json!({"metadata": {"name": "b"}, "spec": {"selector": {"matchLabels": {"app": app}}}});
    for (cpu, spec, guarded, expected) in [
        ("1", json!({"priority": 9}), "", "n1 after a"),
        ("1", json!({"priority": 9}), "a", "n1 after b"),
        ("2", json!({"priority": 9}), "", "n1 after b a"),
        ("2", json!({"priority": 9}), "a", "n2 after c"),
        ("2", json!({"priority": 2}), "", "0/2 nodes"),
        ("1", json!({"priority": 9, "preemptionPolicy": "Never"}), "", "0/2 nodes"),
        ("1", json!({"priority": 9, "nodeSelector": {"name": "n3"}}), "", "0/2 nodes"),
    ] {
        let ledger = &mut with_nodes(&["n1", "n2"]);
        ledger.set(|world| &mut world.budgets, arrival(budget(guarded)), |_| false);
        for (name, cpu, node, priority) in [("a", "1", "n1", 1), ("b", "1", "n1", 2), ("c", "2", "n2", 3)] {
            pod(ledger, name, cpu, json!({"nodeName": node, "priority": priority}));
        }
        pod(ledger, "u", cpu, spec);
        decides(ledger, &format!("u: {expected}"));
    }
}

#[test]
fn room_that_is_being_made_is_kept_for_the_most_urgent() {
    let ledger = &mut with_nodes(&["n1"]);
    let mut victim = (*pod(ledger, "v", "1", json!({"nodeName": "n1"}))).clone();
    pod(ledger, "u", "2", json!({"priority": 5}));
    decides(ledger, "u: n1 after v");
    pod(ledger, "s", "1", json!({}));
    decides(ledger, "s: 0/1");
    victim.metadata.deletion_timestamp = serde_json::from_value(json!("2020-01-01T00:00:00Z")).unwrap();
    ledger.set_pod(&Key::global("v"), Some(victim.into()));
    assert_eq!(decisions(ledger)[0], "u: n1 after");
    pod(ledger, "t", "2", json!({"priority": 9}));
    let all = decisions(ledger);
    assert!(all[0] == "t: n1 after" && all[1].starts_with("u: 0/1"), "{all:?}");
    ledger.set_pod(&Key::global("v"), None);
    assert_eq!(decisions(ledger)[0], "t: n1");
}

#[test]
fn claims_lead_to_the_nodes_of_their_volumes() {
    let volume = |name: &str, size: &str, node: &str| {
        let term = json!({"matchExpressions": [{"key": "name", "operator": "In", "values": [node]}]});
        let spec = json!({"storageClassName": "late", "capacity": {"storage": size}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    let wants =
        |class: &str, size: &str| json!({"storageClassName": class, "resources": {"requests": {"storage": size}}});
    let bound = json!({"pv.kubernetes.io/bind-completed": "yes"});
    for (annotations, spec, expected) in [
        (json!({}), wants("late", "1"), "p: n2 reserve small"),
        (json!({}), wants("late", "5"), "p: n2 reserve large"),
        (json!({}), wants("late", "99"), "n1, n2 (didn't find available persistent volumes to bind)"),
        (json!({}), wants("made", "1"), "p: n1 provision data"),
        (json!({"volume.kubernetes.io/selected-node": "n2"}), wants("made", "1"), "p: n2 wait"),
        (json!({}), wants("other", "1"), "unbound immediate PersistentVolumeClaims"),
        (bound.clone(), json!({"volumeName": "large"}), "p: n2"),
        (bound.clone(), json!({"volumeName": "gone"}), "non-existent persistentvolume"),
        (
            bound,
            json!({"volumeName": "large", "accessModes": ["ReadWriteOncePod"]}),
            "n2 (can't use the ReadWriteOncePod",
        ),
    ] {
        let ledger = &mut with_nodes(&["n1", "n2"]);
        for (name, provisioner) in [("late", "kubernetes.io/no-provisioner"), ("made", "a.io/disk")] {
            let class = json!({"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
            ledger.set(|world| &mut world.classes, arrival(class), has_claims);
        }
        for volume in [volume("large", "9", "n2"), volume("small", "2", "n2")] {
            ledger.set(|world| &mut world.volumes, arrival(volume), has_claims);
        }
        let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
        pod(ledger, "o", "0", json!({"volumes": volumes, "nodeName": "n2"}));
        pod(ledger, "p", "0", json!({"volumes": volumes}));
        decides(ledger, "persistentvolumeclaim \"data\" not found");
        let claim = json!({"metadata": {"name": "data", "annotations": annotations}, "spec": spec});
        ledger.set(|world| &mut world.claims, arrival(claim), has_claims);
        decides(ledger, expected);
    }
}

#[test]
fn in_a_large_cluster_pods_still_spread_and_get_their_wishes() {
    let names = Vec::from_iter((0..250).map(|number| format!("n{number:03}")));
    let ledger = &mut with_nodes(&Vec::from_iter(names.iter().map(String::as_str)));
    (0..200).for_each(|number| drop(pod(ledger, &format!("a{number}"), "0", json!({}))));
    let all = decisions(ledger);
    assert_eq!(std::collections::BTreeSet::from_iter(all.iter().map(|it| it.split_once(": ").unwrap().1)).len(), 200);
    for (number, wanted) in ["n000", "n120", "n249", "n120"].into_iter().enumerate() {
        let term = json!({"matchExpressions": [{"key": "name", "operator": "In", "values": [wanted]}]});
        let wish = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]});
        pod(ledger, &format!("b{number}"), "0", json!({"affinity": {"nodeAffinity": wish}}));
        decides(ledger, wanted);
        pod(ledger, &format!("c{number}"), "0", json!({"nodeSelector": {"name": wanted}}));
        decides(ledger, wanted);
        pod(ledger, &format!("d{number}"), "3", json!({}));
        decides(ledger, "250 Insufficient cpu. Refused: n000, n001,");
    }
}
