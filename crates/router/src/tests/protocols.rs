//! TLS in its three forms, WebSockets, HTTP/2 and gRPC.

use std::time::Duration;

use evenkeel_pki::{Authority, Clients, Credential, Usage, brought, client_config, server_config};
use http::HeaderMap;
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::client::conn::http2;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;

fn issue(authority: &Authority, host: &str) -> Credential {
    authority.issue(&Usage::Server(&[host.into()])).unwrap()
}

async fn secure_pod(name: &'static str, authority: &Authority, host: &str) -> SocketAddrV4 {
    let config = server_config(&issue(authority, host), &Clients::Any(authority.certificate())).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let serve = move |stream| {
        let accepting = acceptor.accept(stream);
        async move {
            if let Ok(stream) = accepting.await {
                echo(name, stream).await;
            }
        }
    };
    pod(serve).await
}

impl Rig {
    async fn secure(&self, host: &str, trusted: &Authority, protocol: &str) -> impl Duplex + use<> {
        let mut config = client_config(trusted.certificate(), None).unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let (name, stream) = (host.to_owned().try_into().unwrap(), TcpStream::connect(self.https).await.unwrap());
        TlsConnector::from(Arc::new(config)).connect(name, stream).await.unwrap()
    }

    /// Returns the default certificate's authority.
    fn with_default_certificate(&self) -> Authority {
        let authority = Authority::generate("default").unwrap();
        let Credential { certificate, key } = issue(&authority, "*.apps.test");
        *self.keeper.table.default_identity.write() = Some(brought::identity(&certificate, &key, "").unwrap().into());
        authority
    }
}

#[tokio::test]
async fn tls_ends_where_the_route_says() {
    let (mut rig, plain) = (Rig::start().await, echoing("plain").await);
    let [own, services] = ["own", "services"].map(|name| Authority::generate(name).unwrap());
    let usual = rig.with_default_certificate();
    rig.keeper.service_trust.set(services.certificate()).unwrap();
    let Credential { certificate, key } = issue(&own, "own.test");
    let again = |authority: &str| json!({"tls": {"termination": "reencrypt", "destinationCACertificate": authority}});
    let passed = json!({"tls": {"termination": "passthrough"}});
    let foreign = secure_pod("foreign", &own, "pass.test").await;
    for (host, spec, pod) in [
        ("edge.apps.test", json!({"tls": {}, "annotations": {"hsts_header": "max-age=9"}}), plain),
        ("plain.apps.test", json!({}), plain),
        ("own.test", json!({"tls": {"certificate": certificate, "key": key}}), plain),
        ("broken.apps.test", json!({"tls": {"certificate": certificate, "key": "nonsense"}}), plain),
        ("pass.test", passed, foreign),
        ("again.apps.test", again(""), secure_pod("served", &services, "web.shop.svc").await),
        ("misnamed.apps.test", again(""), secure_pod("", &services, "web.other.svc").await),
        ("untrusted.apps.test", again(""), secure_pod("", &own, "web.shop.svc").await),
        ("trusted.apps.test", again(own.certificate()), foreign),
    ] {
        rig.route(host, spec, &[pod]);
    }
    for (host, trusted, expected) in [
        (
            "edge.apps.test",
            &usual,
            &["proto: https", "strict-transport-security: max-age=9", "Secure; SameSite=None"][..],
        ),
        ("plain.apps.test", &usual, &["only-http"]),
        ("own.test", &own, &["plain got"]),
        ("broken.apps.test", &usual, &["no-route"]),
        ("pass.test", &own, &["foreign got", "!forwarded"]),
        ("again.apps.test", &usual, &["served got"]),
        ("misnamed.apps.test", &usual, &["endpoint-tls-failed"]),
        ("untrusted.apps.test", &usual, &["endpoint-tls-failed"]),
        ("trusted.apps.test", &usual, &["foreign got"]),
    ] {
        let client = rig.secure(host, trusted, "http/1.1").await;
        holds(&exchange(client, &request(&format!("GET {host} /"), "")).await, expected);
    }
    let shared = rig.secure("edge.apps.test", &usual, "http/1.1").await;
    holds(&exchange(shared, &request("GET pass.test /", "")).await, &["421 Misdirected"]);
}

