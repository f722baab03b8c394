//! A client's connection: finding out what it speaks, and serving that.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::server::{Accepted, Acceptor};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::server::StartHandshake;

use super::screen::Screen;
use super::{BUFFER, HEAD_TIME, MOST_HEAD_BYTES, Visit, exchange, tunnel};
use crate::Stream;
use crate::routing::Site;

const MOST_STREAMS: u32 = 100;

enum Opened {
    Http1(Stream),
    Http2(Stream),
    /// With what has been read from the client.
    Passthrough(Arc<Site>, TcpStream, Vec<u8>),
}

pub(super) async fn serve(stream: TcpStream, visit: Arc<Visit>) {
    let opened = match visit.is_secure {
        true => timeout_at(Instant::now() + HEAD_TIME, Box::pin(open_tls(stream, &visit))).await,
        false => timeout_at(visit.deadline.at(), open_plain(stream)).await,
    };
    match opened {
        Ok(Ok(Opened::Http1(stream))) => within_limits(&visit, http1(stream, &visit)).await,
        Ok(Ok(Opened::Http2(stream))) => within_limits(&visit, Box::pin(http2(stream, &visit))).await,
        Ok(Ok(Opened::Passthrough(site, stream, read))) => Box::pin(tunnel::pass(&visit, &site, stream, read)).await,
        Ok(Err(_)) | Err(_) => {}
    }
}

async fn within_limits(visit: &Visit, work: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        () = visit.deadline.passed() => {}
        () = visit.front.closed() => {}
        () = work => {}
    }
}

async fn open_plain(stream: TcpStream) -> io::Result<Opened> {
    let mut start = [0; 4];
    stream.peek(&mut start).await?;
    Ok(if start == *b"PRI " { Opened::Http2(Box::new(stream)) } else { Opened::Http1(Box::new(stream)) })
}

async fn open_tls(mut stream: TcpStream, visit: &Visit) -> io::Result<Opened> {
    let (hello, read) = read_hello(&mut stream).await?;
    if let Some(site) = hello.client_hello().server_name().and_then(|host| visit.front.table.passthrough(host)) {
        return Ok(Opened::Passthrough(site, stream, read));
    }
    let stream = Box::new(StartHandshake::from_parts(hello, stream).into_stream(visit.front.tls.clone()).await?);
    Ok(if stream.get_ref().1.alpn_protocol() == Some(b"h2") { Opened::Http2(stream) } else { Opened::Http1(stream) })
}

/// With its bytes, in case they are to be passed on.
async fn read_hello(stream: &mut TcpStream) -> io::Result<(Accepted, Vec<u8>)> {
    let (mut acceptor, mut read) = (Acceptor::default(), Vec::with_capacity(2048));
    while read.len() < MOST_HEAD_BYTES {
        let known = read.len();
        if stream.read_buf(&mut read).await? == 0 {
            break;
        }
        let mut fresh = &read[known..];
        while !fresh.is_empty() && acceptor.read_tls(&mut fresh)? > 0 {}
        if let Some(hello) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok((hello, read));
        }
    }
    Err(ErrorKind::InvalidData.into())
}

async fn http1(stream: Stream, visit: &Arc<Visit>) {
    let own = visit.clone();
    let service = service_fn(move |request| {
        let visit = own.clone();
        async move { Ok::<_, Infallible>(exchange::answer(&visit, request).await) }
    });
    let mut builder = http1::Builder::new();
    // The screen keeps that time, since hyper would count a kept-alive connection's pauses against it.
    builder.header_read_timeout(None).max_buf_size(BUFFER);
    let mut connection = builder.serve_connection(TokioIo::new(Screen::new(stream)), service).with_upgrades();
    // A client that goes away, or speaks nonsense, is nobody's concern.
    let _ = (&mut connection).await;
    // A refusal of a pipelined request must not become part of an earlier one's answer.
    let is_between_answers = visit.exchanges.load(Relaxed) == 0;
    if let Some(screen) = connection.into_parts().map(|parts| parts.io.into_inner()).filter(|_| is_between_answers) {
        screen.explain().await;
    }
}

async fn http2(stream: Stream, visit: &Arc<Visit>) {
    let own = visit.clone();
    let service = service_fn(move |request| {
        let visit = own.clone();
        async move { Ok::<_, Infallible>(exchange::answer(&visit, request).await) }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.max_concurrent_streams(MOST_STREAMS).max_send_buf_size(BUFFER);
    builder.max_header_list_size(MOST_HEAD_BYTES.try_into().unwrap_or(u32::MAX));
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = visit.front.closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
