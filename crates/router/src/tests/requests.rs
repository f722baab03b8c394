//! Where a request goes, what the pod sees of it, and what is refused.

use std::time::Duration;

use super::*;

#[tokio::test]
async fn the_longest_path_of_the_closest_host_wins() {
    let mut rig = Rig::start().await;
    for (place, name, spec) in [
        ("a.test", "root", json!({})),
        ("a.test/api", "api", json!({})),
        ("a.test/api/v2/", "v2", json!({"annotations": {"rewrite-target": "/"}})),
        ("a.test/one", "one", json!({"annotations": {"evenkeel.io/exact-path": "true", "rewrite-target": "/1"}})),
        ("any.test/w", "wild", json!({"wildcardPolicy": "Subdomain"})),
        ("secure.example", "", json!({"tls": {}})),
        ("moved.example", "", json!({"tls": {"insecureEdgeTerminationPolicy": "Redirect"}})),
        ("closed.example", "", json!({"annotations": {"ip_allowlist": "192.0.2.0/24 ::1"}})),
        ("open.example", "open", json!({"annotations": {"ip_whitelist": "192.0.2.1 127.0.0.0/8"}})),
    ] {
        rig.route(place, spec, &[echoing(name).await]);
    }
    rig.route("empty.example", json!({}), &[]);
    rig.route("loop.example", json!({}), &[rig.http]);
    let moved = format!("location: https://moved.example:{}/a?b\r\n", rig.https.port());
    for (line, expected) in [
        ("GET A.Test.:80 /", "root got GET / "),
        ("GET a.test /api?x", "api got GET /api?x "),
        ("GET a.test /apiary", "root got"),
        ("GET a.test /api/v2/x/y?z", "v2 got GET /x/y?z "),
        ("GET a.test /one", "one got GET /1 "),
        ("GET a.test /one/", "root got"),
        ("GET b.test http://a.test/api", "api got GET /api HTTP/1.1 <host: a.test>"),
        ("GET b.test /w/x", "wild got"),
        ("GET c.b.test /w", "evenkeel-error: no-route"),
        ("GET secure.example /", "evenkeel-error: only-https"),
        ("GET moved.example /a?b", "location: https://moved.example/a?b\r\n"),
        ("GET moved.example:1 /a?b", &moved),
        ("GET closed.example /", "403 Forbidden\r\nevenkeel-error: address-not-allowed"),
        ("GET open.example /", "open got"),
        ("GET empty.example /", "503 Service Unavailable\r\nevenkeel-error: no-endpoints"),
        ("GET loop.example /", "evenkeel-error: endpoints-unreachable"),
        ("GET a.test;for=x /", "evenkeel-error: bad-host"),
        ("CONNECT a.test a.test:1", "evenkeel-error: connect-not-allowed"),
    ] {
        holds(&rig.ask(line, "").await, &[expected]);
    }
    rig.keeper.update(&Key::new("shop", "a.test/api"), None, &|_, _| Vec::new());
    holds(&rig.ask("GET a.test /api", "").await, &["root got"]);
}

#[tokio::test]
async fn a_pod_is_told_who_asks_and_nothing_of_the_hop() {
    let (mut rig, pod) = (Rig::start().await, echoing("pod").await);
    let sent =
        "X-Forwarded-For: far\r\nConnection: x-hop, x-forwarded-proto\r\nX-Hop: 1\r\nProxy: p\r\nUpgrade: h2c\r\n";
    for (policy, expected) in [
        ("", &["for: far><x-forwarded-for: 127.0.0.1>", "<forwarded: for=127.0.0.1;host=a.test;proto=http>"][..]),
        ("replace", &["!far", "for: 127.0.0.1", "<x-forwarded-host: a.test>"]),
        ("if-none", &["far", "!for: 127.0.0.1", "<x-forwarded-proto: http>"]),
        ("never", &["far", "!127.0.0.1"]),
    ] {
        rig.route("a.test", json!({"annotations": {"set-forwarded-headers": policy}}), &[pod]);
        holds(&rig.ask("GET a.test /", sent).await, &[expected, &["!x-hop", "!<proxy", "!upgrade"]].concat());
    }
    let set = |name: &str, value: &str| json!({"name": name, "action": {"set": {"value": value}}});
    let request = [set("Host", "inner"), json!({"name": "X-Secret", "action": {}})];
    let actions = json!({"request": request, "response": [set("X-Share", "5%%")]});
    rig.route("a.test", json!({"httpHeaders": {"actions": actions}}), &[pod]);
    holds(&rig.ask("GET a.test /", "X-Secret: 1\r\n").await, &["<host: inner>", "!secret", "x-share: 5%\r\n"]);
}

