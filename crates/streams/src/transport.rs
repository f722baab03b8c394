//! An upgraded connection, as pieces of bytes: a WebSocket's messages, or whatever each read gives.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::Mutex;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use crate::Protocol;

pub(crate) const PIECE_BYTES: usize = 32 << 10;
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How often a quiet stream is written to, which also finds out a client that has gone.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Several of the 5 s between a client's pings.
const SILENCE: Duration = Duration::from_secs(15);

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Socket for S {}

type Boxed = Box<dyn Socket>;

pub(crate) async fn split(socket: impl Socket, protocol: Protocol) -> (Source, Sink) {
    let socket: Boxed = Box::new(socket);
    let (source, writer) = if protocol.is_websocket() {
        let config = WebSocketConfig::default().read_buffer_size(PIECE_BYTES).max_message_size(Some(MAX_MESSAGE_BYTES));
        let (sink, stream) = WebSocketStream::from_raw_socket(socket, Role::Server, Some(config)).await.split();
        (Source::Messages(stream), Writer::Messages(sink, protocol))
    } else {
        let (read, write) = tokio::io::split(socket);
        (Source::Plain(read), Writer::Plain { write, unsent: BytesMut::new() })
    };
    (source, Sink(Arc::new(Mutex::new(writer))))
}

pub(crate) enum Source {
    Plain(ReadHalf<Boxed>),
    Messages(SplitStream<WebSocketStream<Boxed>>),
}

impl Source {
    /// `None` once the client has gone. Safe to cancel. Pings are answered only while this is being awaited.
    pub(crate) async fn next(&mut self) -> Option<Bytes> {
        match self {
            Self::Plain(read) => {
                let mut piece = BytesMut::with_capacity(PIECE_BYTES);
                (read.read_buf(&mut piece).await.ok()? > 0).then(|| piece.freeze())
            }
            Self::Messages(stream) => loop {
                let message = stream.next().await?.ok()?;
                if message.is_binary() || message.is_text() {
                    return Some(message.into_data());
                }
            },
        }
    }

    /// Discards all that comes, until the client has gone.
    pub(crate) async fn drain(&mut self) {
        while self.next().await.is_some() {}
    }

    /// Waits, after the last write, until the client has gone or is silent. A slow one may still be reading, and what it
    /// sent to a closed socket, even a ping, would reset the connection and cost it the rest.
    pub(crate) async fn linger(&mut self) {
        let mut is_heard = async || match self {
            Self::Messages(stream) => matches!(stream.next().await, Some(Ok(_))),
            Self::Plain(_) => self.next().await.is_some(),
        };
        while tokio::time::timeout(SILENCE, is_heard()).await == Ok(true) {}
    }
}

/// Its clones take turns. A piece is sent whole or not at all, even if its sender stops waiting.
#[derive(Clone)]
pub(crate) struct Sink(Arc<Mutex<Writer>>);

enum Writer {
    Plain { write: WriteHalf<Boxed>, unsent: BytesMut },
    Messages(SplitSink<WebSocketStream<Boxed>, Message>, Protocol),
}

fn encode(message: Message, protocol: Protocol) -> Message {
    let Message::Binary(piece) = &message else { return message };
    match (protocol, &piece[..]) {
        (Protocol::Base64Bytes, bytes) => Message::text(STANDARD.encode(bytes)),
        (Protocol::Base64Channels(_), [channel, bytes @ ..]) => {
            Message::text(format!("{channel}{}", STANDARD.encode(bytes)))
        }
        _ => message,
    }
}

impl Sink {
    pub(crate) async fn send(&self, piece: Vec<u8>) -> io::Result<()> {
        self.put(Message::binary(piece)).await
    }

    /// Does nothing but on a WebSocket.
    pub(crate) async fn pong(&self) -> io::Result<()> {
        self.put(Message::Pong(Bytes::new())).await
    }

    /// Does nothing but on a WebSocket. A SPDY client hangs up when its streams have ended.
    pub(crate) async fn close(&self) -> io::Result<()> {
        self.put(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await
    }

    async fn put(&self, message: Message) -> io::Result<()> {
        match (&mut *self.0.lock().await, message) {
            (Writer::Messages(sink, protocol), message) => {
                sink.send(encode(message, *protocol)).await.map_err(io::Error::other)
            }
            (Writer::Plain { write, unsent }, Message::Binary(piece)) => {
                write.write_all_buf(unsent).await?;
                *unsent = piece.into();
                write.write_all_buf(unsent).await?;
                write.flush().await
            }
            (Writer::Plain { .. }, _) => Ok(()),
        }
    }
}
