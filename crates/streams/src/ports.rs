//! Port forwarding: TCP connections, each with a channel for its bytes and one for why it couldn't be made.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use futures::future::FusedFuture;
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use crate::spdy::{self, Frame, Headers};
use crate::transport::{self, KEEP_ALIVE, PIECE_BYTES, Sink, Socket, Source};
use crate::{Error, Protocol};

const MAX_CONNECTIONS: usize = 512;
/// For each connection. Beyond them, the client's other connections wait too.
const QUEUED_PIECES: usize = 8;
/// For one side to finish once the other has.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// Serves a connection whose handshake has been answered, until the client leaves. Only a client of WebSocket channels
/// names its `ports` in advance; it gets one connection to each of the first 128.
pub async fn forward<S: Socket, E: Display, F: Future<Output = Result<S, E>>>(
    socket: impl Socket,
    protocol: Protocol,
    ports: &[u16],
    connect: impl Fn(u16) -> F,
) -> Result<(), Error> {
    let (source, sink) = transport::split(socket, protocol).await;
    let (opened, mut opening) = mpsc::channel(MAX_CONNECTIONS);
    let mut handles = Handles::new();
    let reading = async {
        match protocol {
            Protocol::Channels(_) => read_channels(source, &sink, ports, &mut handles, opened).await,
            _ => read_streams(spdy::Reader::new(source, sink.clone()), &mut handles, opened).await,
        }
    };
    let connections = futures::stream::poll_fn(|context| opening.poll_recv(context));
    let run = |it: Connection| it.run(&sink, &connect).map(drop);
    let mut relaying = std::pin::pin!(connections.for_each_concurrent(2 * MAX_CONNECTIONS, run).fuse());
    let closing = async {
        relaying.as_mut().await;
        sink.close().await?;
        tokio::time::sleep(CLOSING_TIME).await;
        Ok(())
    };
    let outcome = tokio::select! {
        biased;
        outcome = reading => outcome,
        outcome = closing => outcome,
        outcome = keep_alive(&sink, protocol) => outcome,
    };
    // What the client sent before it left is still delivered.
    handles.values_mut().for_each(|handle| handle.input = None);
    if !relaying.is_terminated() {
        let _ = tokio::time::timeout(CLOSING_TIME, relaying).await;
    }
    outcome
}

/// While a port takes no more, the client isn't read, and only a write can find that it has gone.
async fn keep_alive(sink: &Sink, protocol: Protocol) -> Result<(), Error> {
    loop {
        tokio::time::sleep(KEEP_ALIVE).await;
        if matches!(protocol, Protocol::Channels(_)) { sink.pong().await? } else { spdy::ping(sink).await? }
    }
}

#[derive(Clone, Copy)]
enum Lane {
    Channel(u8),
    Stream(u32),
}

impl Lane {
    async fn send(self, sink: &Sink, bytes: &[u8]) -> std::io::Result<()> {
        match self {
            Self::Channel(channel) => sink.send([&[channel], bytes].concat()).await,
            Self::Stream(stream) => spdy::send(sink, stream, bytes).await,
        }
    }

    async fn finish(self, sink: &Sink) -> std::io::Result<()> {
        match self {
            Self::Channel(_) => Ok(()),
            Self::Stream(stream) => spdy::finish(sink, stream).await,
        }
    }
}

/// By channel or stream.
type Handles = HashMap<u32, Handle>;

/// The reader's hold on a connection. Dropping it ends the connection.
struct Handle {
    /// `None` once the client has no more to send.
    input: Option<mpsc::Sender<Bytes>>,
    held: oneshot::Sender<()>,
}

impl Handle {
    /// What a port no longer takes is dropped. Pieces are copies, since a slice would keep its whole message in memory.
    async fn write(&self, bytes: &[u8]) {
        let Some(input) = &self.input else { return };
        for piece in bytes.chunks(PIECE_BYTES) {
            let _ = input.send(Bytes::copy_from_slice(piece)).await;
        }
    }
}

struct Connection {
    port: u16,
    data: Lane,
    error: Lane,
    input: mpsc::Receiver<Bytes>,
    released: oneshot::Receiver<()>,
}

impl Connection {
    fn new(port: u16, data: Lane, error: Lane) -> (Self, Handle) {
        let ((sender, input), (held, released)) = (mpsc::channel(QUEUED_PIECES), oneshot::channel());
        (Self { port, data, error, input, released }, Handle { input: Some(sender), held })
    }

