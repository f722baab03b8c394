//! One request on a connection of its own, with its body passed on as it comes.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::{HeaderValue, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::Error;
use crate::http::Request;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// A quiet stream, such as a followed log, would otherwise outlast a peer whose machine has vanished.
const PROBES: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));

/// Returns once the answer's head has come. The caller bounds the wait.
pub(crate) async fn send_to(
    address: SocketAddr,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    mut request: Request,
) -> Result<Response<Incoming>, Error> {
    let host = HeaderValue::try_from(address.to_string()).map_err(http::Error::from)?;
    request.headers_mut().insert(HOST, host);
    let socket = in_time(address, TcpStream::connect(address)).await?;
    let _ = socket.set_nodelay(true);
    let _ = SockRef::from(&socket).set_tcp_keepalive(&PROBES);
    match tls {
        None => exchange(socket, request).await,
        Some((tls, name)) => {
            let securing = TlsConnector::from(tls).connect(name, socket);
            exchange(in_time(address, securing).await?, request).await
        }
    }
}

async fn in_time<T>(address: SocketAddr, step: impl Future<Output = io::Result<T>>) -> Result<T, Error> {
    let outcome = tokio::time::timeout(CONNECT_TIME, step).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    outcome.map_err(|cause| Error::Connect { address: address.to_string(), cause })
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request,
) -> Result<Response<Incoming>, Error> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}
