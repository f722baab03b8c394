use futures::future::join_all;

use super::*;

const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

fn with_spec(name: &str, spec: &Value) -> Value {
    json!({"metadata": {"name": name}, "spec": spec})
}

fn requesting(name: &str, cpu: &str) -> Value {
    with_spec(name, &json!({"containers": [{"name": "a", "image": "a", "resources": {"requests": {"cpu": cpu}}}]}))
}

fn claim(name: &str, storage: &str) -> Value {
    with_spec(name, &json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}}))
}

async fn refusal(api: &Api, line: &str, body: &Value) -> String {
    let (code, status) = api.ask(line, if line.starts_with("PATCH") { &[MERGE] } else { &[] }, body).await;
    assert_eq!(code, 403, "{status}");
    status["message"].as_str().unwrap().split_once("is forbidden: ").unwrap().1.to_owned()
}

#[tokio::test]
async fn concurrent_creates_take_exactly_what_a_quota_has() {
    let api = Api::start().await;
    api.create(QUOTAS, with_spec("q", &json!({"hard": {"count/configmaps": 5, "requests.cpu": 1}}))).await;
    for (collection, object, room) in
        [(MAPS, named as fn(&str) -> Value, 5), (PODS, |name| requesting(name, "300m"), 3)]
    {
        api.create(&format!("{collection}?dryRun=All"), object("dry")).await;
        let (line, objects) =
            (format!("POST {collection}"), (0..20).map(|n| object(&format!("o{n}"))).collect::<Vec<_>>());
        let answers = join_all(objects.iter().map(|object| api.ask(&line, &[], object))).await;
        assert_eq!([201, 403].map(|code| answers.iter().filter(|it| it.0 == code).count()), [room, 20 - room]);
    }
}

#[tokio::test]
async fn a_quota_follows_pods_as_they_grow_finish_and_go() {
    let (api, post) = (Api::start().await, format!("POST {PODS}"));
    api.create(QUOTAS, with_spec("q", &json!({"hard": {"cpu": 2}}))).await;
    assert_eq!(refusal(&api, &post, &pod("p")).await, "failed quota: q: must specify cpu for: a");
    api.create(PODS, requesting("a", "1")).await;
    api.create(PODS, requesting("b", "1")).await;
    let exceeded = "exceeded quota: q, requested: cpu=500m, used: cpu=2, limited: cpu=2";
    assert_eq!(refusal(&api, &post, &requesting("c", "500m")).await, exceeded);
    assert_eq!(refusal(&api, &format!("PATCH {PODS}/a/resize"), &requesting("a", "1500m")).await, exceeded);
    api.patch(&format!("{PODS}/b/status"), json!({"status": {"phase": "Succeeded"}})).await;
    api.patch(&format!("{PODS}/a/resize"), requesting("a", "2")).await;
    // What is already there can still be changed when the quota is lowered.
    api.patch(&format!("{QUOTAS}/q"), json!({"spec": {"hard": {"cpu": 1}}})).await;
    api.patch(&format!("{PODS}/a"), json!({"metadata": {"labels": {"a": "b"}}})).await;
    assert_eq!(api.code(&format!("DELETE {PODS}/a"), &[]).await, 200);
    api.create(PODS, requesting("c", "1")).await;
}

#[tokio::test]
async fn a_limit_range_gives_defaults_before_a_quota_counts() {
    let api = Api::start().await;
    let limits = json!({"limits": [{"type": "Container", "max": {"cpu": 2}, "defaultRequest": {"cpu": 1}}]});
    api.create("/api/v1/namespaces/default/limitranges", with_spec("l", &limits)).await;
    api.create(QUOTAS, with_spec("q", &json!({"hard": {"limits.cpu": 3}}))).await;
    let resources = api.create(PODS, pod("a")).await["spec"]["containers"][0]["resources"].take();
    assert_eq!(resources, json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}));
    assert!(refusal(&api, &format!("POST {PODS}"), &pod("b")).await.starts_with("exceeded quota"));
    let mut large = pod("c");
    large["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": 3}});
    assert!(refusal(&api, &format!("POST {PODS}"), &large).await.starts_with("maximum cpu usage per Container is 2"));
}

#[tokio::test]
async fn a_claim_gets_the_default_class_and_grows_as_that_allows() {
    let (api, item) = (Api::start().await, format!("{CLAIMS}/c"));
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    api.create(CLASSES, json!({"metadata": {"name": "a"}, "provisioner": "p"})).await;
    api.create(CLASSES, json!({"metadata": {"name": "b", "annotations": annotations}, "provisioner": "p"})).await;
    api.create(QUOTAS, with_spec("q", &json!({"hard": {"b.storageclass.storage.k8s.io/requests.storage": "2Gi"}})))
        .await;
    let created = api.create(CLAIMS, claim("c", "1Gi")).await;
    assert_eq!(created["spec"]["storageClassName"], "b");
    assert_eq!(created["metadata"]["finalizers"], json!(["kubernetes.io/pvc-protection"]));
    api.patch(&format!("{item}/status"), json!({"status": {"phase": "Bound"}})).await;
    assert!(refusal(&api, &format!("PATCH {item}"), &claim("c", "2Gi")).await.contains("allowVolumeExpansion"));
    api.patch(&format!("{CLASSES}/b"), json!({"allowVolumeExpansion": true})).await;
    api.patch(&item, claim("c", "2Gi")).await;
    assert!(refusal(&api, &format!("PATCH {item}"), &claim("c", "3Gi")).await.starts_with("exceeded quota"));
}

#[tokio::test]
async fn a_pod_gets_its_runtime_classs_overhead_and_placement() {
    let (api, post) = (Api::start().await, format!("POST {PODS}"));
    let mut sandboxed = pod("p");
    sandboxed["spec"]["runtimeClassName"] = "r".into();
    assert!(refusal(&api, &post, &sandboxed).await.contains("not found"));
    let scheduling = json!({"nodeSelector": {"a": "b"}, "tolerations": [{"operator": "Exists"}]});
    let class = json!({"metadata": {"name": "r"}, "handler": "h", "overhead": {"podFixed": {"cpu": "1"}}, "scheduling": scheduling});
    api.create("/apis/node.k8s.io/v1/runtimeclasses", class).await;
    let spec = api.create(&format!("{PODS}?dryRun=All"), sandboxed.clone()).await["spec"].take();
    assert_eq!((&spec["overhead"]["cpu"], &spec["nodeSelector"]["a"]), (&json!("1"), &json!("b")));
    assert_eq!(spec["tolerations"], scheduling["tolerations"]);
    for (field, own) in [("overhead", json!({"cpu": "2"})), ("nodeSelector", json!({"a": "c"}))] {
        let mut pod = sandboxed.clone();
        pod["spec"][field] = own;
        assert!(refusal(&api, &post, &pod).await.contains(field));
    }
}
