//! What runs in the sample's container.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use evenkeel_door::{Goes, Room};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::PORT;
use crate::say;

const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 32 << 10;
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Answers every request with the pod's name, until SIGTERM.
pub(crate) fn serve() -> Result<()> {
    let page = format!("Hello from Evenkeel. This is the pod {}.\n", nix::unistd::gethostname()?.display());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
        let connections = GracefulShutdown::new();
        say(format_args!("Listening on port {PORT}."));
        tokio::select! {
            () = accept(listener, &connections, page) => {}
            _ = terminate.recv() => say("Stopping."),
        }
        let _ = tokio::time::timeout(DRAIN_TIME, connections.shutdown()).await;
        Ok(())
    })
}

async fn accept(listener: TcpListener, connections: &GracefulShutdown, page: String) {
    let room = Room::new(MAX_CONNECTIONS, Goes::Oldest);
    loop {
        let (stream, _, place) = evenkeel_door::admit(&listener, &room, 1).await;
        let (page, held) = (page.clone(), place.clone());
        let service = hyper::service::service_fn(move |_| {
            let response = http::Response::builder().header(http::header::CONTENT_TYPE, "text/plain; charset=utf-8");
            std::future::ready(response.body(page.clone()))
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES);
        let connection = connections.watch(builder.serve_connection(TokioIo::new(stream), service));
        place.served_by(tokio::spawn(async move { drop((connection.await, held)) }).abort_handle());
    }
}
