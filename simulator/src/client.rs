//! HTTP/1.1 over TLS with a connection for each request under way, as a real node speaks it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use evenkeel_pki::Credential;
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

type Sender = SendRequest<Full<Bytes>>;

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Client {
    authority: Arc<str>,
    tls: TlsConnector,
    idle: Arc<Mutex<Vec<Sender>>>,
}

impl Client {
    pub(crate) fn of_kubeconfig(text: &str) -> Result<Self> {
        let pem = |key: &str| {
            let encoded = text.lines().find_map(|line| line.trim().strip_prefix(key)).context("no such key")?;
            Ok::<_, anyhow::Error>(String::from_utf8(STANDARD.decode(encoded.trim())?)?)
        };
        let own = Credential { certificate: pem("client-certificate-data:")?, key: pem("client-key-data:")? };
        Self::new(pem("certificate-authority-data:")?.into(), Some(&own))
    }

    fn new(authority: Arc<str>, own: Option<&Credential>) -> Result<Self> {
        let tls = Arc::new(evenkeel_pki::client_config(&authority, own)?).into();
        Ok(Self { authority, tls, idle: Arc::default() })
    }

    /// To the same server, as somebody else.
    pub(crate) fn with(&self, own: Option<&Credential>) -> Result<Self> {
        Self::new(self.authority.clone(), own)
    }

    /// The answer's bytes, if it is a success. A PATCH is a strategic merge.
    pub(crate) async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Bytes> {
        let (sender, answer) = self.send(method, path, body).await?;
        let bytes = answer.collect().await?.to_bytes();
        self.idle.lock().push(sender);
        Ok(bytes)
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Bytes> {
        self.call(Method::POST, path, body).await
    }

    pub(crate) async fn watch(&self, path: &str, query: &str) -> Result<Events> {
        let (_sender, body) = self.send(Method::GET, &format!("{path}?watch=1&{query}"), &Value::Null).await?;
        Ok(Events { _sender, body, unread: Vec::new() })
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<(Sender, Incoming)> {
        let format =
            if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
        let request =
            Request::builder().method(method).uri(path).header("host", "localhost").header("content-type", format);
        let request = request.body(Full::from(if body.is_null() { String::new() } else { body.to_string() }))?;
        let mut sender = self.sender().await?;
        let (head, answer) = sender.send_request(request).await.with_context(|| path.to_owned())?.into_parts();
        ensure!(head.status.is_success(), "{path}: {:?}", answer.collect().await?.to_bytes());
        Ok((sender, answer))
    }

    async fn sender(&self) -> Result<Sender> {
        while let Some(mut sender) = { self.idle.lock().pop() } {
            if sender.ready().await.is_ok() {
                return Ok(sender);
            }
        }
        let socket = TcpStream::connect("127.0.0.1:6443").await?;
        socket.set_nodelay(true)?;
        let stream = self.tls.connect("localhost".try_into()?, socket).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

pub(crate) struct Events {
    _sender: Sender,
    body: Incoming,
    unread: Vec<u8>,
}

impl Events {
    /// Waits for at least one event, and returns all that have come, a line each.
    pub(crate) async fn next(&mut self) -> Result<String> {
        loop {
            let frame = self.body.frame().await.context("a watch has ended")??;
            self.unread.extend_from_slice(&frame.into_data().unwrap_or_default());
            if let Some(end) = self.unread.iter().rposition(|byte| *byte == b'\n') {
                let rest = self.unread.split_off(end + 1);
                let lines = String::from_utf8(std::mem::replace(&mut self.unread, rest))?;
                ensure!(!lines.contains(r#"{"type":"ERROR""#), "a watch has failed: {:?}", lines.lines().last());
                return Ok(lines);
            }
        }
    }
}
