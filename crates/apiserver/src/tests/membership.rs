use evenkeel_pki::{JoinToken, NodeSet, Peer};
use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::*;
use crate::membership::{self, JOIN, REMOVED, RENEW, SETTINGS, token};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

async fn new_token(api: &Api, hours: i64) -> String {
    let new = JoinToken::generate(&api.server.0.config.joining.authority).unwrap();
    api.create(SECRETS, token::record(&new, Timestamp::now() + SignedDuration::from_hours(hours), None)).await;
    new.to_string()
}

fn peer(certificate: &Value) -> Option<Peer> {
    Peer::of(&CertificateDer::from_pem_slice(certificate.as_str()?.as_bytes()).ok()?)
}

/// As the holder of `certificate`, or anonymously.
async fn call(api: &Api, certificate: &Value, line: &str, body: Value) -> (u16, Value) {
    let (method, path) = line.split_once(' ').unwrap();
    let sort = if method == "PATCH" { MERGE.1 } else { "application/json" };
    let request = http::Request::builder().method(method).uri(path).header("content-type", sort);
    let request = request.body(boxed(Full::from(body.to_string()))).unwrap();
    let (head, body) =
        route::handle(api.server.0.clone(), Arc::new(Caller::remote(peer(certificate))), request).await.into_parts();
    (head.status.as_u16(), serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap())
}

fn application(token: &str, name: &str, host: u8) -> Value {
    json!({"token": token, "name": name, "address": format!("192.0.2.{host}"), "keys": NodeSet::generate().unwrap().1})
}

async fn join(api: &Api, application: Value) -> (u16, Value) {
    call(api, &Value::Null, &format!("POST {JOIN}"), application).await
}

#[tokio::test]
async fn a_refused_join_changes_nothing() {
    let api = Api::start().await;
    let (good, expired, revoked) = (new_token(&api, 1).await, new_token(&api, -1).await, new_token(&api, 1).await);
    let part = |token: &str, index| token.split('.').nth(index).unwrap().to_owned();
    api.ok(&format!("DELETE {SECRETS}/{}", token::record_name(&part(&revoked, 1))), &[], &Value::Null).await;
    let wrong = good.replace(&part(&good, 2), &part(&expired, 2));
    assert_eq!(join(&api, application(&good, "a", 3)).await.0, 200);
    let mut keyless = application(&good, "b", 4);
    keyless["keys"]["edge"] = json!("");

    let at = |address: &str| {
        let mut application = application(&good, "b", 4);
        application["address"] = address.into();
        application
    };

    let before = api.server.0.store.revision();
    for (application, code, said) in [
        (application("", "b", 4), 400, "not a join token"),
        (application(&wrong, "b", 4), 401, "is wrong"),
        (application(&revoked, "b", 4), 401, "revoked"),
        (application(&expired, "b", 4), 401, "the token expired at"),
        (application(&good, "a", 4), 409, "oc delete node a"),
        (application(&good, "server", 4), 409, "taken by the server"),
        (application(&good, "b", 3), 409, "node a has the address"),
        (application(&good, "b/c", 4), 422, "metadata.name"),
        (at("127.0.0.1"), 400, "can't be a node's address"),
        (at("172.30.0.10"), 400, "can't be a node's address"),
        (keyless, 400, "certificate"),
    ] {
        let (found, status) = join(&api, application).await;
        assert!(found == code && status["message"].as_str().unwrap().contains(said), "{said}: {status}");
    }
    assert_eq!(call(&api, &Value::Null, &format!("POST {SETTINGS}"), json!(wrong)).await.0, 401);
    assert_eq!(call(&api, &Value::Null, &format!("POST {SETTINGS}"), json!(good)).await, (200, json!({"range": 1})));
    assert_eq!(api.server.0.store.revision(), before);

    assert_eq!(join(&api, application(&good, "b", 4)).await.0, 200);
    assert!(join(&api, application(&good, "c", 5)).await.1["message"].as_str().unwrap().contains("no room"));
}

