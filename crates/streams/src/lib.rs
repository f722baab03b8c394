//! The framing of exec, attach, port-forward and logs, over WebSocket and SPDY. Knows nothing of containers.
//!
//! A [`Handshake`] agrees on the protocol. The upgraded connection then goes to [`open`], for a command's standard
//! streams, to [`forward`], for TCP connections, or to [`send_log`].

mod command;
mod handshake;
mod log;
mod ports;
mod spdy;
#[cfg(test)]
mod tests;
mod transport;

pub use command::{Incoming, Input, Outcome, Outgoing, Output, Wanted, open};
pub use handshake::{Handshake, Protocol, Purpose, Refusal};
pub use log::send_log;
pub use ports::forward;
pub use transport::{KEEP_ALIVE, Socket};

/// Why a stream can't go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection broke: {0}")]
    Broken(#[from] std::io::Error),
    #[error("the client broke the protocol: {0}")]
    Protocol(&'static str),
}
