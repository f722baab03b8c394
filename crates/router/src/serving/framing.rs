//! Follows the requests in a client's HTTP/1 bytes, and finds those that must be refused. No I/O.

use std::mem::MaybeUninit;

use httparse::Status;

use super::MOST_HEAD_BYTES;
use crate::fault::Fault;

const MOST_HEADERS: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Place {
    #[default]
    Head,
    /// With the bytes that are left of it.
    Body(u64),
    ChunkSize,
    Chunk(u64),
    Trailer,
}

#[derive(Default)]
pub(super) struct Framing {
    place: Place,
    /// The start of a head or a line that has come in pieces.
    pending: Vec<u8>,
    /// How many heads have been whole.
    heads: u64,
}

impl Framing {
    pub(super) fn expects_head(&self) -> bool {
        self.place == Place::Head
    }

    /// The number of the head that has begun and not ended, if one has.
    pub(super) fn unfinished_head(&self) -> Option<u64> {
        (self.expects_head() && !self.pending.is_empty()).then_some(self.heads)
    }

    pub(super) fn follow(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let used = match self.place {
                Place::Head => self.head(bytes)?,
                Place::Body(left) => self.skip(bytes, left, Place::Body, Place::Head),
                Place::Chunk(left) => self.skip(bytes, left, Place::Chunk, Place::ChunkSize),
                Place::ChunkSize | Place::Trailer => self.line(bytes)?,
            };
            bytes = &bytes[used..];
        }
        Ok(())
    }

    fn head(&mut self, bytes: &[u8]) -> Result<usize, Fault> {
        let known = self.pending.len();
        let bytes = &bytes[..bytes.len().min(MOST_HEAD_BYTES - known)];
        if known > 0 {
            self.pending.extend_from_slice(bytes);
        }
        let judged = match known {
            0 => judge(bytes)?,
            // Only a line's end can complete a head, so one that trickles in isn't parsed at every byte.
            _ if bytes.contains(&b'\n') => judge(&self.pending)?,
            _ => None,
        };
        if let Some((length, next)) = judged {
            (self.place, self.pending, self.heads) = (next, Vec::new(), self.heads + 1);
            return Ok(length.saturating_sub(known));
        }
        if known == 0 {
            // Some clients end a body with an empty line, which begins nothing.
            self.pending.extend(bytes.iter().skip_while(|byte| b"\r\n".contains(byte)));
        }
        if known + bytes.len() < MOST_HEAD_BYTES { Ok(bytes.len()) } else { Err(Fault::HeadTooLarge) }
    }

    fn skip(&mut self, bytes: &[u8], left: u64, within: fn(u64) -> Place, after: Place) -> usize {
        let used = bytes.len().min(left.try_into().unwrap_or(usize::MAX));
        self.place = if left > used as u64 { within(left - used as u64) } else { after };
        used
    }

    fn line(&mut self, bytes: &[u8]) -> Result<usize, Fault> {
        let used = bytes.iter().position(|byte| *byte == b'\n').map_or(bytes.len(), |end| end + 1);
        self.pending.extend_from_slice(&bytes[..used]);
        if self.pending.len() > MOST_HEAD_BYTES {
            return Err(Fault::HeadTooLarge);
        }
        if self.pending.ends_with(b"\n") {
            self.place = match (self.place, httparse::parse_chunk_size(&self.pending)) {
                _ if !self.pending.ends_with(b"\r\n") => return Err(Fault::Malformed),
                (Place::Trailer, _) if self.pending.len() == 2 => Place::Head,
                (Place::Trailer, _) | (_, Ok(Status::Complete((_, 0)))) => Place::Trailer,
                (_, Ok(Status::Complete((_, size)))) => Place::Chunk(size.saturating_add(2)),
                _ => return Err(Fault::Malformed),
            };
            self.pending.clear();
        }
        Ok(used)
    }
}