#[tokio::test]
async fn a_nodes_certificates_end_with_its_object() {
    let api = Api::start().await;
    let (token, renew) = (new_token(&api, 1).await, format!("POST {RENEW}"));
    let keys = || json!(NodeSet::generate().unwrap().1);
    let first = join(&api, application(&token, "a", 3)).await.1["certificates"].take();
    let renewed = call(&api, &first["client"], &renew, keys()).await.1["certificates"].take();
    for (who, line, body, code) in [
        (&renewed["client"], "GET /api/v1/nodes/a", json!({}), 200),
        (&renewed["edge"], "GET /api/v1/services", json!({}), 200),
        (&renewed["edge"], "GET /api/v1/nodes/a", json!({}), 403),
        (&renewed["edge"], &renew, keys(), 403),
        (&Value::Null, &renew, keys(), 403),
        (&first["client"], "POST /api/v1/nodes", named("a"), 403),
        (&first["client"], "PATCH /api/v1/nodes/a", json!({"metadata": {"annotations": null}}), 403),
        (&first["client"], "PATCH /api/v1/nodes/a", json!({"metadata": {"finalizers": ["a.b/stay"]}}), 403),
        (&first["client"], "PATCH /api/v1/nodes/a", json!({"spec": {"podCIDR": "10.0.0.0/8"}}), 403),
        (
            &first["client"],
            "PATCH /api/v1/nodes/a",
            json!({"metadata": {"labels": {"node-role.kubernetes.io/master": ""}}}),
            403,
        ),
    ] {
        let (found, answer) = call(&api, who, line, body).await;
        assert_eq!(found, code, "{line}: {answer}");
    }

    let binding = peer(&first["client"]).unwrap().node;
    let mut removal = std::pin::pin!(membership::removal(&api.server.0, binding.as_ref()));
    api.patch("/api/v1/nodes/a", json!({"spec": {"unschedulable": true}})).await;
    assert!(futures::poll!(&mut removal).is_pending());
    api.ok("DELETE /api/v1/nodes/a", &[], &Value::Null).await;
    tokio::time::timeout(std::time::Duration::from_secs(60), removal).await.unwrap();
    assert_eq!(call(&api, &first["client"], "POST /api/v1/nodes", named("a")).await.0, 401);
    let successor = join(&api, application(&token, "a", 3)).await.1["certificates"].take();
    assert_eq!(call(&api, &successor["client"], "GET /api/v1/nodes/a", json!({})).await.0, 200);
    for (old, line) in
        [(&first["client"], "GET /api/v1/nodes/a"), (&renewed["client"], &renew), (&first["edge"], "GET /api")]
    {
        let (code, status) = call(&api, old, line, keys()).await;
        assert_eq!((code, &status["reason"]), (401, &json!(REMOVED)), "{line}");
    }
}

#[tokio::test]
async fn a_worker_cannot_pose_as_another_node() {
    let api = Api::start().await;
    let token = new_token(&api, 1).await;
    let a = join(&api, application(&token, "a", 3)).await.1["certificates"]["client"].take();
    assert_eq!(join(&api, application(&token, "b", 4)).await.0, 200);
    api.create("/api/v1/nodes", named("server")).await;
    assert_eq!(["a", "server", "nobody"].map(|name| api.server.has_worker(name)), [true, false, false]);

    let at = |sort: &str, address: &str| json!({"status": {"addresses": [{"type": sort, "address": address}]}});
    let host = |name: &str| json!({"metadata": {"labels": {"kubernetes.io/hostname": name}}});
    let write = async |patch| call(&api, &a, "PATCH /api/v1/nodes/a/status", patch).await.0;
    for (patch, code) in [
        (host("b"), 403),
        (host("a"), 200),
        (at("InternalIP", "192.0.2.4"), 403),
        (at("ExternalIP", "192.0.2.4"), 403),
        (at("InternalIP", "192.0.2.5"), 200),
    ] {
        assert_eq!(write(patch.clone()).await, code, "{patch}");
    }
    let lost = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    api.patch("/api/v1/nodes/b/status", lost).await;
    assert_eq!(write(at("InternalIP", "192.0.2.4")).await, 200);
}
