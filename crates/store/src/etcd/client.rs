//! gRPC to one member of etcd at a time. Any fault of that one ends its connection, and with it every call on it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::StreamExt;
use http::{HeaderMap, Request, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use super::Etcd;
use crate::WriteError;

const CONNECT_TIME: Duration = Duration::from_secs(1);
/// An election takes about as long, and etcd drops what it was asked just before one.
pub(super) const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(50);
const WINDOW: u32 = 4 << 20;
/// The statuses that another member would answer too: a bad argument, no right, no room, a revision out of range.
const REFUSALS: [&str; 5] = ["3", "7", "8", "11", "16"];

type Body = UnsyncBoxBody<Bytes, Infallible>;
type Fault = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Client {
    etcd: Etcd,
    /// The place of the member in use, and the connection to it.
    current: tokio::sync::Mutex<(usize, Option<Arc<Connection>>)>,
}

pub(super) struct Connection {
    url: Uri,
    sender: http2::SendRequest<Body>,
    task: AbortHandle,
    /// Ends the calls, which outlive the task.
    is_dropped: tokio::sync::watch::Sender<bool>,
}

/// The messages of one answer.
pub(super) struct Replies {
    connection: Arc<Connection>,
    body: Incoming,
    buffer: BytesMut,
}

impl Client {
    pub(super) fn new(etcd: &Etcd) -> Self {
        Self { etcd: etcd.clone(), current: Default::default() }
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>, WriteError> {
        let mut current = self.current.lock().await;
        if let Some(connection) = current.1.take() {
            if !connection.sender.is_closed() && !*connection.is_dropped.borrow() {
                return Ok(current.1.insert(connection).clone());
            }
            current.0 += 1;
        }
        let url = self.etcd.urls.iter().cycle().nth(current.0 % self.etcd.urls.len().max(1));
        let url = url.ok_or_else(|| WriteError::Refused("no member is named".into()))?;
        // Counted first, in case the caller stops waiting.
        current.0 += 1;
        let connecting = timeout(CONNECT_TIME, self.connect(url)).await.unwrap_or_else(|_| Err("no answer".into()));
        let connection = Arc::new(connecting.map_err(|cause| unreachable(url, &*cause))?);
        *current = (current.0 - 1, Some(connection.clone()));
        Ok(connection)
    }

    async fn connect(&self, url: &Uri) -> Result<Connection, Fault> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, url.port_u16().unwrap_or(2379))).await?;
        socket.set_nodelay(true)?;
        match self.etcd.tls.as_ref().filter(|_| url.scheme_str() == Some("https")) {
            Some(tls) => {
                let mut tls = (**tls).clone();
                tls.alpn_protocols = vec![b"h2".to_vec()];
                greet(
                    url,
                    tokio_rustls::TlsConnector::from(Arc::new(tls))
                        .connect(host.to_owned().try_into()?, socket)
                        .await?,
                )
                .await
            }
            None if url.scheme_str() == Some("http") => greet(url, socket).await,
            None => Err("no authority is known for it".into()),
        }
    }

    /// One try. If the member is to blame for its failure, the next call goes to another.
    pub(super) async fn call<R: Message + Default>(
        &self,
        path: &str,
        request: &impl Message,
        patience: Duration,
    ) -> Result<R, WriteError> {
        let connection = self.connection().await?;
        let calling = async {
            let mut replies = connection.send(path, Full::new(framed(request)).boxed_unsync()).await?;
            let reply = replies.next().await?;
            // Read to its end, the stream needn't be reset, which a server counts against its client.
            let _ = replies.body.collect().await;
            Ok(reply)
        };
        let outcome = timeout(patience, calling).await.unwrap_or_else(|_| Err(connection.fault("no answer in time")));
        outcome.inspect_err(|error| connection.give_up_on(error))
    }

    /// For what may be asked twice: tries one member after the other.
    pub(super) async fn ask<R: Message + Default>(
        &self,
        path: &str,
        request: &impl Message,
        deadline: Instant,
    ) -> Result<R, WriteError> {
        let mut patience = FIRST_PATIENCE;
        loop {
            let began = Instant::now();
            match self.call(path, request, patience).await {
                Err(WriteError::Unreachable(_)) if Instant::now() < deadline => sleep(PAUSE).await,
                outcome => return outcome,
            }
            if began.elapsed() >= patience {
                patience += FIRST_PATIENCE / 2;
            }
        }
    }

    pub(super) async fn close(&self) {
        self.current.lock().await.1.take().iter().for_each(|connection| connection.end());
    }
}