#[tokio::test]
async fn a_websocket_carries_any_bytes_and_holds_no_pod_up() {
    const SWITCH: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut rig = Rig::start().await;
    let mirror = pod(async |mut stream| {
        holds(&read_head(&mut stream).await, &["upgrade: websocket", "connection: upgrade"]);
        stream.write_all(format!("HTTP/1.1 101 Switching Protocols\r\n{SWITCH}!").as_bytes()).await.unwrap();
        let (mut from, mut to) = stream.split();
        tokio::io::copy(&mut from, &mut to).await.unwrap();
    });
    rig.route("a.test", json!({}), &[mirror.await]);
    let (mut client, mut rest) = (rig.connect().await, Vec::new());
    client.write_all(format!("GET / HTTP/1.1\r\nHost: a.test\r\n{SWITCH}").as_bytes()).await.unwrap();
    holds(&read_head(&mut client).await, &["101 Switching", "upgrade: websocket"]);
    assert_eq!(client.read_u8().await.unwrap(), b'!');
    rig.route("a.test", json!({}), &[]);
    assert!(rig.keeper.busy().is_empty());
    client.write_all(b"\0\xff\r\n\r\n").await.unwrap();
    client.shutdown().await.unwrap();
    client.read_to_end(&mut rest).await.unwrap();
    assert_eq!(rest, b"\0\xff\r\n\r\n");
}

#[tokio::test]
async fn http2_reaches_any_pod_and_grpc_streams_both_ways_with_its_trailers() {
    let mut rig = Rig::start().await;
    let usual = rig.with_default_certificate();
    let mirror = pod(async |stream| {
        let service =
            service_fn(async |request: Request<Incoming>| Ok::<_, Infallible>(Response::new(request.into_body())));
        let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        let _ = builder.serve_connection(TokioIo::new(stream), service).await;
    });
    let spec = json!({"tls": {"insecureEdgeTerminationPolicy": "Allow"}});
    rig.route("a.apps.test/rpc", spec.clone(), &[mirror.await]);
    rig.route("a.apps.test", spec, &[echoing("old").await]);
    let clients: [crate::Stream; 2] =
        [Box::new(rig.secure("a.apps.test", &usual, "h2").await), Box::new(rig.connect().await)];
    for stream in clients {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        let mut call = |request: http::request::Builder| {
            let (frames, mut queue) = tokio::sync::mpsc::channel::<Frame<Bytes>>(1);
            let body = futures::stream::poll_fn(move |it| queue.poll_recv(it).map(|it| it.map(Ok::<_, Infallible>)));
            (frames, sender.send_request(request.body(StreamBody::new(body).boxed_unsync()).unwrap()))
        };
        let (frames, answer) =
            call(Request::post("https://a.apps.test/").header("cookie", "a=1").header("cookie", "b=2"));
        frames.send(Frame::data("text".into())).await.unwrap();
        drop(frames);
        let text = answer.await.unwrap().collect().await.unwrap().to_bytes();
        let expected = ["POST / HTTP/1.1", "<cookie: a=1; b=2>", "<host: a.apps.test>", "version: h2", "[text]"];
        holds(str::from_utf8(&text).unwrap(), &expected);

        let (frames, answer) =
            call(Request::post("https://a.apps.test/rpc").header("content-type", "application/grpc"));
        let mut body = answer.await.unwrap().into_body();
        frames.send(Frame::data("ping".into())).await.unwrap();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "ping");
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        frames.send(Frame::trailers(trailers.clone())).await.unwrap();
        assert_eq!(body.collect().await.unwrap().trailers(), Some(&trailers));
    }
}

#[tokio::test]
async fn a_refused_body_is_taken_for_a_while_and_not_for_ever() {
    let rig = Rig::start().await;
    let stream = TokioIo::new(rig.connect().await);
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let (frames, mut queue) = tokio::sync::mpsc::channel::<Frame<Bytes>>(1);
    let body = futures::stream::poll_fn(move |it| queue.poll_recv(it).map(|it| it.map(Ok::<_, Infallible>)));
    let answer = sender.send_request(Request::post("http://nobody.test/").body(StreamBody::new(body)).unwrap());
    assert_eq!(answer.await.unwrap().status(), 503);
    // More than the stream's window, so it goes only if it is read.
    for _ in 0..32 {
        frames.send(Frame::data(vec![0; 64 << 10].into())).await.unwrap();
    }
    tokio::time::timeout(Duration::from_secs(20), frames.closed()).await.unwrap();
    assert!(!sender.is_closed());
}
