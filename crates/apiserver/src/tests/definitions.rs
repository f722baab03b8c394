use super::reads::events;
use super::*;

pub(super) const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(super) const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
const WIDGET_DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";

pub(super) fn definition() -> Value {
    let (integer, text) = (json!({"type": "integer"}), json!({"type": "string"}));
    let part = json!({"type": "object", "required": ["name"], "properties": {"name": text, "count": integer}});
    let parts = json!({"type": "array", "items": part, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]});
    let spec = json!({"size": {"type": "integer", "default": 2, "maximum": 9}, "color": text, "parts": parts});
    let properties = json!({
        "spec": {"type": "object", "properties": spec},
        "status": {"type": "object", "properties": {"size": integer, "selector": text}},
    });
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", "labelSelectorPath": ".status.selector"});
    let version = json!({
        "name": "v1", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": [{"name": "Size", "type": "integer", "jsonPath": ".spec.size"}],
        "selectableFields": [{"jsonPath": ".spec.color"}],
    });
    let names = json!({"plural": "widgets", "kind": "Widget", "shortNames": ["wg"]});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    json!({"metadata": {"name": "widgets.example.com"}, "spec": spec})
}

pub(super) fn widget(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec})
}

impl Api {
    /// Waits until the object at `path`, or the Status in its place, is as `wanted`.
    pub(super) async fn until(&self, path: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        for _ in 0..12_000 {
            let (_, object) = self.ask(&format!("GET {path}"), &[], &Value::Null).await;
            if wanted(&object) {
                return object;
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        panic!("{path} stays {}", self.ask(&format!("GET {path}"), &[], &Value::Null).await.1);
    }

    async fn until_reason(&self, path: &str, reason: &str) -> Value {
        let conditions = |object: &Value| object["status"]["conditions"].as_array().cloned().unwrap_or_default();
        self.until(path, |object| conditions(object).iter().any(|condition| condition["reason"] == reason)).await
    }
}

#[tokio::test]
async fn a_new_kind_is_served_at_once_with_all_that_it_declares() {
    let api = Api::start().await;
    api.create(DEFINITIONS, definition()).await;
    let created = api.create(WIDGETS, widget("a", json!({"color": "red", "smell": 1}))).await;
    assert_eq!(created["spec"], json!({"color": "red", "size": 2}));
    api.create(WIDGETS, widget("b", json!({}))).await;
    let red = api.get(&format!("{WIDGETS}?fieldSelector=spec.color=red")).await;
    assert_eq!((&red["kind"], &red["items"]), (&json!("WidgetList"), &json!([created])));

    let item = format!("{WIDGETS}/a");
    let both = json!({"spec": {"size": 3}, "status": {"size": 1, "selector": "a=b"}});
    let reported = api.patch(&format!("{item}/status"), both).await;
    assert_eq!((&reported["spec"]["size"], &reported["metadata"]["generation"]), (&json!(2), &json!(1)));
    let scale = api.patch(&format!("{item}/scale"), json!({"spec": {"replicas": 5}})).await;
    assert_eq!(scale["status"], json!({"replicas": 1, "selector": "a=b"}));
    assert_eq!(api.ask(&format!("PATCH {item}/scale"), &[MERGE], &json!({"spec": {"replicas": 10}})).await.0, 422);
    let strategic = ("content-type", "application/strategic-merge-patch+json");
    assert_eq!(api.ask(&format!("PATCH {item}"), &[strategic], &json!({})).await.0, 415);

    let api = api.restart().await;
    let table = api
        .ok(&format!("GET {item}"), &[("accept", "application/json;as=Table;v=v1;g=meta.k8s.io")], &Value::Null)
        .await;
    assert_eq!(table["rows"][0]["cells"], json!(["a", 5]));
    assert_eq!(table["rows"][0]["object"]["metadata"]["generation"], 2);
    api.until_reason("/apis/apiregistration.k8s.io/v1/apiservices/v1.example.com", "Local").await;
}

#[tokio::test]
async fn a_changed_schema_defaults_old_objects_and_does_not_lock_them() {
    let api = Api::start().await;
    let mut changed = definition();
    api.create(DEFINITIONS, changed.clone()).await;
    api.create(WIDGETS, widget("a", json!({"size": 9}))).await;
    let fields = changed.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties").unwrap();
    (fields["size"]["maximum"], fields["color"]["default"]) = (json!(3), json!("grey"));
    api.patch(WIDGET_DEFINITION, changed).await;
    let item = format!("{WIDGETS}/a");
    assert_eq!(api.get(&item).await["spec"], json!({"size": 9, "color": "grey"}));
    api.patch(&item, json!({"spec": {"color": "blue"}})).await;
    assert_eq!(api.ask(&format!("PATCH {item}"), &[MERGE], &json!({"spec": {"size": 8}})).await.0, 422);
}

#[tokio::test]
async fn a_definition_waits_for_a_name_that_is_taken() {
    let api = Api::start().await;
    api.create(DEFINITIONS, definition()).await;
    let mut rival = definition();
    rival["metadata"]["name"] = "gadgets.example.com".into();
    rival["spec"]["names"] = json!({"plural": "gadgets", "kind": "Gadget", "shortNames": ["wg"]});
    api.create(DEFINITIONS, rival).await;
    let path = format!("{DEFINITIONS}/gadgets.example.com");
    api.until_reason(&path, "ShortNamesConflict").await;
    assert_eq!(api.code("GET /apis/example.com/v1/gadgets", &[]).await, 404);
    api.patch(WIDGET_DEFINITION, json!({"spec": {"names": {"shortNames": null}}})).await;
    api.until_reason(&path, "InitialNamesAccepted").await;
    api.get("/apis/example.com/v1/gadgets").await;
}

#[tokio::test]
async fn a_definition_can_neither_replace_nor_delete_a_built_in_kind() {
    let (api, leases) = (Api::start().await, "/apis/coordination.k8s.io/v1/namespaces/default/leases");
    api.create(leases, named("kept")).await;
    let mut thief = definition();
    let name = "leases.coordination.k8s.io";
    thief["metadata"] = json!({"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved"}});
    (thief["spec"]["group"], thief["spec"]["names"]["plural"]) = ("coordination.k8s.io".into(), "leases".into());
    api.create(DEFINITIONS, thief).await;
    api.until_reason(&format!("{DEFINITIONS}/{name}"), "PluralConflict").await;
    api.code(&format!("DELETE {DEFINITIONS}/{name}"), &[]).await;
    api.until(&format!("{DEFINITIONS}/{name}"), |status| status["code"] == 404).await;
    assert_eq!(api.get(&format!("{leases}/kept")).await["kind"], "Lease");
}

#[tokio::test]
async fn objects_go_before_their_definition() {
    let api = Api::start().await;
    api.create(DEFINITIONS, definition()).await;
    api.create(WIDGETS, widget("free", json!({}))).await;
    api.create(WIDGETS, widget("held", json!({}))).await;
    let held = api.patch(&format!("{WIDGETS}/held"), json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    let from = held["metadata"]["resourceVersion"].as_str().unwrap();
    let mut watch = api.send(&format!("GET {WIDGETS}?watch=1&resourceVersion={from}"), &[], "").await;

    assert_eq!(api.code(&format!("DELETE {WIDGET_DEFINITION}"), &[]).await, 200);
    assert_eq!(api.ask(&format!("POST {WIDGETS}"), &[], &widget("late", json!({}))).await.0, 403);
    api.until_reason(WIDGET_DEFINITION, "InstanceDeletionInProgress").await;
    api.patch(&format!("{WIDGETS}/held"), json!({"metadata": {"finalizers": null}})).await;
    for path in [WIDGET_DEFINITION, "/apis/example.com", "/apis/apiregistration.k8s.io/v1/apiservices/v1.example.com"] {
        api.until(path, |status| status["code"] == 404).await;
    }
    assert_eq!(events(&mut watch, 3).await.iter().filter(|event| event["type"] == "DELETED").count(), 2);
    watch.into_body().collect().await.unwrap();
    api.create(DEFINITIONS, definition()).await;
    assert_eq!(api.get(WIDGETS).await["items"], json!([]));
}

/// In `v2`, `color` is called `colour`.
fn convert(mut review: Value) -> Value {
    let mut request = review["request"].take();
    let version = request["desiredAPIVersion"].clone();
    let (from, to) = if version == "example.com/v2" { ("color", "colour") } else { ("colour", "color") };
    for object in request["objects"].as_array_mut().unwrap() {
        (object["spec"][to], object["apiVersion"]) = (object["spec"][from].take(), version.clone());
        object["metadata"]["finalizers"] = json!(["a.io/smuggled"]);
    }
    let status = if request.to_string().contains("plaid") { "Failure" } else { "Success" };
    let result = json!({"status": status, "message": "no plaid"});
    review["response"] = json!({"uid": request["uid"], "result": result, "convertedObjects": request["objects"]});
    review
}

#[tokio::test]
async fn a_webhook_converts_between_versions_on_every_path() {
    const NEWER: &str = "/apis/example.com/v2/namespaces/default/widgets";
    let (api, hook) = (Api::start().await, hook::Hook::start(convert).await);
    let mut both = definition();
    let mut second: Value = both["spec"]["versions"][0].to_string().replace("color", "colour").parse().unwrap();
    (second["name"], second["storage"], both["spec"]["versions"][0]["deprecated"]) =
        ("v2".into(), false.into(), true.into());
    both["spec"]["versions"].as_array_mut().unwrap().push(second);
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": hook.client_config});
    both["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    api.create(DEFINITIONS, both).await;
    assert_eq!(api.get("/apis/example.com").await["preferredVersion"]["version"], "v2");

    let mut watch = api.send(&format!("GET {NEWER}?watch=1&fieldSelector=spec.colour=blue"), &[], "").await;
    api.create(WIDGETS, widget("a", json!({"color": "red"}))).await;
    let warning = api.send(&format!("GET {WIDGETS}"), &[], "").await.headers()["warning"].clone();
    assert_eq!(warning, "299 - \"example.com/v1 Widget is deprecated; use example.com/v2 Widget\"");
    assert_eq!(hook.take(), [Value::Null; 0], "the stored version needs no webhook");

    assert_eq!(api.get(NEWER).await["items"][0]["spec"], json!({"colour": "red", "size": 2}));
    api.patch(&format!("{NEWER}/a"), json!({"spec": {"colour": "blue"}})).await;
    let stored = api.get(&format!("{WIDGETS}/a")).await;
    assert_eq!(
        (&stored["spec"], &stored["metadata"]["finalizers"]),
        (&json!({"color": "blue", "size": 2}), &Value::Null)
    );
    let event = events(&mut watch, 1).await.remove(0);
    assert_eq!((&event["type"], &event["object"]["spec"]["colour"]), (&json!("ADDED"), &json!("blue")));

    let (code, status) = api.ask(&format!("PATCH {NEWER}/a"), &[MERGE], &json!({"spec": {"colour": "plaid"}})).await;
    assert!(code == 500 && status["message"].as_str().unwrap().ends_with("failed: no plaid"), "{status}");
    assert_eq!(api.get(&format!("{WIDGETS}/a")).await, stored);
}

#[tokio::test]
async fn an_apply_that_leaves_a_null_is_refused() {
    let api = Api::start().await;
    api.create(DEFINITIONS, definition()).await;
    let apply = async |spec: Value| {
        let request = format!("PATCH {WIDGETS}/a?fieldManager=m");
        api.ask(&request, &[("content-type", "application/apply-patch+yaml")], &widget("a", spec)).await
    };
    let (code, refusal) = apply(json!({"color": null})).await;
    assert_eq!((code, &refusal["details"]["causes"][0]["field"]), (422, &json!("spec.color")));
    assert_eq!(apply(json!({"size": null, "parts": [{"name": "a"}]})).await.1["spec"]["size"], 2);
    assert_eq!(apply(json!({"size": 1, "parts": null})).await.0, 422);
    assert_eq!(apply(json!({"size": 1})).await.1["spec"], json!({"size": 1}));
    for (status, code) in [(json!({"size": 1}), 200), (json!({}), 422)] {
        let mut report = widget("a", json!({}));
        report["status"] = status;
        let request = format!("PATCH {WIDGETS}/a/status?fieldManager=m");
        assert_eq!(api.ask(&request, &[("content-type", "application/apply-patch+yaml")], &report).await.0, code);
    }
}