async fn greet(url: &Uri, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Connection, Fault> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(WINDOW).initial_connection_window_size(2 * WINDOW);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    Ok(Connection {
        url: url.clone(),
        sender,
        task: tokio::spawn(connection).abort_handle(),
        is_dropped: Default::default(),
    })
}

fn framed(message: &impl Message) -> Bytes {
    let bytes = message.encode_to_vec();
    [&[0][..], &u32::try_from(bytes.len()).unwrap_or(u32::MAX).to_be_bytes(), &bytes].concat().into()
}

fn unreachable(url: &Uri, cause: &(dyn std::error::Error + 'static)) -> WriteError {
    let deepest = std::iter::successors(Some(cause), |it| it.source()).last().unwrap_or(cause);
    WriteError::Unreachable(format!("{}: {deepest}", url.to_string().trim_end_matches('/')))
}

impl Connection {
    /// The request's side stays open, since its end would end the answers too.
    pub(super) async fn stream(self: &Arc<Self>, path: &str, request: &impl Message) -> Result<Replies, WriteError> {
        let frames = futures::stream::iter([Ok(Frame::data(framed(request)))]).chain(futures::stream::pending());
        self.send(path, BodyExt::boxed_unsync(StreamBody::new(frames))).await
    }

    async fn send(self: &Arc<Self>, path: &str, body: Body) -> Result<Replies, WriteError> {
        let request = Request::post(format!("{}{path}", self.url.to_string().trim_end_matches('/')));
        // With `hasleader`, a member that is cut off from the others says so, and doesn't just fall silent.
        let request =
            request.header("content-type", "application/grpc").header("te", "trailers").header("hasleader", "true");
        let request = request.body(body).map_err(|cause| unreachable(&self.url, &cause))?;
        let mut sender = self.sender.clone();
        let (head, body) = self.unless_dropped(sender.send_request(request)).await?.into_parts();
        match self.status(&head.headers) {
            Some(error) => Err(error),
            None if head.status.is_success() => Ok(Replies { connection: self.clone(), body, buffer: BytesMut::new() }),
            None => Err(self.fault(&format!("it answered {}, and isn't etcd", head.status))),
        }
    }

    async fn unless_dropped<T>(&self, work: impl Future<Output = hyper::Result<T>>) -> Result<T, WriteError> {
        let mut is_dropped = self.is_dropped.subscribe();
        tokio::select! {
            outcome = work => outcome.map_err(|cause| unreachable(&self.url, &cause)),
            _ = is_dropped.wait_for(|it| *it) => Err(self.fault("it was given up")),
        }
    }

    fn status(&self, headers: &HeaderMap) -> Option<WriteError> {
        let text = |name| headers.get(name).and_then(|it| it.to_str().ok());
        let (code, message) =
            (text("grpc-status").filter(|code| *code != "0")?, text("grpc-message").unwrap_or_default());
        Some(if REFUSALS.contains(&code) { WriteError::Refused(message.into()) } else { self.fault(message) })
    }

    pub(super) fn fault(&self, why: &str) -> WriteError {
        unreachable(&self.url, &*Fault::from(why))
    }

    pub(super) fn give_up_on(&self, error: &WriteError) {
        if matches!(error, WriteError::Unreachable(_)) && !self.is_dropped.send_replace(true) {
            tracing::info!("{error}");
            self.end();
        }
    }

    fn end(&self) {
        self.is_dropped.send_replace(true);
        self.task.abort();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.end();
    }
}

impl Replies {
    pub(super) async fn next<R: Message + Default>(&mut self) -> Result<R, WriteError> {
        let connection = &*self.connection;
        loop {
            let length = self.buffer.get(1..5).map(|mut length| length.get_u32() as usize);
            if let Some(length) = length.filter(|length| self.buffer.len() >= 5 + length) {
                return R::decode(&self.buffer.split_to(5 + length)[5..])
                    .map_err(|cause| unreachable(&connection.url, &cause));
            }
            let frame = connection.unless_dropped(async { self.body.frame().await.transpose() }).await?;
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => self.buffer.extend_from_slice(&data),
                end => {
                    let status = end.and_then(|it| connection.status(it.err()?.trailers_ref()?));
                    return Err(status.unwrap_or_else(|| connection.fault("its answer ended early")));
                }
            }
        }
    }
}
