//! Other servers that share this one's port, for clients that ask for them by name.

use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_kinds::openshift::hosted::Site;
use futures::future::BoxFuture;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::{Request, Response};
use crate::access::Caller;
use crate::nodes::Nodes;
use crate::server::Server;
use crate::{ApiServer, login, route};

pub trait Guest: Send + Sync + 'static {
    /// A client that gives this Service's name in its TLS greeting means the guest.
    fn site(&self) -> Site;

    fn certificate(&self) -> Option<Arc<CertifiedKey>>;

    /// The request's extensions have the client's [`IpAddr`], and its connection's [`Place`](evenkeel_door::Place), which is
    /// to be charged for a body that is held whole.
    fn answer(&self, request: Request) -> BoxFuture<'static, Response>;

    /// For the registry of another server, which asks below [`GUEST_PATH`](crate::servers::GUEST_PATH).
    fn answer_peer(&self, request: Request) -> BoxFuture<'static, Response>;
}

pub type Guests = Arc<[Arc<dyn Guest>]>;

pub(super) fn named<'g>(guests: &'g Guests, name: Option<&str>) -> Option<&'g Arc<dyn Guest>> {
    guests.iter().find(|guest| name.is_some_and(|name| guest.site().is_named(name)))
}

impl ApiServer {
    /// For a request that a guest makes for its client. It has only the rights of its own credentials.
    pub fn answer_passed_on(&self, request: Request) -> BoxFuture<'static, Response> {
        let mut caller = Caller::remote(None);
        caller.address = request.extensions().get().copied();
        // Failed logins are counted by address, and all that come by a Route would otherwise share a router's.
        if login::serves(request.uri().path()) && caller.address.is_some_and(|peer| is_a_nodes(&self.0, peer)) {
            let mut named = request.headers().get_all("x-forwarded-for").iter().filter_map(|it| it.to_str().ok());
            caller.address =
                named.next_back().and_then(|it| it.rsplit(',').next()?.trim().parse().ok()).or(caller.address);
        }
        Box::pin(route::handle(self.0.clone(), Arc::new(caller), request))
    }
}

fn is_a_nodes(server: &Server, peer: IpAddr) -> bool {
    Nodes::of(server).at(peer).next().is_some()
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
