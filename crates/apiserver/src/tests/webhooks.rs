use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use evenkeel_kinds::json::Json;
use evenkeel_schema::patch::merge;

use super::hook::Hook;
use super::*;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Allows the request, unless `fields` says otherwise.
fn answer(review: &Value, fields: &Value) -> Value {
    let mut response = json!({"uid": review["request"]["uid"], "allowed": true});
    merge(&mut response, fields);
    json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response})
}

fn patching(operations: &Value) -> Value {
    json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(operations.to_string())})
}

async fn answering(fields: Value) -> Hook {
    Hook::start(move |review| answer(&review, &fields)).await
}

/// Registers a webhook for everything about `resources`, or replaces the one of this name.
async fn register(api: &Api, stage: &str, name: &str, hook: &Hook, resources: &[&str], fields: Value) {
    let mut webhook = json!({
        "name": format!("{name}.example.com"), "clientConfig": hook.client_config, "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources}],
    });
    merge(&mut webhook, &fields);
    let collection = format!("{ADMISSION}/{stage}webhookconfigurations");
    api.code(&format!("DELETE {collection}/{name}"), &[]).await;
    api.create(&collection, json!({"metadata": {"name": name}, "webhooks": [webhook]})).await;
}

#[tokio::test]
async fn a_webhook_sees_each_operation_and_subresource() {
    let (api, hook) = (Api::start().await, answering(json!({})).await);
    api.create(PODS, pod("p")).await;
    let sets = "/apis/apps/v1/namespaces/default/replicasets";
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod("")["spec"]});
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
    api.create(sets, json!({"metadata": {"name": "r"}, "spec": spec})).await;
    for stage in ["mutating", "validating"] {
        register(&api, stage, "all", &hook, &["*/*"], json!({})).await;
    }
    let (map, token) = (format!("{MAPS}/m"), "/api/v1/namespaces/default/serviceaccounts/default/token");
    // The operation, subresource and kind, and whether there is an object, an old one and a dry run.
    for (line, body, expected) in [
        (format!("POST {MAPS}"), named("m"), "CREATE  ConfigMap true false false"),
        (format!("PATCH {map}?dryRun=All"), json!({"data": {"a": "b"}}), "UPDATE  ConfigMap true true true"),
        (format!("DELETE {map}"), json!({"dryRun": ["All"]}), "DELETE  ConfigMap false true true"),
        (format!("DELETE {MAPS}"), Value::Null, "DELETE  ConfigMap false true false"),
        (format!("PATCH {sets}/r/scale"), json!({"spec": {"replicas": 2}}), "UPDATE scale Scale true true false"),
        (format!("PATCH {PODS}/p/status"), json!({"status": {"reason": "r"}}), "UPDATE status Pod true true false"),
        (format!("POST {PODS}/p/binding"), json!({"target": {"name": "n"}}), "CREATE binding Binding true false false"),
        (format!("POST {token}"), json!({}), "CREATE token TokenRequest true false false"),
        (format!("POST {PODS}/p/exec?command=ls"), Value::Null, "CONNECT exec PodExecOptions true false false"),
        (format!("GET {PODS}/p/attach?stdin=1"), Value::Null, "CONNECT attach PodAttachOptions true false false"),
        (
            format!("GET {PODS}/p/portforward?ports=1,2"),
            Value::Null,
            "CONNECT portforward PodPortForwardOptions true false false",
        ),
        (format!("PUT {PODS}/p/proxy/a"), Value::Null, "CONNECT proxy PodProxyOptions true false false"),
        (
            "GET /api/v1/namespaces/default/services/s/proxy/".into(),
            Value::Null,
            "CONNECT proxy ServiceProxyOptions true false false",
        ),
    ] {
        api.ask(&line, if line.starts_with("PATCH") { &[MERGE] } else { &[] }, &body).await;
        let describe = |review: &Value| {
            let it = &review["request"];
            assert_eq!((it["userInfo"]["username"].text(), it["namespace"].text()), ("tester", "default"));
            let (new, old) = (it["object"].is_object(), it["oldObject"].is_object());
            let words = [&it["operation"], &it["subResource"], &it["kind"]["kind"]].map(Json::text).join(" ");
            format!("{words} {new} {old} {}", it["dryRun"])
        };
        assert_eq!(Vec::from_iter(hook.take().iter().map(describe)), [expected; 2], "{line}");
    }
    let capping = answering(patching(&json!([{"op": "replace", "path": "/spec/replicas", "value": 3}]))).await;
    register(&api, "mutating", "cap", &capping, &["replicasets/scale"], json!({})).await;
    api.patch(&format!("{sets}/r/scale"), json!({"spec": {"replicas": 9}})).await;
    assert_eq!(api.get(&format!("{sets}/r")).await["spec"]["replicas"], 3);
}

