//! The server's side of an open stream.

use bytes::Bytes;
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::Protocol;

const STDIN: u8 = 0;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// What a client sends.
#[derive(Debug, PartialEq)]
pub enum Input {
    Stdin(Bytes),
    CloseStdin,
    Resize { columns: u16, rows: u16 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    Stdout = 1,
    Stderr = 2,
}

/// How the command ended.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Exited(i32),
    /// It could not be run, for this reason.
    Failed(String),
}

impl Outcome {
    fn status(&self) -> Value {
        match self {
            Self::Exited(0) => json!({"metadata": {}, "status": "Success"}),
            Self::Exited(code) => json!({
                "metadata": {}, "status": "Failure", "reason": "NonZeroExitCode",
                "message": format!("command terminated with non-zero exit code {code}"),
                "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
            }),
            Self::Failed(message) => {
                json!({"metadata": {}, "status": "Failure", "reason": "InternalError", "code": 500, "message": message})
            }
        }
    }
}

/// Speaks `protocol` on a connection whose handshake has been answered.
pub async fn open<S: AsyncRead + AsyncWrite + Unpin>(connection: S, protocol: Protocol) -> (Incoming<S>, Outgoing<S>) {
    let config = WebSocketConfig::default().read_buffer_size(32 << 10).max_message_size(Some(MAX_MESSAGE_BYTES));
    let (sink, stream) = WebSocketStream::from_raw_socket(connection, Role::Server, Some(config)).await.split();
    (Incoming { stream, protocol }, Outgoing(sink))
}

pub struct Incoming<S> {
    stream: SplitStream<WebSocketStream<S>>,
    protocol: Protocol,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Incoming<S> {
    /// `None` once the client has gone. Pings are answered only while this is being awaited.
    pub async fn next(&mut self) -> Option<Input> {
        loop {
            let message = self.stream.next().await?.ok()?;
            if (message.is_binary() || message.is_text())
                && let Some(input) = decode(&message.into_data(), self.protocol)
            {
                return Some(input);
            }
        }
    }
}

/// `None` for a message that means nothing, which is skipped.
fn decode(message: &Bytes, protocol: Protocol) -> Option<Input> {
    #[derive(Deserialize)]
    struct Size {
        #[serde(alias = "Width")]
        width: u16,
        #[serde(alias = "Height")]
        height: u16,
    }
    match &message[..] {
        [STDIN, _, ..] => Some(Input::Stdin(message.slice(1..))),
        [CLOSE, STDIN] if protocol == Protocol::V5 => Some(Input::CloseStdin),
        [RESIZE, size @ ..] => {
            let size: Size = serde_json::from_slice(size).ok()?;
            Some(Input::Resize { columns: size.width, rows: size.height })
        }
        _ => None,
    }
}

pub struct Outgoing<S>(SplitSink<WebSocketStream<S>, Message>);

impl<S: AsyncRead + AsyncWrite + Unpin> Outgoing<S> {
    pub async fn send(&mut self, output: Output, bytes: &[u8]) -> Result<(), Error> {
        self.send_on(output as u8, bytes).await
    }

    async fn send_on(&mut self, channel: u8, bytes: &[u8]) -> Result<(), Error> {
        self.0.send(Message::binary([&[channel], bytes].concat())).await
    }

    /// Shows the client, and any proxy between, that a quiet stream is alive.
    pub async fn keep_alive(&mut self) -> Result<(), Error> {
        self.0.send(Message::Pong(Bytes::new())).await
    }

    /// Reports the outcome and begins to close.
    pub async fn finish(mut self, outcome: &Outcome) -> Result<(), Error> {
        self.send_on(STATUS, outcome.status().to_string().as_bytes()).await?;
        self.0.send(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_decode_by_channel() {
        for (message, protocol, expected) in [
            (&b"\0ls\n"[..], Protocol::V4, Some(Input::Stdin(Bytes::from_static(b"ls\n")))),
            (b"\xff\0", Protocol::V5, Some(Input::CloseStdin)),
            (b"\xff\0", Protocol::V4, None),
            (b"\xff\x04", Protocol::V5, None),
            (b"\x04{\"Width\":80,\"Height\":24}\n", Protocol::V5, Some(Input::Resize { columns: 80, rows: 24 })),
            (b"\x04{\"Width\":-1}", Protocol::V5, None),
            (b"\x09x", Protocol::V5, None),
            (b"", Protocol::V5, None),
        ] {
            assert_eq!(decode(&Bytes::from_static(message), protocol), expected, "{message:?}");
        }
    }

    #[tokio::test]
    async fn a_session_ends_with_the_exit_code_and_a_normal_close() {
        let (server, client) = tokio::io::duplex(4096);
        let (mut incoming, mut outgoing) = open(server, Protocol::V5).await;
        let mut client = WebSocketStream::from_raw_socket(client, Role::Client, None).await;
        client.send(Message::binary(&b"\0in"[..])).await.unwrap();
        assert_eq!(incoming.next().await, Some(Input::Stdin(Bytes::from_static(b"in"))));
        outgoing.send(Output::Stderr, b"out").await.unwrap();
        outgoing.finish(&Outcome::Exited(7)).await.unwrap();

        let mut next = async || client.next().await.unwrap().unwrap();
        assert_eq!(&next().await.into_data()[..], b"\x02out");
        let status = next().await.into_data();
        assert_eq!(status[0], STATUS);
        let status: Value = serde_json::from_slice(&status[1..]).unwrap();
        assert_eq!(status["reason"], "NonZeroExitCode");
        assert_eq!(status["details"]["causes"], json!([{"reason": "ExitCode", "message": "7"}]));
        assert!(matches!(next().await, Message::Close(Some(frame)) if frame.code == CloseCode::Normal));
    }
}
