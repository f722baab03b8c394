//! The framing of exec streams: numbered channels over one WebSocket. Knows nothing of containers.
//!
//! Each binary message begins with its channel's number. `v5.channel.k8s.io` differs from `v4.channel.k8s.io` only in
//! that the client can close standard input.

mod channels;
mod handshake;

pub use channels::{Incoming, Input, Outcome, Outgoing, Output, open};
pub use handshake::{Handshake, Protocol, Refusal};
pub use tokio_tungstenite::tungstenite::Error;