#[tokio::test]
async fn rules_selectors_and_conditions_choose_the_requests() {
    let (api, hook) = (Api::start().await, answering(json!({"allowed": false})).await);
    let rule = |edit| {
        let mut rule = json!({"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["*"]});
        merge(&mut rule, &edit);
        json!({"rules": [rule]})
    };
    let conditions = |all: &[&str]| {
        let named = all.iter().enumerate().map(|(at, it)| json!({"name": format!("c{at}"), "expression": it}));
        json!({"matchConditions": Value::from_iter(named)})
    };
    let in_namespace = |name| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    for (fields, code) in [
        (rule(json!({})), 400),
        (rule(json!({"operations": ["UPDATE"]})), 201),
        (rule(json!({"apiGroups": ["apps"]})), 201),
        (rule(json!({"resources": ["configmaps/status", "pods"]})), 201),
        (rule(json!({"scope": "Cluster"})), 201),
        (json!({"rules": null}), 201),
        (in_namespace("default"), 400),
        (in_namespace("other"), 201),
        (json!({"objectSelector": {"matchLabels": {"a": "b"}}}), 400),
        (json!({"objectSelector": {"matchLabels": {"a": "c"}}}), 201),
        (conditions(&["request.name == 'm' && authorizer.requestResource.check('get').allowed()"]), 400),
        (
            conditions(&[
                "authorizer.serviceAccount('default', 'default').group('').resource('pods').check('get').allowed()",
            ]),
            201,
        ),
        (conditions(&["object.absent == 1", "false"]), 201),
        (conditions(&["object.absent == 1", "true"]), 403),
    ] {
        register(&api, "validating", "no", &hook, &["*"], fields.clone()).await;
        let map = json!({"metadata": {"name": "m", "labels": {"a": "b"}}});
        assert_eq!(api.ask(&format!("POST {MAPS}?dryRun=All"), &[], &map).await.0, code, "{fields}");
    }
}

#[tokio::test]
async fn answers_are_relayed_and_faults_follow_the_failure_policy() {
    let api = Api::start().await;
    let (ignore, older) = (json!({"failurePolicy": "Ignore"}), json!({"admissionReviewVersions": ["v9", "v1beta1"]}));
    let set = |path: &str, value: Value| patching(&json!([{"op": "add", "path": path, "value": value}]));
    for (stage, response, fields, code, text) in [
        ("validating", json!({"warnings": ["careful"]}), json!({}), 201, "careful"),
        (
            "validating",
            json!({"allowed": false, "status": {"code": 409, "message": "no"}}),
            ignore.clone(),
            409,
            "\"h.example.com\" denied the request: no",
        ),
        ("validating", json!({"allowed": false, "status": {"code": 200}}), json!({}), 400, "without explanation"),
        ("validating", json!({"uid": "other"}), json!({}), 500, "failed calling webhook \"h.example.com\""),
        ("validating", json!({"uid": "other", "allowed": false}), ignore.clone(), 201, ""),
        ("validating", json!({"uid": null}), older, 201, ""),
        ("validating", json!({"status": 3}), json!({}), 500, "invalid webhook response"),
        ("validating", json!({}), json!({"clientConfig": {"caBundle": "AAAA"}}), 500, "holds no certificate"),
        ("validating", set("/data", json!({})), json!({}), 500, "may not return response.patch"),
        ("mutating", set("/no/such", json!(1)), ignore, 500, "can't be applied"),
        ("mutating", set("/metadata", json!(1)), json!({}), 500, "can't be applied"),
        ("mutating", set("", json!([])), json!({}), 500, "can't be applied"),
        ("mutating", set("/metadata/namespace", json!("kube-system")), json!({}), 400, "does not match"),
        ("mutating", set("/data", json!({"a b": ""})), json!({}), 422, "data[a b]"),
        ("mutating", set("/metadata/managedFields", json!([{"operation": "x"}])), json!({}), 201, "was undone"),
    ] {
        register(&api, stage, "h", &answering(response.clone()).await, &["configmaps"], fields).await;
        let told = api.told(&format!("POST {MAPS}?dryRun=All"), &[], &named("m")).await;
        assert!(told.0 == code && told.1.contains(text), "{response}: {told:?}");
        api.code(&format!("DELETE {ADMISSION}/{stage}webhookconfigurations/h"), &[]).await;
    }
}

#[tokio::test]
async fn an_added_container_is_completed_and_shown_to_earlier_webhooks() {
    let (api, watching, once) = (Api::start().await, answering(json!({})).await, answering(json!({})).await);
    let sidecar = json!([{"op": "add", "path": "/spec/containers/-", "value": {"name": "side", "image": "s:1"}}]);
    let injecting = answering(patching(&sidecar)).await;
    let again = json!({"reinvocationPolicy": "IfNeeded"});
    register(&api, "mutating", "a", &watching, &["pods"], again).await;
    register(&api, "mutating", "b", &once, &["pods"], json!({})).await;
    register(&api, "mutating", "c", &injecting, &["pods"], json!({})).await;
    let stored = api.create(PODS, json!({"metadata": {"generateName": "p-"}, "spec": pod("")["spec"]})).await;
    let [first, added] = stored["spec"]["containers"].items() else { panic!("{stored}") };
    assert_eq!((&added["volumeMounts"], added["imagePullPolicy"].text()), (&first["volumeMounts"], "IfNotPresent"));
    assert!(!stored["metadata"]["managedFields"].to_string().contains("side"));
    let counts = |hook: &Hook| {
        let reviews = hook.take();
        assert!(reviews.iter().all(|it| it["request"]["name"].is_null()));
        Vec::from_iter(reviews.iter().map(|it| it["request"]["object"]["spec"]["containers"].items().len()))
    };
    assert_eq!([&watching, &once, &injecting].map(counts), [vec![1, 2], vec![1], vec![1]]);
}

#[tokio::test]
async fn validating_webhooks_run_together_and_may_use_the_api() {
    let (api, both) = (Arc::new(Api::start().await), Arc::new(tokio::sync::Barrier::new(2)));
    let inner = api.clone();
    let hook = Hook::start_async(move |review| {
        let (api, both) = (inner.clone(), both.clone());
        async move {
            // These need the locks that creating a Service does.
            if both.wait().await.is_leader() {
                api.create("/api/v1/namespaces", named("gone")).await;
                api.ok("DELETE /api/v1/namespaces/gone", &[], &Value::Null).await;
                api.create("/api/v1/namespaces/kube-system/services", service()).await;
            }
            answer(&review, &json!({"auditAnnotations": {"seen": "yes"}}))
        }
    })
    .await;
    fn service() -> Value {
        json!({"metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}]}})
    }
    let fields = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}});
    for name in ["a", "b"] {
        register(&api, "validating", name, &hook, &["services"], fields.clone()).await;
    }
    api.create("/api/v1/namespaces/default/services", service()).await;
    api.server.stop().await;
    assert!(
        std::fs::read_to_string(api.folder.path().join("audit.log")).unwrap().contains(r#""b.example.com/seen":"yes""#)
    );
}

#[tokio::test]
async fn a_silent_webhook_for_everything_stops_neither_a_restart_nor_its_own_removal() {
    let api = Api::start().await;
    let silent = Hook::start_async(|review| async move {
        tokio::time::sleep(Duration::from_secs(600)).await;
        review
    })
    .await;
    register(&api, "mutating", "all", &silent, &["*/*"], json!({"timeoutSeconds": 1})).await;
    let api = api.restart().await;
    let (code, message) = api.told(&format!("POST {MAPS}"), &[], &named("m")).await;
    assert!(code == 500 && message.ends_with("no answer within 1s"), "{message}");
    assert_eq!(api.code(&format!("DELETE {ADMISSION}/mutatingwebhookconfigurations/all"), &[]).await, 200);
    api.create(MAPS, named("m")).await;
}

#[tokio::test]
async fn a_rule_for_one_version_sees_and_changes_the_others_in_its_own() {
    let api = Api::start().await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"size": {"type": "integer"}}}});
    let versions =
        ["v1", "v2"].map(|name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema}));
    let spec =
        json!({"group": "a.io", "scope": "Cluster", "names": {"plural": "cups", "kind": "Cup"}, "versions": versions});
    let definition = json!({"metadata": {"name": "cups.a.io"}, "spec": spec});
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
    let additions = json!([{"op": "add", "path": "/size", "value": 1}, {"op": "add", "path": "/unknown", "value": 1}]);
    let hook = answering(patching(&additions)).await;
    let rules = json!([{"operations": ["*"], "apiGroups": ["a.io"], "apiVersions": ["v2"], "resources": ["cups"]}]);
    let cup = json!({"apiVersion": "a.io/v1", "kind": "Cup", "metadata": {"name": "c"}});
    for (policy, size) in [("Exact", Value::Null), ("Equivalent", json!(1))] {
        register(&api, "mutating", "h", &hook, &[], json!({"rules": rules, "matchPolicy": policy})).await;
        let made = api.create("/apis/a.io/v1/cups?dryRun=All", cup.clone()).await;
        assert_eq!((made["apiVersion"].text(), &made["size"], made.get("unknown")), ("a.io/v1", &size, None));
    }
    let request = &hook.take()[0]["request"];
    let versions =
        [&request["object"]["apiVersion"], &request["resource"]["version"], &request["requestKind"]["version"]];
    assert_eq!(versions, ["a.io/v2", "v2", "v1"]);
}
