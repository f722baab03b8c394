//! What each server holds only in memory, and the others must know too. A lone server tells nothing.

use evenkeel_store::{Revision, Write, WriteError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Presence, present};
use crate::own;
use crate::server::Server;

const NOTICES: &str = "~notices";

fn key(topic: &str, id: &str) -> String {
    format!("{topic}/{id}")
}

/// Replaces this server's notice on `topic`, unless that says the same.
pub(crate) async fn tell(server: &Server, topic: &str, notice: &impl Serialize) -> Result<(), WriteError> {
    if !server.store.is_shared() {
        return Ok(());
    }
    let (key, value) = (key(topic, &server.config.own.id), serde_json::to_vec(notice).unwrap_or_default());
    match server.store.get(NOTICES, &key) {
        Some(known) if known.value == value => Ok(()),
        known => {
            let expected = known.map(|it| it.revision);
            server
                .store
                .write(Write {
                    collection: NOTICES.into(),
                    key: key.into(),
                    expected,
                    value: value.into(),
                    delete: false,
                })
                .await
                .map(drop)
        }
    }
}

/// The notices of the other servers that are present.
pub(crate) fn told<T: DeserializeOwned>(server: &Server, topic: &str) -> Vec<(Presence, T)> {
    let others = present(server).into_iter().filter(|it| it.id != server.config.own.id);
    others
        .filter_map(|other| {
            Some((serde_json::from_slice(&server.store.get(NOTICES, &key(topic, &other.id))?.value).ok()?, other))
        })
        .map(|(notice, other)| (other, notice))
        .collect()
}

/// Waits for another server's notice on `topic` after `since`, or for a server to come or go.
pub(crate) async fn news(server: &Server, topic: &str, since: Revision) {
    let (mut servers, own) = (server.servers.changes(), key(topic, &server.config.own.id));
    tokio::select! {
        () = own::change(server, NOTICES, since, |key| key.starts_with(topic) && key != own) => {}
        _ = servers.changed() => {}
    }
}
