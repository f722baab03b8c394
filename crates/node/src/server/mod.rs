//! The node's HTTPS port, through which the API server reads logs and figures, and enters pods.

mod attach;
mod examination;
mod exec;
mod input;
mod journal;
mod log_files;
mod logs;
mod network_state;
mod part_logs;
mod ports;
mod query;
mod releases;
mod respond;
mod session;
mod usage;

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::Key;
use evenkeel_door::{Goes, Place, Room};
use evenkeel_runtime::Container;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use k8s_openapi::api::core::v1::{Container as ContainerSpec, ContainerStatus, Pod};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub(crate) use usage::Meter;

use self::query::Query;
use self::respond::{Body, Refusal, streamed, text, whole};
use self::session::{Sessions, Upgrade};
use crate::Error;
use crate::container::{ID_PREFIX, Labels};
use crate::context::Shared;
use crate::pod::PodExt;

/// Anybody can begin a handshake, but only an API server can finish one.
const MAX_HANDSHAKES: usize = 1024;
const MAX_CONNECTIONS: usize = 4096;
/// For the head of a connection's next request.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// For the streams that are open when the node stops.
const LINGER: Duration = Duration::from_secs(30);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A quiet stream, such as a followed log, would otherwise outlast a peer whose machine has vanished.
const PROBES: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));

pub(crate) async fn run(
    context: &Shared,
    listener: std::net::TcpListener,
    tls: Arc<rustls::ServerConfig>,
) -> Result<(), Error> {
    let listener =
        listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)).map_err(Error::Listen)?;
    let (lobby, room) = (Room::new(MAX_HANDSHAKES, Goes::Oldest), Room::new(MAX_CONNECTIONS, Goes::Newest));
    let closing = CancellationToken::new();
    let _closes = closing.clone().drop_guard();
    loop {
        let (stream, _, place) = evenkeel_door::admit(&listener, &lobby, 1).await;
        let serving = serve(context.clone(), stream, tls.clone().into(), place.clone(), room.clone());
        let closing = closing.clone();
        let task = context.config.connections.spawn(async move {
            tokio::select! {
                () = serving => {}
                () = async { closing.cancelled().await; tokio::time::sleep(LINGER).await } => {}
            }
        });
        place.served_by(task.abort_handle());
    }
}

async fn serve(context: Shared, stream: TcpStream, tls: TlsAcceptor, place: Place, room: Room) {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&PROBES);
    let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await else { return };
    place.move_to(&room, "the servers");
    // An upgraded connection goes on as a session, which stays part of this task so that it counts and ends with it.
    let (sessions, mut session) = tokio::sync::mpsc::channel(1);
    let service = hyper::service::service_fn(move |request| {
        let (context, sessions) = (context.clone(), sessions.clone());
        async move {
            let response = Box::pin(route(&context, request, &sessions)).await;
            Ok::<_, Infallible>(response.unwrap_or_else(|refusal| refusal.response()))
        }
    });
    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIME);
    if builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await.is_ok()
        && let Ok(session) = session.try_recv()
    {
        session.await;
    }
}

async fn route(context: &Shared, request: Request<Incoming>, sessions: &Sessions) -> Result<Response<Body>, Refusal> {
    let (uri, is_read) = (request.uri().clone(), [Method::GET, Method::HEAD].contains(request.method()));
    let query = Query::parse(uri.query().unwrap_or_default());
    let subject = |namespace, pod, container| Subject::find(context, namespace, pod, container);
    match uri.path().split('/').skip(1).collect::<Vec<_>>()[..] {
        _ if !is_read && request.method() != Method::POST => Err(Refusal::Method),
        ["exec", namespace, pod, container] => {
            exec::answer(&subject(namespace, pod, container).await?, &query, Upgrade::of(request, sessions))
        }
        ["attach", namespace, pod, container] => {
            attach::answer(&subject(namespace, pod, container).await?, &query, Upgrade::of(request, sessions))
        }
        ["portForward", namespace, pod] => {
            ports::answer(context, &find_pod(context, namespace, pod).await?, &query, Upgrade::of(request, sessions))
        }
        ["input", namespace, pod, container] if !is_read => {
            input::answer(&subject(namespace, pod, container).await?, request.into_body()).await
        }
        ["examination"] if !is_read => examination::answer(context, request.into_body()).await,
        ["server", address] if !is_read => {
            let invalid = |_| Refusal::Parameter { name: "address".into(), value: address.into() };
            context.config.recalled.send_replace(Some(address.parse().map_err(invalid)?));
            Ok(text(whole("ok".into())))
        }
        _ if !is_read => Err(Refusal::Method),
        ["healthz"] => Ok(text(whole("ok".into()))),
        ["network", "rules"] => Ok(text(whole(network_state::rules(context.config.read_rules).await?))),
        ["network", "routes"] => Ok(text(whole(network_state::routes()))),
        ["releases", digest, file] => releases::answer(context, digest, file).await,
        ["usage"] => usage::answer(context).await,
        ["containerLogs", namespace, pod, container] => {
            logs::answer(&subject(namespace, pod, container).await?, &query, Upgrade::of(request, sessions)).await
        }
        ["logs", "journal"] => journal::answer(context, query).await,
        ["logs"] | ["logs", ""] if query.all("query").next().is_some() => journal::answer(context, query).await,
        ["logs", ref path @ ..] => log_files::answer(context, &path.join("/")).await,
        _ => Err(Refusal::Path),
    }
}

async fn find_pod(context: &Shared, namespace: &str, name: &str) -> Result<Pod, Refusal> {
    let reply = context.cluster.api::<Pod>().get(&Key::new(namespace, name)).await?;
    let pod = reply.map(|reply| reply.decode::<Pod>()).transpose()?;
    let pod = pod.filter(|pod| pod.spec().node_name.as_ref() == Some(&context.config.name));
    pod.ok_or_else(|| Refusal::NoPod(name.into()))
}

/// The container that a request names, as the client has just seen it in the API.
struct Subject<'a> {
    context: &'a Shared,
    pod: Pod,
    spec: ContainerSpec,
    status: ContainerStatus,
}

impl<'a> Subject<'a> {
    async fn find(context: &'a Shared, namespace: &str, name: &str, container: &str) -> Result<Self, Refusal> {
        let pod = find_pod(context, namespace, name).await?;
        let spec = pod.members().find(|spec| spec.name == container).map(Cow::into_owned);
        let spec = spec.ok_or_else(|| Refusal::NoContainer { pod: name.into(), container: container.into() })?;
        let status = pod.container_statuses().find(|status| status.name == container).cloned();
        let status = status.unwrap_or_else(|| ContainerStatus { name: container.into(), ..ContainerStatus::default() });
        Ok(Self { context, pod, spec, status })
    }

    fn names(&self) -> (String, String) {
        (self.pod.name().to_owned(), self.status.name.clone())
    }

    fn running(&self) -> Result<Container, Refusal> {
        let (status, (pod, container)) = (&self.status, self.names());
        let running = status.state.as_ref().is_some_and(|state| state.running.is_some());
        self.container(status.container_id.as_ref().filter(|_| running).ok_or(Refusal::NotRunning { pod, container })?)
    }

    /// Others can write a pod's status too, so an ID from it counts only if the container really is this pod's.
    fn container(&self, id: &str) -> Result<Container, Refusal> {
        let container = id.strip_prefix(ID_PREFIX).and_then(|id| self.context.container(id));
        container
            .filter(|container| Labels::pod_of(container) == self.context.statics.local_uid(&self.pod))
            .ok_or(Refusal::Removed)
    }
}
