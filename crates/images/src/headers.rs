//! A view of the raw headers in front of each file in a tar archive.
//!
//! The tar crate holds long names in memory whatever their size, and splits PAX records at line ends, which breaks
//! binary attributes such as file capabilities. It also refuses the layers of umoci, which stop right
//! after their last file's content. Tapping its input solves all three.

use std::cell::RefCell;
use std::io::{self, Read};

const BLOCK: usize = 512;
const MAX_HEADER_BYTES: usize = 1 << 20;

/// What was read between [`Tap::start`] and [`Tap::stop`].
#[derive(Default)]
pub(crate) struct Tap(RefCell<Option<Vec<u8>>>);

/// A PAX record's key and value.
pub(crate) type Record = (Vec<u8>, Vec<u8>);

impl Tap {
    pub(crate) fn on<R: Read>(&self, inner: R) -> impl Read {
        Tapped { inner, tap: self, into_block: 0 }
    }

    /// Call once the previous file's content has been read to its end.
    pub(crate) fn start(&self) {
        self.0.replace(Some(Vec::new()));
    }

    /// The PAX records of the file whose header was just read.
    pub(crate) fn stop(&self) -> io::Result<Vec<Record>> {
        let bytes = self.0.take().unwrap_or_default();
        // The previous file's padding comes first.
        let mut rest = &bytes[bytes.len() % BLOCK..];
        while let Some((header, after)) = rest.split_at_checked(BLOCK).filter(|(_, after)| !after.is_empty()) {
            let header = tar::Header::from_byte_slice(header);
            let size = usize::try_from(header.entry_size()?).unwrap_or(usize::MAX).min(after.len());
            if header.entry_type().is_pax_local_extensions() {
                return records(&after[..size]).ok_or_else(|| io::Error::other("a PAX header is malformed"));
            }
            rest = after.get(size.next_multiple_of(BLOCK)..).unwrap_or_default();
        }
        Ok(Vec::new())
    }
}

/// Each is `LENGTH KEY=VALUE\n`, where the length counts the whole record.
fn records(mut rest: &[u8]) -> Option<Vec<Record>> {
    let mut records = Vec::new();
    while !rest.is_empty() {
        let space = rest.iter().position(|byte| *byte == b' ')?;
        let (record, after) = rest.split_at_checked(str::from_utf8(&rest[..space]).ok()?.parse().ok()?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = pair.iter().position(|byte| *byte == b'=')?;
        records.push((pair[..equals].to_vec(), pair[equals + 1..].to_vec()));
        rest = after;
    }
    Some(records)
}

struct Tapped<'a, R> {
    inner: R,
    tap: &'a Tap,
    into_block: usize,
}

impl<R: Read> Read for Tapped<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.inner.read(buffer)?;
        if let Some(seen) = self.tap.0.borrow_mut().as_mut() {
            if count == 0 && seen.is_empty() && self.into_block > 0 {
                // The last file is whole, and only its padding is missing.
                count = buffer.len().min(BLOCK - self.into_block);
                buffer[..count].fill(0);
            }
            if seen.len() + count > MAX_HEADER_BYTES {
                return Err(io::Error::other("a file's header is too large"));
            }
            seen.extend_from_slice(&buffer[..count]);
        }
        self.into_block = (self.into_block + count) % BLOCK;
        Ok(count)
    }
}
