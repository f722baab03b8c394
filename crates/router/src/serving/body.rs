//! The two bodies of an exchange. They stream, and share one time limit, which any progress of either puts off.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_door::Lingering;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Sleep, sleep_until};

use super::deadline::Deadline;
use super::{IDLE_TIME, Visit};
use crate::endpoint::Lease;
use crate::fault::Fault;

type Polled = Poll<Option<Result<Frame<Bytes>, Fault>>>;

pub(super) struct Progress {
    visit: Arc<Visit>,
    patience: Duration,
    pub(super) deadline: Deadline,
    awaits_client: AtomicBool,
    _charge: Option<evenkeel_door::Charge>,
}

impl Progress {
    pub(super) fn begin(visit: &Arc<Visit>, patience: Duration) -> Arc<Self> {
        let deadline = Deadline::after(patience);
        let _charge = (visit.exchanges.fetch_add(1, Relaxed) > 0).then(|| visit.place.charge(1));
        visit.deadline.put_off(deadline.at() + IDLE_TIME);
        Arc::new(Self { visit: visit.clone(), patience, deadline, awaits_client: false.into(), _charge })
    }

    pub(super) fn note(&self) {
        let until = tokio::time::Instant::now() + self.patience;
        self.deadline.put_off(until);
        self.visit.deadline.put_off(until + IDLE_TIME);
    }

    /// Whose fault it is that the deadline has passed.
    pub(super) fn blame(&self) -> Fault {
        if self.awaits_client.load(Relaxed) { Fault::SlowClient } else { Fault::Timeout }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.visit.exchanges.fetch_sub(1, Relaxed);
    }
}

/// A request's body, on its way to the pod. The default is empty.
#[derive(Default)]
pub(crate) struct Upload(Option<(Lingering, Arc<Progress>)>);

impl Upload {
    pub(super) fn new(body: Lingering, progress: &Arc<Progress>) -> Self {
        Self((!body.is_end_stream()).then(|| (body, progress.clone())))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let Some((body, progress)) = &mut self.0 else { return Poll::Ready(None) };
        let polled = Pin::new(body).poll_frame(context);
        progress.awaits_client.store(polled.is_pending(), Relaxed);
        if polled.is_ready() {
            progress.note();
        }
        polled.map_err(|_| Fault::Malformed)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

/// An answer's body, on its way to the client.
pub(super) enum Download {
    Own(Option<Bytes>),
    Relayed { body: Incoming, progress: Arc<Progress>, timer: Option<Pin<Box<Sleep>>>, _lease: Lease },
}

impl Body for Download {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let (body, progress, timer) = match self.get_mut() {
            Self::Own(page) => return Poll::Ready(page.take().map(|page| Ok(Frame::data(page)))),
            Self::Relayed { body, progress, timer, .. } => (body, progress, timer),
        };
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(context) {
            progress.note();
            return Poll::Ready(frame).map_err(|_| Fault::BadAnswer);
        }
        let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(progress.deadline.at())));
        loop {
            ready!(timer.as_mut().poll(context));
            match progress.deadline.at() {
                later if later > timer.deadline() => timer.as_mut().reset(later),
                _ => return Poll::Ready(Some(Err(Fault::Timeout))),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Own(page) => page.is_none(),
            Self::Relayed { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(page) => SizeHint::with_exact(page.as_ref().map_or(0, Bytes::len) as u64),
            Self::Relayed { body, .. } => body.size_hint(),
        }
    }
}
