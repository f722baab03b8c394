//! An upgraded connection, as pieces of bytes: a WebSocket's messages, or whatever each read gives.

use std::io;
use std::sync::Arc;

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

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Socket for S {}

type Boxed = Box<dyn Socket>;

pub(crate) async fn split(socket: impl Socket, protocol: Protocol) -> (Source, Sink) {
    let socket: Boxed = Box::new(socket);
    let (source, writer) = if protocol.is_websocket() {
        let config = WebSocketConfig::default().read_buffer_size(PIECE_BYTES).max_message_size(Some(MAX_MESSAGE_BYTES));
        let (sink, stream) = WebSocketStream::from_raw_socket(socket, Role::Server, Some(config)).await.split();
        (Source::Messages(stream), Writer::Messages(sink))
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
}

/// Its clones take turns. A piece is sent whole or not at all, even if its sender stops waiting.
#[derive(Clone)]
pub(crate) struct Sink(Arc<Mutex<Writer>>);

enum Writer {
    Plain { write: WriteHalf<Boxed>, unsent: BytesMut },
    Messages(SplitSink<WebSocketStream<Boxed>, Message>),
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
            (Writer::Messages(sink), message) => sink.send(message).await.map_err(io::Error::other),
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
