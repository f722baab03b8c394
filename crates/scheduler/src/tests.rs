use std::sync::Arc;

use evenkeel_cluster::Key;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::ledger::Ledger;

fn node(ledger: &mut Ledger, name: &str, spec: Value) {
    let status = json!({"allocatable": {"cpu": "2", "pods": "9"}});
    let node = json!({"metadata": {"name": name, "labels": {"name": name}}, "spec": spec, "status": status});
    ledger.set_node(name, Some(serde_json::from_value(node).unwrap()));
}

fn pod(ledger: &mut Ledger, name: &str, cpu: &str, mut spec: Value) -> Arc<Pod> {
    spec["containers"] = json!([{"resources": {"requests": {"cpu": cpu}}}]);
    let owner = json!({"uid": &name[..1], "controller": true});
    let pod = json!({"metadata": {"name": name, "uid": name, "ownerReferences": [owner]}, "spec": spec});
    let pod: Arc<Pod> = serde_json::from_value(pod).unwrap();
    ledger.set_pod(&Key::global(name), Some(pod.clone()));
    pod
}

fn decisions(ledger: &mut Ledger) -> Vec<String> {
    let all = std::iter::from_fn(|| ledger.decide());
    all.map(|(pod, choice)| format!("{}: {}", Key::of(&pod.metadata), choice.unwrap_or_else(|why| why.to_string())))
        .collect()
}

#[test]
fn a_decision_holds_its_seat_until_undone() {
    let ledger = &mut Ledger::default();
    let full = "a: 0/1 nodes are available: 1 Insufficient cpu.";
    node(ledger, "n1", json!({}));
    pod(ledger, "a", "2", json!({}));
    let urgent = pod(ledger, "b", "2", json!({"priority": 5}));
    assert_eq!(decisions(ledger), ["b: n1", full]);
    pod(ledger, "b", "2", json!({"priority": 5}));
    node(ledger, "n1", json!({}));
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
    let why = "a: 0/3 nodes are available: 1 node(s) had untolerated taint {k: }, 2 node(s) were unschedulable.";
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
    pod(ledger, "c", "0", json!({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}));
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
