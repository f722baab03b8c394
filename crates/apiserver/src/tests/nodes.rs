use super::*;

const NODE: [(&str, &str); 2] = [("impersonate-user", "system:node:a"), ("impersonate-group", "system:nodes")];
const CORE: &str = "/api/v1/namespaces/default";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// Nodes `a` and `b`, each with a pod of its name, which uses objects whose names start with it.
async fn two_nodes() -> Api {
    let api = Api::start().await;
    for node in ["a", "b"] {
        api.create("/api/v1/nodes", named(node)).await;
        api.create(&format!("{CORE}/serviceaccounts"), named(node)).await;
        let name = |suffix| format!("{node}-{suffix}");
        let env = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": name("env"), "key": "k"}}}]);
        let spec = json!({
            "nodeName": node, "serviceAccountName": node, "imagePullSecrets": [{"name": name("pull")}],
            "containers": [{"name": "a", "image": name("image"), "env": env}],
            "volumes": [
                {"name": "s", "secret": {"secretName": name("volume")}}, {"name": "c", "configMap": {"name": name("map")}},
                {"name": "p", "persistentVolumeClaim": {"claimName": name("claim")}},
            ],
        });
        api.create(PODS, json!({"metadata": {"name": node}, "spec": spec})).await;
    }
    api
}

async fn as_node(api: &Api, line: &str, body: &Value) -> (u16, Value) {
    api.ask(line, &[&NODE[..], line.starts_with("PATCH").then_some(MERGE).as_slice()].concat(), body).await
}

#[tokio::test]
async fn a_node_reads_only_what_its_pods_need() {
    let api = two_nodes().await;
    let own =
        ["secrets/@-env", "secrets/@-pull", "secrets/@-volume", "configmaps/@-map", "serviceaccounts/@", "pods/@"];
    let own = own.iter().chain(&["secrets?fieldSelector=metadata.name=@-env", "persistentvolumeclaims/@-claim"]);
    let global = ["/api/v1/nodes/@", "/api/v1/pods?fieldSelector=spec.nodeName=@"].map(String::from);
    for path in own.map(|path| format!("{CORE}/{path}")).chain(global) {
        let code = async |node| api.code(&format!("GET {}", path.replace('@', node)), &NODE).await;
        assert!(matches!([code("a").await, code("b").await], [200 | 404, 403]), "{path}");
    }
    for path in [
        "/api/v1/pods",
        "/api/v1/pods?fieldSelector=spec.nodeName!=a",
        "/api/v1/secrets?fieldSelector=metadata.name=a-env",
        "/api/v1/namespaces/kube-system/secrets/a-env",
        "/api/v1/namespaces/default/secrets",
        "/api/v1/namespaces/default/secrets/a-image",
        "/api/v1/namespaces/default/secrets/a-map",
    ] {
        assert_eq!(api.code(&format!("GET {path}"), &NODE).await, 403, "{path}");
    }
    api.code(&format!("DELETE {PODS}/a?gracePeriodSeconds=0"), &[]).await;
    assert_eq!(api.code(&format!("GET {CORE}/secrets/a-env"), &NODE).await, 403);
}

