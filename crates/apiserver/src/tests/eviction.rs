use futures::future::join_all;

use super::*;

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

async fn run_pod(api: &Api, name: &str) {
    api.create(PODS, pod(name)).await;
    api.create("/api/v1/namespaces/default/bindings", json!({"metadata": {"name": name}, "target": {"name": "n"}}))
        .await;
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    api.patch(&format!("{PODS}/{name}/status"), json!({"status": status})).await;
}

async fn evict(api: &Api, name: &str, options: Value) -> (u16, Value) {
    api.ask(
        &format!("POST {PODS}/{name}/eviction"),
        &[],
        &json!({"metadata": {"name": name}, "deleteOptions": options}),
    )
    .await
}

#[tokio::test]
async fn concurrent_evictions_take_exactly_what_the_budget_allows() {
    let (api, names) = (Api::start().await, ["a", "b", "c", "d", "e"]);
    join_all(names.map(|name| run_pod(&api, name))).await;
    api.create(BUDGETS, json!({"metadata": {"name": "all"}, "spec": {"selector": {}, "maxUnavailable": 2}})).await;
    let (code, stale) = evict(&api, "a", Value::Null).await;
    assert_eq!((code, &stale["details"]["retryAfterSeconds"]), (429, &json!(10)));

    api.patch(&format!("{BUDGETS}/all/status"), json!({"status": {"observedGeneration": 1, "disruptionsAllowed": 2}}))
        .await;
    assert_eq!(evict(&api, "a", json!({"dryRun": ["All"]})).await.0, 201);
    assert_eq!(evict(&api, "a", json!({"preconditions": {"uid": "other"}})).await.0, 409);
    let answers = join_all(names.map(|name| evict(&api, name, json!({"gracePeriodSeconds": 77})))).await;
    let budget = api.get(&format!("{BUDGETS}/all")).await;
    assert_eq!(
        (answers.iter().filter(|it| it.0 == 201).count(), &budget["status"]["disruptionsAllowed"]),
        (2, &json!(0))
    );
    for (name, (code, status)) in names.iter().zip(answers) {
        let pod = api.get(&format!("{PODS}/{name}")).await;
        let marks = [
            pod["metadata"]["deletionGracePeriodSeconds"] == 77,
            pod["status"]["conditions"][1]["reason"] == "EvictionByEvictionAPI",
            budget["status"]["disruptedPods"][name].is_string(),
            status["details"]["causes"][0]["reason"] != "DisruptionBudget",
        ];
        assert_eq!(marks, [code == 201; 4], "{name}");
    }
}

#[tokio::test]
async fn only_a_running_pod_under_a_budget_is_protected() {
    let api = Api::start().await;
    run_pod(&api, "running").await;
    api.create(PODS, pod("pending")).await;
    api.create(BUDGETS, json!({"metadata": {"name": "none"}})).await;
    assert_eq!(evict(&api, "running", json!({"dryRun": ["All"]})).await.0, 201);
    for name in ["one", "two"] {
        api.create(BUDGETS, json!({"metadata": {"name": name}, "spec": {"selector": {}}})).await;
    }
    for (name, code) in [("running", 500), ("pending", 201), ("pending", 404)] {
        assert_eq!(evict(&api, name, Value::Null).await.0, code, "{name}");
    }
}

#[tokio::test]
async fn a_replication_controller_orphans_its_pods_unless_told_otherwise() {
    let (api, controllers) = (Api::start().await, "/api/v1/namespaces/default/replicationcontrollers");
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod("")["spec"]});
    api.create(controllers, json!({"metadata": {"name": "r"}, "spec": {"template": template}})).await;
    assert_eq!(api.get(&format!("{controllers}/r/scale")).await["status"]["selector"], "a=b");
    let delete = format!("DELETE {controllers}/r");
    assert_eq!(api.ok(&delete, &[], &Value::Null).await["metadata"]["finalizers"], json!(["orphan"]));
    assert_eq!(api.ok(&delete, &[], &json!({"propagationPolicy": "Background"})).await["status"], "Success");
}
