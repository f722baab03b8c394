//! Requests that another part of this process makes by the server's paths and pool.

use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::Full;

use super::{Destination, Error, read_body, send};
use crate::ApiServer;

pub struct Errand {
    /// With a whole URL. A host such as `NAME.NAMESPACE.svc` is that Service.
    pub request: Request<Bytes>,
    /// The PEM of the authorities to trust; empty for the system's. `None` trusts anybody.
    pub authorities: Option<Vec<u8>>,
    /// Somebody who doesn't administer the cluster chose the URL.
    pub is_tenants: bool,
    pub time_limit: Duration,
    pub most_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ErrandError(Error);

impl ErrandError {
    /// Whether the other side may have acted on the request.
    pub fn may_have_arrived(&self) -> bool {
        matches!(self.0, Error::Exchange(_) | Error::Timeout(_) | Error::TooLarge(_))
    }
}

impl ApiServer {
    /// Follows no redirect, and repeats nothing that was sent.
    pub fn run_errand(&self, errand: Errand) -> BoxFuture<'_, Result<Response<Bytes>, ErrandError>> {
        let Errand { mut request, authorities, is_tenants, time_limit, most_bytes } = errand;
        let exchange = async move {
            let destination = Destination::of_errand(request.uri(), authorities, is_tenants);
            *request.uri_mut() = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
            let (head, body) = send(&self.0, &destination, request.map(Full::new)).await?.into_parts();
            Ok(Response::from_parts(head, read_body(body, most_bytes).await?.into()))
        };
        Box::pin(async move {
            let outcome = tokio::time::timeout(time_limit, exchange).await;
            outcome.unwrap_or(Err(Error::Timeout(time_limit))).map_err(ErrandError)
        })
    }
}
