use std::io::Read;

use futures::{FutureExt, StreamExt};

use super::*;

const GREEDY: (&str, &str) = ("impersonate-user", "greedy");
const MODEST: (&str, &str) = ("impersonate-user", "modest");

impl Api {
    async fn text(&self, path: &str) -> (u16, String) {
        let response = self.send(&format!("GET {path}"), &[], "").await;
        (response.status().as_u16(), String::from_utf8(body_of(response).await).unwrap())
    }

    /// The sum of the samples whose lines hold all of `parts`.
    async fn metric(&self, parts: &[&str]) -> f64 {
        let page = self.text("/metrics").await.1;
        let lines = page.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|it| line.contains(it)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub(super) async fn let_everybody_in(&self) {
        let binding = json!({
            "metadata": {"name": "all"}, "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": "system:authenticated"}],
        });
        self.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
    }
}

async fn body_of(response: Response) -> Vec<u8> {
    response.into_body().collect().await.unwrap().to_bytes().into()
}

fn large(name: &str, fill: &str) -> Value {
    json!({"metadata": {"name": name}, "data": {"a": fill.repeat(500_000)}})
}

#[tokio::test]
async fn health_checks_have_names_and_can_fail() {
    let api = Api::start().await;
    assert_eq!(api.text("/livez").await, (200, "ok".into()));
    assert_eq!(api.text("/readyz?verbose").await.1, "[+]ping ok\n[+]etcd ok\n[+]shutdown ok\nreadyz check passed\n");
    assert_eq!(api.text("/livez/shutdown").await.0, 404);
    api.server.0.store.close().await;
    let failed = "[+]ping ok\n[-]etcd failed: reason withheld\nhealthz check failed\n";
    assert_eq!(api.text("/healthz").await, (500, failed.into()));
    assert_eq!(api.text("/readyz/etcd").await, (500, "internal server error: the store is closed\n".into()));
    assert_eq!(api.text("/readyz?exclude=etcd").await.0, 200);
    api.server.stop().await;
    assert_eq!([api.text("/readyz?exclude=etcd").await.0, api.text("/livez?exclude=etcd").await.0], [500, 200]);
}

#[tokio::test]
async fn metrics_count_and_take_no_label_from_a_client() {
    let api = Api::start().await;
    api.create(MAPS, named("a")).await;
    for path in [&format!("{MAPS}/a"), &format!("{MAPS}/invented"), "/apis/invented/v1/invented", "/invented"] {
        api.text(path).await;
    }
    api.code(&format!("INVENTED {MAPS}/a/invented"), &[]).await;
    let (maps, get) = ("resource=\"configmaps\"", "verb=\"GET\"");
    assert_eq!(api.metric(&["apiserver_request_total", maps, get, "code=\"404\""]).await, 1.0);
    assert_eq!(api.metric(&["apiserver_request_duration_seconds_bucket", maps, get, "+Inf"]).await, 2.0);
    assert_eq!(api.metric(&["apiserver_storage_objects", maps]).await, api.server.0.store.count("configmaps") as f64);
    assert_eq!(api.metric(&["apiserver_current_inflight_requests", "readOnly"]).await, 1.0);
    assert!(api.metric(&["process_resident_memory_bytes"]).await > 1e6);
    assert!(!api.text("/metrics").await.1.to_lowercase().contains("invented"));
    let watch = api.send(&format!("GET {MAPS}?watch=1"), &[], "").await;
    assert_eq!(api.metric(&["apiserver_longrunning_requests", maps]).await, 1.0);
    drop(watch);
    assert_eq!(api.metric(&["apiserver_longrunning_requests", maps]).await, 0.0);
    assert_eq!(api.code("GET /metrics", &[MODEST]).await, 403);
}

