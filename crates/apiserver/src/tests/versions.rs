use super::*;

const V1: &str = "/apis/autoscaling/v1/namespaces/default/horizontalpodautoscalers";
const V2: &str = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers";

fn autoscaler() -> Value {
    json!({"metadata": {"name": "h"}, "spec": {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}}})
}

#[tokio::test]
async fn an_autoscaler_loses_nothing_to_a_client_of_the_older_version() {
    let (api, mut sent) = (Api::start().await, autoscaler());
    let (metric, average) = (
        json!({"name": "m", "selector": {"matchLabels": {"a": "b"}}}),
        json!({"type": "AverageValue", "averageValue": "1k"}),
    );
    sent["spec"]["metrics"] = json!([
        {"type": "Pods", "pods": {"metric": metric, "target": average}},
        {"type": "Object", "object": {"metric": metric, "target": average, "describedObject": {"kind": "Service", "name": "s"}}},
        {"type": "External", "external": {"metric": metric, "target": {"type": "Value", "value": "2"}}},
        {"type": "ContainerResource", "containerResource": {"name": "memory", "container": "c", "target": average}},
        {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}},
    ]);
    sent["spec"]["behavior"] = json!({"scaleDown": {"selectPolicy": "Disabled"}});
    api.create(V2, sent).await;
    let status = json!({"conditions": [{"type": "AbleToScale", "status": "True"}]});
    let mut expected = api.patch(&format!("{V2}/h/status"), json!({"status": status})).await;
    let mut older = api.get(&format!("{V1}/h")).await;
    assert_eq!(older["spec"]["targetCPUUtilizationPercentage"], 50);
    for object in [&mut older, &mut expected] {
        object["spec"]["maxReplicas"] = 9.into();
    }
    api.ok(&format!("PUT {V1}/h"), &[], &older).await;
    let stored = api.get(&format!("{V2}/h")).await;
    assert_eq!(
        [&stored["spec"], &stored["status"], &stored["metadata"]["annotations"]],
        [&expected["spec"], &expected["status"], &Value::Null]
    );
}

#[tokio::test]
async fn no_annotation_of_an_autoscaler_is_an_internal_error() {
    let api = Api::start().await;
    let texts = [
        "x",
        "1",
        "[1]",
        "[[]]",
        "{\"\":1,\"é\":1}",
        "{\"ScaleUp\":7}",
        "[{\"pods\":7}]",
        "[{\"object\":{\"target\":7}}]",
    ];
    for (key, text) in
        ["metrics", "behavior", "current-metrics", "conditions"].iter().flat_map(|key| texts.map(|it| (key, it)))
    {
        let mut sent = autoscaler();
        sent["metadata"]["annotations"][format!("autoscaling.alpha.kubernetes.io/{key}")] = text.into();
        let (code, answer) = api.ask(&format!("POST {V1}?dryRun=All"), &[], &sent).await;
        assert!([201, 422].contains(&code), "{key} {text}: {answer}");
    }
}

#[tokio::test]
async fn both_groups_show_the_same_events() {
    let api = Api::start().await;
    let (core, new) = ("/api/v1/namespaces/default/events", "/apis/events.k8s.io/v1/namespaces/default/events");
    api.create(
        core,
        json!({"metadata": {"name": "old"}, "involvedObject": {"name": "a"}, "message": "first", "count": 2}),
    )
    .await;
    let mut event = json!({
        "metadata": {"name": "new"}, "regarding": {"name": "b"}, "note": "second", "type": "Normal", "reason": "R",
        "action": "A", "reportingController": "c", "reportingInstance": "i",
    });
    assert_eq!(api.ask(&format!("POST {new}"), &[], &event).await.1["details"]["causes"][0]["field"], "eventTime");
    event["eventTime"] = "2020-01-01T00:00:00.000000Z".into();
    api.create(new, event).await;
    for (query, field, expected) in [
        (format!("{new}?fieldSelector=regarding.name=a"), "note", "first"),
        (format!("{core}?fieldSelector=involvedObject.name=b"), "message", "second"),
    ] {
        let list = api.get(&query).await;
        assert_eq!(list["items"].as_array().unwrap().iter().map(|it| &it[field]).collect::<Vec<_>>(), [expected]);
    }
    assert_eq!(api.ask(&format!("PATCH {new}/new"), &[MERGE], &json!({"note": "other"})).await.0, 422);
}
