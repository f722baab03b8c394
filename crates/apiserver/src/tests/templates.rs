use serde_json::{Value, json};

use super::{Api, MERGE};

const ROOT: &str = "/apis/template.openshift.io/v1/namespaces/default";
const CONFIGS: &str = "/apis/apps.openshift.io/v1/namespaces/default/deploymentconfigs";
const ADA: &[(&str, &str)] = &[("impersonate-user", "ada"), ("impersonate-group", "red")];

#[tokio::test]
async fn a_processed_template_is_answered_and_not_stored() {
    let (api, line) = (Api::start().await, format!("POST {ROOT}/processedtemplates"));
    let template = |value: &str| {
        let parameters = json!([{"name": "A", "value": value, "required": true}]);
        json!({"metadata": {"name": "t"}, "parameters": parameters, "objects": [{"kind": "K", "size": "${{A}}"}]})
    };
    assert_eq!(api.ok(&line, &[], &template("2")).await["objects"], json!([{"kind": "K", "size": 2}]));
    let (code, message) = api.told(&line, &[], &template("")).await;
    assert!(code == 422 && message.contains("parameter A is required"), "{message}");
    assert_eq!(api.get(&format!("{ROOT}/templates")).await["items"], json!([]));
}

#[tokio::test]
async fn an_instances_requester_is_its_author_and_stays() {
    let (api, line) = (Api::start().await, format!("POST {ROOT}/templateinstances"));
    // Every right within the namespace.
    let binding = json!({
        "metadata": {"name": "ada"}, "subjects": [{"kind": "User", "name": "ada"}],
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
    });
    api.create("/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings", binding).await;
    let instance = |name: &str, requester: Value| json!({"metadata": {"name": name}, "spec": {"requester": requester}});
    let ada = json!({"username": "ada", "groups": ["red", "system:authenticated"]});
    for (name, claimed) in [("a", Value::Null), ("b", json!({"username": "ada", "groups": ["system:masters"]}))] {
        assert_eq!(api.ok(&line, ADA, &instance(name, claimed)).await["spec"]["requester"], ada);
    }
    let as_root = instance("c", json!({"username": "root"}));
    assert_eq!(api.ask(&line, ADA, &as_root).await.0, 403);
    assert_eq!(api.ok(&line, &[], &as_root).await["spec"]["requester"], json!({"username": "root"}));

    let mut endless = instance("d", Value::Null);
    endless["spec"]["template"] = json!({"objects": vec![json!({"kind": "K"}); 501]});
    assert_eq!(api.ask(&line, ADA, &endless).await.0, 422);

    let path = format!("PATCH {ROOT}/templateinstances/c");
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}], "objects": [{"ref": {"name": "made"}}]});
    for (part, patch, code) in [
        ("", json!({"spec": {"template": {"objects": [{"kind": "K"}]}}}), 422),
        ("", json!({"spec": {"requester": {"groups": ["system:masters"]}}}), 422),
        ("/status", json!({"status": ready}), 200),
        ("/status", json!({"status": {"conditions": null}}), 422),
        ("/status", json!({"status": {"objects": null}}), 422),
    ] {
        assert_eq!(api.ask(&format!("{path}{part}"), &[MERGE], &patch).await.0, code, "{patch}");
    }
}

#[tokio::test]
async fn a_deployment_config_is_instantiated_scaled_and_tells_its_story() {
    let api = Api::start().await;
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": super::pod("")["spec"]});
    api.create(CONFIGS, json!({"metadata": {"name": "web"}, "spec": {"template": template}})).await;
    assert_eq!(api.get(&format!("{CONFIGS}/web/scale")).await["status"]["selector"], "app=web");
    assert_eq!(api.code(&format!("GET {CONFIGS}/web/log"), &[]).await, 400);
    let config = api.create(&format!("{CONFIGS}/web/instantiate"), json!({"name": "web", "force": true})).await;
    assert_eq!((&config["status"]["latestVersion"], &config["metadata"]["generation"]), (&json!(1), &json!(2)));

    let annotations = json!({
        "openshift.io/deployment.phase": "Failed",
        "evenkeel.io/rollout-log": "2020-01-01T00:00:00Z --> one\n2020-01-01T00:00:05Z     two\n",
    });
    let controller = json!({"metadata": {"name": "web-1", "annotations": annotations}, "spec": {"template": template}});
    api.create("/api/v1/namespaces/default/replicationcontrollers", controller).await;
    for (query, expected) in [
        ("follow=true", "--> one\n    two\n"),
        ("tailLines=1&timestamps=true", "2020-01-01T00:00:05Z     two\n"),
        ("sinceTime=2020-01-01T00:00:01Z", "    two\n"),
        ("sinceSeconds=5", ""),
        ("limitBytes=5", "--> o"),
    ] {
        let body = api.send(&format!("GET {CONFIGS}/web/log?{query}"), &[], "").await.into_body();
        assert_eq!(http_body_util::BodyExt::collect(body).await.unwrap().to_bytes(), expected, "{query}");
    }
    for query in ["previous=true", "version=2", "version=-9223372036854775808&previous=true", "sinceTime=soon"] {
        assert_eq!(api.code(&format!("GET {CONFIGS}/web/log?{query}"), &[]).await, 400, "{query}");
    }
}
