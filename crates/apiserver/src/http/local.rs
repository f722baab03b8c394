//! The transport for clients in the server's own process.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use evenkeel_store::Guard;
use futures::future::BoxFuture;

use super::{BoxError, Response, boxed};
use crate::access::{Caller, User};
use crate::route;
use crate::server::Server;

/// Takes requests down the same path as those from the network, without TLS or sockets.
#[derive(Clone)]
pub struct LocalService {
    server: Arc<Server>,
    caller: Arc<Caller>,
}

impl LocalService {
    pub(crate) fn new(server: Arc<Server>, user: User, term: Option<Guard>) -> Self {
        let mut caller = Caller::local(user);
        caller.term = term;
        Self { server, caller: Arc::new(caller) }
    }
}

impl<B> tower::Service<http::Request<B>> for LocalService
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        route::call(self.server.clone(), self.caller.clone(), request.map(boxed))
    }
}