#[tokio::test]
async fn only_large_answers_are_compressed() {
    let api = Api::start().await;
    api.create(MAPS, large("a", "x")).await;
    api.create(MAPS, large("b", "y")).await;
    for (path, codings, compressed) in [
        (MAPS, "gzip", true),
        (&format!("{MAPS}/a"), "br, gzip;q=0.5", true),
        (MAPS, "gzip;q=0", false),
        (PODS, "gzip", false),
        ("/api/v1/namespaces/default", "gzip", false),
    ] {
        let response = api.send(&format!("GET {path}"), &[("accept-encoding", codings)], "").await;
        assert_eq!(response.headers().contains_key("content-encoding"), compressed, "{path} {codings}");
        let (sent, mut text) = (body_of(response).await, String::new());
        match compressed {
            true => flate2::read::GzDecoder::new(&sent[..]).read_to_string(&mut text).unwrap(),
            false => sent.as_slice().read_to_string(&mut text).unwrap(),
        };
        assert_eq!(text, api.text(path).await.1);
    }
    let watch = api.send(&format!("GET {MAPS}?watch=1"), &[("accept-encoding", "gzip")], "").await;
    assert!(!watch.headers().contains_key("content-encoding"));
}

#[tokio::test]
async fn the_audit_log_says_who_did_what_and_holds_no_secret() {
    let (api, secrets) = (Api::start().await, "/api/v1/namespaces/default/secrets");
    api.let_everybody_in().await;
    let issued = api.create("/api/v1/namespaces/default/serviceaccounts/default/token", json!({})).await;
    let token = issued["status"]["token"].as_str().unwrap();
    let account = [("authorization", &*format!("Bearer {token}"))];
    let secret = json!({"metadata": {"generateName": "s-"}, "data": {"a": "aHVudGVy"}});
    let name = api.ok(&format!("POST {secrets}"), &account, &secret).await["metadata"]["name"].clone();
    api.ask(&format!("POST {secrets}"), &account, &json!({"data": "aHVudGVy"})).await;
    api.code(&format!("GET {secrets}"), &account).await;
    api.code(&format!("GET {MAPS}"), &account).await;
    api.code(&format!("GET {MAPS}"), &[MODEST]).await;
    api.code(&format!("DELETE {MAPS}/a"), &[("authorization", "")]).await;
    api.code("GET /api", &[("authorization", "Bearer aHVudGVy")]).await;
    api.server.stop().await;

    let read = |name| std::fs::read_to_string(api.folder.path().join(name)).unwrap();
    let anonymous = read("audit.anonymous.log");
    assert_eq!(anonymous.lines().count(), 2);
    let log = read("audit.log") + &anonymous;
    assert!(!log.contains("aHVudGVy") && !log.contains(token));
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let events = &events[events.len() - 6..];
    let summary = |event: &Value| {
        let parts = ["/user/username", "/impersonatedUser/username", "/verb", "/objectRef/resource"];
        let parts = parts.iter().chain(&["/annotations/authorization.k8s.io~1decision"]);
        let parts: Vec<_> = parts.filter_map(|part| event.pointer(part)?.as_str()).collect();
        format!("{} {}", parts.join(" "), event["responseStatus"]["code"])
    };
    let expected = [
        "system:serviceaccount:default:default create secrets allow 201",
        "system:serviceaccount:default:default create secrets allow 400",
        "system:serviceaccount:default:default list secrets allow 200",
        "tester modest list configmaps allow 200",
        "system:anonymous delete configmaps forbid 403",
        "get 401",
    ];
    assert_eq!(events.iter().map(summary).collect::<Vec<_>>(), expected);
    assert_eq!(events[0]["objectRef"]["name"], name);
    let reason =
        r#"RBAC: allowed by ClusterRoleBinding "all" of ClusterRole "cluster-admin" to Group "system:authenticated""#;
    assert_eq!(events[0]["annotations"]["authorization.k8s.io/reason"], reason);
}

#[tokio::test]
async fn a_user_with_too_many_lists_or_watches_is_refused_and_nobody_else() {
    let api = Api::start().await;
    api.let_everybody_in().await;
    for (line, seats) in [(format!("GET {MAPS}"), 128), (format!("GET {MAPS}?watch=1"), 1000)] {
        let mut unread = Vec::new();
        for _ in 0..seats {
            unread.push(api.send(&line, &[GREEDY], "").await);
        }
        assert!(unread.iter().all(|response| response.status() == 200));
        let refused = api.send(&line, &[GREEDY], "").await;
        assert_eq!((refused.status().as_u16(), &refused.headers()["retry-after"]), (429, &1.into()));
        assert_eq!(api.send(&line, &[MODEST], "").await.status(), 200);
        assert_eq!(api.code("GET /api/v1/namespaces/default", &[GREEDY]).await, 200);
        unread.pop();
        assert_eq!(api.send(&line, &[GREEDY], "").await.status(), 200);
    }
    assert_eq!(api.metric(&["apiserver_flowcontrol_rejected_requests_total"]).await, 2.0);
}

