//! Stands between an HTTP/1 client and hyper, and keeps from it the requests that the router refuses.
//!
//! hyper would serve a request that has both a length and chunks, and its own refusals don't say why.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Sleep, sleep, timeout};

use super::HEAD_TIME;
use super::framing::Framing;
use crate::Stream;
use crate::fault::Fault;

/// Closing with bytes unread resets a connection, and the client may then never see why.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Screen {
    pub(super) stream: Stream,
    framing: Framing,
    /// For a head that is coming in pieces, with its number.
    timer: Option<(u64, Pin<Box<Sleep>>)>,
    /// What the client is owed an answer about, since hyper hasn't seen the request.
    refusal: Option<Fault>,
}

impl Screen {
    pub(super) fn new(stream: Stream) -> Self {
        Self { stream, framing: Framing::default(), timer: None, refusal: None }
    }

    /// Once hyper has given the connection up.
    pub(super) async fn explain(mut self) {
        let Some(refusal) = self.refusal else { return };
        let telling = async {
            self.stream.write_all(refusal.encode().as_bytes()).await?;
            self.stream.shutdown().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER, telling).await;
    }
}

impl AsyncRead for Screen {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.refusal.is_some() {
            return Poll::Ready(Err(ErrorKind::InvalidData.into()));
        }
        let (known, expected_head) = (buffer.filled().len(), this.framing.expects_head());
        let verdict = match (Pin::new(&mut this.stream).poll_read(context, buffer)?, &mut this.timer) {
            (Poll::Ready(()), _) => this.framing.follow(&buffer.filled()[known..]),
            (Poll::Pending, None) => return Poll::Pending,
            (Poll::Pending, Some((_, timer))) => {
                ready!(timer.as_mut().poll(context));
                Err(Fault::SlowClient)
            }
        };
        if let Err(fault) = verdict {
            buffer.set_filled(known);
            this.refusal = expected_head.then_some(fault);
            return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, fault)));
        }
        let unfinished = this.framing.unfinished_head();
        if unfinished != this.timer.as_ref().map(|(head, _)| *head) {
            this.timer = unfinished.map(|head| (head, Box::pin(sleep(HEAD_TIME))));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Screen {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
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
        if self.refusal.is_some() { Poll::Ready(Ok(())) } else { Pin::new(&mut self.stream).poll_shutdown(context) }
    }
}
