use k8s_openapi::api::core::v1::{Node, PodSpec};
use serde_json::{Value, json};

use crate::{Demand, Load, misfits};

fn pod(spec: &Value) -> PodSpec {
    serde_json::from_value(spec.clone()).unwrap()
}

fn cpu(amount: &str) -> Value {
    json!({"resources": {"requests": {"cpu": amount}}})
}

/// Why a node of 2 cores and 2 pods, with `neighbours` on it, refuses `spec`.
fn reasons(spec: &Value, node_spec: &Value, neighbours: &[Value]) -> String {
    let node: Node = serde_json::from_value(json!({
        "metadata": {"name": "n1", "labels": {"disk": "ssd", "rack": "7"}},
        "spec": node_spec,
        "status": {"allocatable": {"cpu": "2", "memory": "1Gi", "pods": "2"}},
    }))
    .unwrap();
    let mut load = Load::default();
    neighbours.iter().for_each(|other| load.add(&Demand::of(&pod(other))));
    let spec = pod(spec);
    misfits(&spec, &Demand::of(&spec), &node, &load).iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

#[test]
fn demand_is_the_peak_over_a_pods_life() {
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "300m"}}});
    for (spec, expected) in [
        (json!({"containers": [cpu("100m"), cpu("1")]}), 1100),
        (json!({"initContainers": [cpu("2"), cpu("1")], "containers": [cpu("1")]}), 2000),
        (json!({"initContainers": [sidecar, cpu("2")], "containers": [cpu("1")]}), 2300),
        (json!({"initContainers": [cpu("2"), sidecar], "containers": [cpu("1")]}), 2000),
        (json!({"initContainers": [sidecar], "containers": [cpu("1")], "overhead": {"cpu": "5m"}}), 1305),
        (json!({"resources": {"requests": {"cpu": "3"}}, "containers": [cpu("1")]}), 3000),
        (json!({"containers": [cpu("lots"), cpu("1")]}), i64::MAX),
    ] {
        let demand = Demand::of(&pod(&spec));
        assert_eq!(demand.requests["cpu"], expected, "{spec}");
        let mut load = Load::default();
        (0..3).for_each(|_| load.add(&demand));
        (0..3).for_each(|_| load.remove(&demand));
        assert_eq!(load, Load::default());
    }
}

#[test]
fn resources_and_ports() {
    let asks = |requests: Value| json!({"containers": [{"resources": {"requests": requests}}]});
    let port = |ip: &str, protocol: &str| json!({"containers": [{"ports": [{"hostPort": 80, "hostIP": ip, "protocol": protocol}]}]});
    let taken = "node(s) didn't have free ports for the requested pod ports";
    for (spec, neighbours, expected) in [
        (asks(json!({"cpu": "1"})), vec![asks(json!({"cpu": "1"}))], ""),
        (asks(json!({"cpu": "1001m"})), vec![asks(json!({"cpu": "1"}))], "Insufficient cpu"),
        (asks(json!({"cpu": "0"})), vec![asks(json!({"cpu": "3"}))], ""),
        (asks(json!({"memory": "2G", "a.io/gpu": "1"})), vec![], "Insufficient a.io/gpu, Insufficient memory"),
        (json!({}), vec![json!({}), json!({})], "Too many pods"),
        (port("10.0.0.1", "TCP"), vec![port("0.0.0.0", "TCP")], taken),
        (port("10.0.0.1", "TCP"), vec![port("10.0.0.2", "TCP")], ""),
        (port("", "UDP"), vec![port("", "TCP")], ""),
    ] {
        assert_eq!(reasons(&spec, &json!({}), &neighbours), expected, "{spec}");
    }
}

#[test]
fn taints() {
    let tainted = |effect: &str| json!({"taints": [{"key": "k", "value": "v", "effect": effect}]});
    let refused = "node(s) had untolerated taint {k: v}";
    for (toleration, node, expected) in [
        (json!({"key": "k", "value": "v"}), tainted("NoSchedule"), ""),
        (json!({"key": "k", "value": "w"}), tainted("NoSchedule"), refused),
        (json!({"key": "k", "operator": "Exists", "effect": "NoSchedule"}), tainted("NoExecute"), refused),
        (json!({"operator": "Exists"}), tainted("NoExecute"), ""),
        (json!({"key": "x"}), tainted("PreferNoSchedule"), ""),
        (json!({"key": "x"}), json!({"unschedulable": true}), "node(s) were unschedulable"),
        (json!({"operator": "Exists"}), json!({"unschedulable": true}), ""),
    ] {
        assert_eq!(reasons(&json!({"tolerations": [toleration]}), &node, &[]), expected, "{toleration}");
    }
}

#[test]
fn selectors_and_affinity() {
    let any_of = |terms: Value| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
    let term =
        |key, operator, value| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
    for (spec, fits) in [
        (json!({"nodeSelector": {"disk": "ssd"}}), true),
        (json!({"nodeSelector": {"disk": "hdd"}}), false),
        (any_of(json!([term("disk", "In", "hdd"), term("rack", "Gt", "6")])), true),
        (any_of(json!([term("rack", "Lt", "7"), term("disk", "Gt", "1"), {}])), false),
        (any_of(json!([term("zone", "NotIn", "a")])), true),
        (any_of(json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}])), true),
    ] {
        assert_eq!(reasons(&spec, &json!({}), &[]).is_empty(), fits, "{spec}");
    }
}
