//! A client's connections to the API: to one server at a time, and to the next when that fails.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_apiserver::servers::OUT_OF_TOUCH;
use evenkeel_cluster::Cluster;
use http::uri::{Authority, Scheme};
use http::{Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use parking_lot::Mutex;
use tower::BoxError;

/// A connection that the other end hasn't confirmed for this long is given up. It is sooner with a server to turn to.
const DEAD_AFTER: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(6)];
/// The kernel's own attempts grow ever further apart, and would be slow to find that a partition has ended.
const CONNECT_TIME: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(2)];
/// A burst of requests leaves as many connections, and a server holds those of all nodes. They go within twice this time.
const IDLE_TIME: Duration = Duration::from_secs(15);

type Connector = HttpsConnector<HttpConnector>;

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Line(Arc<Mutex<State>>);

struct State {
    connector: Connector,
    client: Client<Connector, Body>,
    /// The one in use comes first.
    servers: Vec<Authority>,
}

impl State {
    /// By hand, because kube's own client leaves Nagle's algorithm on, which can hold a request for 40 ms, and takes
    /// minutes to notice a dead peer.
    fn new(config: &kube::Config, others: &[SocketAddr]) -> Result<Self> {
        crate::access::choose_cryptography();
        let mut servers = vec![config.cluster_url.authority().context("the server has no host")?.clone()];
        servers.extend(Vec::from_iter(
            others.iter().filter_map(|it| it.to_string().parse().ok()).filter(|it| !servers.contains(it)),
        ));
        let (mut tcp, pace) = (HttpConnector::new(), usize::from(others.len() > 1));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIME[pace]));
        tcp.set_keepalive(Some(DEAD_AFTER[pace] / 3));
        tcp.set_keepalive_interval(Some(DEAD_AFTER[pace] / 3));
        tcp.set_tcp_user_timeout(Some(DEAD_AFTER[pace]));
        let connector = config.rustls_https_connector_with_connector(tcp)?;
        Ok(Self { client: pool(&connector), connector, servers })
    }
}

fn pool(connector: &Connector) -> Client<Connector, Body> {
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIME)
        .build(connector.clone())
}

impl Line {
    pub(crate) fn new(config: &kube::Config, others: &[SocketAddr]) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(State::new(config, others)?))))
    }

    /// Requests from now on go over new connections, since the old ones end with their certificate. Open watches stay.
    pub(crate) fn change(&self, config: &kube::Config, others: &[SocketAddr]) -> Result<()> {
        let (mut new, mut state) = (State::new(config, others)?, self.0.lock());
        let place = new.servers.iter().position(|it| Some(it) == state.servers.first());
        new.servers.rotate_left(place.unwrap_or(0));
        *state = new;
        Ok(())
    }

    /// It calls `unauthorized` whenever a server doesn't accept the certificate.
    pub(crate) fn cluster(&self, unauthorized: impl Fn() + Clone + Send + 'static) -> Cluster {
        let line = self.clone();
        let service = tower::service_fn(move |request| {
            let (line, unauthorized) = (line.clone(), unauthorized.clone());
            async move {
                let answer = line.send(request).await?;
                if answer.status() == StatusCode::UNAUTHORIZED {
                    unauthorized();
                }
                Ok::<_, BoxError>(answer)
            }
        });
        Cluster::new(kube::Client::new(service, "default"))
    }

    /// A request goes to a second server only if the first can't have acted on it.
    async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let (head, body) = request.into_parts();
        let (body, mut tries) = (body.collect_bytes().await?, self.0.lock().servers.len());
        loop {
            let (client, server) = {
                let state = self.0.lock();
                (state.client.clone(), state.servers[0].clone())
            };
            let mut request = Request::from_parts(head.clone(), Body::from(body.clone()));
            let path = head.uri.path_and_query().map_or("/", |it| it.as_str());
            *request.uri_mut() =
                Uri::builder().scheme(Scheme::HTTPS).authority(server.clone()).path_and_query(path).build()?;
            let outcome = client.request(request).await;
            if outcome.as_ref().is_ok_and(|answer| !answer.headers().contains_key(OUT_OF_TOUCH)) {
                return Ok(outcome?);
            }
            self.turn_from(&server);
            tries -= 1;
            if tries == 0 || !(head.method == Method::GET || outcome.as_ref().is_err_and(|error| error.is_connect())) {
                return Ok(outcome?);
            }
        }
    }

    fn turn_from(&self, server: &Authority) {
        let mut state = self.0.lock();
        if state.servers.len() > 1 && state.servers[0] == *server {
            state.servers.rotate_left(1);
            state.client = pool(&state.connector);
            tracing::info!("the server at {server} fails, so turning to {}", state.servers[0]);
        }
    }
}
