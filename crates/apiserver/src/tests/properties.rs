//! What holds for any sequence of requests. The sequences come from fixed seeds.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures::future::join_all;

use super::definitions::{DEFINITIONS, WIDGETS, definition, widget};
use super::reads::events;
use super::*;

const APPLY: (&str, &str) = ("content-type", "application/apply-patch+yaml");

/// Some of the names, in some order.
fn names(rng: &mut Rng) -> Vec<&'static str> {
    let mut names = vec!["a", "b", "c", "d"];
    rng.shuffle(&mut names);
    names.truncate(rng.usize(1..=4));
    names
}

fn some_deployment(name: &str, rng: &mut Rng) -> Value {
    let names = names(rng);
    let container = |name| {
        let ports: Value = (1..rng.u16(1..4)).map(|port| json!({"containerPort": port})).collect();
        json!({"name": name, "image": rng.u8(..2).to_string(), "ports": ports, "resources": {"limits": {"cpu": 0.5}}})
    };
    let (labels, containers): (_, Value) = (json!({"app": "a"}), names.into_iter().map(container).collect());
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let spec = json!({"replicas": rng.u8(..3), "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

fn some_widget(name: &str, rng: &mut Rng) -> Value {
    let parts: Value = names(rng).into_iter().map(|name| json!({"name": name, "count": rng.u8(..2)})).collect();
    widget(name, if rng.bool() { json!({"parts": parts}) } else { json!({"parts": parts, "size": rng.u8(..3)}) })
}

#[tokio::test]
async fn applying_twice_changes_nothing() {
    let api = Api::start().await;
    api.create(DEFINITIONS, definition()).await;
    type Make = fn(&str, &mut Rng) -> Value;
    let makers: [(_, Make); 2] =
        [("/apis/apps/v1/namespaces/default/deployments", some_deployment), (WIDGETS, some_widget)];
    for (seed, (collection, make)) in (0..12).zip(makers.iter().cycle()) {
        let (mut rng, name) = (Rng::with_seed(seed), format!("seed{seed}"));
        for _ in 0..6 {
            let line = format!("PATCH {collection}/{name}?force=true&fieldManager=m{}", rng.u8(..3));
            let configuration = make(&name, &mut rng);
            let first = api.ok(&line, &[APPLY], &configuration).await;
            assert_eq!(api.ok(&line, &[APPLY], &configuration).await, first, "{line}");
        }
    }
}

async fn write_at_random(api: &Api, mut rng: Rng) {
    for _ in 0..40 {
        let name = format!("n{}", rng.u8(..8));
        let metadata = json!({"name": name, "labels": {"in": rng.bool().to_string()}});
        let object = json!({"metadata": metadata, "data": {"k": rng.u32(..).to_string()}});
        let (code, answer) = match rng.u8(..4) {
            0 => api.ask(&format!("DELETE {MAPS}/{name}"), &[], &Value::Null).await,
            1 => api.ask(&format!("PATCH {MAPS}/{name}"), &[MERGE], &object).await,
            _ => api.ask(&format!("POST {MAPS}"), &[], &object).await,
        };
        assert!([200, 201, 404, 409].contains(&code), "{answer}");
    }
}

fn by_name(list: &Value) -> BTreeMap<String, Value> {
    list["items"].as_array().unwrap().iter().map(|item| (item["metadata"]["name"].to_string(), item.clone())).collect()
}

/// Lists, then applies the watch's events until the object called `end` appears.
async fn follow(api: &Api, selector: &str) -> BTreeMap<String, Value> {
    let list = api.get(&format!("{MAPS}?{selector}")).await;
    let (mut objects, from) = (by_name(&list), list["metadata"]["resourceVersion"].as_str().unwrap());
    let mut watch = api.send(&format!("GET {MAPS}?{selector}&watch=1&resourceVersion={from}"), &[], "").await;
    while !objects.contains_key("\"end\"") {
        for mut event in events(&mut watch, 1).await {
            let mut object = event["object"].take();
            object.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
            let name = object["metadata"]["name"].to_string();
            let before = if event["type"] == "DELETED" { objects.remove(&name) } else { objects.insert(name, object) };
            assert_eq!(before.is_none(), event["type"] == "ADDED");
        }
    }
    objects
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_list_and_its_watch_make_a_later_list() {
    let api = Arc::new(Api::start().await);
    for (seed, selector) in (0..6_u64).zip(["", "labelSelector=in=true"].into_iter().cycle()) {
        let writer = |number: u64| {
            let api = api.clone();
            tokio::spawn(async move { write_at_random(&api, Rng::with_seed(seed * 10 + number)).await })
        };
        let writers: Vec<_> = (0..4).map(writer).collect();
        let finishing = async {
            join_all(writers).await.into_iter().for_each(Result::unwrap);
            api.create(MAPS, json!({"metadata": {"name": "end", "labels": {"in": "true"}}})).await
        };
        let (followed, _) = tokio::join!(follow(&api, selector), finishing);
        assert_eq!(followed, by_name(&api.get(&format!("{MAPS}?{selector}")).await), "seed {seed}");
        api.code(&format!("DELETE {MAPS}/end"), &[]).await;
    }
}
