//! Connections, kept for a while so that a webhook doesn't cost a handshake each time.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use super::{Destination, Error, tls};
use crate::server::Server;

/// Short, so that a dead endpoint leaves time to try another.
const CONNECT_TIME: Duration = Duration::from_secs(3);
/// Well below the time for which servers keep an idle connection, so that one is rarely closed just as it is used.
const IDLE_TIME: Duration = Duration::from_secs(20);
const MAX_IDLE: usize = 16;

type Outgoing = Request<Full<Bytes>>;
type Key = (Destination, SocketAddr);
type Idle = HashMap<Key, Vec<(Instant, SendRequest<Full<Bytes>>)>>;

#[derive(Default)]
pub(crate) struct Pool(Arc<Mutex<Idle>>);

impl Pool {
    /// With a failure comes the request, if none of it was sent.
    pub(super) async fn send(
        &self,
        server: &Server,
        destination: &Destination,
        address: SocketAddr,
        mut request: Outgoing,
    ) -> Result<Response<Incoming>, (Error, Option<Outgoing>)> {
        let key = (destination.clone(), address);
        loop {
            let kept = self.0.lock().get_mut(&key).and_then(Vec::pop);
            let (fresh, mut sender) = match kept {
                Some((_, sender)) => (false, sender),
                None => match connect(server, destination, address).await {
                    Ok(sender) => (true, sender),
                    Err(cause) => return Err((cause, Some(request))),
                },
            };
            match sender.try_send_request(request).await {
                Ok(answer) => {
                    tokio::spawn(keep(self.0.clone(), key, sender));
                    return Ok(answer);
                }
                Err(mut failure) => match failure.take_message() {
                    Some(unsent) if !fresh => request = unsent,
                    unsent => return Err((failure.into_error().into(), unsent)),
                },
            }
        }
    }
}

async fn connect(
    server: &Server,
    destination: &Destination,
    address: SocketAddr,
) -> Result<SendRequest<Full<Bytes>>, Error> {
    let securing =
        || Ok::<_, Error>((tls::config(server, destination)?, ServerName::try_from(destination.host.clone())?));
    let securing = (!destination.is_plain).then(securing).transpose()?;
    let connecting = async {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let Some((config, name)) = securing else { return Ok(Either::Left(socket)) };
        TlsConnector::from(Arc::new(config)).connect(name, socket).await.map(Either::Right)
    };
    let stream = tokio::time::timeout(CONNECT_TIME, connecting).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    let stream = stream.map_err(|cause| Error::Connect { address: address.to_string(), cause })?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.ready().await?;
    Ok(sender)
}

/// Offers the connection again once its answer has been read, and closes it if nobody wants it in time.
async fn keep(idle: Arc<Mutex<Idle>>, key: Key, mut sender: SendRequest<Full<Bytes>>) {
    if sender.ready().await.is_err() {
        return;
    }
    let since = Instant::now();
    match idle.lock().entry(key.clone()).or_default() {
        kept if kept.len() < MAX_IDLE => kept.push((since, sender)),
        _ => return,
    }
    tokio::time::sleep_until(since + IDLE_TIME).await;
    let mut idle = idle.lock();
    if let Some(mut kept) = idle.remove(&key) {
        kept.retain(|(other, _)| *other > since);
        idle.extend((!kept.is_empty()).then_some((key, kept)));
    }
}
