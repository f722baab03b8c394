//! One request, from its arrival to the end of its answer.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use evenkeel_door::Charge;
use futures::future::BoxFuture;
use http::header::{CONTENT_ENCODING, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Uri};
use hyper::body::{Body as _, Frame, SizeHint};

use super::audit;
use super::fairness::{Lane, Seat};
use super::metrics::Counted;
use crate::access::{self, Caller, Standing, User, Verb};
use crate::call::Notes;
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::http::relay::Tunnel;
use crate::http::{Body, BoxError, Request, Response, Target, gzip};
use crate::server::Server;

/// Having made a piece of an answer this large, a request waits for its next turn.
const COSTLY_BYTES: usize = 32 << 10;

/// What is known of a request so far.
pub(crate) struct Exchange<'e> {
    pub(super) server: &'e Server,
    pub(super) caller: &'e Caller,
    pub(super) began: Instant,
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) agent: Option<HeaderValue>,
    pub(super) user: Option<Arc<User>>,
    pub(super) impersonated: Option<Arc<User>>,
    pub(super) verb: Option<Verb>,
    /// These two are set only if the server has them, so that no client can invent a metric's label.
    pub(super) resource: Option<Arc<Resource>>,
    pub(super) subresource: &'static str,
    pub(super) scope: &'static str,
    pub(super) allowed_by: Option<String>,
    pub(super) seat: Option<Seat>,
    standing: Option<Box<Standing>>,
    body_bytes: Option<u64>,
    /// For a body that may be held whole.
    charge: Option<Charge>,
    takes_gzip: bool,
    pub(super) is_aggregated: bool,
    _in_flight: Counted,
}

impl<'e> Exchange<'e> {
    pub(crate) fn begin(server: &'e Server, caller: &'e Caller, request: &Request) -> Self {
        let is_read = request.method().is_safe();
        Self {
            server,
            caller,
            began: Instant::now(),
            method: request.method().clone(),
            uri: request.uri().clone(),
            agent: request.headers().get(USER_AGENT).cloned(),
            user: None,
            impersonated: None,
            verb: None,
            resource: None,
            subresource: "",
            scope: "",
            allowed_by: None,
            seat: None,
            standing: None,
            body_bytes: if is_read { Some(0) } else { request.body().size_hint().upper() },
            charge: None,
            takes_gzip: gzip::is_accepted(request.headers()),
            is_aggregated: server.remotes.for_path(request.uri().path()).is_some(),
            _in_flight: server.operations.metrics.in_flight(is_read),
        }
    }

    /// The user that the request acts as.
    pub(crate) fn identify(&mut self, headers: &HeaderMap) -> Result<Arc<User>, Failure> {
        let real = self.user.insert(self.caller.authenticate(self.server, headers)?);
        self.caller.lodging.iter().for_each(|lodging| lodging.know(&self.server.rooms, real));
        let user = access::impersonate::apply(self.server, real.clone(), headers)?;
        self.impersonated = (!Arc::ptr_eq(real, &user)).then(|| user.clone());
        Ok(user)
    }

    pub(crate) fn aim(&mut self, verb: Verb, target: &Target) {
        self.verb = Some(verb);
        self.resource = self.server.catalog.find(&target.group, &target.version, &target.plural);
        let mut known = self.resource.iter().flat_map(|resource| &resource.subresources).map(|it| it.name());
        self.subresource = known.find(|name| *name == target.subresource).unwrap_or_default();
        self.scope = match (target.name.is_empty() && verb != Verb::Create, target.namespace.is_empty()) {
            (false, _) => "resource",
            (true, false) => "namespace",
            (true, true) => "cluster",
        };
    }

    /// Lets an authorized request in, if its user has a seat left. The parts in this process always have one, and a
    /// health check needs none: all who ask for one without credentials are the same user.
    pub(crate) async fn admit(&mut self, user: &User, allowed_by: String) -> Result<(), Failure> {
        self.allowed_by = Some(allowed_by);
        let is_probe = matches!(self.uri.path(), "/healthz" | "/livez" | "/readyz");
        let (flows, is_part) = (&self.server.operations.flows, self.caller.is_local() && self.impersonated.is_none());
        if is_probe || (is_part && (self.method.is_safe() || self.lane() != Lane::Plain)) {
            return Ok(());
        }
        let seat = if is_part {
            flows.seat_of_a_part()
        } else {
            flows.seat(user, self.caller.address, self.lane(), self.body_bytes)?
        };
        let body = Some(seat.body_bytes()).filter(|_| self.body_bytes.is_none_or(|bytes| bytes > COSTLY_BYTES as u64));
        self.charge = self.caller.lodging.as_ref().zip(body).map(|(lodging, bytes)| lodging.place.charge(bytes));
        let seat = self.seat.insert(seat);
        if seat.must_wait() {
            seat.turn().await;
        }
        Ok(())
    }

