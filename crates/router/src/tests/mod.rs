//! Whole requests through a router on loopback, whose table is filled by hand.

mod protocols;
mod requests;
mod steadiness;

use std::convert::Infallible;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;

use bytes::Bytes;
use evenkeel_cluster::Key;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::routing::{Keeper, Listed};
use crate::{Duplex, serving};

struct Rig {
    keeper: Keeper,
    http: SocketAddrV4,
    https: SocketAddrV4,
}

async fn listener() -> (TcpListener, SocketAddrV4) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let Ok(SocketAddr::V4(address)) = listener.local_addr() else { panic!() };
    (listener, address)
}

/// A pod that does `serve` with each connection.
async fn pod<F: Future<Output = ()> + Send + 'static>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddrV4 {
    let (listener, address) = listener().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    address
}

/// Answers with its name, and the request as it came.
async fn echo(name: &'static str, stream: impl Duplex + 'static) {
    let service = service_fn(move |request: Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        let headers =
            String::from_iter(head.headers.iter().map(|(name, it)| format!("<{name}: {}>", it.to_str().unwrap())));
        let body = String::from_utf8(body.collect().await?.to_bytes().into()).unwrap();
        let text = format!("{name} got {} {} {:?} {headers} [{body}]", head.method, head.uri, head.version);
        Ok::<_, hyper::Error>(Response::new(Full::<Bytes>::from(text)))
    });
    let _ = auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
}

async fn echoing(name: &'static str) -> SocketAddrV4 {
    pod(move |stream| echo(name, stream)).await
}

async fn read_head(stream: &mut impl Duplex) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let Ok(byte) = stream.read_u8().await else { break };
        head.push(byte.into());
    }
    head
}

async fn exchange(mut stream: impl Duplex, request: &str) -> String {
    let mut answer = String::new();
    stream.write_all(request.as_bytes()).await.unwrap();
    let _ = stream.read_to_string(&mut answer).await;
    answer
}

/// `line` is a method, a host and a path. Each of `more` ends with its line's end.
fn request(line: &str, more: &str) -> String {
    let [method, host, path] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
    format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{more}\r\n")
}

#[track_caller]
fn holds(text: &str, parts: &[&str]) {
    for part in parts {
        let (wanted, part) = part.strip_prefix('!').map_or((true, *part), |part| (false, part));
        assert_eq!(text.contains(part), wanted, "{part:?} in:\n{text}");
    }
}

impl Rig {
    async fn start() -> Self {
        let ((plain, http), (secure, https)) = (listener().await, listener().await);
        let keeper = Keeper::new(Arc::default(), [http.port(), https.port()]).unwrap();
        let table = keeper.table.clone();
        tokio::spawn(async move {
            serving::run(
                [plain, secure],
                table,
                &evenkeel_door::Room::new(1000, evenkeel_door::Goes::Newest),
                Default::default(),
            )
            .await
        });
        Self { keeper, http, https }
    }

    /// An admitted Route of the namespace `shop`, named after its host and path. `spec` may hold its `annotations`,
    /// without their prefix.
    fn route(&mut self, place: &str, mut spec: Value, pods: &[SocketAddrV4]) {
        let (host, path) = place.split_at(place.find('/').unwrap_or(place.len()));
        let annotations = spec["annotations"].as_object().into_iter().flatten();
        let annotations = annotations.map(|(key, value)| match key.contains('/') {
            true => (key.clone(), value.clone()),
            false => (format!("haproxy.router.openshift.io/{key}"), value.clone()),
        });
        let annotations = Value::from_iter(annotations);
        (spec["host"], spec["path"], spec["to"]) = (host.into(), path.into(), json!({"name": "web", "weight": 100}));
        let status = json!({"ingress": [{"host": host, "conditions": [{"type": "Admitted", "status": "True"}]}]});
        let metadata = json!({"namespace": "shop", "name": place, "annotations": annotations});
        let route = serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
        let listed = Vec::from_iter(pods.iter().map(|it| Listed { address: *it, is_http2: false, is_ready: true }));
        self.keeper.update(&Key::new("shop", place), Some(route), &|_, _| listed.clone());
    }

    async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.http).await.unwrap()
    }

    async fn send(&self, request: &str) -> String {
        exchange(self.connect().await, request).await
    }

    async fn ask(&self, line: &str, more: &str) -> String {
        self.send(&request(line, more)).await
    }
}
