use super::*;

/// Reads a watch's events until there are `count`.
pub(super) async fn events(response: &mut Response, count: usize) -> Vec<Value> {
    let mut text = String::new();
    while text.lines().count() < count {
        text += std::str::from_utf8(&response.frame().await.unwrap().unwrap().into_data().unwrap()).unwrap();
    }
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(super) fn summary(events: &[Value]) -> Vec<String> {
    let describe = |it: &Value| {
        format!("{} {}", it["type"].as_str().unwrap(), it["object"]["metadata"]["name"].as_str().unwrap_or("-"))
    };
    events.iter().map(describe).collect()
}

#[tokio::test]
async fn pages_are_of_one_moment() {
    let api = Api::start().await;
    for name in ["a", "b", "c", "d", "e"] {
        api.create(MAPS, json!({"metadata": {"name": name}, "data": {"k": "x".repeat(40_000)}})).await;
    }
    let first = api.get(&format!("{MAPS}?limit=1")).await;
    api.create(MAPS, named("bb")).await;
    api.code(&format!("DELETE {MAPS}/c"), &[]).await;
    let rest = api.get(&format!("{MAPS}?continue={}", first["metadata"]["continue"].as_str().unwrap())).await;
    let names: Vec<_> = rest["items"].as_array().unwrap().iter().map(|item| &item["metadata"]["name"]).collect();
    assert_eq!(names, ["b", "c", "d", "e"]);
    assert_eq!(rest["metadata"], json!({"resourceVersion": first["metadata"]["resourceVersion"]}));
}

#[tokio::test]
async fn an_expired_list_can_go_on_in_the_latest_state() {
    let api = Api::start().await;
    for name in ["a", "b", "d"] {
        api.create(MAPS, named(name)).await;
    }
    let after =
        |page: &Value| format!("GET {MAPS}?limit=1&continue={}", page["metadata"]["continue"].as_str().unwrap());
    let first = api.get(&format!("{MAPS}?limit=1")).await;
    api.create(MAPS, named("c")).await;
    let api = api.restart().await;
    let (code, mut page) = api.ask(&after(&first), &[], &Value::Null).await;
    assert_eq!((code, &page["reason"]), (410, &json!("Expired")));
    for name in ["b", "c", "d"] {
        page = api.ok(&after(&page), &[], &Value::Null).await;
        assert_eq!(page["items"][0]["metadata"]["name"], name);
        api.create(MAPS, named(&format!("{name}-later"))).await;
    }
    assert!(page["metadata"]["continue"].is_null());
}

#[tokio::test]
async fn a_review_is_no_table() {
    let (api, table) = (Api::start().await, "application/json;as=Table;v=v1;g=meta.k8s.io");
    let line = "POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let review = json!({"spec": {"nonResourceAttributes": {"path": "/", "verb": "get"}}});
    assert_eq!(api.ask(line, &[("accept", table)], &review).await.0, 406);
    let answer = api.ok(line, &[("accept", &format!("{table},application/json"))], &review).await;
    assert_eq!(answer["kind"], "SelfSubjectAccessReview");
}

#[tokio::test]
async fn a_streamed_list_ends_with_a_bookmark_and_goes_on() {
    let api = Api::start().await;
    api.create(MAPS, json!({"metadata": {"name": "a", "labels": {"in": ""}}})).await;
    let query =
        "watch=1&labelSelector=in&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut watch = api.send(&format!("GET {MAPS}?{query}"), &[], "").await;
    let initial = events(&mut watch, 2).await;
    assert_eq!(summary(&initial), ["ADDED a", "BOOKMARK -"]);
    assert_eq!(initial[1]["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");

    api.patch(&format!("{MAPS}/a"), json!({"metadata": {"labels": null}})).await;
    let unrelated = api.create(PODS, pod("p")).await;
    tokio::time::pause();
    let later = events(&mut watch, 2).await;
    assert_eq!(summary(&later), ["DELETED a", "BOOKMARK -"]);
    assert_eq!(later[1]["object"]["metadata"]["resourceVersion"], unrelated["metadata"]["resourceVersion"]);
}

#[tokio::test]
async fn a_watch_from_before_a_restart_is_told_to_list_again() {
    let api = Api::start().await;
    let first = api.create(MAPS, named("a")).await;
    api.create(MAPS, named("b")).await;
    let line = format!("GET {MAPS}?watch=1&resourceVersion={}", first["metadata"]["resourceVersion"].as_str().unwrap());
    let event = events(&mut api.restart().await.send(&line, &[], "").await, 1).await.remove(0);
    assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));
}

