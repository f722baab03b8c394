use evenkeel_acknowledge::replacement::CONDITION;
use evenkeel_acknowledge::{ANNOTATION, PATH};
use futures::FutureExt;

use super::*;

const NODES: &str = "/api/v1/nodes";

async fn add_node(api: &Api, name: &str, ready: &str, acknowledges: bool) {
    let annotations = if acknowledges { json!({ANNOTATION: "proxy"}) } else { json!({}) };
    let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
    api.create(NODES, json!({"metadata": {"name": name, "annotations": annotations}, "status": status})).await;
}

async fn change_a_slice(api: &Api, name: &str) -> u64 {
    let slice = json!({"metadata": {"name": name}, "addressType": "IPv4", "endpoints": []});
    let made = api.create("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", slice).await;
    made["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

async fn report(api: &Api, node: &str, query: &str) -> (u16, Value) {
    let node = [("impersonate-user", &*format!("system:node:{node}")), ("impersonate-group", "system:nodes")];
    api.ask(&format!("POST {PATH}?{query}"), &node, &Value::Null).await
}

#[tokio::test]
async fn a_question_is_held_until_every_ready_node_has_reported() {
    let api = Api::start().await;
    for (name, ready, acknowledges) in
        [("a", "True", true), ("b", "True", true), ("lost", "Unknown", true), ("bare", "True", false)]
    {
        add_node(&api, name, ready, acknowledges).await;
    }
    let api = api.restart().await;
    let revision = change_a_slice(&api, "one").await;
    let (at_once, held) =
        (format!("{PATH}?revision={revision}"), format!("{PATH}?revision={revision}&waitMillis=30000"));
    assert_eq!(api.get(&at_once).await["late"], json!(["a", "b"]));
    assert_eq!(api.code(&format!("POST {at_once}"), &[]).await, 403);

    let mut question = Box::pin(api.get(&held));
    // A node can't acknowledge what is yet to come.
    assert_eq!(report(&api, "a", "revision=99999999").await.1["latest"], revision);
    assert_eq!((api.get(&at_once).await["late"].clone(), (&mut question).now_or_never()), (json!(["b"]), None));
    api.patch(
        &format!("{NODES}/b/status"),
        json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}),
    )
    .await;
    assert_eq!(question.await["late"], json!([]));

    let query = format!("revision={revision}&waitMillis=30000");
    let ((_, answer), next) = tokio::join!(report(&api, "a", &query), change_a_slice(&api, "two"));
    assert_eq!((&answer["latest"], &api.get(PATH).await["late"]), (&json!(next), &json!(["a"])));
}

#[tokio::test]
async fn the_servers_own_call_to_a_pod_is_waited_for() {
    let (api, question) = (Api::start().await, format!("{PATH}?address=10.128.0.7"));
    let call = api.server.0.acknowledgements.calling("10.128.0.7".parse().unwrap());
    assert_eq!(api.get(&question).await["late"].as_array().unwrap().len(), 1);
    assert_eq!(api.get(&format!("{PATH}?address=10.128.0.8")).await["late"], json!([]));
    let held = question + "&waitMillis=30000";
    assert_eq!(tokio::join!(api.get(&held), async { drop(call) }).0["late"], json!([]));
}

/// A ready pod of a Deployment on `node`. `strategy` and `spec` add to those of the Deployment and the pod.
async fn add_replica(api: &Api, name: &str, node: &str, strategy: Value, spec: Value) {
    let mut owners = json!([]);
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod("")["spec"]});
    for kind in ["Deployment", "ReplicaSet"] {
        let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template, "strategy": strategy});
        let path = format!("/apis/apps/v1/namespaces/default/{}s", kind.to_lowercase());
        let made =
            api.create(&path, json!({"metadata": {"name": name, "ownerReferences": owners}, "spec": spec})).await;
        owners = json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": made["metadata"]["uid"], "controller": true}]);
    }
    let mut pod = pod(name);
    pod["spec"].as_object_mut().unwrap().extend(spec.as_object().cloned().unwrap());
    (pod["metadata"]["ownerReferences"], pod["spec"]["nodeName"]) = (owners, node.into());
    api.create(PODS, pod).await;
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    api.patch(&format!("{PODS}/{name}/status"), json!({"status": status})).await;
}

async fn with_a_cordoned_node() -> Api {
    let api = Api::start().await;
    api.create(NODES, json!({"metadata": {"name": "cordoned"}, "spec": {"unschedulable": true}})).await;
    api
}

async fn evict(api: &Api, name: &str) -> (u16, String) {
    api.told(&format!("POST {PODS}/{name}/eviction"), &[], &named(name)).await
}

#[tokio::test]
async fn a_replacement_is_awaited_only_where_two_copies_do_no_harm() {
    let api = with_a_cordoned_node().await;
    api.create(NODES, named("open")).await;
    for mode in ["ReadWriteOnce", "ReadWriteMany"] {
        let spec = json!({"accessModes": [mode], "resources": {"requests": {"storage": "1Mi"}}});
        let claim = json!({"metadata": {"name": mode.to_lowercase()}, "spec": spec});
        api.create("/api/v1/namespaces/default/persistentvolumeclaims", claim).await;
    }
    let claim = |name: &str| json!({"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": name}}]});
    let port = json!({"containers": [{"name": "a", "image": "a", "ports": [{"containerPort": 1, "hostPort": 1}]}]});
    for (name, node, strategy, spec, code) in [
        ("usual", "cordoned", json!({}), json!({}), 429),
        ("shared", "cordoned", json!({}), claim("readwritemany"), 429),
        ("undrained", "open", json!({}), json!({}), 201),
        ("recreate", "cordoned", json!({"type": "Recreate"}), json!({}), 201),
        ("no-surge", "cordoned", json!({"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 1}}), json!({}), 201),
        ("exclusive", "cordoned", json!({}), claim("readwriteonce"), 201),
        ("host-port", "cordoned", json!({}), port, 201),
    ] {
        add_replica(&api, name, node, strategy, spec).await;
        assert_eq!(evict(&api, name).await.0, code, "{name}");
        let asked = api.get(&format!("{PODS}/{name}")).await["status"]["conditions"].to_string().contains(CONDITION);
        assert_eq!(asked, code == 429, "{name}");
    }
}

#[tokio::test]
async fn the_wait_for_a_replacement_is_bounded_and_says_why() {
    let api = with_a_cordoned_node().await;
    let cases = [
        ("True", "Routed", 0, 201, ""),
        ("False", "Starting", 100, 429, "until it is replaced: why"),
        ("False", "Starting", 400, 201, "evicted although why"),
        ("False", "Unschedulable", 0, 429, "until it is replaced: why"),
        ("False", "Unschedulable", 100, 201, "evicted although why"),
    ];
    for (index, (status, reason, age, code, told)) in cases.into_iter().enumerate() {
        let (name, since) = (format!("p{index}"), jiff::Timestamp::now() - jiff::SignedDuration::from_secs(age));
        add_replica(&api, &name, "cordoned", json!({}), json!({})).await;
        let condition = json!({"type": CONDITION, "status": status, "reason": reason, "message": "why", "lastTransitionTime": since});
        let conditions = json!([{"type": "Ready", "status": "True"}, condition]);
        api.patch(&format!("{PODS}/{name}/status"), json!({"status": {"conditions": conditions}})).await;
        let answer = evict(&api, &name).await;
        assert!(answer.0 == code && answer.1.contains(told), "{reason} for {age} s: {answer:?}");
    }
}
