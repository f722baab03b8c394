//! The server's side of SPDY/3.1, as far as Kubernetes' clients use it.
//!
//! Only the client opens streams. Those clients neither send nor heed window updates, so there is no flow control but
//! TCP's: a stream that can't take more holds up the connection.

mod decoder;
pub(crate) mod dictionary;

use std::io;

pub(crate) use decoder::{Decoder, Frame, Headers};

use crate::Error;
use crate::transport::{PIECE_BYTES, Sink, Source};

const CONTROL: [u8; 2] = [0x80, 3];
const SYN_STREAM: u8 = 1;
const SYN_REPLY: u8 = 2;
const RST_STREAM: u8 = 3;
const PING: u8 = 6;
const HEADERS: u8 = 8;
const FIN: u8 = 1;
const REFUSED_STREAM: u32 = 3;

/// The start of a zlib stream that has a preset dictionary.
const ZLIB_HEADER: [u8; 2] = [0x78, 0xbb];
/// A list of no headers as a stored block, then the empty block that flushes it. So replies need no compressor.
const NO_HEADERS: [u8; 14] = [0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

fn length(length: usize) -> [u8; 4] {
    u32::try_from(length).unwrap_or(u32::MAX).to_be_bytes()
}

fn frame(start: [u8; 4], flags: u8, payload: &[u8]) -> Vec<u8> {
    [&start[..], &[flags], &length(payload.len())[1..], payload].concat()
}

pub(crate) fn control(kind: u8, payload: &[u8]) -> Vec<u8> {
    frame([CONTROL[0], CONTROL[1], 0, kind], 0, payload)
}

pub(crate) async fn send(sink: &Sink, stream: u32, bytes: &[u8]) -> io::Result<()> {
    for piece in bytes.chunks(PIECE_BYTES) {
        sink.send(frame(stream.to_be_bytes(), 0, piece)).await?;
    }
    Ok(())
}

/// Ends our half of a stream.
pub(crate) async fn finish(sink: &Sink, stream: u32) -> io::Result<()> {
    sink.send(frame(stream.to_be_bytes(), FIN, &[])).await
}

pub(crate) async fn ping(sink: &Sink) -> io::Result<()> {
    sink.send(control(PING, &2_u32.to_be_bytes())).await
}

/// Reads a connection's frames, and answers those that open streams.
pub(crate) struct Reader {
    source: Source,
    sink: Sink,
    decoder: Decoder,
    has_replied: bool,
}

impl Reader {
    pub(crate) fn new(source: Source, sink: Sink) -> Self {
        Self { source, sink, decoder: Decoder::default(), has_replied: false }
    }

    /// `None` once the client has gone. Pings are answered, and not passed on.
    pub(crate) async fn next(&mut self) -> Result<Option<Frame>, Error> {
        loop {
            match self.decoder.next()? {
                // The client's have odd numbers. The others are its answers to ours.
                Some(Frame::Ping(id)) if id % 2 == 1 => self.sink.send(control(PING, &id.to_be_bytes())).await?,
                Some(Frame::Ping(_)) => {}
                Some(frame) => return Ok(Some(frame)),
                None => match self.source.next().await {
                    Some(piece) => self.decoder.push(&piece),
                    None => return Ok(None),
                },
            }
        }
    }

    pub(crate) fn into_source(self) -> Source {
        self.source
    }

    pub(crate) async fn accept(&mut self, stream: u32) -> io::Result<()> {
        let start = [&ZLIB_HEADER[..], &dictionary::ID].concat();
        let start = if std::mem::replace(&mut self.has_replied, true) { &[][..] } else { &start };
        self.sink.send(control(SYN_REPLY, &[&stream.to_be_bytes(), start, &NO_HEADERS].concat())).await
    }

    pub(crate) async fn refuse(&mut self, stream: u32) -> io::Result<()> {
        self.sink.send(control(RST_STREAM, &[stream.to_be_bytes(), REFUSED_STREAM.to_be_bytes()].concat())).await
    }
}
