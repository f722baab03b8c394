//! A log as a WebSocket's messages.

use std::io;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::time::timeout;

use crate::transport::{self, KEEP_ALIVE, Socket};
use crate::{Error, Protocol};

/// Serves a connection whose handshake has been answered. Only a log that was sent whole ends in a normal close.
pub async fn send_log(
    socket: impl Socket,
    protocol: Protocol,
    pieces: impl Stream<Item = io::Result<Bytes>>,
) -> Result<(), Error> {
    let (mut source, sink) = transport::split(socket, protocol).await;
    let sending = async {
        let mut pieces = std::pin::pin!(pieces);
        // Clients take an empty message as the sign that the stream is open.
        sink.send(Vec::new()).await?;
        loop {
            match timeout(KEEP_ALIVE, pieces.next()).await {
                Ok(Some(piece)) => sink.send(piece?.into()).await?,
                Ok(None) => return sink.close().await,
                Err(_) => sink.pong().await?,
            }
        }
    };
    tokio::select! {
        sent = sending => sent?,
        () = source.drain() => return Ok(()),
    }
    source.linger().await;
    Ok(())
}
