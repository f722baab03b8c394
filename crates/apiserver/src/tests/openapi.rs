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
