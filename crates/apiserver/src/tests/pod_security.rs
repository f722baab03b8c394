use super::*;

#[tokio::test]
async fn labels_refuse_new_pods_and_warn_of_templates_and_old_ones() {
    let api = Api::start().await;
    let on_host = |name| json!({"metadata": {"name": name}, "spec": {"hostPID": true, "containers": pod("")["spec"]["containers"]}});
    for name in ["a", "b"] {
        api.create(PODS, on_host(name)).await;
    }
    let label = async |mode: &str, value: &str| {
        let patch = json!({"metadata": {"labels": {format!("pod-security.kubernetes.io/{mode}"): value}}});
        api.told("PATCH /api/v1/namespaces/default", &[MERGE], &patch).await
    };
    assert_eq!([label("enforce", "strict").await.0, label("warn-version", "1.30").await.0], [422, 422]);
    let existing = "existing pods in namespace \"default\" violate the new PodSecurity enforce level \"baseline:latest\"\n\
                    a (and 1 other pod): host namespaces";
    assert_eq!(label("enforce", "baseline").await, (200, existing.into()));

    let (create, complaint) =
        (format!("POST {PODS}"), "PodSecurity \"baseline:latest\": host namespaces (hostPID=true)");
    assert_eq!(
        api.told(&create, &[], &on_host("c")).await,
        (403, format!("pods \"c\" is forbidden: violates {complaint}"))
    );
    assert_eq!(api.told(&create, &[], &pod("c")).await, (201, String::new()));
    api.patch(&format!("{PODS}/a"), json!({"metadata": {"labels": {"a": "b"}}})).await;
    let other_image = json!({"spec": {"containers": [{"name": "a", "image": "b"}]}});
    let strategic = ("content-type", "application/strategic-merge-patch+json");
    assert_eq!(api.ask(&format!("PATCH {PODS}/a"), &[strategic], &other_image).await.0, 403);

    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": on_host("")["spec"]});
    let workload =
        json!({"metadata": {"name": "d"}, "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}});
    let told = api.told("POST /apis/apps/v1/namespaces/default/deployments", &[], &workload).await;
    assert_eq!(told, (201, format!("would violate {complaint}")));

    label("warn", "restricted").await;
    let (code, warning) = api.told(&create, &[], &pod("d")).await;
    assert!(code == 201 && warning.ends_with("\"RuntimeDefault\" or \"Localhost\")"), "{warning}");
}
