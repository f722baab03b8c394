use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{CertificateParams, DnType, KeyPair};

use super::*;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const CLIENT: &str = "kubernetes.io/kube-apiserver-client";

fn request(group: &str) -> Value {
    let mut asked = CertificateParams::default();
    asked.distinguished_name.push(DnType::OrganizationName, group);
    let pem = asked.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let spec =
        json!({"request": STANDARD.encode(pem), "signerName": CLIENT, "usages": ["client auth"], "username": "other"});
    json!({"metadata": {"name": "a"}, "spec": spec, "status": {"conditions": [{"type": "Approved", "status": "True"}]}})
}

fn conditions(types: &[&str]) -> Value {
    json!({"status": {"conditions": types.iter().map(|it| json!({"type": it, "status": "True"})).collect::<Value>()}})
}

#[tokio::test]
async fn a_request_names_its_author_and_starts_undecided() {
    let (api, line) = (Api::start().await, format!("POST {REQUESTS}"));
    for (field, value) in [("request", json!("eA==")), ("signerName", json!("plain")), ("usages", json!(["flying"]))] {
        let mut bad = request("staff");
        bad["spec"][field] = value;
        let refusal = api.ask(&line, &[], &bad).await.1;
        assert!(refusal["details"]["causes"][0]["field"].as_str().unwrap().contains(field), "{refusal}");
    }
    assert_eq!(api.ask(&line, &[], &request("system:masters")).await.0, 403);
    let created = api.create(REQUESTS, request("staff")).await;
    assert_eq!((&created["spec"]["username"], &created["status"]), (&json!("tester"), &json!({})));
    let patched = api.patch(&format!("{REQUESTS}/a"), json!({"spec": {"username": "other"}})).await;
    assert_eq!(patched["spec"], created["spec"]);
}

#[tokio::test]
async fn deciding_and_signing_are_separate_rights_and_final() {
    let (api, rbac) = (Api::start().await, "/apis/rbac.authorization.k8s.io/v1");
    api.create(REQUESTS, request("staff")).await;
    for (user, verb, signer) in [("approver", "approve", "kubernetes.io/*"), ("signer", "sign", CLIENT)] {
        let rules = json!([
            {"apiGroups": ["*"], "resources": ["*/approval", "*/status"], "verbs": ["patch"]},
            {"apiGroups": ["*"], "resources": ["signers"], "verbs": [verb], "resourceNames": [signer]},
        ]);
        api.create(&format!("{rbac}/clusterroles"), json!({"metadata": {"name": user}, "rules": rules})).await;
        let (role, subject) = (json!({"kind": "ClusterRole", "name": user}), json!({"kind": "User", "name": user}));
        let binding = json!({"metadata": {"name": user}, "roleRef": role, "subjects": [subject]});
        api.create(&format!("{rbac}/clusterrolebindings"), binding).await;
    }
    let issued = |pem: &str| json!({"status": {"certificate": STANDARD.encode(pem)}});
    let [first, second] = [(); 2].map(|()| issued(Authority::generate("any").unwrap().certificate()));
    for (user, part, patch, code, decided) in [
        ("signer", "approval", conditions(&["Approved"]), 403, false),
        ("signer", "status", conditions(&["Approved"]), 200, false),
        ("approver", "approval", conditions(&["Approved"]), 200, true),
        ("approver", "approval", conditions(&["Approved", "Denied"]), 422, true),
        ("approver", "approval", conditions(&[]), 422, true),
        ("approver", "status", first.clone(), 403, true),
        ("signer", "status", issued("nonsense"), 422, true),
        ("signer", "status", first, 200, true),
        ("signer", "status", second, 422, true),
    ] {
        let answer = api.ask(&format!("PATCH {REQUESTS}/a/{part}"), &[MERGE, ("impersonate-user", user)], &patch).await;
        let stored = api.get(&format!("{REQUESTS}/a")).await;
        let is_decided = stored["status"]["conditions"][0]["lastUpdateTime"].is_string();
        assert_eq!((answer.0, is_decided), (code, decided), "{user} {part} {patch}: {}", answer.1);
    }
}
