//! What runs in the sample's container.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;

use super::PORT;
use crate::say;

const MAX_CONNECTIONS: usize = 512;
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
            outcome = accept(listener, &connections, page) => outcome?,
            _ = terminate.recv() => say("Stopping."),
        }
        let _ = tokio::time::timeout(DRAIN_TIME, connections.shutdown()).await;
        Ok(())
    })
}

async fn accept(listener: TcpListener, connections: &GracefulShutdown, page: String) -> Result<()> {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (slot, page) = (slots.clone().acquire_owned().await?, page.clone());
        let stream = TokioIo::new(listener.accept().await?.0);
        let service = hyper::service::service_fn(move |_| {
            let response = http::Response::builder().header(http::header::CONTENT_TYPE, "text/plain; charset=utf-8");
            std::future::ready(response.body(page.clone()))
        });
        let connection =
            connections.watch(http1::Builder::new().timer(TokioTimer::new()).serve_connection(stream, service));
        tokio::spawn(async move { (connection.await, drop(slot)) });
    }
}
