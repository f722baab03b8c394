use std::collections::HashSet;

use futures::future::join_all;

use super::*;

#[tokio::test]
async fn bad_input_names_its_fault_and_stores_nothing() {
    let api = Api::start().await;
    let revision = api.server.0.store.revision();
    let big = format!("{{\"data\": {{\"k\": \"{}\"}}}}", "x".repeat(4 << 20));
    for (query, body, code, words) in [
        ("", "{\"metadata\":", 400, "malformed JSON"),
        ("", "[]", 400, "must be an object"),
        ("", r#"{"metadata": 7}"#, 400, "metadata: expected an object"),
        ("", r#"{"metadata": {"name": "a"}, "data": {"k": 1}}"#, 400, "data.k: expected a string"),
        ("", r#"{"metadata": {"name": "a/b"}}"#, 422, "metadata.name: Invalid value"),
        ("", r#"{"kind": "Secret"}"#, 400, "kind is \"Secret\""),
        ("?fieldValidation=Strict", r#"{"metadata": {"name": "a"}, "dat": {}}"#, 400, "unknown field \"dat\""),
        ("?dryRun=Some", r#"{"metadata": {"name": "a"}}"#, 422, "dryRun"),
        ("", &big, 413, "limit is"),
    ] {
        let response = api.send(&format!("POST {MAPS}{query}"), &[], body.to_owned()).await;
        let status: Value = serde_json::from_slice(&response.into_body().collect().await.unwrap().to_bytes()).unwrap();
        assert!(status["code"] == code && status["message"].as_str().unwrap().contains(words), "{body:.80}: {status}");
    }
    assert_eq!(api.server.0.store.revision(), revision);
}

#[tokio::test]
async fn no_value_in_any_place_of_a_patch_is_an_internal_error() {
    let api = Api::start().await;
    api.create(PODS, pod("p")).await;
    let kinds =
        ["merge-patch+json", "strategic-merge-patch+json", "apply-patch+yaml"].map(|it| format!("application/{it}"));
    for place in
        ["", "/metadata", "/metadata/managedFields", "/metadata/annotations", "/spec", "/spec/containers", "/status"]
    {
        for (value, kind) in [json!(null), json!(1), json!("x"), json!([]), json!([1]), json!([{}]), json!({})]
            .iter()
            .flat_map(|it| kinds.iter().map(move |kind| (it, kind)))
        {
            let mut patch =
                place.rsplit('/').filter(|key| !key.is_empty()).fold(value.clone(), |inner, key| json!({key: inner}));
            patch
                .as_object_mut()
                .into_iter()
                .for_each(|it| it.extend([("apiVersion".into(), json!("v1")), ("kind".into(), json!("Pod"))]));
            for path in ["p", "p/status"] {
                let line = format!("PATCH {PODS}/{path}?dryRun=All&fieldManager=m");
                let (code, status) = api.ask(&line, &[("content-type", kind)], &patch).await;
                assert!(code < 500, "{kind} {patch}: {status}");
            }
        }
    }
}

#[tokio::test]
async fn a_warning_stays_text_in_its_header() {
    let api = Api::start().await;
    let body = json!({"metadata": {"name": "a"}, "x\r\nSet-Cookie: \"é": 1}).to_string();
    let response = api.send(&format!("POST {MAPS}"), &[], body).await;
    assert_eq!(response.headers()["warning"], r#"299 - "unknown field \"x\\r\\nSet-Cookie: \\\" \"""#);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_patches_all_land() {
    let api = Api::start().await;
    let path = format!("{MAPS}/a");
    api.create(MAPS, named("a")).await;
    join_all((0..30).map(|number| api.patch(&path, json!({"data": {number.to_string(): ""}})))).await;
    assert_eq!(api.get(&path).await["data"].as_object().unwrap().len(), 30);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_two_services_share_an_address_and_a_deleted_ones_is_free() {
    let (api, services) = (Api::start().await, "/api/v1/namespaces/default/services");
    let service = |number| json!({"metadata": {"name": format!("s{number}")}, "spec": {"ports": [{"port": 80}]}});
    let created = join_all((0..12).map(|number| api.create(services, service(number)))).await;
    let addresses: HashSet<_> = created.iter().map(|service| service["spec"]["clusterIP"].as_str().unwrap()).collect();
    assert!(addresses.len() == 12 && !addresses.contains("172.30.0.1") && !addresses.contains("172.30.0.10"));

    let api = api.restart().await;
    assert_eq!(api.ask(&format!("POST {services}"), &[], &service(12)).await.0, 422);
    api.code(&format!("DELETE {services}/s0"), &[]).await;
    assert_eq!(api.create(services, service(12)).await["spec"]["clusterIP"], created[0]["spec"]["clusterIP"]);
}

#[tokio::test]
async fn a_namespace_takes_nothing_new_while_it_goes_and_ends_when_finalized() {
    let (api, path) = (Api::start().await, "/api/v1/namespaces/n");
    api.create("/api/v1/namespaces", named("n")).await;
    let mut going = api.ok(&format!("DELETE {path}"), &[], &Value::Null).await;
    let (code, status) = api.ask(&format!("POST {path}/configmaps"), &[], &named("a")).await;
    assert_eq!((code, &status["details"]["causes"][0]["reason"]), (403, &json!("NamespaceTerminating")));
    going["spec"] = json!({});
    api.ok(&format!("PUT {path}"), &[], &going).await;
    assert_eq!(api.get(path).await["status"]["phase"], "Terminating");
    api.ok(&format!("PUT {path}/finalize"), &[], &going).await;
    assert_eq!(api.code(&format!("GET {path}"), &[]).await, 404);
}

#[tokio::test]
async fn applying_again_stores_nothing_and_a_rival_conflicts() {
    let api = Api::start().await;
    let apply = async |manager: &str, value: &str| {
        let body = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"k": value}});
        let line = format!("PATCH /api/v1/namespaces/default/secrets/s?fieldManager={manager}");
        api.ask(&line, &[("content-type", "application/apply-patch+yaml")], &body).await
    };
    let (created, first) = apply("one", "YQ==").await;
    assert_eq!((created, apply("one", "YQ==").await), (201, (200, first)));
    assert_eq!(apply("two", "Yg==").await.1["message"], "Apply failed with 1 conflict: conflict with \"one\": .data.k");
}

#[tokio::test]
async fn the_servers_own_service_comes_back() {
    let api = Api::start().await;
    let store = &api.server.0.store;
    let watchers = ["services", "endpoints"].map(|collection| store.watch(&collection.into(), store.revision()));
    api.code("DELETE /api/v1/namespaces/default/services", &[]).await;
    for mut watcher in watchers {
        while watcher.next().await.unwrap().iter().all(|change| change.deleted) {}
    }
    assert_eq!(api.get("/api/v1/namespaces/default/services/kubernetes").await["spec"]["clusterIP"], "172.30.0.1");
}

#[tokio::test]
async fn a_collection_is_deleted_only_up_to_the_limit() {
    let api = Api::start().await;
    join_all(["a", "b"].map(|name| api.create(MAPS, named(name)))).await;
    api.code(&format!("DELETE {MAPS}?limit=1"), &[]).await;
    assert_eq!(api.get(MAPS).await["items"][0]["metadata"]["name"], "b");
}

#[tokio::test]
async fn an_object_cant_be_patched_past_the_size_limit_even_while_it_goes() {
    let (api, path) = (Api::start().await, format!("{MAPS}/a"));
    api.create(MAPS, json!({"metadata": {"name": "a", "finalizers": ["example.com/hold"]}})).await;
    api.code(&format!("DELETE {path}"), &[]).await;
    for (uid, code) in [("1", 200), ("2", 413)] {
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "x".repeat(2 << 20), "uid": uid});
        let headers = [("content-type", "application/strategic-merge-patch+json")];
        assert_eq!(
            api.ask(&format!("PATCH {path}"), &headers, &json!({"metadata": {"ownerReferences": [owner]}})).await.0,
            code
        );
    }
}
