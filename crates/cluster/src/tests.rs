//! The crate against a scripted API server, on a paused clock.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::api::core::v1::{ConfigMap, PodCondition};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::conditions::{self, Condition};
use crate::{Cache, Change, Cluster, Error, Key, Queue, reference, selector};

const SECOND: Duration = Duration::from_secs(1);

struct Call {
    line: String,
    body: Value,
    answer: oneshot::Sender<(u16, mpsc::Receiver<Value>)>,
}

struct Server(mpsc::Receiver<Call>);

impl Server {
    fn start() -> (Self, Cluster) {
        let (calls, server) = mpsc::channel(8);
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let calls = calls.clone();
            async move {
                let line = format!("{} {}", request.method(), request.uri());
                let body = serde_json::from_slice(&request.into_body().collect_bytes().await.unwrap());
                let (answer, answered) = oneshot::channel();
                calls.send(Call { line, body: body.unwrap_or_default(), answer }).await.unwrap();
                let (code, mut lines) = answered.await.unwrap();
                let frame = |line: Value| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{line}\n"))));
                let frames = futures::stream::poll_fn(move |cx| lines.poll_recv(cx).map(|line| line.map(frame)));
                http::Response::builder().status(code).body(StreamBody::new(frames))
            }
        });
        (Self(server), Cluster::new(kube::Client::new(service, "default")))
    }

    /// Expects a request whose first line contains `text`, and returns its body and the answer's.
    async fn open(&mut self, text: &str, code: u16) -> (Value, mpsc::Sender<Value>) {
        let call = timeout(5 * SECOND, self.0.recv()).await.unwrap().unwrap();
        assert!(call.line.contains(text), "{} lacks {text}", call.line);
        let (sender, lines) = mpsc::channel(8);
        call.answer.send((code, lines)).unwrap();
        (call.body, sender)
    }

    async fn answer(&mut self, text: &str, code: u16, body: Value) -> Value {
        let (request, sender) = self.open(text, code).await;
        sender.send(body).await.unwrap();
        request
    }

    async fn fill(&mut self, cluster: &Cluster, items: &[Value]) -> (Cache<ConfigMap>, mpsc::Sender<Value>) {
        let (cache, _) = tokio::join!(cluster.cache(), self.answer("limit=", 200, list(10, items)));
        (cache, self.open("resourceVersion=10", 200).await.1)
    }
}

fn map(name: &str, version: u32) -> Value {
    let metadata = json!({"namespace": "a", "name": name, "resourceVersion": version.to_string(), "managedFields": []});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
}

fn list(version: u32, items: &[Value]) -> Value {
    json!({"metadata": {"resourceVersion": version.to_string()}, "items": items})
}