#[tokio::test]
async fn a_cookie_keeps_a_client_with_its_pod_while_that_lasts() {
    let (mut rig, pods) = (Rig::start().await, [echoing("first").await, echoing("second").await]);
    let spec = json!({"annotations": {"balance": "roundrobin", "router.openshift.io/cookie_name": "own"}});
    rig.route("a.test", spec.clone(), &pods);
    let answer = rig.ask("GET a.test /", "").await;
    let token = answer.split_once("set-cookie: own=").unwrap().1.split_once("; path=/; HttpOnly\r\n").unwrap().0;
    let cookie = format!("Cookie: owner=x; own={token}\r\n");
    for _ in 0..3 {
        holds(&rig.ask("GET a.test /", &cookie).await, &["first got", "!set-cookie"]);
    }
    rig.route("a.test", spec, &pods[1..]);
    holds(&rig.ask("GET a.test /", &cookie).await, &["second got", "set-cookie: own="]);
    rig.route("a.test", json!({"annotations": {"disable_cookies": "true"}}), &pods);
    holds(&rig.ask("GET a.test /", "").await, &["200 OK", "!set-cookie"]);
}

#[tokio::test]
async fn bad_requests_are_refused_with_a_reason_and_reach_no_pod() {
    let mut rig = Rig::start().await;
    rig.route("a.test", json!({}), &[echoing("pod").await]);
    let large = format!("A: {}\r\n", "a".repeat(40_000));
    for (more, expected) in [
        ("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n", "400 Bad Request\r\nevenkeel-error: ambiguous-framing"),
        (&large, "431 Request Header Fields Too Large\r\nevenkeel-error: headers-too-large"),
        ("No colon\r\n", "evenkeel-error: malformed-request"),
        ("Host: b.test\r\n", "evenkeel-error: bad-host"),
    ] {
        holds(&rig.ask("POST a.test /", more).await, &[expected, "!pod got"]);
    }
    let chunked = "POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n";
    let answers = rig.send(&(chunked.to_owned() + &request("PUT a.test /", "Content-Length: 2\r\n") + "de")).await;
    holds(&answers, &["[abc]", "[de]"]);
}

#[tokio::test]
async fn a_head_that_trickles_in_is_refused() {
    let (mut rig, started) = (Rig::start().await, tokio::time::Instant::now());
    rig.route("a.test", json!({}), &[echoing("pod").await]);
    let mut client = rig.connect().await;
    // One write, so that the first answer shows that the second head has been seen to begin.
    client.write_all(b"HEAD / HTTP/1.1\r\nHost: a.test\r\n\r\nGET / HTTP/1.1\r\n").await.unwrap();
    holds(&read_head(&mut client).await, &["200 OK"]);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(9)).await;
    tokio::time::resume();
    holds(&exchange(client, "Host: a.test\r\n").await, &["408 Request Timeout\r\nevenkeel-error: slow-client"]);
    assert!(started.elapsed() >= Duration::from_secs(10));
}

#[tokio::test]
async fn whoever_stands_still_for_the_timeout_is_blamed() {
    let mut rig = Rig::start().await;
    let halting = pod(async |mut stream| {
        if read_head(&mut stream).await.contains("/half") {
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf").await.unwrap();
        }
        let _ = stream.read_to_end(&mut Vec::new()).await;
    });
    rig.route("a.test", json!({"annotations": {"timeout": "500ms"}}), &[halting.await]);
    let (silent, slow, half) = tokio::join!(
        rig.ask("GET a.test /", ""),
        rig.ask("POST a.test /", "Content-Length: 1\r\n"),
        rig.ask("GET a.test /half", ""),
    );
    holds(&silent, &["504 Gateway Timeout\r\nevenkeel-error: timeout"]);
    holds(&slow, &["408 Request Timeout\r\nevenkeel-error: slow-client"]);
    assert!(half.ends_with("\r\n\r\nhalf"), "{half}");
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_sends_its_whole_body_first_and_asks_no_other_for_one() {
    const BYTES: usize = 16 << 20;
    let (rig, head) = (Rig::start().await, format!("POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: {BYTES}\r\n"));
    let mut client = rig.connect().await;
    for _ in 0..2 {
        client.write_all(format!("{head}\r\n").as_bytes()).await.unwrap();
        client.write_all(&vec![b'x'; BYTES]).await.unwrap();
        holds(&read_head(&mut client).await, &["HTTP/1.1 503", "no-route"]);
    }
    let answer = rig.send(&format!("{head}Expect: 100-continue\r\n\r\n")).await;
    assert!(answer.starts_with("HTTP/1.1 503"), "{answer}");
}
