//! Requests that the server itself makes, to webhooks, aggregated API servers, identity providers, brokers, nodes and pods.
//!
//! A Service is reached at its ready endpoints, not through its cluster IP, so this works on a machine without a proxy.
//! A request that could not be sent to one endpoint is tried on the next; one that was sent is never repeated.

mod destination;
mod direct;
mod errand;
mod pool;
mod tls;

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use serde_json::Value;

pub(crate) use destination::Destination;
pub(crate) use direct::send_to;
pub use errand::{Errand, ErrandError};
pub(crate) use pool::Pool;
pub(crate) use tls::trusting_anybody;

use crate::acknowledgements::SLICES;
use crate::http::respond::JSON;
use crate::server::Server;

/// Room for an answer that holds several objects of the largest size.
const MAX_ANSWER_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("its address is unusable: {0}")]
    Address(#[from] http::Error),
    #[error("its host name is unusable: {0}")]
    Name(#[from] rustls::pki_types::InvalidDnsNameError),
    #[error("its caBundle holds no certificate")]
    Bundle,
    #[error("service {0} not found")]
    NoService(String),
    #[error("service {0} has no port {1}")]
    NoPort(String, u16),
    #[error("no endpoints available for service {0}")]
    NoEndpoints(String),
    #[error("connecting to {address}: {cause}")]
    Connect { address: String, cause: std::io::Error },
    #[error("setting up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("the connection broke: {0}")]
    Exchange(#[from] hyper::Error),
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("its answer is more than {0} bytes")]
    TooLarge(usize),
    #[error("{0} is on the server's own machine or link, which only an administrator may have it call")]
    Confined(std::net::IpAddr),
    #[error("its answer is {0}")]
    Malformed(#[from] evenkeel_schema::codec::TextError),
}

/// Posts `body` to what a `WebhookClientConfig` names, and returns the answer's JSON.
pub(crate) async fn post_json(
    server: &Server,
    client_config: &Value,
    body: &Value,
    timeout: Duration,
) -> Result<Value, Error> {
    let (destination, path) = Destination::of_webhook(client_config)?;
    let request =
        Request::post(format!("{path}?timeout={}s", timeout.as_secs())).header(CONTENT_TYPE, JSON).header(ACCEPT, JSON);
    fetch_json(server, &destination, request.body(body.to_string().into())?, timeout).await
}

/// Sends `request` to `url`. `authorities` is the PEM of those to trust, or is empty for the system's.
pub(crate) async fn fetch_url(
    server: &Server,
    url: &str,
    authorities: &str,
    request: http::request::Builder,
    body: String,
    timeout: Duration,
) -> Result<Value, Error> {
    let url: http::Uri = url.parse().map_err(http::Error::from)?;
    let request = request.uri(url.path_and_query().map_or("/", |it| it.as_str())).header(ACCEPT, JSON);
    fetch_json(server, &Destination::of_url(&url, authorities.into()), request.body(body.into())?, timeout).await
}

pub(crate) async fn fetch_json(
    server: &Server,
    destination: &Destination,
    request: Request<Full<Bytes>>,
    timeout: Duration,
) -> Result<Value, Error> {
    let exchange = async {
        let answer = send(server, destination, request).await?;
        if !answer.status().is_success() {
            return Err(Error::Status(answer.status()));
        }
        let bytes = read_body(answer.into_body(), MAX_ANSWER_BYTES).await?;
        Ok(evenkeel_schema::codec::read_json(&bytes)?.value)
    };
    tokio::time::timeout(timeout, exchange).await.map_err(|_| Error::Timeout(timeout))?
}

async fn read_body(mut body: Incoming, most: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if bytes.len() > most {
            return Err(Error::TooLarge(most));
        }
    }
    Ok(bytes)
}

/// Returns once the answer's head has come. The caller bounds the wait.
pub(crate) async fn send(
    server: &Server,
    destination: &Destination,
    mut request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, Error> {
    let host = HeaderValue::try_from(destination.authority()).map_err(http::Error::from)?;
    request.headers_mut().insert(HOST, host);
    let (mut failure, mut listed_at) = (Error::NoEndpoints(destination.to_string()), server.store.changed_at(SLICES));
    let mut untried = destination.addresses(server).await?;
    while let Some(address) = untried.first().copied() {
        // From here on the pod isn't stopped, but it may have been withdrawn since the list was made.
        let _calling = server.acknowledgements.calling(address.ip());
        let now = server.store.changed_at(SLICES);
        if destination.is_service() && std::mem::replace(&mut listed_at, now) != now {
            let current = destination.addresses(server).await?;
            if !current.contains(&address) {
                untried = current;
                continue;
            }
            untried.retain(|address| current.contains(address));
        }
        untried.remove(0);
        match server.outbound.send(server, destination, address, request).await {
            Ok(answer) => return Ok(answer),
            Err((cause, None)) => return Err(cause),
            Err((cause, Some(unsent))) => (failure, request) = (cause, unsent),
        }
    }
    Err(failure)
}
