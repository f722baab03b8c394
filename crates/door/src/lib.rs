//! Accepting connections, and sharing a listener's room among its clients.
//!
//! No client has a limit of its own, for many may stand behind one address. Instead, when a [`Room`] is full, whoever
//! holds the most of it loses a connection. So one client can use all of a listener, but can't keep another out.

mod linger;
mod room;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

pub use linger::Lingering;
pub use room::{Charge, Goes, Place, Room};

/// Among an answer's extensions, it tells the listener that the client has shown a right to be there.
#[derive(Clone, Copy)]
pub struct Entitled;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// The next connection for which `room` has a place of this weight, held in the name of its address. Safe to cancel.
pub async fn admit(listener: &TcpListener, room: &Room, weight: usize) -> (TcpStream, SocketAddr, Place) {
    let mut is_failing = false;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                if let Some(place) = room.enter(&peer.ip().to_canonical().to_string(), weight) {
                    return (stream, peer, place);
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            // Usually the process is out of descriptors, and accepting again at once would spin.
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    let port = listener.local_addr().map_or(0, |address| address.port());
                    tracing::warn!("cannot accept a connection on port {port}; still trying: {error}");
                }
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