#[tokio::test]
async fn a_node_writes_only_its_own() {
    let api = two_nodes().await;
    let label = |key: &str| json!({"metadata": {"labels": {key: "x"}}});
    let mut grasping = pod("c");
    grasping["spec"]["nodeName"] = "a".into();
    let uid = api.get(&format!("{PODS}/a")).await["metadata"]["uid"].clone();
    let token = |audiences: Value| {
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": uid});
        json!({"spec": {"boundObjectRef": bound, "audiences": audiences}})
    };
    for (line, body, code) in [
        ("PATCH /api/v1/nodes/a".into(), label("example.com/disk"), 200),
        ("PATCH /api/v1/nodes/a/status".into(), label("node-restriction.kubernetes.io/trusted"), 403),
        ("PATCH /api/v1/nodes/a".into(), label("node-role.kubernetes.io/master"), 403),
        ("PATCH /api/v1/nodes/a".into(), json!({"spec": {"taints": null}}), 403),
        ("PATCH /api/v1/nodes/b".into(), label("example.com/disk"), 403),
        ("POST /api/v1/nodes".into(), named("c"), 403),
        ("DELETE /api/v1/nodes/a".into(), json!({}), 403),
        (format!("POST {LEASES}"), named("a"), 201),
        (format!("POST {LEASES}"), named("b"), 403),
        (format!("POST {PODS}"), grasping, 403),
        (format!("PATCH {PODS}/a/status"), json!({"status": {"phase": "Running"}}), 200),
        (format!("PATCH {PODS}/a/status"), label("app"), 403),
        (format!("PATCH {PODS}/b/status"), json!({"status": {"phase": "Running"}}), 403),
        (format!("POST {CORE}/serviceaccounts/a/token"), token(Value::Null), 201),
        (format!("POST {CORE}/serviceaccounts/a/token"), token(json!(["vault"])), 403),
        (format!("POST {CORE}/serviceaccounts/a/token"), json!({}), 403),
        (format!("POST {CORE}/serviceaccounts/b/token"), token(Value::Null), 403),
        (format!("DELETE {PODS}/b"), json!({}), 403),
        (format!("DELETE {PODS}/a"), json!({}), 200),
    ] {
        let (answered, answer) = as_node(&api, &line, &body).await;
        assert_eq!(answered, code, "{line} {body}: {answer}");
    }
}

#[tokio::test]
async fn a_node_creates_only_its_own_mirror_pods_which_refer_to_nothing() {
    let api = two_nodes().await;
    let uid = as_node(&api, "GET /api/v1/nodes/a", &Value::Null).await.1["metadata"]["uid"].take();
    let mirror = json!({
        "metadata": {
            "name": "static-a",
            "annotations": {"kubernetes.io/config.mirror": "1"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "a", "uid": uid, "controller": true}],
        },
        "spec": {"nodeName": "a", "containers": [{"name": "c", "image": "app", "env": []}], "volumes": [], "serviceAccountName": ""},
    });
    let line = format!("POST {CORE}/pods");
    for (field, value) in [
        ("/metadata/annotations", json!({})),
        ("/metadata/ownerReferences", json!([])),
        ("/metadata/ownerReferences/0/name", json!("b")),
        ("/spec/nodeName", json!("b")),
        ("/spec/serviceAccountName", json!("b")),
        ("/spec/volumes", json!([{"name": "v", "secret": {"secretName": "b-volume"}}])),
        (
            "/spec/containers/0/env",
            json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "b-env", "key": "k"}}}]),
        ),
    ] {
        let mut pod = mirror.clone();
        *pod.pointer_mut(field).unwrap() = value;
        assert_eq!(as_node(&api, &line, &pod).await.0, 403, "{field}");
    }
    let (code, created) = as_node(&api, &line, &mirror).await;
    assert_eq!((code, &created["spec"]["volumes"]), (201, &Value::Null), "{created}");
}

#[tokio::test]
async fn a_node_sees_of_other_pods_only_what_network_policies_read() {
    let api = two_nodes().await;
    for accept in ["application/json", "application/json;as=Table;g=meta.k8s.io;v=v1"] {
        let headers = [&NODE[..], &[("accept", accept)]].concat();
        let (code, list) = api.ask("GET /api/v1/pods?view=network&includeObject=Object", &headers, &Value::Null).await;
        let spec = json!({"nodeName": "b", "containers": [{"name": "a"}], "initContainers": []});
        assert_eq!((code, &list["items"][1]["spec"]), (200, &spec));
    }
    for line in [format!("GET {PODS}/b?view=network"), format!("DELETE {PODS}?view=network")] {
        assert_eq!(api.code(&line, &NODE).await, 403, "{line}");
    }
}
