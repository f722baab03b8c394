//! Changing the key that encrypts the store, and seeing the change through on every server.

use std::sync::Arc;

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::failure::Failure;
use crate::http::{Response, respond};
use crate::own::{self, RETRY_PAUSE};
use crate::server::Server;
use crate::servers::{self, Presence};

/// POST begins a change. That and GET answer with a [`Standing`].
pub const PATH: &str = "/evenkeel/v1/keys";

#[derive(Serialize, Deserialize)]
pub struct Standing {
    pub newest: u32,
    /// The change is over when this is the newest.
    pub oldest: u32,
    /// The servers that have yet to save the newest.
    pub awaited: Vec<String>,
}

pub(crate) async fn answer(server: &Server, method: &Method) -> Result<Response, Failure> {
    match *method {
        Method::POST => _ = server.store.add_key().await?,
        Method::GET => {}
        _ => return Err(Failure::MethodNotAllowed),
    }
    let keys = server.store.keys().borrow().clone();
    let awaited = counted(server).filter(|it| it.saved_key < keys.newest()).map(|it| it.name).collect();
    Ok(respond::json(StatusCode::OK, &json!(Standing { newest: keys.newest(), oldest: keys.oldest(), awaited })))
}

/// One that is away may come back for as long as it has a Node.
fn counted(server: &Server) -> impl Iterator<Item = Presence> {
    servers::all(server).into_iter().filter(|it| !it.is_away || server.store.get("nodes", &it.name).is_some())
}

pub(crate) async fn run(server: Arc<Server>) {
    let (mut keys, mut saved, mut servers) =
        (server.store.keys(), server.config.own.saved_key.clone(), server.servers.changes());
    loop {
        let (since, known) = (server.store.revision(), keys.borrow_and_update().clone());
        let finishing = async {
            server.store.reseal().await?;
            server.store.retire_keys(counted(&server).map(|it| it.saved_key).min().unwrap_or(0)).await
        };
        let outcome = finishing.await.inspect_err(|cause| tracing::info!("changing the store's key: {cause}"));
        let is_unfinished = outcome.is_err() || known.oldest() < known.newest();
        tokio::select! {
            Ok(()) = keys.changed() => {}
            Ok(()) = saved.changed() => {}
            _ = servers.changed() => {}
            () = own::change(&server, "nodes", since, |_| true), if is_unfinished => {}
            () = tokio::time::sleep(RETRY_PAUSE), if is_unfinished => {}
        }
    }
}
