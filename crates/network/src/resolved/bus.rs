//! As much of a D-Bus client as it takes to call a few methods, and to hear that a signal came.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_MESSAGE: usize = 64 << 10;
const BYTE_ORDER: u8 = if cfg!(target_endian = "little") { b'l' } else { b'B' };
/// A header's fixed part, with the length of its fields.
const FIXED: usize = 16;
// Kinds of message.
const CALL: u8 = 1;
const FAILURE: u8 = 3;
const SIGNAL: u8 = 4;

/// An object's path, and the interface that is called on it.
pub(super) struct Interface(pub(super) &'static str, pub(super) &'static str);

const DAEMON: Interface = Interface("/org/freedesktop/DBus", "org.freedesktop.DBus");

/// Values in D-Bus's encoding.
#[derive(Default)]
pub(super) struct Values(Vec<u8>);

impl Values {
    /// Also a boolean, or a signed number that isn't negative.
    pub(super) fn number(self, value: u32) -> Self {
        self.aligned(4).bytes(&value.to_ne_bytes())
    }

    pub(super) fn text(self, value: &str) -> Self {
        self.number(length(value.len())).bytes(value.as_bytes()).bytes(&[0])
    }

    pub(super) fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    /// An array of structures.
    pub(super) fn structures(self, items: impl IntoIterator<Item = Self>) -> Self {
        let all = items.into_iter().fold(Self::default(), |all, item| all.aligned(8).bytes(&item.0));
        self.number(length(all.0.len())).aligned(8).bytes(&all.0)
    }

    fn signature(self, value: &str) -> Self {
        self.bytes(&[u8::try_from(value.len()).unwrap_or_default()]).bytes(value.as_bytes()).bytes(&[0])
    }

    fn aligned(mut self, to: usize) -> Self {
        self.0.resize(self.0.len().next_multiple_of(to), 0);
        self
    }
}

fn length(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}

/// The body of an answer.
pub(super) struct Reply(Vec<u8>);

impl Reply {
    /// Its first value, which must be of this type.
    pub(super) fn number(&self) -> Option<u32> {
        self.0.first_chunk().copied().map(u32::from_ne_bytes)
    }

    pub(super) fn text(&self) -> Option<&str> {
        str::from_utf8(self.0.get(4..)?.get(..self.number()? as usize)?).ok()
    }
}

/// A call that the other side refused, in its words. The connection is still good.
pub(super) type Refusal = String;

/// One call is under way at a time, so any answer is to that one. After an error it is of no more use.
pub(super) struct Bus {
    stream: UnixStream,
    unread: Vec<u8>,
    serial: u32,
    signalled: bool,
}

impl Bus {
    pub(super) async fn open(mut stream: UnixStream) -> io::Result<Self> {
        // With no name given, the bus takes the socket's credentials.
        stream.write_all(b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n").await?;
        let mut greeting = Vec::new();
        while greeting.iter().filter(|byte| **byte == b'\n').count() < 2 && greeting.len() < 256 {
            greeting.push(timeout(PATIENCE, stream.read_u8()).await??);
        }
        if !greeting.windows(4).any(|window| window == b"\nOK ") {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let mut bus = Self { stream, unread: Vec::new(), serial: 0, signalled: false };
        bus.call(DAEMON.1, &DAEMON, ("Hello", ""), Values::default()).await?.map_err(io::Error::other)?;
        Ok(bus)
    }

    /// Calls a method of the bus itself that takes one string.
    pub(super) async fn ask(&mut self, method: &str, text: &str) -> io::Result<Result<Reply, Refusal>> {
        self.call(DAEMON.1, &DAEMON, (method, "s"), Values::default().text(text)).await
    }

    /// Never starts a service that isn't running.
    pub(super) async fn call(
        &mut self,
        destination: &str,
        Interface(path, interface): &Interface,
        (method, signature): (&str, &str),
        body: Values,
    ) -> io::Result<Result<Reply, Refusal>> {
        const NO_AUTO_START: u8 = 2;
        let field = |code, kind| Values::default().bytes(&[code]).signature(kind);
        let fields = [
            field(1, "o").text(path),
            field(2, "s").text(interface),
            field(3, "s").text(method),
            field(6, "s").text(destination),
            field(8, "g").signature(signature),
        ];
        self.serial = self.serial.wrapping_add(1).max(1);
        let header = Values::default().bytes(&[BYTE_ORDER, CALL, NO_AUTO_START, 1]).number(length(body.0.len()));
        let message = header.number(self.serial).structures(fields).aligned(8).bytes(&body.0);
        let exchange = async {
            self.stream.write_all(&message.0).await?;
            loop {
                match self.receive().await? {
                    (CALL | SIGNAL, _) => {}
                    (FAILURE, reply) => return Ok(Err(reply.text().unwrap_or_default().into())),
                    (_, reply) => return Ok(Ok(reply)),
                }
            }
        };
        timeout(PATIENCE, exchange).await?
    }

    /// Waits until a signal has come since this last returned. Safe to cancel.
    pub(super) async fn signal(&mut self) -> io::Result<()> {
        while !std::mem::take(&mut self.signalled) {
            self.receive().await?;
        }
        Ok(())
    }

    async fn receive(&mut self) -> io::Result<(u8, Reply)> {
        loop {
            if let Some(header) = self.unread.first_chunk::<FIXED>() {
                let number = |at: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|index| header[at + index])) as usize;
                let (kind, fields, body) = (header[1], number(12), number(4));
                if header[0] != BYTE_ORDER || fields.max(body) > LARGEST_MESSAGE {
                    return Err(ErrorKind::InvalidData.into());
                }
                let start = (FIXED + fields).next_multiple_of(8);
                if self.unread.len() >= start + body {
                    self.signalled |= kind == SIGNAL;
                    return Ok((kind, Reply(self.unread.drain(..start + body).skip(start).collect())));
                }
            }
            if self.stream.read_buf(&mut self.unread).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