#[tokio::test]
async fn every_stored_kind_lists_in_every_form_and_is_in_openapi() {
    let api = Api::start().await;
    for resource in
        api.server.0.catalog.all().iter().filter(|it| it.verbs().contains(&"list") && it.kind != "ProjectRequest")
    {
        let line = format!("GET {}/{}", resource.root(), resource.plural);
        for (form, kind) in
            [("Table", "Table"), ("PartialObjectMetadataList", "PartialObjectMetadataList"), ("Unknown", "")]
        {
            let accept = format!("application/json;as={form};v=v1;g=meta.k8s.io,application/json");
            let expected = if kind.is_empty() { format!("{}List", resource.kind) } else { kind.to_owned() };
            assert_eq!(api.ok(&line, &[("accept", &accept)], &Value::Null).await["kind"], expected);
        }
        let document = api.get(&format!("/openapi/v3{}", resource.root())).await;
        let untyped = format!("io.k8s.metrics.v1beta1.{}", resource.kind);
        let name = resource.shape.as_struct().map_or(&untyped, |layout| &layout.openapi_name);
        let schema = &document["components"]["schemas"][name];
        assert!(
            schema["x-kubernetes-group-version-kind"].as_array().unwrap().iter().any(|it| it["kind"] == resource.kind)
        );
    }
}

#[tokio::test]
async fn protobuf_is_for_a_client_that_takes_nothing_else() {
    use evenkeel_schema::codec::Envelope;
    const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
    let (api, shape) = (Api::start().await, evenkeel_schema::shape_of("core/v1.ConfigMap").unwrap());
    let created = api.create(MAPS, json!({"metadata": {"name": "a"}, "data": {"k": "v"}})).await;
    assert_eq!(
        api.ok(&format!("GET {MAPS}/a"), &[("accept", &format!("{PROTOBUF}, */*"))], &Value::Null).await,
        created
    );
    let first_frame = async |path: &str| {
        let mut response = api.send(&format!("GET {MAPS}{path}"), &[("accept", PROTOBUF)], "").await;
        response.frame().await.unwrap().unwrap().into_data().unwrap()
    };
    let object = first_frame("/a").await;
    assert_eq!(Envelope::open(&object).unwrap().decode(&shape).unwrap(), created);
    assert_eq!(Envelope::open(&first_frame("").await).unwrap().kind, "ConfigMapList");
    let event = first_frame("?watch=1").await;
    assert!(event.ends_with(&object) && event[..4] == u32::try_from(event.len() - 4).unwrap().to_be_bytes());
}

#[tokio::test]
async fn the_answer_to_head_has_no_body() {
    let api = Api::start().await;
    for (path, code) in [("/", 200), (MAPS, 200), ("/absent", 404)] {
        assert_eq!(api.ask(&format!("HEAD {path}"), &[], &Value::Null).await, (code, Value::Null), "{path}");
    }
}

