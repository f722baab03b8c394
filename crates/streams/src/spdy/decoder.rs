//! From a client's bytes to frames. No I/O, and nothing grows with what the client claims.

use bytes::{Buf, Bytes, BytesMut};
use flate2::{Decompress, FlushDecompress};

use super::{CONTROL, FIN, HEADERS, PING, RST_STREAM, SYN_REPLY, SYN_STREAM, ZLIB_HEADER, dictionary};
use crate::Error;
use crate::transport::PIECE_BYTES;

const HEAD_BYTES: usize = 8;
/// For a control frame, and for its headers once inflated.
const MAX_CONTROL_BYTES: usize = 16 << 10;
const SHORT: Error = Error::Protocol("a SPDY frame is cut short");

#[derive(Debug, PartialEq)]
pub(crate) enum Frame {
    Open {
        stream: u32,
        headers: Headers,
    },
    /// A long frame comes as several of these. `last` ends the client's half of the stream.
    Data {
        stream: u32,
        bytes: Bytes,
        last: bool,
    },
    Reset {
        stream: u32,
    },
    Ping(u32),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Headers(Vec<(String, String)>);

impl Headers {
    /// The value, or "".
    pub(crate) fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }
}

#[derive(Default)]
pub(crate) struct Decoder {
    buffer: BytesMut,
    /// The data frame whose head has been read.
    partial: Option<Partial>,
    /// All header blocks of a connection are one zlib stream.
    inflater: Option<Decompress>,
}

struct Partial {
    stream: u32,
    left: usize,
    last: bool,
}

impl Decoder {
    /// To be called only when [`Self::next`] has asked for more.
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// `None` if it needs more bytes.
    pub(crate) fn next(&mut self) -> Result<Option<Frame>, Error> {
        loop {
            if self.partial.is_some() {
                return Ok(self.data());
            }
            let Some(&[a, b, c, kind, flags, high, middle, low]) = self.buffer.first_chunk() else { return Ok(None) };
            let (length, last) = (u32::from_be_bytes([0, high, middle, low]) as usize, flags & FIN != 0);
            if a & CONTROL[0] == 0 {
                self.buffer.advance(HEAD_BYTES);
                self.partial = Some(Partial { stream: u32::from_be_bytes([a, b, c, kind]), left: length, last });
                continue;
            } else if [a, b] != CONTROL {
                return Err(Error::Protocol("the version of SPDY is not 3"));
            } else if length > MAX_CONTROL_BYTES {
                return Err(Error::Protocol("a SPDY control frame is too long"));
            } else if self.buffer.len() < HEAD_BYTES + length {
                return Ok(None);
            }
            let payload = self.buffer.split_to(HEAD_BYTES + length).split_off(HEAD_BYTES);
            if c == 0
                && let Some(frame) = self.control(kind, last, &payload)?
            {
                return Ok(Some(frame));
            }
        }
    }

    fn data(&mut self) -> Option<Frame> {
        let Partial { stream, left, last } =
            self.partial.as_mut().filter(|it| it.left == 0 || !self.buffer.is_empty())?;
        let bytes = self.buffer.split_to(self.buffer.len().min(*left).min(PIECE_BYTES)).freeze();
        *left -= bytes.len();
        let frame = Frame::Data { stream: *stream, bytes, last: *last && *left == 0 };
        self.partial.take_if(|partial| partial.left == 0);
        Some(frame)
    }

    /// `None` for a frame that asks nothing of us, such as settings.
    fn control(&mut self, kind: u8, last: bool, mut payload: &[u8]) -> Result<Option<Frame>, Error> {
        if ![SYN_STREAM, SYN_REPLY, RST_STREAM, PING, HEADERS].contains(&kind) {
            return Ok(None);
        }
        let number = payload.try_get_u32().map_err(|_| SHORT)?;
        let stream = number & (u32::MAX >> 1);
        let frame = match kind {
            PING => return Ok(Some(Frame::Ping(number))),
            RST_STREAM => return Ok(Some(Frame::Reset { stream })),
            // Before the headers are an associated stream and a priority.
            SYN_STREAM => Some(Frame::Open { stream, headers: self.headers(payload.get(6..).ok_or(SHORT)?)? }),
            _ => self.headers(payload).map(|_| None)?,
        };
        self.partial = last.then_some(Partial { stream, left: 0, last });
        Ok(frame)
    }

    fn headers(&mut self, compressed: &[u8]) -> Result<Headers, Error> {
        fn text(block: &mut &[u8]) -> Option<String> {
            let length = block.try_get_u32().ok()? as usize;
            Some(String::from_utf8_lossy(block.split_off(..length)?).into_owned())
        }
        let block = self.inflate(compressed).ok_or(Error::Protocol("SPDY headers are corrupt or too long"))?;
        let mut block = &block[..];
        let pairs = 0..block.try_get_u32().map_err(|_| SHORT)?;
        pairs.map(|_| Some((text(&mut block)?, text(&mut block)?))).collect::<Option<_>>().map(Headers).ok_or(SHORT)
    }

    fn inflate(&mut self, compressed: &[u8]) -> Option<Vec<u8>> {
        let inflater = self.inflater.get_or_insert_with(|| Decompress::new(true));
        let mut block = Vec::with_capacity(MAX_CONTROL_BYTES);
        if let Err(error) = inflater.decompress_vec(compressed, &mut block, FlushDecompress::Sync) {
            error.needs_dictionary()?;
            inflater.set_dictionary(&dictionary::bytes()).ok()?;
            let rest = compressed.get(ZLIB_HEADER.len() + dictionary::ID.len()..)?;
            inflater.decompress_vec(rest, &mut block, FlushDecompress::Sync).ok()?;
        }
        (block.len() < MAX_CONTROL_BYTES).then_some(block)
    }
}
