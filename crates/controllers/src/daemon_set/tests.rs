use k8s_openapi::api::apps::v1::{DaemonSetSpec, DaemonSetStatus};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::plan::{Failures, Observed};
use super::pod::{Blueprint, Fit, destination};
use crate::pods;
use crate::testing::{at, from, replica};

fn node(name: &str, taint: Option<(&str, &str)>) -> Node {
    let taints = taint.map(|(key, effect)| json!([{"key": key, "effect": effect}]));
    from(json!({"metadata": {"name": name, "labels": {"disk": "fast"}}, "spec": {"taints": taints}}))
}

/// The nodes `a` to `c` want a pod, `s` may keep one and `x` may not. A pod's name starts with its node's.
fn step(strategy: &Value, pods: &[&str], failures: &mut Failures, now: i64) -> (String, DaemonSetStatus) {
    let spec: DaemonSetSpec = from(json!({"minReadySeconds": 10, "updateStrategy": strategy}));
    let tainted = [node("s", Some(("full", "NoSchedule"))), node("x", Some(("broken", "NoExecute")))];
    let nodes: Vec<_> = ["a", "b", "c"].map(|name| node(name, None)).into_iter().chain(tainted).collect();
    let mut pods: Vec<_> = pods.iter().map(|text| replica(text)).collect();
    for pod in &mut pods {
        pod.spec = from(json!({"nodeName": pods::name(pod)[..1]}));
    }
    let blueprint = Blueprint::new(&ObjectMeta::default(), &spec.template, "new");
    let (nodes, pods): (Vec<_>, Vec<_>) = (nodes.iter().collect(), pods.iter().collect());
    let observed = Observed::new(&spec, &blueprint, &nodes, &pods, at(now));
    let step = observed.step(failures);
    let created = step.create.iter().map(|node| format!("+{node}"));
    let deleted = step.delete.iter().map(|pod| format!("-{}", pods::name(pod)));
    let words: Vec<_> = created.chain(deleted).chain(step.wake.map(|it| format!("wake:{}", it.as_secs()))).collect();
    (words.join(" "), observed.counts())
}

#[test]
fn each_node_gets_one_pod_and_rollouts_keep_their_limits() {
    let rolling = |field: &str, value: Value| json!({"type": "RollingUpdate", "rollingUpdate": {field: value}});
    let (one, half) = (rolling("maxUnavailable", json!(1)), rolling("maxUnavailable", json!("50%")));
    let (surge, on_delete) = (rolling("maxSurge", json!(1)), json!({"type": "OnDelete"}));
    for (strategy, pods, expected) in [
        (&one, &[][..], "+a +b +c"),
        (&one, &["a", "a2", "b", "c", "s", "x", "z"], "-a2 -x"),
        (&one, &["a failed", "b deleted", "c failed deleted"], "+c -a"),
        (&one, &["a old", "b old", "c old"], "-a"),
        (&one, &["a old deleted", "b old", "c old"], ""),
        (&one, &["b old", "c old"], "+a"),
        (&one, &["a fresh", "b old", "c old"], ""),
        (&one, &["a old", "b old unready", "c old unready"], "-b -c"),
        (&half, &["a old", "b old", "c old"], "-a -b"),
        (&surge, &["a old", "b old", "c old"], "+a"),
        (&surge, &["a old", "a2 fresh", "b old", "c old"], ""),
        (&surge, &["a old", "a2", "b old", "c old"], "+b -a"),
        (&surge, &["a old", "a2 unready", "b old unready", "c old"], "+b"),
        (&surge, &["a old", "a2 failed", "b old", "c old"], "-a2"),
        (&surge, &["a deleted", "b", "c", "s old"], "+a"),
        (&on_delete, &["a old", "b old"], "+c"),
    ] {
        assert_eq!(step(strategy, pods, &mut Failures::default(), 100).0, expected, "{strategy} {pods:?}");
    }
    let it = step(&surge, &["a old", "a2", "b fresh", "s"], &mut Failures::default(), 100).1;
    assert_eq!((it.desired_number_scheduled, it.current_number_scheduled, it.number_misscheduled), (3, 2, 1));
    assert_eq!((it.number_ready, it.number_available, it.updated_number_scheduled), (2, Some(1), Some(1)));
}

#[test]
fn a_node_that_fails_its_pods_gets_them_ever_slower() {
    let mut failures = Failures::default();
    for (now, expected) in [(100, "-a"), (100, "wake:1"), (101, "-a"), (101, "wake:2"), (2000, "-a"), (2000, "wake:1")]
    {
        assert_eq!(step(&json!({"type": "OnDelete"}), &["a failed", "b", "c"], &mut failures, now).0, expected);
    }
}

#[test]
fn the_template_and_the_standard_tolerations_choose_the_nodes() {
    let no_network = Some(("node.kubernetes.io/network-unavailable", "NoSchedule"));
    for (spec, taint, expected) in [
        (json!({"nodeSelector": {"disk": "fast"}}), Some(("node.kubernetes.io/unschedulable", "NoSchedule")), Fit::Yes),
        (json!({}), Some(("node.kubernetes.io/unreachable", "NoExecute")), Fit::Yes),
        (json!({}), no_network, Fit::Stay),
        (json!({"hostNetwork": true}), no_network, Fit::Yes),
        (json!({"nodeSelector": {"disk": "slow"}}), None, Fit::No),
        (json!({"nodeName": "b"}), None, Fit::No),
    ] {
        let blueprint = Blueprint::new(&ObjectMeta::default(), &from(json!({"spec": spec})), "new");
        assert_eq!(blueprint.fit(&node("a", taint)), expected, "{spec}");
    }
    let pod = Blueprint::new(&ObjectMeta::default(), &from(json!({})), "new").for_node("a");
    assert_eq!((pods::node(&pod), destination(&pod)), (None, Some("a")));
}
