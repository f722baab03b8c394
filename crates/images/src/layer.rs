//! From a layer's bytes to a verified folder in the store.

use std::fs;
use std::io::{self, BufReader, Cursor, Read};

use crate::digest::Hashing;
use crate::{Digest, Error, LayerError, Store, unpack};

const BUFFER: usize = 128 << 10;

impl Store {
    /// Unpacks `source`, and keeps the result only if the bytes match `blob` as they are and `diff_id` uncompressed.
    pub(crate) fn add_layer(&self, source: impl Read, blob: Option<&Digest>, diff_id: &Digest) -> Result<(), Error> {
        let staging = self.stage()?;
        let folder = staging.path.join("layer/fs");
        fs::create_dir_all(&folder).map_err(Error::file("create", &folder))?;
        let limit = self.options().max_layer_bytes;
        let unpack = |packed: &mut dyn Read| {
            // Past the limit the stream seems to end, which no digest will match.
            let mut tar = Hashing::new(decompress(packed)?.take(limit), diff_id);
            unpack::unpack(&mut tar, &folder, limit, self.options().ids)?;
            Ok::<_, LayerError>(tar.finish()?)
        };
        let actual = match blob {
            None => unpack(&mut { source })?,
            Some(blob) => {
                let mut packed = Hashing::new(source, blob);
                let unpacked = unpack(&mut packed);
                // Damage in transit explains a failure to unpack, so it is reported first.
                blob.require(packed.finish().map_err(LayerError::Unreadable)?)?;
                unpacked?
            }
        };
        diff_id.require(actual)?;
        self.commit_layer(&staging, diff_id)
    }
}

#[derive(PartialEq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// Goes by the first four bytes, since media types in the wild are often wrong about this.
    pub(crate) fn detect(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, 0x08, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Self::Zstd,
            _ => Self::None,
        }
    }
}

/// Undoes gzip or zstd, and passes anything else on as it is.
pub fn decompress<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start)?;
    let compression = Compression::detect(&start);
    let source = BufReader::with_capacity(BUFFER, Cursor::new(start).chain(source));
    Ok(match compression {
        Compression::None => Box::new(source),
        Compression::Gzip => Box::new(BufReader::with_capacity(BUFFER, flate2::bufread::MultiGzDecoder::new(source))),
        Compression::Zstd => Box::new(BufReader::with_capacity(BUFFER, zstd::Decoder::with_buffer(source)?)),
    })
}
