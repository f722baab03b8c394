//! Another server that shares this one's port, for clients that ask for it by name.

use std::sync::Arc;

use futures::future::BoxFuture;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::{Request, Response};

pub trait Guest: Send + Sync + 'static {
    /// Whether a client that gives this name in its TLS greeting means the guest.
    fn is_named(&self, name: &str) -> bool;

    fn certificate(&self) -> Option<Arc<CertifiedKey>>;

    fn answer(&self, request: Request) -> BoxFuture<'static, Response>;

    /// For the same guest of another server, which asks below [`GUEST_PATH`](crate::servers::GUEST_PATH).
    fn answer_peer(&self, request: Request) -> BoxFuture<'static, Response>;
}

pub(super) struct Certificates {
    pub(super) own: Arc<dyn ResolvesServerCert>,
    pub(super) guest: Arc<dyn Guest>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match hello.server_name().is_some_and(|name| self.guest.is_named(name)) {
            true => self.guest.certificate(),
            false => self.own.resolve(hello),
        }
    }
}

impl std::fmt::Debug for Certificates {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Certificates").finish_non_exhaustive()
    }
}
