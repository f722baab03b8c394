//! The web console: pages that are rendered here, from calls that carry the visitor's own token.
//!
//! It has no rights of its own and keeps no sessions. A page is a function from a `Visit` to markup, and a live page is the
//! same function, run again whenever what it shows has changed.

mod address;
mod api;
mod assets;
mod fault;
mod live;
mod login;
mod pages;
mod resource;
mod respond;
mod route;
mod view;
mod visit;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::sync::Semaphore;

pub use crate::address::publish;
pub use crate::login::{LinkError, address, administrator_link};

pub type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;
type Request = http::Request<Body>;
type Response = http::Response<Body>;

/// The API server, which knows a request only by its own credentials.
pub type Backend = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

const DIAGNOSES_AT_ONCE: usize = 4;

/// Cheap to clone.
#[derive(Clone)]
pub struct Console(Arc<Shared>);

struct Shared {
    backend: Backend,
    /// For HTTP and HTTPS.
    router_ports: [u16; 2],
    streams: live::Streams,
    diagnoses: Semaphore,
    history: view::chart::History,
    drains: pages::drain::Drains,
}

impl Console {
    pub fn new(backend: Backend, router_ports: [u16; 2]) -> Self {
        let (diagnoses, (streams, history, drains)) = (Semaphore::new(DIAGNOSES_AT_ONCE), Default::default());
        Self(Arc::new(Shared { backend, router_ports, streams, diagnoses, history, drains }))
    }

    /// Boxed, so that it is compiled here and not in the caller's crate.
    pub fn answer(&self, request: Request) -> BoxFuture<'static, Response> {
        Box::pin(route::answer(self.0.clone(), request))
    }
}