#[tokio::test]
async fn bodies_that_never_end_hold_only_their_users_seats() {
    let api = Api::start().await;
    api.let_everybody_in().await;
    let stalled = (0..100).map(|_| {
        let body = http_body_util::StreamBody::new(futures::stream::pending::<std::io::Result<_>>());
        let request = http::Request::post(MAPS).header(GREEDY.0, GREEDY.1).body(boxed(body)).unwrap();
        route::call(api.server.0.clone(), Arc::new(Caller::local(User::administrator("tester"))), request)
    });
    let mut stalled: futures::stream::FuturesUnordered<_> = stalled.collect();
    // Each takes three of the 256 seats.
    for _ in 0..100 - 256 / 3 {
        assert_eq!(stalled.next().await.unwrap().unwrap().status(), 429);
    }
    api.ok(&format!("POST {MAPS}"), &[MODEST], &named("a")).await;
    assert!(stalled.next().now_or_never().is_none());
}

#[tokio::test]
async fn one_machines_stalled_logins_leave_seats_for_the_others() {
    let api = Api::start().await;
    let call = |host: u8, request| {
        let mut caller = Caller::remote(None);
        caller.address = Some([192, 0, 2, host].into());
        route::call(api.server.0.clone(), Arc::new(caller), request)
    };
    let stalled = (0..100).map(|_| {
        let body = http_body_util::StreamBody::new(futures::stream::pending::<std::io::Result<_>>());
        call(7, http::Request::post("/oauth/token").body(boxed(body)).unwrap())
    });
    let mut stalled: futures::stream::FuturesUnordered<_> = stalled.collect();
    for _ in 0..100 - 128 / 3 {
        assert_eq!(stalled.next().await.unwrap().unwrap().status(), 429);
    }
    let request = http::Request::get("https://api.test/.well-known/oauth-authorization-server");
    assert_eq!(call(8, request.body(boxed(Full::default())).unwrap()).await.unwrap().status(), 200);
}

#[tokio::test]
async fn one_users_lists_do_not_go_before_anothers() {
    let api = Arc::new(Api::start().await);
    api.let_everybody_in().await;
    let finished = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let users = std::iter::repeat_n(GREEDY, 128).chain([MODEST]);
    let tasks = users.map(|user| {
        let (api, finished) = (api.clone(), finished.clone());
        tokio::spawn(async move {
            assert_eq!(api.code(&format!("GET {MAPS}"), &[user]).await, 200);
            finished.lock().push(user);
        })
    });
    futures::future::try_join_all(tasks.collect::<Vec<_>>()).await.unwrap();
    let turns = std::thread::available_parallelism().unwrap().get();
    assert!(finished.lock().iter().position(|user| *user == MODEST).unwrap() <= 4 * turns);
}

#[tokio::test]
async fn a_watcher_that_does_not_read_keeps_nothing_alive() {
    let api = Api::start().await;
    api.create(MAPS, large("a", "x")).await;
    let mut watch = api.send(&format!("GET {MAPS}?watch=1&fieldSelector=metadata.name=a"), &[], "").await.into_body();
    watch.frame().await.unwrap().unwrap();
    let mut versions = Vec::new();
    for round in 0..60 {
        api.patch(&format!("{MAPS}/a"), json!({"data": {"round": round.to_string()}})).await;
        versions.push(Arc::downgrade(&api.server.0.store.get("configmaps", "default/a").unwrap()));
    }
    // Of the 30 MB that were written, only the shared history's 8 MiB are left, with the latest version.
    let alive: usize = versions.iter().filter_map(|it| Some(it.upgrade()?.value.len())).sum();
    assert!(alive < 10 << 20, "{alive}");
    let rest: Value = serde_json::from_slice(&watch.collect().await.unwrap().to_bytes()).unwrap();
    assert_eq!((&rest["type"], &rest["object"]["code"]), (&json!("ERROR"), &json!(410)));
}