#[tokio::test]
async fn pages_add_up_to_the_list_whatever_selects() {
    let api = Api::start().await;
    let labelled = |number: usize| json!({"metadata": {"name": format!("m{number}"), "labels": {"n": (number % 600).to_string()}}});
    futures::future::join_all((0..1300).map(|number| api.create(MAPS, labelled(number)))).await;
    for (selector, limit, count) in [
        ("", 600, 1300),
        ("", 650, 1300),
        ("labelSelector=n=7", 1, 3),
        ("labelSelector=n!=7", 400, 1297),
        ("fieldSelector=metadata.name=m12", 1, 1),
    ] {
        let whole = api.get(&format!("{MAPS}?{selector}")).await["items"].as_array().unwrap().clone();
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let page = api.get(&format!("{MAPS}?{selector}&limit={limit}&continue={token}")).await;
            items.extend(page["items"].as_array().unwrap().clone());
            let remaining = Some(count - items.len()).filter(|left| *left > 0 && selector.is_empty());
            assert_eq!(page["metadata"]["remainingItemCount"], json!(remaining), "{selector}");
            let Some(next) = page["metadata"]["continue"].as_str() else { break };
            token = next.into();
        }
        assert!(items == whole && items.len() == count, "{selector}: {} of {}", items.len(), whole.len());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn narrowed_watches_miss_nothing_among_concurrent_writes() {
    let (api, nodes) = (Arc::new(Api::start().await), ["n0", "n1", "n2"]);
    let open = async |query: String| api.send(&format!("GET /api/v1/pods?watch=1&{query}"), &[], "").await;
    let mut readers = Vec::new();
    for node in nodes {
        let mut watch = open(format!("fieldSelector=spec.nodeName={node}")).await;
        readers.push(tokio::spawn(async move { events(&mut watch, 40).await }));
    }
    let mut unbound = open("fieldSelector=spec.nodeName=,metadata.namespace=default".into()).await;
    let mut named = open("fieldSelector=metadata.name=p7".into()).await;
    let writers = (0..60).map(|number| {
        let (api, name) = (api.clone(), format!("p{number}"));
        tokio::spawn(async move {
            api.create(PODS, pod(&name)).await;
            let binding = json!({"metadata": {"name": name}, "target": {"name": nodes[number % 3]}});
            api.create(&format!("{PODS}/{name}/binding"), binding).await;
            api.patch(&format!("{PODS}/{name}"), json!({"metadata": {"labels": {"a": "b"}}})).await;
        })
    });
    futures::future::try_join_all(writers).await.unwrap();
    let count = |events: &[Value], sort: &str| events.iter().filter(|it| it["type"] == sort).count();
    for (reader, node) in readers.into_iter().zip(nodes) {
        let seen = reader.await.unwrap();
        assert!(seen.iter().all(|it| it["object"]["spec"]["nodeName"] == node));
        assert_eq!([count(&seen, "ADDED"), count(&seen, "MODIFIED")], [20, 20]);
    }
    assert_eq!(count(&events(&mut unbound, 120).await, "DELETED"), 60);
    assert_eq!(summary(&events(&mut named, 3).await), ["ADDED p7", "MODIFIED p7", "MODIFIED p7"]);
}

#[tokio::test]
async fn a_narrowed_watch_outlives_the_history_that_it_sleeps_through() {
    let api = Api::start().await;
    let mut watch = api.send(&format!("GET {MAPS}?watch=1&fieldSelector=metadata.name=quiet"), &[], "").await;
    let reader = tokio::spawn(async move { events(&mut watch, 1).await });
    let first = api.create(MAPS, named("busy")).await;
    for round in 0..14 {
        api.patch(&format!("{MAPS}/busy"), json!({"data": {"k": format!("{round}{}", "x".repeat(900_000))}})).await;
    }
    let since = first["metadata"]["resourceVersion"].as_str().unwrap();
    assert_eq!(api.code(&format!("GET {MAPS}?resourceVersionMatch=Exact&resourceVersion={since}"), &[]).await, 410);
    api.create(MAPS, named("quiet")).await;
    assert_eq!(summary(&reader.await.unwrap()), ["ADDED quiet"]);
}
