//! A command's standard streams, for exec and attach.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::spdy::{self, Frame};
use crate::transport::{self, Sink, Socket, Source};
use crate::{Error, Protocol};

const STDIN: u8 = 0;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;
/// What SPDY calls each channel.
const STREAM_TYPES: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
/// For a SPDY client to open its streams.
const OPENING_TIME: Duration = Duration::from_secs(30);
const MAX_SIZE_BYTES: usize = 256;

/// The SPDY stream of each channel that has one.
type Streams = [Option<u32>; STREAM_TYPES.len()];

/// What the client's request asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub terminal: bool,
}

impl Wanted {
    /// Which channels a client of this version has.
    fn channels(self, version: u8) -> [bool; STREAM_TYPES.len()] {
        [self.stdin, self.stdout, self.stderr && !self.terminal, true, self.terminal && version >= 3]
    }
}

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
    /// Before version 4 there is only a failure's message.
    fn report(&self, version: u8) -> String {
        let status = self.status();
        if version >= 4 { status.to_string() } else { status["message"].as_str().unwrap_or_default().to_owned() }
    }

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
pub async fn open(socket: impl Socket, protocol: Protocol, wanted: Wanted) -> Result<(Incoming, Outgoing), Error> {
    let (source, sink) = transport::split(socket, protocol).await;
    let (reader, streams, version) = match protocol {
        Protocol::Channels(version) | Protocol::Base64Channels(version) => {
            // Clients take an empty message, on the first channel that they read, as the sign that the stream is open.
            let first = (STDIN + 1..STATUS).find(|channel| wanted.channels(version)[usize::from(*channel)]);
            sink.send(vec![first.unwrap_or(STATUS)]).await?;
            let is_base64 = protocol == Protocol::Base64Channels(version);
            (Reader::Channels { source, version, is_base64 }, None, version)
        }
        Protocol::Spdy(version) => {
            let mut frames = Box::new(spdy::Reader::new(source, sink.clone()));
            let opening = tokio::time::timeout(OPENING_TIME, accept_streams(&mut frames, wanted.channels(version)));
            let streams = opening.await.map_err(io::Error::from)??;
            let inputs = SpdyInputs { frames, streams, size: Vec::new(), ends_input: false };
            (Reader::Spdy(inputs), Some(streams), version)
        }
        Protocol::SpdyInWebSocket | Protocol::Bytes | Protocol::Base64Bytes => {
            return Err(Error::Protocol("the protocol is not one for commands"));
        }
    };
    Ok((Incoming(reader), Outgoing { sink, streams, version, wanted }))
}

async fn accept_streams(frames: &mut spdy::Reader, mut missing: [bool; STREAM_TYPES.len()]) -> Result<Streams, Error> {
    let mut streams = Streams::default();
    while missing.contains(&true) {
        match frames.next().await?.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))? {
            Frame::Open { stream, headers } => {
                match STREAM_TYPES.iter().position(|name| *name == headers.get("streamtype")).filter(|it| missing[*it])
                {
                    Some(channel) => {
                        (missing[channel], streams[channel]) = (false, Some(stream));
                        frames.accept(stream).await?;
                    }
                    None => frames.refuse(stream).await?,
                }
            }
            Frame::Data { stream, .. } if Some(stream) == streams[usize::from(STDIN)] => {
                return Err(Error::Protocol("input came before all streams were open"));
            }
            _ => {}
        }
    }
    Ok(streams)
}

pub struct Incoming(Reader);

enum Reader {
    Channels { source: Source, version: u8, is_base64: bool },
    Spdy(SpdyInputs),
}

impl Incoming {
    /// `None` once the client has gone. Pings are answered only while this is being awaited.
    pub async fn next(&mut self) -> Option<Input> {
        loop {
            let input = match &mut self.0 {
                Reader::Channels { source, version, is_base64: false } => decode(&source.next().await?, *version),
                Reader::Channels { source, version, is_base64: true } => {
                    from_base64(&source.next().await?).and_then(|message| decode(&message, *version))
                }
                Reader::Spdy(inputs) => inputs.step().await.ok()?,
            };
            if input.is_some() {
                return input;
            }
        }
    }
}

fn from_base64(message: &[u8]) -> Option<Bytes> {
    let (digit, text) = message.split_first()?;
    let mut bytes = vec![digit.checked_sub(b'0')?];
    STANDARD.decode_vec(text, &mut bytes).ok()?;
    Some(bytes.into())
}

/// `None` for a message that means nothing, which is skipped.
fn decode(message: &Bytes, version: u8) -> Option<Input> {
    match &message[..] {
        [STDIN, _, ..] => Some(Input::Stdin(message.slice(1..))),
        [CLOSE, STDIN] if version >= 5 => Some(Input::CloseStdin),
        [RESIZE, size @ ..] => take_size(&mut size.to_vec()),
        _ => None,
    }
}

