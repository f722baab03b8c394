use super::*;
use crate::Subresource;
use crate::core::pod::parts;

fn template(restart: &str) -> Value {
    json!({"metadata": {"labels": {"app": "a"}}, "spec": edited(&pod()["spec"], &json!({"restartPolicy": restart}))})
}

fn long_running() -> Value {
    with_spec(json!({"selector": {"matchLabels": {"app": "a"}}, "template": template("Always")}))
}

#[test]
fn replication_controllers() {
    let valid = with_spec(json!({"template": template("Always")}));
    assert_eq!(prepared(&kind("ReplicationController"), valid.clone(), None)["spec"]["selector"], json!({"app": "a"}));
    let cases = [
        (spec(json!({"template": null})), "spec.selector spec.template"),
        (spec(json!({"selector": {"app": "b"}})), "spec.template.metadata.labels"),
    ];
    check_creates("ReplicationController", &valid, &cases);
}

#[test]
fn stateful_sets() {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mounting = container(json!({"volumeMounts": [{"name": "d", "mountPath": "/d"}]}));
    let cases = [
        (spec(json!({"template": mounting})), "spec.template.spec.containers[0].volumeMounts[0].name"),
        (spec(json!({"template": mounting, "volumeClaimTemplates": [{"metadata": {"name": "d"}, "spec": claim}]})), ""),
        (
            spec(json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": {}}})),
            "spec.updateStrategy.rollingUpdate",
        ),
        (json!({"metadata": {"name": "a.b"}}), "metadata.name"),
    ];
    check_creates("StatefulSet", &long_running(), &cases);
    check_updates(
        "StatefulSet",
        &long_running(),
        &[(spec(json!({"replicas": 3})), ""), (spec(json!({"serviceName": "s"})), "spec")],
    );
}

#[test]
fn daemon_sets() {
    let rolling = |update| spec(json!({"updateStrategy": {"rollingUpdate": update}}));
    let cases = [
        (rolling(json!({"maxSurge": 1})), "spec.updateStrategy.rollingUpdate.maxSurge"),
        (rolling(json!({"maxUnavailable": 0})), "spec.updateStrategy.rollingUpdate.maxUnavailable"),
        (rolling(json!({"maxUnavailable": 0, "maxSurge": "10%"})), ""),
    ];
    check_creates("DaemonSet", &long_running(), &cases);
    let kind = kind("DaemonSet");
    let old = prepared(&kind, long_running(), None);
    for (edit, generation) in
        [(json!({"minReadySeconds": 1}), "1"), (json!({"template": {"spec": {"hostname": "h"}}}), "2")]
    {
        let set = prepared(&kind, edited(&old, &spec(edit)), Some(&old));
        assert_eq!(set["metadata"]["annotations"]["deprecated.daemonset.template.generation"], generation);
    }
}

#[test]
fn jobs() {
    let valid = with_spec(
        json!({"template": template("Never"), "completionMode": "Indexed", "completions": 3, "suspend": true}),
    );
    let failure = |rule| spec(json!({"podFailurePolicy": {"rules": [rule]}}));
    let codes = |values| json!({"action": "Ignore", "onExitCodes": {"operator": "In", "values": values}});
    let success = |rule| spec(json!({"successPolicy": {"rules": [rule]}}));
    let cases = [
        (spec(json!({"template": {"spec": {"restartPolicy": null}}})), "spec.template.spec.restartPolicy"),
        (spec(json!({"selector": {"matchLabels": {"app": "a"}}})), "spec.selector"),
        (spec(json!({"selector": {"matchLabels": {"app": "a"}}, "manualSelector": true})), ""),
        (spec(json!({"completionMode": null, "backoffLimitPerIndex": 1})), "spec.backoffLimitPerIndex"),
        (spec(json!({"backoffLimitPerIndex": 1, "maxFailedIndexes": 4})), "spec.maxFailedIndexes"),
        (failure(codes([1, 2])), ""),
        (failure(codes([2, 1])), "spec.podFailurePolicy.rules[0].onExitCodes.values"),
        (failure(codes([0, 1])), "spec.podFailurePolicy.rules[0].onExitCodes.values[0]"),
        (
            failure(json!({"action": "FailIndex", "onPodConditions": [{"type": "A"}]})),
            "spec.podFailurePolicy.rules[0].action",
        ),
        (success(json!({"succeededIndexes": "0-3"})), "spec.successPolicy.rules[0].succeededIndexes"),
        (success(json!({"succeededIndexes": "0", "succeededCount": 2})), "spec.successPolicy.rules[0].succeededCount"),
    ];
    check_creates("Job", &valid, &cases);
    let cases = [
        (spec(json!({"completions": 5})), "spec.completions"),
        (spec(json!({"completions": 5, "parallelism": 5})), ""),
        (spec(json!({"template": {"spec": {"nodeSelector": {"a": "b"}}}})), ""),
        (spec(json!({"template": {"spec": {"hostname": "h"}}})), "spec.template"),
    ];
    check_updates("Job", &valid, &cases);
    let (time, holds) = ("2020-01-01T00:00:00Z", |sort| json!({"type": sort, "status": "True"}));
    for (status, expected) in [
        (
            json!({"startTime": time, "completionTime": time, "conditions": [holds("SuccessCriteriaMet"), holds("Complete")]}),
            "",
        ),
        (json!({"startTime": time, "conditions": [holds("Failed")]}), "status.conditions"),
        (json!({"completionTime": time}), "status.completionTime"),
        (json!({"completedIndexes": "3"}), "status.completedIndexes"),
    ] {
        assert_eq!(blamed_status("Job", &valid, &status), expected, "{status}");
    }
}

#[test]
fn cron_jobs() {
    let valid = with_spec(json!({"schedule": "@daily", "jobTemplate": {"spec": {"template": template("Never")}}}));
    let cases = [
        (spec(json!({"schedule": "daily"})), "spec.schedule"),
        (spec(json!({"timeZone": "Mars/Olympus"})), "spec.timeZone"),
        (spec(json!({"jobTemplate": {"spec": {"selector": {}}}})), "spec.jobTemplate.spec.selector"),
        (json!({"metadata": {"name": "a".repeat(53)}}), "metadata.name"),
    ];
    check_creates("CronJob", &valid, &cases);
}

#[test]
fn autoscalers() {
    let valid = with_spec(
        json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}, "maxReplicas": 2}),
    );
    let cpu = |target| spec(json!({"metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]}));
    let cases = [
        (spec(json!({"minReplicas": 3})), "spec.maxReplicas"),
        (spec(json!({"metrics": [{"type": "Pods"}]})), "spec.metrics[0].pods"),
        (cpu(json!({"type": "Utilization"})), "spec.metrics[0].resource.target.averageUtilization"),
        (
            cpu(json!({"type": "Value", "averageUtilization": 1, "averageValue": 1})),
            "spec.metrics[0].resource.target.averageValue",
        ),
        (
            spec(json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 4000}}})),
            "spec.behavior.scaleDown.stabilizationWindowSeconds",
        ),
    ];
    check_creates("HorizontalPodAutoscaler", &valid, &cases);
}

