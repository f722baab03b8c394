use std::time::Duration;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::plan::{Failure, Step, availability, status, step};
use crate::testing::{at, from};

fn set(replicas: i32) -> ReplicaSet {
    from(json!({"metadata": {"generation": 3}, "spec": {"replicas": replicas, "minReadySeconds": 10}}))
}

fn pod(name: &str, node: Option<&str>, phase: &str, ready_since: Option<i64>, cost: i32) -> Pod {
    let ready =
        ready_since.map(|second| json!([{"type": "Ready", "status": "True", "lastTransitionTime": at(second)}]));
    from(json!({
        "metadata": {"name": name, "annotations": {"controller.kubernetes.io/pod-deletion-cost": cost.to_string()}},
        "spec": {"nodeName": node},
        "status": {"phase": phase, "conditions": ready},
    }))
}

fn pods() -> Vec<Pod> {
    vec![
        pod("dear", Some("c"), "Running", Some(60), 5),
        pod("old", Some("a"), "Running", Some(1), 0),
        pod("young", Some("b"), "Running", Some(50), 0),
        pod("doubled", Some("a"), "Running", Some(2), 0),
        pod("cheap", Some("d"), "Running", Some(1), -5),
        pod("on probation", Some("e"), "Running", Some(97), 9),
        pod("unready", Some("f"), "Running", None, 9),
        pod("pending", Some("g"), "Pending", None, 9),
        pod("unbound", None, "Pending", None, 9),
    ]
}

#[test]
fn the_least_missed_pods_go_first() {
    let pods = pods();
    let Step::Delete(doomed) = step(&set(1), &pods.iter().collect::<Vec<_>>(), at(100)) else { panic!("no deletion") };
    let names: Vec<_> = doomed.iter().map(|pod| pod.metadata.name.as_deref().unwrap()).collect();
    assert_eq!(names, ["unbound", "pending", "unready", "on probation", "cheap", "doubled", "young", "old"]);
}

#[test]
fn creation_is_bounded_and_stops_at_deletion() {
    let mut set = set(i32::MAX);
    assert!(matches!(step(&set, &[], at(0)), Step::Create(500)));
    set.metadata.deletion_timestamp = from(json!(at(0)));
    assert!(matches!(step(&set, &[], at(0)), Step::Rest));
}

#[test]
fn the_status_counts_wakes_and_keeps_a_failure_steady() {
    let (pods, mut set) = (pods(), set(9));
    let pods: Vec<_> = pods.iter().collect();
    let failure = |message: &str| Some(Failure { reason: "FailedCreate", message: message.into() });
    let first = status(&set, &pods, failure("pod a"), at(100));
    let wake = availability(&set, at(100)).next_change(&pods);
    assert_eq!((first.replicas, first.ready_replicas, first.available_replicas), (9, Some(6), Some(5)));
    assert_eq!((wake, first.observed_generation), (Some(Duration::from_secs(7)), Some(3)));
    assert_eq!(first.conditions.as_ref().unwrap()[0].type_, "ReplicaFailure");
    set.status = Some(first.clone());
    assert_eq!(status(&set, &pods, failure("pod b"), at(101)), first);
    let (later, wake) = (status(&set, &pods, None, at(107)), availability(&set, at(107)).next_change(&pods));
    assert_eq!((later.available_replicas, later.conditions, wake), (Some(6), None, None));
}
