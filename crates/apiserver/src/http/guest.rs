//! Other servers that share this one's port, for clients that ask for them by name.

use std::sync::Arc;

use evenkeel_kinds::openshift::hosted::Site;
use futures::future::BoxFuture;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::{Request, Response};

pub trait Guest: Send + Sync + 'static {
    /// A client that gives this Service's name in its TLS greeting means the guest.
    fn site(&self) -> Site;

    fn certificate(&self) -> Option<Arc<CertifiedKey>>;

    fn answer(&self, request: Request) -> BoxFuture<'static, Response>;

    /// For the registry of another server, which asks below [`GUEST_PATH`](crate::servers::GUEST_PATH).
    fn answer_peer(&self, request: Request) -> BoxFuture<'static, Response>;
}

pub type Guests = Arc<[Arc<dyn Guest>]>;

pub(super) fn named<'g>(guests: &'g Guests, name: Option<&str>) -> Option<&'g Arc<dyn Guest>> {
    guests.iter().find(|guest| name.is_some_and(|name| guest.site().is_named(name)))
}

pub(super) struct Certificates {
    pub(super) own: Arc<dyn ResolvesServerCert>,
    pub(super) guests: Guests,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match named(&self.guests, hello.server_name()) {
            Some(guest) => guest.certificate(),
            None => self.own.resolve(hello),
        }
    }
}

impl std::fmt::Debug for Certificates {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Certificates").finish_non_exhaustive()
    }
}
