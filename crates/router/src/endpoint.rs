//! One pod as one Route reaches it, and the connections to it.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::Stream;
use crate::fault::Fault;
use crate::serving::{BUFFER, Upload};
use crate::trust::Trust;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Less than servers commonly keep an idle connection, so that none closes one just as a request sets out on it.
const REUSE_WITHIN: Duration = Duration::from_secs(1);
const MOST_IDLE: usize = 1024;

/// What all endpoints share.
#[derive(Default)]
pub(crate) struct Common {
    /// The router's own.
    pub(crate) ports: [u16; 2],
    /// A retired endpoint has been let go.
    pub(crate) released: Notify,
}

/// Where an endpoint is, and how it is spoken to.
#[derive(Clone)]
pub(crate) struct Way {
    pub(crate) address: SocketAddrV4,
    pub(crate) is_http2: bool,
    pub(crate) tls: Option<(Arc<Trust>, ServerName<'static>)>,
}

impl PartialEq for Way {
    fn eq(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|it| it.tls.as_ref().map(|(trust, name)| (Arc::as_ptr(trust), name)));
        (self.address, self.is_http2, own) == (other.address, other.is_http2, theirs)
    }
}

pub(crate) struct Endpoint {
    pub(crate) way: Way,
    /// Stands for it in a cookie, alike on every router.
    pub(crate) token: String,
    common: Arc<Common>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_retired: bool,
    /// The requests and pooled connections that its pod's stop waits for.
    holds: usize,
    /// The requests and tunnels under way.
    load: usize,
    /// The most recently used last.
    idle: Vec<(Sender, Instant)>,
    is_swept: bool,
}

/// A connection. It carries one request at a time even in HTTP/2, so that no client waits behind another's stream.
pub(crate) enum Sender {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>),
}

/// One request's or tunnel's use of an endpoint.
pub(crate) struct Lease {
    pub(crate) endpoint: Arc<Endpoint>,
    /// Goes back to the pool when the lease ends.
    pub(crate) used: Option<Sender>,
    holds: bool,
}

/// An open connection's claim on its endpoint.
struct Hold(Arc<Endpoint>);

/// 32 hexadecimal digits.
pub(crate) fn fingerprint(text: &str) -> String {
    digest::digest(&digest::SHA256, text.as_bytes())
        .as_ref()
        .iter()
        .take(16)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl Endpoint {
    /// The `salt` keeps a cookie from giving the address away.
    pub(crate) fn new(way: Way, salt: &str, common: Arc<Common>) -> Self {
        Self { token: fingerprint(&format!("{salt} {}", way.address)), way, common, state: Mutex::default() }
    }

    pub(crate) fn lease(self: &Arc<Self>) -> Lease {
        let mut state = self.state.lock();
        (state.holds, state.load) = (state.holds + 1, state.load + 1);
        Lease { endpoint: self.clone(), used: None, holds: true }
    }

    pub(crate) fn load(&self) -> usize {
        self.state.lock().load
    }

    /// Closes its idle connections now, and each other one as its request ends. It must have left the table.
    pub(crate) fn retire(&self) {
        let mut state = self.state.lock();
        (state.is_retired, state.idle) = (true, Vec::new());
    }

    pub(crate) fn is_held(&self) -> bool {
        self.state.lock().holds > 0
    }

    fn release(&self, state: &mut State) {
        state.holds -= 1;
        if state.is_retired && state.holds == 0 {
            self.common.released.notify_one();
        }
    }

    /// A pooled connection that is free.
    pub(crate) fn reuse(&self, http2: bool) -> Option<Sender> {
        let (idle, now) = (&mut self.state.lock().idle, Instant::now());
        while idle.pop_if(|(sender, _)| sender.is_closed()).is_some() {}
        let fits = |(sender, since): &(Sender, Instant)| now - *since < REUSE_WITHIN && sender.is_ready_for(http2);
        idle.iter().rposition(fits).map(|place| idle.remove(place).0)
    }

    /// Closes the connections that have become too old to use, for as long as there are any.
    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(REUSE_WITHIN).await;
            let mut state = self.state.lock();
            state.idle.retain(|(_, since)| since.elapsed() < REUSE_WITHIN);
            if state.idle.is_empty() {
                state.is_swept = false;
                return;
            }
        }
    }

    pub(crate) async fn dial(&self) -> Result<TcpStream, Fault> {
        let address = self.way.address;
        let stream = timeout(CONNECT_TIME, TcpStream::connect(address)).await;
        let stream = stream.ok().and_then(Result::ok).ok_or(Fault::Unreachable)?;
        let is_itself = self.common.ports.contains(&address.port())
            && stream.local_addr().is_ok_and(|own| own.ip() == *address.ip());
        if is_itself || stream.set_nodelay(true).is_err() { Err(Fault::Unreachable) } else { Ok(stream) }
    }

    pub(crate) async fn connect(self: &Arc<Self>, http2: bool) -> Result<Sender, Fault> {
        let plain = self.dial().await?;
        let stream: Stream = match &self.way.tls {
            Some((trust, name)) => {
                let secured = timeout(CONNECT_TIME, trust.connector(http2).connect(name.clone(), plain)).await;
                Box::new(secured.ok().and_then(Result::ok).ok_or(Fault::BackendTls)?)
            }
            None => Box::new(plain),
        };
        let stream = TokioIo::new(stream);
        if http2 {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), stream).await.map_err(|_| Fault::Unreachable)?;
            self.drive(connection);
            return Ok(Sender::Http2(sender));
        }
        let handshake = http1::Builder::new().max_buf_size(BUFFER).handshake(stream);
        let (sender, connection) = handshake.await.map_err(|_| Fault::Unreachable)?;
        self.drive(connection.with_upgrades());
        Ok(Sender::Http1(sender))
    }

    /// A connection's errors reach whoever has a request on it.
    fn drive(self: &Arc<Self>, connection: impl Future<Output: Send> + Send + 'static) {
        self.state.lock().holds += 1;
        let hold = Hold(self.clone());
        tokio::spawn(async move {
            connection.await;
            drop(hold);
        });
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.release(&mut self.0.state.lock());
    }
}

impl Lease {
    /// For a tunnel, which never ends by itself, and so can't be waited for.
    pub(crate) fn let_go(&mut self) {
        if std::mem::take(&mut self.holds) {
            self.endpoint.release(&mut self.endpoint.state.lock());
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (endpoint, mut state) = (&self.endpoint, self.endpoint.state.lock());
        state.load -= 1;
        if self.holds {
            endpoint.release(&mut state);
        }
        let Some(sender) = self.used.take().filter(|it| !it.is_closed()) else { return };
        if state.is_retired || state.idle.len() >= MOST_IDLE {
            return;
        }
        state.idle.push((sender, Instant::now()));
        if !std::mem::replace(&mut state.is_swept, true) {
            drop(state);
            tokio::spawn(endpoint.clone().sweep());
        }
    }
}

impl Sender {
    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }

    fn is_ready_for(&self, http2: bool) -> bool {
        match self {
            Self::Http1(sender) => !http2 && sender.is_ready(),
            Self::Http2(sender) => http2 && sender.is_ready(),
        }
    }

    /// The error gives the request back if none of it was sent.
    pub(crate) async fn send(
        &mut self,
        request: Request<Upload>,
    ) -> Result<Response<Incoming>, Box<TrySendError<Request<Upload>>>> {
        match self {
            Self::Http1(sender) => sender.try_send_request(request).await.map_err(Box::new),
            Self::Http2(sender) => sender.try_send_request(request).await.map_err(Box::new),
        }
    }
}
