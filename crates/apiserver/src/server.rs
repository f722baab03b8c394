//! Starting and stopping, and the state that all requests share.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use evenkeel_pki::SigningKey;
use evenkeel_store::{OpenError, Store, WriteError};
use futures::future::BoxFuture;
use ipnet::Ipv4Net;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::User;
use crate::acknowledgements::{self, Acknowledgements};
use crate::aggregation::{self, Remotes};
use crate::bootstrap;
use crate::catalog::Catalog;
use crate::definitions::{self, Definitions};
use crate::discovery::Documents;
use crate::http::lodging::Rooms;
use crate::http::{Guests, LocalService, listener};
use crate::images::{self, Imports};
use crate::login::{Logins, inactivity};
use crate::operations::Operations;
use crate::operators::{self, Operators};
use crate::outbound::Pool;
use crate::read::narrowed::Porters;
use crate::servers::{self, Servers};
use crate::stored::Summary;

/// The collections that hold credentials, and are encrypted in the store.
pub const SECRET_COLLECTIONS: &[&str] = &[
    "secrets",
    "oauthaccesstokens.oauth.openshift.io",
    "oauthauthorizetokens.oauth.openshift.io",
    "oauthclients.oauth.openshift.io",
    "routes.route.openshift.io",
];

/// How long requests that are under way get to finish when the server stops.
const DRAIN_TIME: Duration = Duration::from_secs(5);

pub struct Config {
    /// Of Evenkeel.
    pub version: &'static str,
    pub store: evenkeel_store::Config,
    pub own: servers::Identity,
    /// Older parts of the log are kept beside it.
    pub audit_log: PathBuf,
    /// Signs service account tokens.
    pub signing_key: SigningKey,
    /// How the server connects to nodes, for logs and exec.
    pub node_tls: Arc<rustls::ClientConfig>,
    pub front_proxy: FrontProxy,
    pub joining: crate::membership::Config,
    /// Where pods reach this server. Without it, the `kubernetes` Service has no endpoint.
    pub advertised: Option<SocketAddr>,
    pub pod_range: Ipv4Net,
    /// The size of each node's share of that.
    pub node_prefix_len: u8,
    /// The domain of Routes' hosts. Without it, the stored one stays.
    pub route_domain: Option<String>,
    /// Its first address is that of the `kubernetes` Service.
    pub service_range: Ipv4Net,
    /// Addresses in that range that no Service may have.
    pub reserved_addresses: Vec<Ipv4Addr>,
    pub node_ports: RangeInclusive<u16>,
    /// How long anybody waits for the nodes' acknowledgements. Zero switches them off.
    pub patience: Duration,
    /// Set if the cluster's registry is a [`Guest`](crate::Guest) of this server.
    pub registry: Option<Registry>,
    /// Its other guests.
    pub sites: Vec<evenkeel_kinds::openshift::hosted::Site>,
    /// The parts that this server's machine runs, and that are missed if they don't report.
    pub parts: Vec<&'static str>,
}

pub struct Registry {
    /// The router's port, if there is one to serve the registry's Route.
    pub https_port: Option<u16>,
}

/// How the server shows aggregated API servers that it may speak for its users.
pub struct FrontProxy {
    /// Holds the client certificate.
    pub tls: rustls::ClientConfig,
    /// The PEM of the authority that issued it, and nothing else.
    pub authority: String,
    /// The PEM of the authorities of users' certificates, for those who come to such a server directly.
    pub user_authorities: String,
}

impl FrontProxy {
    /// The name that the certificate must have.
    pub const USER: &str = "system:front-proxy";
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] OpenError),
    #[error(transparent)]
    Bootstrap(Box<dyn std::error::Error + Send + Sync>),
}

pub(crate) struct Server {
    pub(crate) config: Config,
    pub(crate) store: Store<Summary>,
    pub(crate) catalog: Catalog,
    pub(crate) porters: Porters,
    pub(crate) residents: crate::access::Residents,
    pub(crate) ranking: crate::access::constraints::Ranking,
    pub(crate) rooms: Rooms,
    pub(crate) openapi: Documents,
    pub(crate) operations: Operations,
    pub(crate) operators: Operators,
    pub(crate) servers: Servers,
    pub(crate) definitions: Definitions,
    pub(crate) remotes: Remotes,
    pub(crate) outbound: Pool,
    pub(crate) logins: Logins,
    pub(crate) imports: Imports,
    pub(crate) acknowledgements: Acknowledgements,
    /// Held from choosing a Service's address and ports, or a namespace's user IDs, until they are stored.
    pub(crate) allocating: tokio::sync::Mutex<()>,
    /// Held from checking that a node can join until its object is stored.
    pub(crate) joining: tokio::sync::Mutex<()>,
    /// One is held, chosen by the namespace, from checking an object against its quotas until it is stored.
    pub(crate) charging: [tokio::sync::Mutex<()>; 32],
    /// Read while an object is being created, and written while a namespace or a definition is being marked as deleted.
    /// So once one is seen to be terminating, nothing more appears in it.
    pub(crate) closing_namespace: tokio::sync::RwLock<()>,
    /// Whether the objects that every cluster has are in place.
    pub(crate) started: AtomicBool,
    /// Ends watches and the server's own work.
    pub(crate) stopping: CancellationToken,
    /// Ends streams too. A server that makes way for another leaves those alone.
    pub(crate) cutting: CancellationToken,
    /// With their streams.
    pub(crate) connections: TaskTracker,
    /// The requests that may yet need the store, and the connections that may yet bring one.
    pub(crate) answering: TaskTracker,
}

