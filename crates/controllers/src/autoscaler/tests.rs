use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscalerSpec, HorizontalPodAutoscalerStatus, MetricSpec, MetricValueStatus,
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::behavior::Record;
use super::metrics::{Fault, Sample, Samples};
use super::plan::{Report, out_of_bounds};
use super::proposal::{Proposal, Subject};
use crate::testing::{at, from};

/// Each pod requests 100m, and is written as its use of that, or `?` for none, and a state.
fn by_pod(target: &Value, wanted: i32, described: &[&str]) -> Result<Proposal, Fault> {
    let (mut pods, mut samples) = (Vec::<Pod>::new(), Samples::new());
    for (position, text) in described.iter().enumerate() {
        let (usage, state) = text.split_once(' ').unwrap_or((text, ""));
        let (phase, ready, started, changed) = match state {
            "pending" => ("Pending", "False", 990, 990),
            "starting" => ("Running", "True", 980, 995),
            "never-ready" => ("Running", "False", 0, 1),
            "overloaded" => ("Running", "False", 0, 900),
            "failed" => ("Failed", "False", 0, 900),
            _ => ("Running", "True", 0, 1),
        };
        let requests = (state != "unrequested").then(|| json!({"cpu": "100m"}));
        let conditions = json!([{"type": "Ready", "status": ready, "lastTransitionTime": at(changed)}]);
        pods.push(from(json!({
            "metadata": {"name": position.to_string()},
            "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]},
            "status": {"phase": phase, "startTime": at(started), "conditions": conditions},
        })));
        samples.extend(usage.parse().map(|value| (position.to_string(), Sample { value, since: at(990) })));
    }
    let subject = Subject { wanted, existing: wanted, pods: &pods.iter().collect::<Vec<_>>(), now: at(1000) };
    subject.by_pod(&samples, &from(target.clone()), Some(("cpu", None)))
}

#[test]
fn pods_that_are_not_measured_speak_against_a_change() {
    let (half, plain) = (json!({"averageUtilization": 50}), json!({"averageValue": "50m"}));
    for (target, wanted, pods, expected) in [
        (&half, 2, &["100", "100"][..], 4),
        (&half, 2, &["55", "55"], 2),
        (&half, 2, &["56", "56"], 3),
        (&half, 4, &["10", "10", "10", "10"], 1),
        (&half, 4, &["10", "10", "10", "?"], 3),
        (&plain, 4, &["10", "10", "10", "?"], 2),
        (&half, 2, &["20", "?"], 2),
        (&half, 3, &["100", "?", "? pending"], 3),
        (&half, 2, &["200", "900 starting"], 4),
        (&half, 2, &["200", "900 never-ready"], 4),
        (&half, 2, &["200", "200 overloaded"], 8),
        (&half, 2, &["50", "900 failed"], 2),
        (&half, 9, &["200", "?"], 9),
    ] {
        assert_eq!(by_pod(target, wanted, pods).unwrap().replicas, expected, "{target} {pods:?}");
    }
    assert_eq!(
        json!(by_pod(&half, 2, &["30", "45"]).unwrap().current),
        json!({"averageUtilization": 37, "averageValue": "37m"})
    );
    assert!(matches!(by_pod(&half, 1, &["9 unrequested"]), Err(Fault::NoRequest { .. })));
    assert!(matches!(by_pod(&half, 1, &["9 starting"]), Err(Fault::NoReadyPod)));
    assert!(matches!(by_pod(&half, 1, &[]), Err(Fault::NoPod)));
}

#[test]
fn a_total_is_shared_among_the_pods() {
    let pod: Pod = from(json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}));
    let subject = Subject { wanted: 3, existing: 3, pods: &[&pod, &pod], now: at(0) };
    for (target, total, replicas, current) in [
        (json!({"value": "10"}), 30_000, 6, json!({"value": "30"})),
        (json!({"value": "10"}), 10_500, 3, json!({"value": "10500m"})),
        (json!({"averageValue": "10"}), 75_000, 8, json!({"averageValue": "25"})),
        (json!({"averageValue": "10"}), 33_000, 3, json!({"averageValue": "11"})),
        (json!({"value": "1m"}), 9_000_000_000_000_000, i32::MAX, json!({"value": "9T"})),
    ] {
        let proposal = subject.by_total(total, &from(target.clone())).unwrap();
        assert_eq!((proposal.replicas, json!(proposal.current)), (replicas, current), "{target}");
    }
}

