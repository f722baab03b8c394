use evenkeel_acknowledge::{ANNOTATION, PATH};
use evenkeel_kinds::core::JOINED_WITH;
use evenkeel_kinds::openshift::router::{LABEL, PORTS};

use super::constraints::ALICE;
use super::*;

const ROUTES: &str = "/apis/route.openshift.io/v1/namespaces/shop/routes";

fn edge(user: &str) -> [(&str, &str); 2] {
    [("impersonate-user", user), ("impersonate-group", "system:evenkeel")]
}

async fn allow(api: &Api, verb: &str, resource: &str) {
    let name = format!("{verb}-{}", resource.replace('/', "-"));
    let rule = json!({"verbs": [verb], "apiGroups": ["route.openshift.io"], "resources": [resource]});
    let role = json!({"metadata": {"name": name}, "rules": [rule]});
    api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role).await;
    api.bind_in_shop(&name, json!({"kind": "User", "name": "alice"})).await;
}

#[tokio::test]
async fn a_host_is_generated_and_kept_and_choosing_one_takes_a_right() {
    let api = Api::with_shop().await;
    allow(&api, "*", "routes").await;
    let route = json!({"metadata": {"generateName": "web.v"}, "spec": {"to": {"name": "web"}}});
    let made = api.ok(&format!("POST {ROUTES}"), ALICE, &route).await;
    let name = made["metadata"]["name"].as_str().unwrap();
    assert_eq!(made["spec"]["host"], format!("{}-shop.apps.localhost", name.replace('.', "-")));

    let change = async |spec: Value| {
        api.ask(&format!("PATCH {ROUTES}/{name}"), &[ALICE[0], MERGE], &json!({"spec": spec})).await
    };
    assert_eq!(change(json!({"host": null})).await.1["spec"]["host"], made["spec"]["host"]);
    let tries = async || {
        let own = json!({"metadata": {"name": "own"}, "spec": {"host": "a.example", "to": {"name": "web"}}});
        [
            api.ask(&format!("POST {ROUTES}?dryRun=All"), ALICE, &own).await.0,
            change(json!({"tls": {"termination": "edge", "key": "k"}})).await.0,
            change(json!({"host": "b.example"})).await.0,
        ]
    };
    assert_eq!(tries().await, [422, 422, 422]);
    allow(&api, "create", "routes/custom-host").await;
    assert_eq!(tries().await, [201, 200, 422]);
    allow(&api, "update", "routes/custom-host").await;
    assert_eq!(tries().await, [201, 200, 200]);

    let limit = json!({"metadata": {"annotations": {"haproxy.router.openshift.io/rate-limit-connections": "true"}}});
    let (code, told) = api.told(&format!("PATCH {ROUTES}/{name}"), &[MERGE], &limit).await;
    assert!(code == 200 && told.contains("rate-limit-connections has no effect"), "{told}");
}

#[tokio::test]
async fn only_a_selected_node_reads_routes_and_keys() {
    let api = Api::start().await;
    api.create("/api/v1/nodes", named("worker")).await;
    let secret = "/api/v1/namespaces/openshift-ingress/secrets?fieldSelector=metadata.name=";
    let codes = async |node: &str| {
        let user = format!("system:evenkeel:edge:{node}");
        [
            api.code("GET /apis/route.openshift.io/v1/routes", &edge(&user)).await,
            api.code(&format!("GET {secret}router-certs-default"), &edge(&user)).await,
            api.code(&format!("GET {secret}router-ca"), &edge(&user)).await,
        ]
    };
    assert_eq!([codes("server").await, codes("worker").await], [[200, 200, 403], [403; 3]]);
    let label = json!({"metadata": {"labels": {LABEL: ""}}});
    let itself = [("impersonate-user", "system:node:worker"), ("impersonate-group", "system:nodes"), MERGE];
    assert_eq!(api.ask("PATCH /api/v1/nodes/worker", &itself, &label).await.0, 403);
    api.patch("/api/v1/nodes/worker", label).await;
    assert_eq!(codes("worker").await, [200, 200, 403]);
}

#[tokio::test]
async fn a_router_is_waited_for_and_holds_up_only_the_pods_that_it_is_busy_with() {
    let api = Api::start().await;
    for (name, joined) in [("server", None), ("unselected", Some("token"))] {
        let mut metadata = json!({"name": name, "annotations": {ANNOTATION: "proxy", PORTS: "80,443"}});
        joined.into_iter().for_each(|token| metadata["annotations"][JOINED_WITH] = token.into());
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        api.create("/api/v1/nodes", json!({"metadata": metadata, "status": status})).await;
    }
    let api = api.restart().await;
    let slice = json!({"metadata": named("a")["metadata"], "addressType": "IPv4", "endpoints": []});
    api.create("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", slice).await;
    let late = async |address: &str| api.get(&format!("{PATH}?address={address}")).await["late"].to_string();
    let report = async |busy: &str| {
        api.ok(&format!("POST {PATH}?busy={busy}"), &edge("system:evenkeel:edge:server"), &Value::Null).await
    };
    assert_eq!(late("").await, r#"["server","the router of server","unselected"]"#);
    report("10.128.0.7,10.128.0.8").await;
    assert_eq!(late("10.128.0.9").await, r#"["server","unselected"]"#);
    assert!(late("10.128.0.8").await.contains("the router of server, which has a request"));
    report("").await;
    assert_eq!(late("10.128.0.8").await, r#"["server","unselected"]"#);
}