    /// If the answer may last, and a login came with the request, has it end once `standing` of that login lapses.
    pub(crate) fn tie_to_login(&mut self, standing: impl FnOnce(String) -> Standing) {
        let login = self.user.as_ref().filter(|_| self.lasts()).and_then(|user| user.login.clone());
        self.standing = login.map(standing).map(Box::new);
    }

    /// Lets in a request to log in, which needs no right and so stays a stranger's. Returns where it comes from.
    pub(crate) async fn admit_stranger(&mut self) -> Result<Option<IpAddr>, Failure> {
        let user = self.user.insert(Arc::new(User::anonymous())).clone();
        self.admit(&user, String::new()).await?;
        self.allowed_by = None;
        Ok(self.caller.address)
    }

    /// Counts and records the outcome, and makes the answer's body ready to send.
    pub(crate) fn end(mut self, notes: &Notes, outcome: Result<Response, Failure>) -> Result<Response, Failure> {
        let code = outcome.as_ref().map_or_else(Failure::code, Response::status);
        let open = if self.is_held() { None } else { self.server.operations.metrics.count(&self, code) };
        let id = audit::is_wanted(&self, notes, code).then(|| audit::record(&self, notes, code)).flatten();
        let mut response = outcome?;
        if let Some(id) = id {
            response.headers_mut().insert("audit-id", id);
        }
        if self.takes_gzip && !self.lasts() {
            response = gzip::if_large(response);
        }
        if let Some(tunnel) = response.extensions_mut().remove::<Tunnel>() {
            let (held, standing) = ((self.seat.take(), open), self.standing.take());
            self.server.spawn(async move {
                match standing {
                    Some(standing) => tunnel.closed(standing.lapse()).await,
                    None => tunnel.closed(std::future::pending::<()>()).await,
                }
                drop(held);
            });
            return Ok(response);
        }
        if let Some(standing) = self.standing.take() {
            response = response.map(|body| standing.limit(body));
        }
        if self.lane() == Lane::Plain {
            return Ok(response);
        }
        let (compressed, seat) = (response.headers().contains_key(CONTENT_ENCODING), self.seat.take());
        Ok(response.map(|body| Body::new(Paced { body, compressed, seat, turn: None, _open: open })))
    }

    /// Whether it opens a way into a pod, a Service or a node.
    pub(super) fn connects(&self) -> bool {
        matches!(self.subresource, "attach" | "exec" | "portforward" | "proxy")
    }

    /// Whether its answer may go on for as long as the client likes.
    pub(super) fn lasts(&self) -> bool {
        self.verb == Some(Verb::Watch) || self.subresource == "log" || self.connects()
    }

    /// Whether the server delays its answer on purpose, so that its time says nothing about the server.
    fn is_held(&self) -> bool {
        self.uri.path() == evenkeel_acknowledge::PATH
    }

    fn lane(&self) -> Lane {
        match self.verb {
            _ if self.lasts() || self.is_held() => Lane::Streams,
            _ if self.is_aggregated => Lane::Aggregated,
            // A node lists each of its pods' ConfigMaps and Secrets by name, which is as cheap as a get.
            Some(Verb::List) if self.user.as_ref().is_some_and(|user| user.node().is_some()) => Lane::Plain,
            Some(Verb::List | Verb::DeleteCollection) => Lane::Lists,
            _ => Lane::Plain,
        }
    }
}

/// A body that keeps its request's seat, and takes turns.
struct Paced {
    body: Body,
    compressed: bool,
    seat: Option<Seat>,
    turn: Option<BoxFuture<'static, ()>>,
    _open: Option<Counted>,
}

impl hyper::body::Body for Paced {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(turn) = &mut self.turn {
            ready!(turn.as_mut().poll(context));
            self.turn = None;
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let bytes = frame.iter().flatten().find_map(Frame::data_ref).map_or(0, Bytes::len);
        let costly = self.seat.as_ref().filter(|_| bytes >= COSTLY_BYTES || self.compressed);
        self.turn = costly.map(|seat| Box::pin(seat.turn()) as BoxFuture<'static, ()>);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