impl Server {
    pub(crate) fn is_making_way(&self) -> bool {
        self.stopping.is_cancelled() && !self.cutting.is_cancelled()
    }

    /// Runs `task` until the server stops.
    pub(crate) fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }
}

#[derive(Clone)]
pub struct ApiServer(pub(crate) Arc<Server>);

impl ApiServer {
    /// Opens the store, and makes sure of the objects that every cluster has.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let cutting = CancellationToken::new();
        let server = Arc::new(Server {
            store: Store::open(config.store.clone()).await?,
            operations: Operations::new(&config.audit_log),
            config,
            catalog: Catalog::built_in(),
            porters: Porters::default(),
            residents: Default::default(),
            ranking: Default::default(),
            rooms: Rooms::default(),
            openapi: Documents::default(),
            operators: Operators::default(),
            servers: Servers::default(),
            definitions: Definitions::default(),
            remotes: Remotes::default(),
            outbound: Pool::default(),
            logins: Logins::default(),
            imports: Imports::default(),
            acknowledgements: Acknowledgements::default(),
            allocating: tokio::sync::Mutex::default(),
            joining: tokio::sync::Mutex::default(),
            charging: Default::default(),
            closing_namespace: tokio::sync::RwLock::default(),
            started: AtomicBool::new(false),
            stopping: cutting.child_token(),
            cutting,
            connections: TaskTracker::new(),
            answering: TaskTracker::new(),
        });
        definitions::load(&server);
        servers::start(&server).await.map_err(OpenError::from)?;
        tokio::join!(bootstrap::run(&server), aggregation::register(&server)).0?;
        server.started.store(true, Ordering::Relaxed);
        server.spawn(definitions::run(server.clone()));
        server.spawn(inactivity::run(server.clone()));
        server.spawn(images::upkeep::run(server.clone()));
        server.spawn(operators::run(server.clone()));
        server.spawn(crate::keys::run(server.clone()));
        server.spawn(crate::membership::recall::run(server.clone()));
        aggregation::start(&server);
        acknowledgements::start(&server);

        Ok(Self(server))
    }

    /// Whether a machine has joined under this name.
    pub fn has_worker(&self, name: &str) -> bool {
        crate::membership::binding(&self.0, name).is_ok_and(|node| node.is_some())
    }

    /// Fails if the store's latest commit did. Waits for as long as the store is busy with earlier writes.
    pub async fn check_store(&self) -> Result<(), WriteError> {
        self.0.store.check().await
    }

    /// Completes, with the reason, when only a new server can go on.
    pub async fn failure(&self) -> String {
        self.0.store.failure().await
    }

    /// What the store must next be opened with.
    pub fn store_keys(&self) -> tokio::sync::watch::Receiver<evenkeel_store::Keys> {
        self.0.store.keys()
    }

    /// Serves HTTPS until [`Self::stop`]. `tls` decides which client certificates are trusted.
    ///
    /// Boxed, since an `async fn` is compiled in its caller's crate, and the binary's is built for size.
    #[inline(never)]
    pub fn serve(
        &self,
        listener: tokio::net::TcpListener,
        tls: rustls::ServerConfig,
        guests: Guests,
    ) -> BoxFuture<'_, ()> {
        Box::pin(listener::run(&self.0, listener, tls, guests))
    }

    /// A transport for a part in this process. Its requests are those of an administrator called `user`.
    pub fn local(&self, user: &str) -> LocalService {
        LocalService::new(self.0.clone(), User::administrator(user), None)
    }

    /// For another process that serves the same socket from now on: fails no request, and releases the store as soon as the
    /// last is answered. Logs, downloads and streams go on; see [`Self::streams_ended`].
    pub async fn make_way(&self) {
        self.0.stopping.cancel();
        self.0.answering.close();
        if tokio::time::timeout(DRAIN_TIME, self.0.answering.wait()).await.is_err() {
            tracing::warn!("{} requests were still unanswered when the API server made way", self.0.answering.len());
        }
        self.0.store.close().await;
        self.0.operations.flush().await;
    }

    pub async fn streams_ended(&self) {
        self.0.connections.close();
        self.0.connections.wait().await;
    }

    /// Stops accepting, ends watches, lets other requests finish, and releases the store.
    pub async fn stop(&self) {
        servers::leave(&self.0).await;
        self.0.cutting.cancel();
        self.0.connections.close();
        if tokio::time::timeout(DRAIN_TIME, self.0.connections.wait()).await.is_err() {
            tracing::warn!("{} connections were still busy when the API server stopped", self.0.connections.len());
        }
        self.0.store.close().await;
        self.0.operations.flush().await;
    }
}
