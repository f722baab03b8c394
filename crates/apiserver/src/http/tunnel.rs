//! Joins a client's upgraded connection to another server's.

use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::BoxError;
use crate::server::Server;

const UPGRADE_TIME: Duration = Duration::from_secs(10);

/// Passes bytes both ways until either side or the server ends.
pub(crate) fn spawn(server: &Server, client: OnUpgrade, other: OnUpgrade) {
    server.spawn(async move {
        if let Err(cause) = join(client, other).await {
            tracing::debug!("a stream ended: {cause}");
        }
    });
}

async fn join(client: OnUpgrade, other: OnUpgrade) -> Result<(), BoxError> {
    let (client, other) = tokio::time::timeout(UPGRADE_TIME, futures::future::try_join(client, other)).await??;
    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(other)).await?;
    Ok(())
}
