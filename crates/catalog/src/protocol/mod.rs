//! The Open Service Broker API, as a platform speaks it.

mod outcome;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method};
use serde_json::Value;

pub(crate) use self::outcome::{Effect, Outcome, Purpose};

pub(crate) const VERSION_HEADER: &str = "x-broker-api-version";
pub(crate) const IDENTITY_HEADER: &str = "x-broker-api-originating-identity";
pub(crate) const REQUEST_HEADER: &str = "x-broker-api-request-identity";
/// What fits in a Secret.
pub(crate) const MOST_CREDENTIAL_BYTES: usize = 1 << 20;
pub(crate) const PLATFORM: &str = "kubernetes";
const VERSION: &str = "2.17";

/// Reaches brokers, over connections that it pools.
pub trait Transport: Send + Sync + 'static {
    /// Follows no redirect, and repeats nothing.
    fn send(&self, call: Call) -> BoxFuture<'_, Result<http::Response<Bytes>, Undelivered>>;
}

pub struct Call {
    pub request: http::Request<Bytes>,
    /// The PEM of the authorities to trust; empty for the system's. `None` trusts anybody.
    pub authorities: Option<Vec<u8>>,
    /// Somebody who doesn't administer the cluster chose the URL.
    pub is_tenants: bool,
    pub time_limit: Duration,
    pub most_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Undelivered {
    pub may_have_arrived: bool,
    #[source]
    pub cause: Box<dyn std::error::Error + Send + Sync>,
}

/// One call, before it is addressed to a broker.
#[derive(Debug, Default)]
pub(crate) struct Question {
    pub(crate) purpose: Purpose,
    /// Below `/v2`.
    pub(crate) path: String,
    /// Those with empty values are left out.
    pub(crate) query: Vec<(&'static str, String)>,
    /// Whom it is made for, or null.
    pub(crate) user: Value,
    pub(crate) body: Value,
}

impl Question {
    pub(crate) fn to_request(
        &self,
        url: &str,
        authorization: Option<&HeaderValue>,
    ) -> http::Result<http::Request<Bytes>> {
        let method = match self.purpose {
            Purpose::Read | Purpose::Poll | Purpose::PollDeletion => Method::GET,
            Purpose::Create => Method::PUT,
            Purpose::Update => Method::PATCH,
            Purpose::Delete => Method::DELETE,
        };
        let pairs = self.query.iter().filter(|(_, value)| !value.is_empty());
        // Not every broker reads a `+` as a space.
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().replace('+', "%20");
        let mark = if query.is_empty() { "" } else { "?" };
        let mut request = http::Request::builder()
            .method(method)
            .uri(format!("{}/v2{}{mark}{query}", url.trim_end_matches('/'), self.path))
            .header(ACCEPT, "application/json")
            .header(VERSION_HEADER, VERSION)
            .header(REQUEST_HEADER, uuid::Uuid::new_v4().to_string());
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        if !self.user.is_null() {
            request = request.header(IDENTITY_HEADER, format!("{PLATFORM} {}", STANDARD.encode(self.user.to_string())));
        }
        match &self.body {
            Value::Null => request.body(Bytes::new()),
            body => request.header(CONTENT_TYPE, "application/json").body(body.to_string().into()),
        }
    }
}
