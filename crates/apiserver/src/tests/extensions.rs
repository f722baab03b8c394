//! What a webhook or an aggregated server can do to everything else.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Notify;

use super::definitions::{DEFINITIONS, WIDGETS, definition, widget};
use super::hook::{self, Hook};
use super::*;

const FRUIT: &str = "/apis/fruit.example.com/v1";
const NEWER_WIDGETS: &str = "/apis/example.com/v2/namespaces/default/widgets";

impl Api {
    /// Widgets are stored as `v1`, and `hook` converts them to and from `v2`.
    async fn define_converted_widgets(&self, hook: &Hook) {
        let (mut definition, open) =
            (definition(), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
        let version =
            |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": open}});
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": hook.client_config});
        definition["spec"]["versions"] = json!([version("v1"), version("v2")]);
        definition["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        self.create(DEFINITIONS, definition).await;
    }

    /// Hands [`FRUIT`] to a server that lists `resources`, redirects two names, and never answers for `stuck`.
    async fn aggregate_fruit(&self, resources: Value) {
        let discovery = Bytes::from(json!({"resources": resources}).to_string());
        let server = hook::serve(move |request| {
            let (discovery, answer) = (discovery.clone(), http::Response::builder());
            async move {
                let answer = match request.uri().path().rsplit('/').next().unwrap() {
                    "stuck" => std::future::pending().await,
                    "moved" => answer.status(302).header("location", "/elsewhere"),
                    "rehashed" => answer.status(301).header("location", format!("{}?hash=2", request.uri().path())),
                    _ => answer,
                };
                answer.body(discovery.into()).unwrap()
            }
        });
        let port = server.await["url"].as_str().unwrap().parse::<http::Uri>().unwrap().port_u16();
        let service =
            json!({"metadata": {"name": "fruit"}, "spec": {"type": "ExternalName", "externalName": "127.0.0.1"}});
        self.create("/api/v1/namespaces/default/services", service).await;
        let spec = json!({
            "group": "fruit.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
            "service": {"namespace": "default", "name": "fruit", "port": port}, "insecureSkipTLSVerify": true,
        });
        let object = json!({"metadata": {"name": "v1.fruit.example.com"}, "spec": spec});
        self.create("/apis/apiregistration.k8s.io/v1/apiservices", object).await;
        self.until(FRUIT, |answer| answer["resources"].is_array()).await;
    }
}

fn converted(mut review: Value) -> Value {
    let mut request = review["request"].take();
    let version = request["desiredAPIVersion"].take();
    request["objects"].as_array_mut().unwrap().iter_mut().for_each(|object| object["apiVersion"] = version.clone());
    json!({"response": {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": request["objects"]}})
}

#[tokio::test]
async fn a_conversion_under_way_holds_up_no_other_write() {
    let (api, signals) = (Api::start().await, Arc::new([Notify::new(), Notify::new()]));
    let own = signals.clone();
    let hook = Hook::start_async(move |review| {
        let own = own.clone();
        async move {
            own[0].notify_one();
            own[1].notified().await;
            converted(review)
        }
    });
    api.define_converted_widgets(&hook.await).await;
    api.create("/api/v1/namespaces", named("other")).await;
    let hard = json!({"count/widgets.example.com": "9", "configmaps": "9"});
    api.create("/api/v1/namespaces/default/resourcequotas", json!({"metadata": {"name": "q"}, "spec": {"hard": hard}}))
        .await;
    let meanwhile = async {
        signals[0].notified().await;
        assert_eq!(api.code("DELETE /api/v1/namespaces/other", &[]).await, 200);
        api.create(MAPS, named("a")).await;
        signals[1].notify_one();
    };
    let newer = json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": {"name": "a"}});
    tokio::join!(api.create(NEWER_WIDGETS, newer), meanwhile);
}

#[tokio::test]
async fn objects_that_fit_the_limits_singly_can_be_converted_as_a_list() {
    let api = Api::start().await;
    api.define_converted_widgets(&Hook::start(converted).await).await;
    for name in ["a", "b", "c"] {
        api.create(WIDGETS, widget(name, json!(vec![json!({}); 25_000]))).await;
    }
    assert_eq!(api.get(NEWER_WIDGETS).await["items"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_webhook_that_stamps_each_write_starts_no_circle() {
    let (api, stamps) = (Api::start().await, AtomicUsize::new(0));
    let hook = Hook::start(move |review| {
        let stamp = json!({"stamp": stamps.fetch_add(1, Relaxed).to_string()});
        let patch = json!([{"op": "add", "path": "/metadata/annotations", "value": stamp}]).to_string();
        let patch = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, patch);
        let response =
            json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    })
    .await;
    let rule = json!({"operations": ["UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]});
    let webhook = json!({
        "name": "stamp.example.com", "clientConfig": hook.client_config, "rules": [rule], "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let configuration = json!({"metadata": {"name": "stamp"}, "webhooks": [webhook]});
    api.create("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", configuration).await;
    let service = "/api/v1/namespaces/default/services/kubernetes";
    api.patch(service, json!({"metadata": {"labels": {"provider": "other"}}})).await;
    api.until(service, |it| it["metadata"]["labels"]["provider"] == "kubernetes").await;
    for path in [
        "/api/v1/namespaces/default/endpoints/kubernetes",
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes",
        "/apis/networking.k8s.io/v1/servicecidrs/kubernetes",
        "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
    ] {
        api.patch(path, json!({})).await;
    }
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(hook.take().len(), 5 + 1);
}

#[tokio::test]
async fn what_a_quota_refused_at_the_start_is_made_later() {
    let (api, quotas) = (Api::start().await, "/api/v1/namespaces/default/resourcequotas");
    let service = "/api/v1/namespaces/default/services/kubernetes";
    api.create(quotas, json!({"metadata": {"name": "q"}, "spec": {"hard": {"services": "0"}}})).await;
    api.code(&format!("DELETE {service}"), &[]).await;
    let api = api.restart().await;
    assert_eq!(api.code(&format!("GET {service}"), &[]).await, 404);
    api.code(&format!("DELETE {quotas}/q"), &[]).await;
    api.until(service, |it| it["kind"] == "Service").await;
}

#[tokio::test]
async fn neither_a_path_nor_a_redirect_leads_elsewhere() {
    let api = Api::start().await;
    api.aggregate_fruit(json!([])).await;
    for (path, code) in [
        (format!("{FRUIT}/apples/a"), 200),
        (format!("/openapi/v3{FRUIT}"), 200),
        (format!("/openapi/v3{FRUIT}/../../../../..{FRUIT}/pears"), 400),
        (format!("{FRUIT}/apples/a/proxy/%2e%2E%2f..%2F../pears"), 400),
        (format!("{FRUIT}/apples/moved"), 503),
        (format!("{FRUIT}/rehashed?hash=1"), 301),
    ] {
        assert_eq!(api.code(&format!("GET {path}"), &[]).await, code, "{path}");
    }
}

#[tokio::test]
async fn an_aggregated_server_that_hangs_leaves_a_user_their_other_seats() {
    let (api, user) = (Api::start().await, [("impersonate-user", "ada")]);
    api.let_everybody_in().await;
    api.aggregate_fruit(json!([])).await;
    let line = format!("GET {FRUIT}/stuck");
    let mut stuck: FuturesUnordered<_> = (0..257).map(|_| api.code(&line, &user)).collect();
    assert_eq!(stuck.next().await, Some(429));
    let other = format!("GET {MAPS}");
    tokio::select! {
        code = api.code(&other, &user) => assert_eq!(code, 200),
        code = stuck.next() => panic!("another was answered with {code:?}"),
    }
}

#[tokio::test]
async fn discovery_takes_any_list_of_resources() {
    let api = Api::start().await;
    let odd = [json!(7), json!({"name": "m0/status", "verbs": 7}), json!({"name": []})];
    let many = (0..5000).map(|number| json!({"name": format!("m{number}")}));
    api.aggregate_fruit(many.chain(odd).collect()).await;
    let accept = ("accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList");
    let groups = api.ok("GET /apis", &[accept], &Value::Null).await;
    let resources = groups["items"].as_array().unwrap().last().unwrap()["versions"][0]["resources"].as_array().unwrap();
    assert_eq!((resources.len(), &resources[0]["subresources"][0]["subresource"]), (5001, &json!("status")));
}
