use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::pod::IMAGE;
use futures::future::join_all;

use super::constraints::{ALICE, SHOP};
use super::*;
use crate::CONTROLLERS_USER;

const CONFIGS: &str = "/apis/build.openshift.io/v1/namespaces/shop/buildconfigs";
const BUILDS: &str = "/apis/build.openshift.io/v1/namespaces/shop/builds";
const STRANGER: (&str, &str) = ("authorization", "");

async fn with_config() -> Api {
    let api = Api::with_shop().await;
    api.bind_in_shop("system:evenkeel:edit-builds", json!({"kind": "User", "name": "alice"})).await;
    let triggers = json!([
        {"type": "Generic", "generic": {"secret": "open-sesame"}},
        {"type": "GitHub", "github": {"secretReference": {"name": "hook"}}},
    ]);
    let spec = json!({"triggers": triggers, "source": {"dockerfile": "FROM a"}, "strategy": {"dockerStrategy": {}}});
    api.ok(&format!("POST {CONFIGS}"), ALICE, &json!({"metadata": {"name": "web"}, "spec": spec})).await;
    api
}

#[tokio::test]
async fn each_request_gets_a_number_of_its_own() {
    let (api, line, request) = (with_config().await, format!("POST {CONFIGS}/web/instantiate"), named("web"));
    api.ok(&format!("{line}?dryRun=All"), ALICE, &request).await;
    let builds = join_all((0..8).map(|_| api.ok(&line, ALICE, &request))).await;
    let mut names = Vec::from_iter(builds.iter().map(|build| build["metadata"]["name"].text()));
    names.sort_unstable();
    assert_eq!(names, Vec::from_iter((1..=8).map(|number| format!("web-{number}"))));
    assert_eq!(api.ask(&line, ALICE, &json!({"lastVersion": 7})).await.0, 409);

    let again = api.ok(&format!("POST {BUILDS}/web-2/clone"), ALICE, &named("web-2")).await;
    assert_eq!((again["metadata"]["name"].text(), again["status"]["phase"].text()), ("web-9", "New"));
    assert_eq!(api.get(&format!("{CONFIGS}/web")).await["status"]["lastVersion"], 9);
}

#[tokio::test]
async fn a_strategy_needs_its_right() {
    let api = with_config().await;
    let binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:build-strategy-docker-binding";
    api.patch(binding, json!({"subjects": null})).await;
    let (code, why) = api.told(&format!("POST {CONFIGS}/web/instantiate"), ALICE, &named("web")).await;
    assert!(code == 403 && why.contains("build strategy Docker is not allowed"), "{why}");
    assert_eq!(api.get(&format!("{CONFIGS}/web")).await["status"]["lastVersion"], 0);
}

#[tokio::test]
async fn a_webhook_opens_only_to_its_secret_and_never_logs_it() {
    let api = with_config().await;
    let secret = json!({"metadata": {"name": "hook"}, "stringData": {"WebHookSecretKey": "kept-apart"}});
    api.create(&format!("{SHOP}/secrets"), secret).await;
    let push = json!({"ref": "refs/heads/main", "head_commit": {"id": "abc"}});
    for (path, event, expected) in [
        ("web/webhooks/open-sesame/generic", "", "200 web-1"),
        ("web/webhooks/kept-apart/github", "push", "200 web-2"),
        ("web/webhooks/kept-apart/github", "ping", "200 "),
        ("web/webhooks/kept-apart/github", "", "400 "),
        ("web/webhooks/open-sesame/github", "push", "401 "),
        ("web/webhooks//generic", "", "401 "),
        ("none/webhooks/open-sesame/generic", "", "401 "),
        ("web/webhooks/open-sesame", "", "404 "),
    ] {
        let (code, answer) =
            api.ask(&format!("POST {CONFIGS}/{path}"), &[STRANGER, ("x-github-event", event)], &push).await;
        assert_eq!(format!("{code} {}", answer["metadata"]["name"].text()), expected, "{path}: {answer}");
        assert!(answer["spec"].is_null());
    }
    assert_eq!(api.get(&format!("{BUILDS}/web-2")).await["spec"]["revision"]["git"]["commit"], "abc");
    api.server.stop().await;
    let log = std::fs::read_to_string(api.folder.path().join("audit.log")).unwrap();
    assert!(log.contains("/web/webhooks\"") && !log.contains("open-sesame") && !log.contains("kept-apart"), "{log}");
}

#[tokio::test]
async fn a_followed_log_waits_for_its_build() {
    let api = with_config().await;
    api.create(&format!("{CONFIGS}/web/instantiate"), named("web")).await;
    assert_eq!(api.code(&format!("GET {BUILDS}/web-1/log?nowait=true"), &[]).await, 204);
    let answer = api.send(&format!("GET {BUILDS}/web-1/log?follow=true"), &[], "").await;
    let end = json!({"status": {"phase": "Cancelled", "reason": "CancelledBuild", "message": "why"}});
    api.patch(&format!("{BUILDS}/web-1"), end).await;
    let text = answer.into_body().collect().await.unwrap().to_bytes();
    assert_eq!(text, "build web-1 has no log. It is Cancelled (CancelledBuild): why\n");
}

#[tokio::test]
async fn only_a_build_gets_the_builder_and_nobody_alters_its_pod() {
    let (api, pods) = (with_config().await, format!("{SHOP}/pods"));
    let controllers = [("impersonate-user", CONTROLLERS_USER), ("impersonate-group", "system:masters")];
    let owned_by = |kind: &str| {
        let mut pod = pod("web-1-build");
        let owner =
            json!({"apiVersion": "build.openshift.io/v1", "kind": kind, "name": "a", "uid": "u", "controller": true});
        pod["metadata"].set("ownerReferences", json!([owner]));
        pod["spec"]["containers"][0].set("image", IMAGE);
        pod
    };
    for (author, owner, expected) in
        [(ALICE, "Build", 403), (&controllers, "ReplicaSet", 403), (&controllers, "Build", 201)]
    {
        let (code, answer) = api.ask(&format!("POST {pods}"), author, &owned_by(owner)).await;
        assert_eq!(code, expected, "{answer}");
    }
    api.ok(&format!("POST {pods}"), ALICE, &pod("plain")).await;
    let (strategic, image) =
        (("content-type", "application/strategic-merge-patch+json"), |it| json!([{"name": "a", "image": it}]));
    for (path, spec) in [
        ("web-1-build", json!({"containers": image("mine")})),
        ("web-1-build/ephemeralcontainers", json!({"ephemeralContainers": [{"name": "b", "image": "mine"}]})),
        ("plain", json!({"containers": image(IMAGE)})),
    ] {
        let (code, why) =
            api.told(&format!("PATCH {pods}/{path}"), &[ALICE[0], strategic], &json!({"spec": spec})).await;
        assert!(code == 403 && why.contains("only for the pods of Builds"), "{why}");
    }
    let (code, why) = api.told(&format!("POST {pods}/web-1-build/exec?command=sh"), ALICE, &Value::Null).await;
    assert!(code == 403 && why.contains("can't be entered"), "{why}");
}