fn spec(behavior: &Value) -> HorizontalPodAutoscalerSpec {
    from(json!({"minReplicas": 2, "maxReplicas": 30, "behavior": behavior}))
}

#[test]
fn windows_and_policies_pace_the_changes() {
    let rules = |window: i32, select: &str| {
        let policies = [("Pods", 2), ("Percent", 50)]
            .map(|(sort, value)| json!({"type": sort, "value": value, "periodSeconds": 60}));
        json!({"stabilizationWindowSeconds": window, "selectPolicy": select, "policies": policies})
    };
    let (up, down) = ("ScaleUpLimit", "ScaleDownLimit");
    // Each story starts at 10 replicas, and has the time, the proposal, the size and the reason of each look.
    for (behavior, story) in [
        (json!(null), &[(0, 99, 20, up), (15, 99, 30, "TooManyReplicas"), (30, 30, 30, "")][..]),
        (
            json!(null),
            &[
                (0, 1, 10, "ScaleDownStabilized"),
                (200, 5, 10, "ScaleDownStabilized"),
                (300, 1, 5, "ScaleDownStabilized"),
                (500, 1, 2, "TooFewReplicas"),
            ],
        ),
        (json!({"scaleUp": rules(0, "Max")}), &[(0, 29, 15, up), (30, 29, 15, up), (60, 29, 23, up)]),
        (json!({"scaleUp": rules(30, "Min")}), &[(0, 29, 10, "ScaleUpStabilized"), (30, 29, 12, up)]),
        (json!({"scaleDown": rules(0, "Max")}), &[(0, 7, 7, ""), (15, 2, 5, down), (80, 2, 2, "")]),
        (json!({"scaleDown": rules(0, "Disabled")}), &[(0, 2, 10, down)]),
    ] {
        let (mut record, mut current) = (Record::default(), 10);
        for &(time, proposal, size, reason) in story {
            let decision = record.decide(&spec(&behavior), current, proposal, at(time));
            let found = decision.limited.or(decision.stabilized).unwrap_or_default();
            assert_eq!((decision.replicas, found), (size, reason), "{behavior} at {time}");
            record.scaled(size - current, at(time));
            current = size;
        }
    }
    assert_eq!(
        [1, 2, 31].map(|size| out_of_bounds(&spec(&json!(null)), size).map(|it| it.0)),
        [Some(2), None, Some(30)]
    );
}

#[test]
fn a_metric_that_fails_allows_only_growth() {
    let metric: MetricSpec = from(json!({"type": "Pods", "pods": {"metric": {"name": "requests"}}}));
    let spec =
        spec(&json!({"scaleDown": {"stabilizationWindowSeconds": 0, "policies": [{"type": "Pods", "value": 9}]}}));
    for (proposals, size, active) in [
        ([Some(3), Some(4)], Some(4), "ValidMetricFound"),
        ([Some(7), None], Some(7), "ValidMetricFound"),
        ([Some(3), None], None, "FailedGetPodsMetric"),
        ([None, None], None, "FailedGetPodsMetric"),
    ] {
        let proposal = |replicas| Proposal { replicas, current: MetricValueStatus::default() };
        let outcomes = proposals.map(|it| (&metric, it.map(proposal).ok_or(Fault::NoValue)));
        let mut report = Report { status: HorizontalPodAutoscalerStatus::default(), notes: Vec::new(), now: at(0) };
        assert_eq!(report.weigh(&spec, 5, &outcomes, &mut Record::default()).map(|it| it.0), size);
        let status = json!(report.status);
        assert_eq!(status["conditions"][0]["reason"], active);
        assert_eq!(status["currentMetrics"][0]["pods"]["metric"]["name"] == "requests", proposals[0].is_some());
    }
}