fn event(r#type: &str, object: Value) -> Value {
    json!({"type": r#type, "object": object})
}

fn summary(changes: Vec<Change<ConfigMap>>) -> Vec<String> {
    let version =
        |map: Option<&ConfigMap>| map.and_then(|map| map.metadata.resource_version.clone()).unwrap_or_default();
    changes
        .iter()
        .map(|c| format!("{} {}>{}", c.key.name, version(c.old.as_deref()), version(c.new.as_deref())))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_cache_appears_only_when_full_and_is_shared_until_dropped() {
    let (mut server, cluster) = Server::start();
    let waiting = tokio::spawn({
        let cluster = cluster.clone();
        async move { cluster.cache::<ConfigMap>().await }
    });
    server.answer("GET /api/v1/configmaps?limit=", 503, json!({"code": 503})).await;
    server.answer("limit=", 200, json!({"metadata": {"continue": "p 2"}, "items": [map("x", 1)]})).await;
    sleep(SECOND).await;
    assert!(!waiting.is_finished());
    server.answer("continue=p+2", 200, list(10, &[map("y", 2), json!({"data": 1})])).await;
    let (_, watch) = server.open("resourceVersion=10", 200).await;
    let cache = waiting.await.unwrap();
    assert_eq!(cluster.cache::<ConfigMap>().await.in_namespace("a").len(), 2);
    assert_eq!(cache.get(&Key::new("a", "x")).unwrap().metadata.managed_fields, None);
    drop(cache);
    timeout(SECOND, watch.closed()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn changes_are_joined_and_survive_a_panic_a_reconnect_and_a_relist() {
    let (mut server, cluster) = Server::start();
    let (cache, watch) = server.fill(&cluster, &[map("same", 1), map("x", 2)]).await;
    let _faulty = cache.on_change(|change| assert_ne!(change.key.name, "brief"));
    let mut changes = cache.subscribe();
    assert_eq!(summary(changes.batch().await), ["same >1", "x >2"]);
    for (r#type, name, version) in
        [("MODIFIED", "x", 11), ("MODIFIED", "x", 12), ("ADDED", "brief", 13), ("DELETED", "brief", 14)]
    {
        watch.send(event(r#type, map(name, version))).await.unwrap();
    }
    drop(watch);
    server.answer("resourceVersion=14", 200, event("ERROR", json!({"code": 410}))).await;
    assert_eq!(summary(changes.batch().await), ["brief 13>", "x 2>12"]);
    server.answer("limit=", 200, list(30, &[map("same", 1), map("z", 20)])).await;
    assert_eq!(summary(changes.batch().await), ["x 12>", "z >20"]);
}

#[tokio::test(start_paused = true)]
async fn a_cache_settles_when_it_shows_our_write() {
    let (mut server, cluster) = Server::start();
    let (cache, watch) = server.fill(&cluster, &[]).await;
    let (api, object) = (cluster.api::<ConfigMap>(), map("x", 0));
    let (created, _) = tokio::join!(
        api.create("a", &object),
        server.answer("POST /api/v1/namespaces/a/configmaps", 201, map("x", 11))
    );
    created.unwrap();
    assert!(matches!(cache.settled().await, Err(Error::Stale)));
    watch.send(event("ADDED", map("x", 11))).await.unwrap();
    cache.settled().await.unwrap();
    assert_eq!(cache.list().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_event_is_counted_and_made_again_once_expired() {
    let (mut server, cluster) = Server::start();
    let about: ConfigMap = serde_json::from_value(map("x", 1)).unwrap();
    for _ in 0..3 {
        cluster.recorder("test").warning(reference(&about), "Odd", "é".repeat(600));
    }
    let first = server.answer("POST /api/v1/namespaces/a/events", 201, json!({})).await;
    assert_eq!((&first["count"], first["message"].as_str().unwrap().len()), (&json!(1), 1024));
    let name = first["metadata"]["name"].as_str().unwrap();
    assert_eq!(server.answer(name, 200, json!({})).await["count"], 2);
    server.answer("PATCH", 404, json!({"code": 404})).await;
    assert_eq!(server.answer("POST", 201, json!({})).await["count"], 3);
}

#[tokio::test(start_paused = true)]
async fn a_key_waits_once_and_has_one_worker() {
    let queue = Queue::default();
    queue.add_after('c', 9 * SECOND);
    queue.add_after('c', 3 * SECOND);
    queue.add_after('z', Duration::MAX);
    "bab".chars().for_each(|key| queue.add(key));
    let start = Instant::now();
    let held = queue.next().await;
    queue.add('b');
    assert_eq!([*held.key(), *queue.next().await.key(), *queue.next().await.key()], ['b', 'a', 'c']);
    assert_eq!(start.elapsed(), 3 * SECOND);
    drop(held);
    assert_eq!(*queue.next().await.key(), 'b');
    assert!(timeout(60 * SECOND, queue.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn back_off_doubles_until_a_success() {
    let queue = Queue::default();
    for _ in 0..2 {
        queue.add(());
        for wait in [0, 5, 10, 20] {
            let start = Instant::now();
            queue.next().await.retry();
            assert_eq!(start.elapsed().as_millis(), wait);
        }
        drop(queue.next().await);
    }
}

#[test]
fn a_transition_time_moves_only_with_the_status() {
    let mut list = None;
    for (second, holds, reason, changed, since) in
        [(1, false, "A", true, 1), (2, false, "A", false, 1), (3, false, "B", true, 1), (4, true, "", true, 4)]
    {
        let now = jiff::Timestamp::from_second(second).unwrap();
        assert_eq!(conditions::set(&mut list, PodCondition::new("Ready", holds, reason, ""), now), changed);
        let ready = conditions::find(&list, "Ready").unwrap();
        assert_eq!(ready.last_transition_time.as_ref().unwrap().0.as_second(), since);
    }
}

#[test]
fn selectors() {
    let meta = serde_json::from_value(json!({"labels": {"app": "web"}})).unwrap();
    let expression =
        |key, operator| json!({"matchExpressions": [{"key": key, "operator": operator, "values": ["web"]}]});
    for (wanted, expected) in [
        (json!({}), true),
        (json!({"matchLabels": {"app": "web"}}), true),
        (json!({"matchLabels": {"app": "web", "tier": ""}}), false),
        (expression("app", "In"), true),
        (expression("app", "NotIn"), false),
        (expression("tier", "NotIn"), true),
        (expression("tier", "Exists"), false),
        (expression("tier", "DoesNotExist"), true),
        (expression("app", "Like"), false),
    ] {
        assert_eq!(selector::matches(&serde_json::from_value(wanted.clone()).unwrap(), &meta), expected, "{wanted}");
    }
}
