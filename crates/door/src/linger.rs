//! Hearing out a client whose request was answered before its body was read.
//!
//! Dropping the body would reset its stream, or in HTTP/1 its connection, right behind the answer. A client that is
//! still sending then often reports an error in place of the answer.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::EXPECT;
use hyper::{Request, Version};
use tokio::runtime::Handle;

use crate::{Charge, Place};

/// For a client to end the body, or to give it up on seeing the answer.
const LINGER: Duration = Duration::from_secs(5);

/// A request's body, of which what is left when it is dropped is read and thrown away.
pub struct Lingering {
    /// Absent only while it is dropped.
    body: Option<Incoming>,
    /// Who pays for that, and how much. Absent where there is no need.
    account: Option<(Place, usize)>,
}

impl Lingering {
    /// `place` is charged `weight` for as long as the rest is read.
    pub fn wrap(request: Request<Incoming>, place: &Place, weight: usize) -> Request<Self> {
        // Such a client sends nothing until it is asked to, and reading would ask it.
        let is_held_back = || request.version() < Version::HTTP_2 && request.headers().contains_key(EXPECT);
        let is_coming = !request.body().is_end_stream() && !is_held_back();
        request.map(|body| Self { body: Some(body), account: is_coming.then(|| (place.clone(), weight)) })
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let Some((place, weight)) = &self.account
            && let Some(body) = self.body.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(LINGER, discard(body, place.charge(*weight))));
        }
    }
}

/// It ends with the connection, so also when the place is lost.
async fn discard(mut body: Incoming, _charge: Charge) {
    while let Some(Ok(_)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {}
}

impl Body for Lingering {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context));
        if matches!(polled, Poll::Ready(None | Some(Err(_)))) {
            self.account = None;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
