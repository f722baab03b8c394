//! Where a proxy refuses to go. What it passes on is tested with real pods.

use super::*;

#[tokio::test]
async fn a_proxy_reaches_only_the_objects_own_addresses() {
    let (api, services) = (Api::start().await, "/api/v1/namespaces/default/services");
    for (name, status) in [
        ("new", json!({})),
        ("local", json!({"podIP": "127.0.0.1"})),
        ("ended", json!({"podIP": "127.0.0.1", "phase": "Succeeded"})),
    ] {
        api.create(PODS, pod(name)).await;
        api.patch(&format!("{PODS}/{name}/status"), json!({"status": status})).await;
    }
    api.create(services, json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}})).await;
    let endpoint = |target| json!({"addresses": ["192.0.2.9"], "targetRef": target});
    let slice = json!({
        "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": "web"}}, "addressType": "IPv4",
        "ports": [{"port": 80}], "endpoints": [endpoint(Value::Null), endpoint(json!({"kind": "Pod", "name": "local"}))],
    });
    api.create("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", slice).await;
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": 1}},
    });
    api.create("/api/v1/nodes", json!({"metadata": {"name": "n"}, "status": status})).await;
    // Each path lacks its last slash, so one that is allowed is only redirected, and nothing is ever connected to.
    for (path, code, told) in [
        (format!("{PODS}/absent"), 404, "not found"),
        (format!("{PODS}/new"), 400, "has no address"),
        (format!("{PODS}/ended"), 400, "has no address"),
        (format!("{PODS}/local:80"), 400, "loopback"),
        (format!("{PODS}/local:web"), 400, "no port"),
        (format!("{PODS}/ftp:local:80"), 400, "not of the form"),
        (format!("{services}/web"), 503, "no endpoints available"),
        (format!("{services}/web:81"), 503, "no service port"),
        ("/api/v1/nodes/n:22".into(), 400, "loopback"),
    ] {
        let (found, message) = api.told(&format!("GET {path}/proxy"), &[], &Value::Null).await;
        assert!(found == code && message.contains(told), "{path}: {found} {message}");
    }
    let moved = api.send("GET /api/v1/nodes/n/proxy?a=b", &[], "").await;
    assert_eq!(moved.headers()["location"], "/api/v1/nodes/n/proxy/?a=b");

    let rules = json!([{"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"]}]);
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    api.create(&format!("{rbac}/clusterroles"), json!({"metadata": {"name": "reader"}, "rules": rules})).await;
    let (role, subjects) = (json!({"kind": "ClusterRole", "name": "reader"}), json!([{"kind": "User", "name": "u"}]));
    let binding = json!({"metadata": {"name": "reader"}, "roleRef": role, "subjects": subjects});
    api.create(&format!("{rbac}/clusterrolebindings"), binding).await;
    for (upgrade, code) in [("", 301), ("websocket", 403)] {
        let headers = [("impersonate-user", "u"), ("upgrade", upgrade)];
        assert_eq!(api.code("GET /api/v1/nodes/n/proxy", &headers).await, code);
    }
}
