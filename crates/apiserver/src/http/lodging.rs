//! The memory that connections may hold. Each is charged for its buffers, its requests and its unsent answers, in the
//! room for its sort of client.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_door::{Charge, Goes, Place, Room};
use futures::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Body, BoxError};
use crate::access::{User, edge};

/// What TLS and HTTP hold for a connection that brings only ordinary requests.
pub(super) const CONNECTION_BYTES: usize = 64 << 10;
/// A request's task and its head.
pub(super) const REQUEST_BYTES: usize = 16 << 10;
/// Once this much has come since a request began, hyper's buffers may grow to [`GROWN_BYTES`].
const ORDINARY_BYTES: usize = 32 << 10;
const GROWN_BYTES: usize = 512 << 10;

pub(crate) struct Rooms {
    /// By address: those who haven't authenticated, and the console's clients.
    pub(super) strangers: Room,
    /// By address too: those who pull and push.
    of_registry: Room,
    /// These two are by user.
    users: Room,
    platform: Room,
}

impl Default for Rooms {
    fn default() -> Self {
        Self {
            strangers: Room::new(192 << 20, Goes::Oldest),
            of_registry: Room::new(1 << 30, Goes::Newest),
            users: Room::new(512 << 20, Goes::Newest),
            platform: Room::new(3 << 30, Goes::Newest),
        }
    }
}

/// One connection's account.
pub(crate) struct Lodging {
    pub(crate) place: Place,
    address: IpAddr,
    is_known: AtomicBool,
    /// Since the latest request began.
    received: AtomicUsize,
}

impl Lodging {
    pub(super) fn new(place: Place, address: IpAddr) -> Arc<Self> {
        Arc::new(Self { place, address, is_known: false.into(), received: 0.into() })
    }

    /// The connection stays on the account of the first user who proves to be on it.
    pub(crate) fn know(&self, rooms: &Rooms, user: &User) {
        if !user.is_anonymous() && !self.is_known.swap(true, Relaxed) {
            let is_platform = user.is_administrator() || user.node().is_some() || edge::node_of(user).is_some();
            self.place.move_to(if is_platform { &rooms.platform } else { &rooms.users }, &user.name);
        }
    }

    /// For a client whom the registry has found [entitled](evenkeel_door::Entitled).
    pub(super) fn entitle(&self, rooms: &Rooms) {
        if !self.is_known.swap(true, Relaxed) {
            self.place.move_to(&rooms.of_registry, &self.address.to_string());
        }
    }

    pub(super) fn begin_request(&self) -> Charge {
        self.received.store(0, Relaxed);
        self.place.charge(REQUEST_BYTES)
    }

    /// Has an answer count until its last byte is with the kernel. `request` is its request's charge, and `streaming` is
    /// held for as long as more of the answer is to be made.
    pub(super) fn charge_for(&self, body: Body, request: Charge, streaming: Arc<AtomicBool>) -> Body {
        let (place, request) = (self.place.clone(), Arc::new(request));
        let mut unsent = Unsent { body, first: None, place, request, _streaming: Some(streaming) };
        // hyper asks for nothing while the client takes nothing, and a body that was made whole is in memory all that time.
        if unsent.body.size_hint().exact().is_some_and(|bytes| bytes > 0) {
            unsent.first = unsent.frame().now_or_never().flatten();
        }
        unsent._streaming.take_if(|_| unsent.body.is_end_stream());
        Body::new(unsent)
    }
}

struct Unsent {
    body: Body,
    first: Option<Result<Frame<Bytes>, BoxError>>,
    place: Place,
    request: Arc<Charge>,
    _streaming: Option<Arc<AtomicBool>>,
}

struct Piece {
    bytes: Bytes,
    _charges: (Arc<Charge>, Charge),
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl hyper::body::Body for Unsent {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(first) = self.first.take() {
            return Poll::Ready(Some(first));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let charged = |frame: Frame<Bytes>| {
            let charge = self.place.charge(frame.data_ref().map_or(0, Bytes::len));
            if charge.is_refused() {
                return Err("the server has no room for the connection".into());
            }
            Ok(frame.map_data(|bytes| Bytes::from_owner(Piece { bytes, _charges: (self.request.clone(), charge) })))
        };
        Poll::Ready(frame.map(|frame| frame.and_then(charged)))
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let first = self.first.iter().flatten().find_map(Frame::data_ref).map_or(0, Bytes::len);
        self.body.size_hint().exact().map(|rest| SizeHint::with_exact(rest + first as u64)).unwrap_or_default()
    }
}

/// A connection that pays for a long head or body before hyper has made a request of it.
pub(super) struct Metered<S> {
    stream: S,
    lodging: Arc<Lodging>,
    grown: Option<Charge>,
}

impl<S> Metered<S> {
    pub(super) fn new(stream: S, lodging: Arc<Lodging>) -> Self {
        Self { stream, lodging, grown: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, into))?;
        let read = into.filled().len() - before;
        // The buffers don't shrink at once, so the charge stays.
        if self.grown.is_none() && self.lodging.received.fetch_add(read, Relaxed) + read > ORDINARY_BYTES {
            self.grown = Some(self.lodging.place.charge(GROWN_BYTES));
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
