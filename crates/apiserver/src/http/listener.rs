//! Accepting TLS connections, and serving HTTP/1.1 and HTTP/2 on them.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use evenkeel_door::Lingering;
use evenkeel_kinds::openshift::hosted::REGISTRY;
use evenkeel_pki::Peer;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use http::header::CONNECTION;
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::guest::{self, Certificates};
use super::lodging::{CONNECTION_BYTES, Lodging, Metered, REQUEST_BYTES};
use super::{BoxError, Guests, Response, boxed};
use crate::access::Caller;
use crate::server::Server;
use crate::servers::GUEST_PATH;
use crate::{membership, route};

const MAX_STREAMS: u32 = 1000;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which clients keep an idle connection, so that they are the ones to close it.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// A node opens all its watches anew after a partition, so the old ones must give their seats back soon.
const NODE_SILENCE: Duration = Duration::from_secs(30);
/// A client can't tell whether a request on a connection that was closed under it has been acted on. So a server that makes
/// way leaves a connection this long for one more request, or for its first, and says in that answer that it closes.
const LAST_CALL: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

pub(crate) async fn run(server: &Arc<Server>, listener: TcpListener, mut tls: rustls::ServerConfig, guests: Guests) {
    tls.cert_resolver = Arc::new(Certificates { own: tls.cert_resolver, guests: guests.clone() });
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let accepting = async {
        loop {
            let (socket, from, place) =
                evenkeel_door::admit(&listener, &server.rooms.strangers, CONNECTION_BYTES).await;
            let greeting = greet(acceptor.clone(), socket);
            let serving = serve(
                server.clone(),
                greeting,
                Lodging::new(place.clone(), from.ip()),
                guests.clone(),
                server.answering.token(),
            );
            let ended = move |cause: &BoxError| tracing::debug!("the connection from {from} ended: {cause}");
            place.served_by(server.connections.spawn(serving.inspect_err(ended)).abort_handle());
        }
    };
    server.stopping.run_until_cancelled(accepting).await;
}

async fn greet(acceptor: TlsAcceptor, socket: TcpStream) -> Result<(TlsStream<TcpStream>, Caller), BoxError> {
    socket.set_nodelay(true)?;
    // A watch on a connection whose peer has vanished would otherwise stay until its time is up.
    socket2::SockRef::from(&socket).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(IDLE_TIME))?;
    let stream = tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(socket)).await??;
    let (socket, session) = stream.get_ref();
    let mut caller = Caller::remote(session.peer_certificates().and_then(|chain| Peer::of(chain.first()?)));
    caller.address = Some(socket.peer_addr()?.ip().to_canonical());
    if caller.node.is_some() {
        let (socket, every) = (socket2::SockRef::from(socket), NODE_SILENCE / 3);
        socket.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(every).with_interval(every))?;
        socket.set_tcp_user_timeout(Some(NODE_SILENCE))?;
    }
    Ok((stream, caller))
}

/// `listening` is held for as long as the connection may bring a request.
async fn serve(
    server: Arc<Server>,
    greeting: impl Future<Output = Result<(TlsStream<TcpStream>, Caller), BoxError>>,
    lodging: Arc<Lodging>,
    guests: Guests,
    listening: TaskTrackerToken,
) -> Result<(), BoxError> {
    let (stream, mut caller) = greeting.await?;
    caller.lodging = Some(lodging.clone());
    let session = stream.get_ref().1;
    let (named, registry) =
        (guest::named(&guests, session.server_name()), guests.iter().find(|it| it.site() == REGISTRY));
    let (is_http2, is_new) = (session.alpn_protocol() == Some(b"h2"), AtomicBool::new(true));
    let caller = Arc::new(caller);
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIME);
    builder.http2().timer(TokioTimer::new()).max_concurrent_streams(MAX_STREAMS).keep_alive_interval(IDLE_TIME);
    // Each request holds a clone of this until it is answered, or until its stream has ended.
    let used = Arc::new(AtomicBool::new(false));
    let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
        used.store(true, Ordering::Relaxed);
        is_new.store(false, Ordering::Relaxed);
        let mut request = Lingering::wrap(request, &lodging.place, REQUEST_BYTES).map(boxed);
        let answering = match (named, registry) {
            (Some(guest), _) => {
                caller.address.map(|peer| request.extensions_mut().insert(peer));
                request.extensions_mut().insert(lodging.place.clone());
                guest.answer(request).map(Ok).boxed()
            }
            (_, Some(guest)) if request.uri().path().starts_with(GUEST_PATH) && caller.is_certified_administrator() => {
                guest.answer_peer(request).map(Ok).boxed()
            }
            _ => route::call(server.clone(), caller.clone(), request),
        };
        holding(used.clone(), lodging.clone(), server.clone(), is_http2, answering)
    });
    let stream = TokioIo::new(Metered::new(stream, lodging.clone()));
    let mut connection = std::pin::pin!(builder.serve_connection_with_upgrades(stream, service));
    let idle = async {
        loop {
            tokio::time::sleep(IDLE_TIME).await;
            if !used.swap(Arc::strong_count(&used) > 1, Ordering::Relaxed) {
                break;
            }
        }
    };
    tokio::select! {
        outcome = &mut connection => return outcome,
        () = membership::removal(&server, caller.node.as_ref()) => return Err("its node was removed".into()),
        _ = server.stopping.run_until_cancelled(idle) => {}
    }
    if server.is_making_way() {
        let is_new = is_new.load(Ordering::Relaxed);
        if is_http2 && !is_new {
            connection.as_mut().graceful_shutdown();
        }
        if let Ok(outcome) = tokio::time::timeout(LAST_CALL[usize::from(is_new)], &mut connection).await {
            return outcome;
        }
    }
    connection.as_mut().graceful_shutdown();
    drop(listening);
    tokio::time::timeout(IDLE_TIME, connection).await?
}

type Answering = BoxFuture<'static, Result<Response, Infallible>>;

/// Keeps `held` alive until the answer is whole. So one that is never read doesn't keep its connection from being idle.
fn holding(
    held: Arc<AtomicBool>,
    lodging: Arc<Lodging>,
    server: Arc<Server>,
    is_http2: bool,
    answering: Answering,
) -> Answering {
    let (unanswered, charge) = (server.answering.token(), lodging.begin_request());
    Box::pin(async move {
        let (mut answer, _) = (answering.await?, unanswered);
        if answer.extensions().get::<evenkeel_door::Entitled>().is_some() {
            lodging.entitle(&server.rooms);
        }
        if !is_http2 && server.stopping.is_cancelled() && answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(answer.map(|body| lodging.charge_for(body, charge, held)))
    })
}