/// For a whole head, its length and what follows it.
fn judge(bytes: &[u8]) -> Result<Option<(usize, Place)>, Fault> {
    let (mut room, mut request) = ([const { MaybeUninit::uninit() }; MOST_HEADERS], httparse::Request::new(&mut []));
    let length = match request.parse_with_uninit_headers(bytes, &mut room) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(Fault::HeadTooLarge),
        Err(_) => return Err(Fault::Malformed),
    };
    let mut body = None;
    for header in request.headers.iter() {
        let said = if header.name.eq_ignore_ascii_case("content-length") {
            let digits = str::from_utf8(header.value).ok().filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
            digits.and_then(|digits| digits.parse().ok()).map(Place::Body)
        } else if header.name.eq_ignore_ascii_case("transfer-encoding") {
            (header.value.eq_ignore_ascii_case(b"chunked") && request.version == Some(1)).then_some(Place::ChunkSize)
        } else {
            continue;
        };
        body = Some(said.filter(|_| body.is_none()).ok_or(Fault::AmbiguousFraming)?);
    }
    Ok(Some((length, body.filter(|body| *body != Place::Body(0)).unwrap_or(Place::Head))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_is_the_same_however_the_bytes_are_cut() {
        let post = |headers: &str, body: &str| format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n{body}");
        let both = post("Content-Length: 3\r\nTransfer-Encoding: chunked", "");
        let chunks = format!("{:x};a=b\r\n{both}\r\n0\r\nSum: 1\r\n\r\n", both.len());
        let cases = [
            (post("Content-Length: 0", "\r\n").repeat(3), Ok(3)),
            (post(&format!("Content-Length: {}", both.len()), &both).repeat(2), Ok(2)),
            (post("Transfer-Encoding: Chunked", &chunks).repeat(2), Ok(2)),
            (post("Transfer-Encoding: chunked", &chunks) + &both, Err(Fault::AmbiguousFraming)),
            (post("Content-Length: 1\r\ncontent-length: 2", ""), Err(Fault::AmbiguousFraming)),
            (post("Content-Length: +1", ""), Err(Fault::AmbiguousFraming)),
            (post("Content-Length: 99999999999999999999", ""), Err(Fault::AmbiguousFraming)),
            (post("Transfer-Encoding: gzip, chunked", ""), Err(Fault::AmbiguousFraming)),
            (post("Transfer-Encoding: chunked", "").replace("1.1", "1.0"), Err(Fault::AmbiguousFraming)),
            (post("Transfer-Encoding : chunked", ""), Err(Fault::Malformed)),
            (post("A: b\r\n folded", ""), Err(Fault::Malformed)),
            (post("Transfer-Encoding: chunked", "1\nx\r\n"), Err(Fault::Malformed)),
            (post(&format!("A: {}", "a".repeat(32_000)), ""), Ok(1)),
            (post(&format!("A: {}", "a".repeat(33_000)), ""), Err(Fault::HeadTooLarge)),
            (post(&["A: b"; 101].join("\r\n"), ""), Err(Fault::HeadTooLarge)),
        ];
        for (text, expected) in cases {
            for size in [1, 2, 3, 7, 50, 4096, usize::MAX] {
                let mut framing = Framing::default();
                let outcome = text.as_bytes().chunks(size).try_for_each(|piece| framing.follow(piece));
                assert_eq!(outcome.map(|()| framing.heads), expected, "{size} {text:.200?}");
                assert!(outcome.is_err() || (framing.expects_head() && framing.unfinished_head().is_none()));
            }
        }
    }

    #[test]
    fn no_bytes_cause_a_panic() {
        let words =
            ["GET / HTTP/1.1\r\n", "Transfer-Encoding: chunked\r\n", "Content-Length: 2\r\n", "\r\n", "\n", "f", "0"];
        let (mut random, mut heads) = (fastrand::Rng::with_seed(6), 0);
        for _ in 0..5000 {
            let mut framing = Framing::default();
            let _ = (0..12).try_for_each(|_| framing.follow(random.choice(words).unwrap().as_bytes()));
            heads += framing.heads;
        }
        assert!(heads > 100);
    }
}
