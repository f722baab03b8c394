//! A copy of the Services' records on disk, for a process that starts while the API is away.
//!
//! The file has [`HEADER`], then each record as on the wire after its length in two bytes, then a length of zero. It
//! isn't synced: one that a power cut has cut short is refused.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use hickory_proto::rr::{Name, RData, Record};
use hickory_proto::serialize::binary::{BinDecodable, BinEncodable};

use super::zone::TTL;

const HEADER: &[u8] = b"evenkeel names 1\n";
const END: [u8; 2] = [0; 2];

pub(super) fn encode<'a>(records: impl Iterator<Item = (&'a Name, &'a RData)>) -> Vec<u8> {
    let mut bytes = HEADER.to_vec();
    for (name, data) in records {
        // What can't be encoded can't be an answer either.
        let Ok(record) = Record::from_rdata(name.clone(), TTL, data.clone()).to_bytes() else { continue };
        let Ok(length) = u16::try_from(record.len()) else { continue };
        bytes.extend(length.to_be_bytes().into_iter().chain(record));
    }
    bytes.extend(END);
    bytes
}

fn decode(bytes: &[u8]) -> Option<Vec<(Name, RData)>> {
    let (mut rest, mut records) = (bytes.strip_prefix(HEADER)?, Vec::new());
    while rest != END {
        let (length, record) = rest.split_first_chunk()?;
        let (record, after) = record.split_at_checked(u16::from_be_bytes(*length).into())?;
        let Record { name, data, .. } = Record::from_bytes(record).ok()?;
        records.push((name, data));
        rest = after;
    }
    Some(records)
}

/// Replaces the file in one step.
pub(super) fn write(file: &Path, encoded: &[u8]) -> io::Result<()> {
    let draft = file.with_added_extension("new");
    fs::write(&draft, encoded).and_then(|()| fs::rename(&draft, file))
}

pub(super) fn read(file: &Path) -> io::Result<Vec<(Name, RData)>> {
    decode(&fs::read(file)?).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "the file is damaged"))
}