/// The last whole size in `text`, which keeps only the beginning of a further one.
fn take_size(text: &mut Vec<u8>) -> Option<Input> {
    #[derive(Deserialize)]
    struct Size {
        #[serde(alias = "Width")]
        width: u16,
        #[serde(alias = "Height")]
        height: u16,
    }
    let whole = text.iter().rposition(|byte| *byte == b'}').map_or(0, |end| end + 1);
    let size = serde_json::Deserializer::from_slice(&text[..whole]).into_iter::<Size>().map_while(Result::ok).last();
    text.drain(..whole);
    text.truncate(MAX_SIZE_BYTES);
    size.map(|size| Input::Resize { columns: size.width, rows: size.height })
}

struct SpdyInputs {
    frames: Box<spdy::Reader>,
    streams: Streams,
    size: Vec<u8>,
    /// The last frame held both input and its end.
    ends_input: bool,
}

impl SpdyInputs {
    /// Reads one frame, which may mean nothing.
    async fn step(&mut self) -> Result<Option<Input>, Error> {
        if std::mem::take(&mut self.ends_input) {
            return Ok(Some(Input::CloseStdin));
        }
        let is = |channel: u8, stream| self.streams[usize::from(channel)] == Some(stream);
        Ok(match self.frames.next().await?.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))? {
            Frame::Data { stream, bytes, last } if is(STDIN, stream) => {
                self.ends_input = last;
                (!bytes.is_empty()).then_some(Input::Stdin(bytes))
            }
            Frame::Reset { stream } if is(STDIN, stream) => Some(Input::CloseStdin),
            Frame::Data { stream, bytes, .. } if is(RESIZE, stream) => {
                self.size.extend_from_slice(&bytes);
                take_size(&mut self.size)
            }
            Frame::Open { stream, .. } => self.frames.refuse(stream).await.map(|()| None)?,
            _ => None,
        })
    }
}

pub struct Outgoing {
    sink: Sink,
    /// `None` on a WebSocket.
    streams: Option<Streams>,
    version: u8,
    wanted: Wanted,
}

impl Outgoing {
    /// Drops what the client didn't ask for. A terminal shows both outputs as one.
    pub async fn send(&self, output: Output, bytes: &[u8]) -> io::Result<()> {
        let channel = if self.wanted.terminal { Output::Stdout } else { output } as u8;
        if self.wanted.channels(self.version)[usize::from(channel)] {
            self.send_on(channel, bytes).await
        } else {
            Ok(())
        }
    }

    async fn send_on(&self, channel: u8, bytes: &[u8]) -> io::Result<()> {
        match self.streams.map(|streams| streams[usize::from(channel)]) {
            None => self.sink.send([&[channel], bytes].concat()).await,
            Some(Some(stream)) => spdy::send(&self.sink, stream, bytes).await,
            Some(None) => Ok(()),
        }
    }

    /// Shows the client, and any proxy between, that a quiet stream is alive.
    pub async fn keep_alive(&self) -> io::Result<()> {
        if self.streams.is_some() { spdy::ping(&self.sink).await } else { self.sink.pong().await }
    }

    /// Reports the outcome, and returns once the connection can be closed at no loss to the client.
    pub async fn finish(self, incoming: Incoming, outcome: &Outcome) -> io::Result<()> {
        let mut source = match incoming.0 {
            Reader::Channels { source, .. } => source,
            Reader::Spdy(inputs) => inputs.frames.into_source(),
        };
        tokio::select! {
            biased;
            sent = self.send_end(outcome) => sent?,
            () = source.drain() => return Ok(()),
        }
        source.linger().await;
        Ok(())
    }

    async fn send_end(&self, outcome: &Outcome) -> io::Result<()> {
        let report = outcome.report(self.version);
        if !report.is_empty() {
            self.send_on(STATUS, report.as_bytes()).await?;
        }
        for stream in self.streams.into_iter().flatten().flatten() {
            spdy::finish(&self.sink, stream).await?;
        }
        self.sink.close().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_decode_by_channel() {
        for (message, version, expected) in [
            (&b"\0ls\n"[..], 4, Some(Input::Stdin(Bytes::from_static(b"ls\n")))),
            (b"\xff\0", 5, Some(Input::CloseStdin)),
            (b"\xff\0", 4, None),
            (b"\xff\x04", 5, None),
            (b"\x04{\"Width\":80,\"Height\":24}\n", 5, Some(Input::Resize { columns: 80, rows: 24 })),
            (b"\x04{\"Width\":-1}", 5, None),
            (b"\x09x", 5, None),
            (b"", 5, None),
        ] {
            assert_eq!(decode(&Bytes::from_static(message), version), expected, "{message:?}");
        }
    }
}
