//! The servers of a cluster whose store is shared. They know of each other only through that store.
//!
//! Each rewrites its [`Presence`] every second. One that lets several of another's beats pass is marked as away by that
//! other. So no clock is compared, and an outage of the store itself makes nobody seem gone.

mod election;
mod notices;
mod peers;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use evenkeel_store::{Revision, Write, WriteError};
use futures::FutureExt;
use http::{HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use self::election::Term;
pub(crate) use self::election::holds;
pub(crate) use self::notices::{news, tell, told};
pub use self::peers::{GUEST_PATH, Peers};
use crate::failure::Failure;
use crate::http::Response;
use crate::server::Server;
use crate::{definitions, own};

/// On a 503: this server can't reach the store, and another may.
pub const OUT_OF_TOUCH: &str = "evenkeel-out-of-touch";
const SERVERS: &str = "~servers";
const BEAT: Duration = Duration::from_secs(1);
/// More than one server needs to find another member of etcd while a second never lost its own.
const MISSED_BEATS: u32 = 5;

pub struct Identity {
    /// Lasts as long as the data directory. Two machines may well have one name.
    pub id: String,
    /// That of its node, whether or not it runs one.
    pub name: String,
    /// The number of the newest of the store's keys that this server could start again with.
    pub saved_key: watch::Receiver<u32>,
    /// How it connects to the others.
    pub tls: Arc<rustls::ClientConfig>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Presence {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) address: Option<SocketAddr>,
    pub(crate) has_registry: bool,
    /// The hosts of its other guests.
    #[serde(default)]
    pub(crate) sites: Vec<String>,
    pub(crate) saved_key: u32,
    /// When it last came.
    since: Revision,
    pub(crate) is_away: bool,
}

#[derive(Default)]
pub(crate) struct Servers {
    /// Only to wake those who care. The store has the truth.
    roster: watch::Sender<Vec<Presence>>,
    /// Held over a beat. True once the server has said that it goes.
    has_left: tokio::sync::Mutex<bool>,
    /// The revision of the definitions that the catalog is known to follow.
    definitions: AtomicU64,
}

impl Servers {
    pub(crate) fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.roster.subscribe()
    }
}

fn own_presence(server: &Server, since: Revision) -> Presence {
    let (config, Identity { id, name, saved_key, .. }) = (&server.config, &server.config.own);
    let (address, has_registry, saved_key) = (config.advertised, config.registry.is_some(), *saved_key.borrow());
    let sites = config.sites.iter().map(|site| site.host()).collect();
    Presence { id: id.clone(), name: name.clone(), address, has_registry, sites, saved_key, since, is_away: false }
}

/// Those that are away too. The eldest comes first.
pub(crate) fn all(server: &Server) -> Vec<Presence> {
    if !server.store.is_shared() {
        return vec![own_presence(server, 0)];
    }
    let mut all: Vec<Presence> =
        server.store.list(SERVERS, "").entries.iter().filter_map(|it| serde_json::from_slice(&it.value).ok()).collect();
    all.sort_by_key(|it| it.since);
    all
}

pub(crate) fn present(server: &Server) -> Vec<Presence> {
    all(server).into_iter().filter(|it| !it.is_away).collect()
}

/// Their names.
pub(crate) fn away(server: &Server) -> Vec<String> {
    all(server).into_iter().filter(|it| it.is_away).map(|it| it.name).collect()
}

/// For work that two may do side by side for a moment.
pub(crate) fn is_eldest(server: &Server) -> bool {
    present(server).first().is_some_and(|eldest| eldest.id == server.config.own.id)
}

/// Before a request: afterwards this server knows all that any other has acknowledged.
pub(crate) async fn catch_up(server: &Server) -> Result<(), Failure> {
    server.store.catch_up().await?;
    let latest = server.store.changed_at(definitions::COLLECTION);
    if server.servers.definitions.load(Relaxed) < latest {
        definitions::load(server);
        server.servers.definitions.fetch_max(latest, Relaxed);
    }
    Ok(())
}

pub(crate) fn mark_if_out_of_touch(server: &Server, response: &mut Response) {
    if response.status() == StatusCode::SERVICE_UNAVAILABLE && server.store.out_of_touch().now_or_never().is_some() {
        response.headers_mut().insert(OUT_OF_TOUCH, HeaderValue::from_static("true"));
    }
}

pub(crate) async fn start(server: &Arc<Server>) -> Result<(), WriteError> {
    if server.store.is_shared() {
        match beat(server, false).await {
            // An etcd without room must still be read, and emptied.
            Err(cause @ WriteError::Refused(_)) => tracing::warn!("{cause}"),
            Err(WriteError::Conflict) => {}
            outcome => outcome?,
        }
        server.spawn(keep_beating(server.clone()));
        server.spawn(follow(server.clone()));
    }
    Ok(())
}

/// So that the others needn't wait to find out.
pub(crate) async fn leave(server: &Server) {
    if server.store.is_shared() && !matches!(timeout(2 * BEAT, beat(server, true)).await, Ok(Ok(()))) {
        tracing::info!("the other servers could not be told that this one stops");
    }
}

async fn beat(server: &Server, is_last: bool) -> Result<(), WriteError> {
    let mut has_left = server.servers.has_left.lock().await;
    *has_left |= is_last;
    let stored = server.store.get(SERVERS, &server.config.own.id);
    let before =
        stored.as_ref().and_then(|it| serde_json::from_slice::<Presence>(&it.value).ok()).filter(|it| !it.is_away);
    let presence = own_presence(server, before.map_or(server.store.revision(), |it| it.since));
    save(server, &Presence { is_away: *has_left, ..presence }, stored.map(|it| it.revision)).await
}

async fn save(server: &Server, presence: &Presence, expected: Option<Revision>) -> Result<(), WriteError> {
    let value = serde_json::to_vec(presence).unwrap_or_default().into();
    server
        .store
        .write(Write { collection: SERVERS.into(), key: (*presence.id).into(), expected, value, delete: false })
        .await
        .map(drop)
}

async fn keep_beating(server: Arc<Server>) {
    // For each other server: the revision of its last beat, and how many of ours have followed that.
    let mut silences = HashMap::<Arc<str>, (Revision, u32)>::new();
    loop {
        sleep(BEAT).await;
        if let Err(cause) = beat(&server, false).await {
            tracing::debug!("cannot tell the other servers that this one runs: {cause}");
            continue;
        }
        for entry in server.store.list(SERVERS, "").entries {
            let silence = silences.entry(entry.key.clone()).or_default();
            *silence = (entry.revision, if silence.0 == entry.revision { silence.1.saturating_add(1) } else { 0 });
            let other = serde_json::from_slice::<Presence>(&entry.value)
                .ok()
                .filter(|it| !it.is_away && silence.1 >= MISSED_BEATS);
            if let Some(other) = other
                && save(&server, &Presence { is_away: true, ..other.clone() }, Some(entry.revision)).await.is_ok()
            {
                tracing::warn!("the server {} has stopped answering", other.name);
            }
        }
    }
}

async fn follow(server: Arc<Server>) {
    loop {
        let (since, now) = (server.store.revision(), all(&server));
        server.servers.roster.send_if_modified(|roster| std::mem::replace(roster, now.clone()) != now);
        own::change(&server, SERVERS, since, |_| true).await;
    }
}
