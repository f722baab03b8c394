//! What a node does when its object has been deleted. Its pods and their addresses are about to be given to others, so
//! it stops them.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use evenkeel_apiserver::membership::REMOVED;
use evenkeel_cluster::{Cluster, Error};
use evenkeel_supervisor::remote;
use tokio::sync::Notify;

use crate::data_dir::DataDir;
use crate::files;
use crate::{down, up};

pub(crate) fn is_said_by(error: &Error) -> bool {
    matches!(error, Error::Refused(status) if status.reason == REMOVED)
}

/// In the machine process: asks for the reason whenever the node's certificate is `doubted`, and if the node was
/// removed, has the supervisor [`leave`].
pub(crate) async fn watch(cluster: Cluster, dir: DataDir, doubted: Arc<Notify>) -> Result<()> {
    loop {
        doubted.notified().await;
        if cluster.send(http::Request::get("/version").body(Vec::new())?).await.is_err_and(|it| is_said_by(&it)) {
            break;
        }
        // The question's own refusal is a new doubt.
        tokio::time::sleep(evenkeel_cluster::Backoff::RECONNECT.limit).await;
    }
    files::write_private(&dir.removed(), "")?;
    tokio::task::spawn_blocking(move || remote::stop(dir.path())).await??;
    std::future::pending().await
}

/// Stops the containers, and returns the error to end with.
pub(crate) fn leave(dir: &DataDir) -> anyhow::Error {
    match files::write_private(&dir.removed(), "").and_then(|()| down::stop_workloads(dir)) {
        Ok(()) => anyhow!(explain(dir)),
        Err(error) => error.context("this node was removed from its cluster, but can't stop its containers"),
    }
}

/// A server that was restored from a backup may know the node again.
pub(super) fn forget(dir: &DataDir) -> Result<()> {
    files::remove(&dir.removed())
}

pub(crate) fn explain(dir: &DataDir) -> String {
    let reset = up::command("reset --yes", dir);
    format!("this node was removed from its cluster, and its containers are stopped; to join again, first `{reset}`")
}