#[test]
fn a_pods_subresources_change_only_their_part() {
    let kind = kind("Pod");
    let old = prepared(&kind, edited(&pod(), &container(json!({"resources": {"requests": {"cpu": 1}}}))), None);
    let requests = |amounts| container(json!({"image": "other", "resources": {"requests": amounts}}));
    let debugger = |fields| {
        spec(json!({"hostname": "h", "ephemeralContainers": [edited(&json!({"name": "e", "image": "e"}), &fields)]}))
    };
    for (part, edit, expected) in [
        (Subresource::Resize, requests(json!({"cpu": 2})), ""),
        (Subresource::Resize, requests(json!({"memory": 2})), "spec.containers[0].resources.requests"),
        (Subresource::Resize, requests(json!({"cpu": 1, "ephemeral-storage": 1})), "spec"),
        (Subresource::Resize, container(json!({"name": "b"})), "spec spec.containers"),
        (Subresource::EphemeralContainers, debugger(json!({})), ""),
        (Subresource::EphemeralContainers, debugger(json!({"name": "a"})), "spec.ephemeralContainers[0].name"),
    ] {
        let mut pod = edited(&old, &edit);
        kind.normalize(&mut pod).unwrap();
        parts::confine(part, &mut pod, &old, &mut Context { now: Timestamp::UNIX_EPOCH, warnings: Vec::new() });
        let faults: Vec<_> = kind.validate(&pod, Some(&old), Some(part)).into_iter().map(|fault| fault.field).collect();
        assert_eq!(faults.join(" "), expected, "{edit}");
        assert_eq!((&pod["spec"]["containers"][0]["image"], &pod["spec"]["hostname"]), (&json!("a:1"), &Value::Null));
    }
}

#[test]
fn likely_mistakes_in_a_pod_are_warned_of() {
    let kind = kind("Pod");
    for (edit, expected) in [
        (json!({}), ""),
        (
            container(json!({"resources": {"requests": {"memory": "100m"}}})),
            "spec.containers[0].resources.requests[memory]",
        ),
        (container(json!({"env": [{"name": "A"}, {"name": "A"}]})), "spec.containers[0].env[1]"),
        (spec(json!({"nodeSelector": {"beta.kubernetes.io/os": "linux"}})), "spec.nodeSelector[beta.kubernetes.io/os]"),
    ] {
        let advice: Vec<_> = kind.advice(&prepared(&kind, edited(&pod(), &edit), None)).collect();
        assert_eq!(advice.iter().map(|it| it.split(": ").next().unwrap()).collect::<String>(), expected);
    }
}
