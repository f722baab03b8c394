use super::*;
use crate::core::limit_range;
use crate::core::quota::{Charge, collection_of};
use crate::policy::{self, Refusal};

#[test]
fn limit_ranges() {
    let item = |item| spec(json!({"limits": [item]}));
    let cases = [
        (item(json!({"type": "Pod", "min": {"cpu": 2}, "max": {"cpu": 1}})), "spec.limits[0].min[cpu]"),
        (item(json!({"type": "Pod", "default": {"cpu": 1}})), "spec.limits[0].default"),
        (
            item(
                json!({"type": "Container", "min": {"cpu": 1}, "max": {"cpu": 2}, "maxLimitRequestRatio": {"cpu": 3}}),
            ),
            "spec.limits[0].maxLimitRequestRatio[cpu]",
        ),
        (item(json!({"type": "PersistentVolumeClaim"})), "spec.limits[0].limits"),
    ];
    check_creates("LimitRange", &with_spec(json!({})), &cases);
    let range = item(
        json!({"type": "Container", "min": {"cpu": "1"}, "max": {"cpu": "4"}, "maxLimitRequestRatio": {"cpu": "2"}}),
    );
    for (request, limit, expected) in [
        ("1", "2", ""),
        ("900m", "1", "minimum cpu usage per Container is 1, but request is 900m"),
        ("4", "5", "maximum cpu usage per Container is 4, but limit is 5"),
        ("1", "2001m", "cpu max limit to request ratio per Container is 2, but the limit is 2001m and the request 1"),
    ] {
        let pod = container(json!({"resources": {"requests": {"cpu": request}, "limits": {"cpu": limit}}}));
        assert_eq!(limit_range::pod_breaches(&range, &pod).concat(), expected);
    }
}

#[test]
fn quotas() {
    let cases = [
        (spec(json!({"hard": {"deployments": 1}})), "spec.hard[deployments]"),
        (spec(json!({"hard": {"secrets": "500m"}})), "spec.hard[secrets]"),
        (spec(json!({"hard": {"cpu": 1}, "scopes": ["BestEffort"]})), "spec.scopes"),
        (spec(json!({"scopes": ["Terminating", "NotTerminating"]})), "spec.scopes"),
    ];
    check_creates("ResourceQuota", &with_spec(json!({"hard": {"pods": 1}})), &cases);
}

#[test]
fn what_an_object_costs() {
    let cpu = |amount| json!({"resources": {"requests": {"cpu": amount, "example.com/gpu": "1"}}});
    let pod = spec(
        json!({"containers": [cpu("1"), cpu("2")], "initContainers": [cpu("2500m")], "overhead": {"cpu": "100m"}}),
    );
    let claim = spec(json!({"storageClassName": "fast", "resources": {"requests": {"storage": "1Gi"}}}));
    let balancer =
        spec(json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{"nodePort": 1}, {}]}));
    for (object, name, expected) in [
        (&pod, "requests.cpu", "3100m"),
        (&pod, "limits.cpu", "0"),
        (&pod, "requests.example.com/gpu", "2"),
        (&claim, "fast.storageclass.storage.k8s.io/requests.storage", "1Gi"),
        (&claim, "slow.storageclass.storage.k8s.io/persistentvolumeclaims", "0"),
        (&balancer, "services.nodeports", "1"),
        (&json!({}), "count/widgets.example.com", "1"),
    ] {
        let charge = Charge::of(collection_of(name).unwrap(), object);
        assert_eq!(charge.amount(name, Timestamp::UNIX_EPOCH).to_string(), expected, "{name}");
    }
    let selecting = |scope, operator| json!({"scopeSelector": {"matchExpressions": [{"scopeName": scope, "operator": operator, "values": ["high"]}]}});
    let charges = [
        Charge::of("pods", &edited(&pod, &spec(json!({"priorityClassName": "high", "activeDeadlineSeconds": 1})))),
        Charge::of("pods", &spec(json!({"containers": [{}]}))),
        Charge::of("persistentvolumeclaims", &edited(&claim, &spec(json!({"volumeAttributesClassName": "high"})))),
    ];
    for (quota, expected) in [
        (json!({}), [true, true, true]),
        (json!({"scopes": ["Terminating", "NotBestEffort"]}), [true, false, false]),
        (selecting("PriorityClass", "In"), [true, false, false]),
        (selecting("PriorityClass", "NotIn"), [false, true, false]),
        (selecting("VolumeAttributesClass", "In"), [false, false, true]),
    ] {
        assert_eq!(charges.each_ref().map(|charge| charge.is_within(&quota)), expected, "{quota}");
    }
}

#[test]
fn disruption_budgets() {
    let cases =
        [(spec(json!({"maxUnavailable": 1})), "spec"), (spec(json!({"minAvailable": "101%"})), "spec.minAvailable")];
    check_creates("PodDisruptionBudget", &with_spec(json!({"minAvailable": 1})), &cases);
    let budget = json!({"metadata": {"name": "b", "generation": 1}, "status": {"observedGeneration": 1, "desiredHealthy": 2, "currentHealthy": 1}});
    let spent = |healthy| Err(Refusal::Spent { name: "b".into(), needed: 2, healthy });
    for (ready, edit, expected) in [
        ("True", json!({"status": {"disruptionsAllowed": 1}}), Ok(true)),
        ("True", json!({"status": {"currentHealthy": 2}}), spent(2)),
        (
            "True",
            json!({"metadata": {"generation": 2}, "status": {"disruptionsAllowed": 1}}),
            Err(Refusal::Stale("b".into())),
        ),
        ("False", json!({}), spent(1)),
        ("False", json!({"status": {"currentHealthy": 2}}), Ok(false)),
        ("False", spec(json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"})), Ok(false)),
    ] {
        let pod = json!({"metadata": {"name": "p"}, "status": {"conditions": [{"type": "Ready", "status": ready}]}});
        assert_eq!(policy::spend(&mut edited(&budget, &edit), &pod, Timestamp::UNIX_EPOCH), expected, "{ready} {edit}");
    }
}

#[test]
fn flow_control() {
    let queuing = |queuing| spec(json!({"limited": {"limitResponse": {"type": "Queue", "queuing": queuing}}}));
    let cases = [
        (queuing(json!({})), ""),
        (queuing(json!({"queues": 4})), "spec.limited.limitResponse.queuing.handSize"),
        (queuing(json!({"queues": 1024, "handSize": 7})), "spec.limited.limitResponse.queuing.handSize"),
        (spec(json!({"type": "Exempt", "limited": null})), "spec.type"),
    ];
    check_creates(
        "PriorityLevelConfiguration",
        &with_spec(json!({"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}}})),
        &cases,
    );
    let urls = |urls: &[&str]| {
        spec(
            json!({"rules": [{"subjects": [{"kind": "User", "user": {"name": "u"}}], "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": urls}]}]}),
        )
    };
    let cases = [
        (urls(&["/a/*"]), ""),
        (urls(&["/a*"]), "spec.rules[0].nonResourceRules[0].nonResourceURLs[0]"),
        (urls(&["*", "/a"]), "spec.rules[0].nonResourceRules[0].nonResourceURLs"),
    ];
    check_creates("FlowSchema", &with_spec(json!({"priorityLevelConfiguration": {"name": "p"}})), &cases);
}
