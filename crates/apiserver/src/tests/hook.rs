//! A webhook for tests: a real TLS server on loopback.

use std::convert::Infallible;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use evenkeel_pki::{Authority, Clients, Usage};
use futures::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// It serves until the test's runtime ends.
pub(super) struct Hook {
    pub(super) client_config: Value,
    reviews: Arc<Mutex<Vec<Value>>>,
}

impl Hook {
    /// `answer` turns the body of each request into that of its answer.
    pub(super) async fn start(answer: impl Fn(Value) -> Value + Send + Sync + 'static) -> Self {
        Self::start_async(move |review| std::future::ready(answer(review))).await
    }

    pub(super) async fn start_async<F>(answer: impl Fn(Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Value> + Send,
    {
        let (answer, reviews) = (Arc::new(answer), Arc::<Mutex<Vec<Value>>>::default());
        let seen = reviews.clone();
        let client_config = serve(move |request| {
            let (answer, seen) = (answer.clone(), seen.clone());
            async move {
                let review: Value = serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
                seen.lock().push(review.clone());
                http::Response::new(answer(review).await.to_string().into())
            }
        });
        Self { client_config: client_config.await, reviews }
    }

    /// The bodies that have come since the last call.
    pub(super) fn take(&self) -> Vec<Value> {
        std::mem::take(&mut self.reviews.lock())
    }
}

/// Starts a server that may answer anything, and returns its `WebhookClientConfig`.
pub(super) async fn serve<F>(answer: impl Fn(http::Request<Incoming>) -> F + Clone + Send + 'static) -> Value
where
    F: Future<Output = http::Response<Full<Bytes>>> + Send,
{
    let authority = Authority::generate("hook").unwrap();
    let credential = authority.issue(&Usage::Server(&["127.0.0.1".to_owned()])).unwrap();
    let tls = evenkeel_pki::server_config(&credential, &Clients::Any(authority.certificate())).unwrap();
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("https://{}/hook", listener.local_addr().unwrap());
    let service = hyper::service::service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (handshake, service) = (acceptor.accept(stream), service.clone());
            tokio::spawn(async move {
                http1::Builder::new().serve_connection(TokioIo::new(handshake.await.ok()?), service).await.ok()
            });
        }
    });
    json!({"url": url, "caBundle": BASE64_STANDARD.encode(authority.certificate())})
}