    async fn run<S: Socket, E: Display, F: Future<Output = Result<S, E>>>(
        self,
        sink: &Sink,
        connect: &impl Fn(u16) -> F,
    ) -> std::io::Result<()> {
        let Self { port, data, error, input, mut released } = self;
        let work = async {
            // Clients give up all their connections at an error, so one that merely breaks is only closed.
            match connect(port).await.map_err(|cause| format!("error forwarding port {port}: {cause}")) {
                Ok(socket) => relay(socket, input, data, sink).await,
                Err(why) => error.send(sink, why.as_bytes()).await,
            }
        };
        tokio::select! {
            outcome = work => outcome?,
            _ = &mut released => {}
        }
        data.finish(sink).await?;
        error.finish(sink).await
    }
}

/// Ends when the port has no more to say.
async fn relay(socket: impl Socket, mut input: mpsc::Receiver<Bytes>, data: Lane, sink: &Sink) -> std::io::Result<()> {
    let (mut read, mut write) = tokio::io::split(socket);
    let upload = async move {
        while let Some(bytes) = input.recv().await
            && write.write_all(&bytes).await.is_ok()
        {}
        drop(input);
        let _ = write.shutdown().await;
        std::future::pending().await
    };
    let download = async {
        let mut piece = vec![0; PIECE_BYTES];
        while let Ok(length @ 1..) = read.read(&mut piece).await {
            data.send(sink, &piece[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = upload => outcome,
        outcome = download => outcome,
    }
}

/// Port number N has the channels 2N and 2N + 1, and each begins with the port.
async fn read_channels(
    mut source: Source,
    sink: &Sink,
    ports: &[u16],
    handles: &mut Handles,
    opened: mpsc::Sender<Connection>,
) -> Result<(), Error> {
    for (channel, port) in (0..=u8::MAX).step_by(2).zip(ports) {
        let (connection, handle) = Connection::new(*port, Lane::Channel(channel), Lane::Channel(channel + 1));
        for lane in [connection.data, connection.error] {
            lane.send(sink, &port.to_le_bytes()).await?;
        }
        handles.insert(channel.into(), handle);
        let _ = opened.send(connection).await;
    }
    drop(opened);
    while let Some(message) = source.next().await {
        if let Some(handle) = message.first().and_then(|channel| handles.get(&u32::from(*channel))) {
            handle.write(&message[1..]).await;
        }
    }
    Ok(())
}

/// A connection is an error stream, and then a data stream with the same request ID.
async fn read_streams(
    mut frames: spdy::Reader,
    handles: &mut Handles,
    opened: mpsc::Sender<Connection>,
) -> Result<(), Error> {
    // The error streams that wait for their data streams, by request.
    let mut waiting = HashMap::<u64, u32>::new();
    while let Some(frame) = frames.next().await? {
        match frame {
            Frame::Open { stream, headers } => {
                handles.retain(|_, handle| !handle.held.is_closed());
                let has_room = handles.len() + waiting.len() < MAX_CONNECTIONS;
                let asked = request_and_port(&headers).map(|(request, port)| (request, port, waiting.remove(&request)));
                match (headers.get("streamtype"), asked) {
                    ("error", Some((request, _, None))) if has_room => {
                        frames.accept(stream).await?;
                        waiting.insert(request, stream);
                    }
                    ("data", Some((_, port, Some(error)))) if !handles.contains_key(&stream) => {
                        frames.accept(stream).await?;
                        let (connection, handle) = Connection::new(port, Lane::Stream(stream), Lane::Stream(error));
                        handles.insert(stream, handle);
                        let _ = opened.send(connection).await;
                    }
                    _ => frames.refuse(stream).await?,
                }
            }
            Frame::Data { stream, bytes, last } => {
                if let Some(handle) = handles.get_mut(&stream) {
                    handle.write(&bytes).await;
                    handle.input.take_if(|_| last);
                }
            }
            Frame::Reset { stream } => {
                handles.remove(&stream);
                waiting.retain(|_, error| *error != stream);
            }
            Frame::Ping(_) => {}
        }
    }
    Ok(())
}

fn request_and_port(headers: &Headers) -> Option<(u64, u16)> {
    headers.get("requestid").parse().ok().zip(headers.get("port").parse().ok().filter(|port| *port != 0))
}
