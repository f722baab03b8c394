use super::*;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";

async fn grant(api: &Api, subject: Value, rules: Value) {
    api.create(&format!("{RBAC}/roles"), json!({"metadata": {"name": "r"}, "rules": rules})).await;
    let binding = json!({"metadata": {"name": "r"}, "roleRef": {"kind": "Role", "name": "r"}, "subjects": [subject]});
    api.create(&format!("{RBAC}/rolebindings"), binding).await;
}

#[tokio::test]
async fn without_credentials_only_health_and_version_answer() {
    let api = Api::start().await;
    for (path, code) in [
        ("/healthz", 200),
        ("/readyz", 200),
        ("/version", 200),
        ("/", 403),
        ("/api", 403),
        ("/openapi/v3", 403),
        (MAPS, 403),
        ("/apis/no/v1/such", 403),
    ] {
        assert_eq!(api.code(&format!("GET {path}"), &[("authorization", "")]).await, code, "{path}");
    }
    assert_eq!(api.code("GET /version", &[("authorization", "Bearer wrong")]).await, 401);
    assert_eq!(api.code(&format!("GET {MAPS}"), &[("authorization", ""), ("impersonate-user", "tester")]).await, 403);
}

#[tokio::test]
async fn a_token_has_its_accounts_rights_and_dies_with_its_pod() {
    let api = Api::start().await;
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]);
    grant(&api, json!({"kind": "ServiceAccount", "name": "default"}), rules).await;
    api.create(PODS, pod("p")).await;
    let bearer = async |spec: Value| {
        let issued =
            api.create("/api/v1/namespaces/default/serviceaccounts/default/token", json!({"spec": spec})).await;
        format!("Bearer {}", issued["status"]["token"].as_str().unwrap())
    };
    let bound = bearer(json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "p"}})).await;
    let elsewhere = bearer(json!({"audiences": ["vault"]})).await;
    let list = async |path: &str, token: &str| api.code(&format!("GET {path}"), &[("authorization", token)]).await;
    assert_eq!([list(MAPS, &bound).await, list(PODS, &bound).await, list(MAPS, &elsewhere).await], [200, 403, 401]);
    api.code(&format!("DELETE {PODS}/p"), &[]).await;
    api.create(PODS, pod("p")).await;
    assert_eq!(list(MAPS, &bound).await, 401);
}

#[tokio::test]
async fn nobody_grants_what_they_lack() {
    let api = Api::start().await;
    let rules = json!([
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles", "rolebindings"], "verbs": ["create", "patch"]},
        {"apiGroups": [""], "resources": ["pods", "pods/attach", "pods/exec", "pods/portforward"], "verbs": ["get"]},
    ]);
    grant(&api, json!({"kind": "User", "name": "u"}), rules).await;
    let user = ("impersonate-user", "u");
    let role = |resource| json!({"metadata": {"name": "x"}, "rules": [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]});
    let binding = |kind, name| json!({"metadata": {"name": "x"}, "roleRef": {"kind": kind, "name": name}});
    for (line, body, code) in [
        ("POST roles", role("secrets"), 403),
        ("POST roles", role("pods"), 201),
        ("PATCH roles/x", role("secrets"), 403),
        ("POST rolebindings", binding("ClusterRole", "cluster-admin"), 403),
        ("POST rolebindings", binding("Role", "not-yet"), 404),
        ("POST rolebindings", binding("Role", "x"), 201),
    ] {
        let headers = if line.starts_with("PATCH") { vec![user, MERGE] } else { vec![user] };
        assert_eq!(api.ask(&line.replace(' ', &format!(" {RBAC}/")), &headers, &body).await.0, code, "{line} {body}");
    }
    for stream in ["attach", "exec", "portforward"] {
        assert_eq!(api.code(&format!("GET {PODS}/p/{stream}"), &[user]).await, 403);
    }
}

#[tokio::test]
async fn default_roles_are_mended_and_additions_kept() {
    let (api, path) = (Api::start().await, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:discovery");
    api.patch(path, json!({"subjects": [{"kind": "User", "name": "u"}]})).await;
    let api = api.restart().await;
    let subjects = api.get(path).await["subjects"].clone();
    assert_eq!((&subjects[0]["name"], &subjects[1]["name"]), (&json!("u"), &json!("system:authenticated")));
    let revision = api.server.0.store.revision();
    assert_eq!(api.restart().await.server.0.store.revision(), revision, "a start with nothing to mend writes nothing");
}

#[tokio::test]
async fn a_default_that_no_update_can_mend_is_replaced() {
    let (api, bindings) = (Api::start().await, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings");
    api.code(&format!("DELETE {bindings}/system:discovery"), &[]).await;
    api.create(
        bindings,
        json!({"metadata": {"name": "system:discovery"}, "roleRef": {"kind": "ClusterRole", "name": "x"}}),
    )
    .await;
    let api = api.restart().await;
    assert_eq!(api.get(&format!("{bindings}/system:discovery")).await["roleRef"]["name"], "system:discovery");
}

#[tokio::test]
async fn upstreams_components_have_their_rights() {
    let api = Api::start().await;
    let account = "system:serviceaccount:kube-system:replicaset-controller";
    for (user, verb, resource, name, allowed) in [
        ("system:kube-scheduler", "get", "configmaps", "extension-apiserver-authentication", true),
        ("system:kube-scheduler", "get", "secrets", "a", false),
        ("system:kube-controller-manager", "list", "secrets", "", true),
        ("system:kube-controller-manager", "create", "pods", "", false),
        (account, "create", "pods", "", true),
    ] {
        let asked = json!({"verb": verb, "resource": resource, "namespace": "kube-system", "name": name});
        let review = json!({"spec": {"user": user, "resourceAttributes": asked}});
        let review = api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review).await;
        assert_eq!(review["status"]["allowed"], allowed, "{review}");
    }
}

#[tokio::test]
async fn accounts_may_read_the_issuers_keys() {
    let api = Api::start().await;
    let account = [("impersonate-user", "system:serviceaccount:default:default")];
    let issuer = api.ok("GET /.well-known/openid-configuration", &account, &Value::Null).await;
    assert_eq!(issuer["jwks_uri"], "https://192.0.2.1:6443/openid/v1/jwks");
    let keys = api.ok("GET /openid/v1/jwks", &account, &Value::Null).await;
    assert_eq!(keys["keys"][0], api.server.0.config.signing_key.public_jwk());
    assert_eq!(api.code("GET /openid/v1/jwks", &[("authorization", "")]).await, 403);
}

#[tokio::test]
async fn whoever_impersonates_the_anonymous_user_is_unauthenticated_in_any_group() {
    let api = Api::start().await;
    api.let_everybody_in().await;
    let headers = [("impersonate-user", "system:anonymous"), ("impersonate-group", "staff")];
    assert_eq!(api.code(&format!("GET {MAPS}"), &headers).await, 403);
}
