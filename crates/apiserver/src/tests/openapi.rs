use super::definitions::{DEFINITIONS, definition};
use super::*;

/// Every `$ref` in `document` leads somewhere.
fn assert_whole(document: &Value) {
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some_and(Value::is_object), "{pointer}");
    }
}

#[tokio::test]
async fn v3_is_described_and_may_be_cached_by_its_hash() {
    let api = Api::start().await;
    let index = api.get("/openapi/v3").await;
    let url = index["paths"]["apis/apps/v1"]["serverRelativeURL"].as_str().unwrap();
    let document = api.get(url).await;
    assert_whole(&document);
    let spec = &document["components"]["schemas"]["io.k8s.api.apps.v1.DeploymentSpec"];
    assert!(spec["properties"]["replicas"]["description"].as_str().unwrap().contains("pods"));
    assert!(spec["description"].is_string() && spec["properties"]["template"]["description"].is_string());

    let line = format!("GET {url}");
    let headers = api.send(&line, &[], "").await.headers().clone();
    assert!(headers["cache-control"].to_str().unwrap().contains("immutable"));
    assert_eq!(api.code(&line, &[("if-none-match", headers["etag"].to_str().unwrap())]).await, 304);
    let moved = api.send("GET /openapi/v3/apis/apps/v1?hash=OLD", &[], "").await;
    assert_eq!((moved.status().as_u16(), moved.headers()["location"].to_str().unwrap()), (301, url));
    assert_eq!(api.code("GET /openapi/v3/apis/no/v1", &[]).await, 404);
}

#[tokio::test]
async fn v2_comes_as_json_and_as_protobuf() {
    let api = Api::start().await;
    let document = api.get("/openapi/v2").await;
    assert_whole(&document);
    let containers = &document["definitions"]["io.k8s.api.core.v1.PodSpec"]["properties"]["containers"];
    assert_eq!(containers["x-kubernetes-patch-merge-key"], "name");
    assert_eq!(containers["items"], json!({"$ref": "#/definitions/io.k8s.api.core.v1.Container"}));
    let patch = &document["paths"]["/apis/apps/v1/namespaces/{namespace}/deployments/{name}"]["patch"];
    assert_eq!(patch["operationId"], "patchAppsV1NamespacedDeployment");

    let accept = ("accept", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf");
    let response = api.send("GET /openapi/v2", &[accept], "").await;
    assert_eq!(response.headers()["content-type"], accept.1.replace('@', "."));
    let bytes = response.into_body().collect().await.unwrap().to_bytes();
    assert!(bytes.windows(5).take(64).any(|field| field == b"\x0a\x032.0"));
    assert_eq!(api.code("GET /openapi/v2", &[("accept", "text/html")]).await, 406);
}

#[tokio::test]
async fn custom_resources_are_in_both_and_follow_their_definition() {
    let (api, group) = (Api::start().await, "apis/example.com/v1");
    api.create(DEFINITIONS, definition()).await;
    let before = api.until("/openapi/v3", |index| index["paths"][group].is_object()).await;
    let document = api.get(&format!("/openapi/v3/{group}")).await;
    assert_whole(&document);
    let widget = &document["components"]["schemas"]["com.example.v1.Widget"]["properties"];
    assert!(widget["kind"]["description"].is_string() && widget["metadata"]["allOf"].is_array());
    let patch = &document["paths"]["/apis/example.com/v1/namespaces/{namespace}/widgets/{name}"]["patch"];
    assert!(patch["requestBody"]["content"].as_object().unwrap().keys().all(|media| !media.contains("strategic")));
    let size = "/definitions/com.example.v1.Widget/properties/spec/properties/size";
    assert_eq!(api.get("/openapi/v2").await.pointer(size), Some(&json!({"type": "integer", "maximum": 9})));

    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size/maximum";
    let (line, patch) =
        (format!("PATCH {DEFINITIONS}/widgets.example.com"), json!([{"op": "replace", "path": path, "value": 7}]));
    api.ok(&line, &[("content-type", "application/json-patch+json")], &patch).await;
    let after = api.until("/openapi/v3", |index| index["paths"][group] != before["paths"][group]).await;
    api.until("/openapi/v2", |document| document.pointer(size).unwrap()["maximum"] == 7).await;
    assert_eq!(after["paths"]["api/v1"], before["paths"]["api/v1"]);
}
