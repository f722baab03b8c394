//! A backup's file: a tar archive in gzip. `docs/backups.md` describes it.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{Context as Hash, SHA256};
use evenkeel_images::Digest;
use evenkeel_store::{Record, Revision};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Build;
use crate::pki::{self, Files};
use crate::plan::Fixed;

const FORMAT: u32 = 1;
const MANIFEST: &str = "backup.json";
const CHECKSUM: &str = "sha256";
pub(super) const OBJECTS: &str = "objects";
pub(super) const PKI: &str = "pki";
pub(super) const BLOBS: &str = "registry";
/// The most of any file but a blob.
pub(super) const MOST_BYTES: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    format: u32,
    version: String,
    /// That of the data directory.
    #[serde(default = "first_format")]
    pub(super) data_format: u64,
    pub(super) time: Timestamp,
    pub(super) cluster: Fixed,
}

fn first_format() -> u64 {
    1
}

/// Passes bytes on, and adds them to a hash.
struct Hashing<'h, R>(R, &'h mut Hash);

impl<R: Read> Read for Hashing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.update(&buffer[..*length]))
    }
}

fn announce(hash: &mut Hash, name: &str, size: u64) {
    hash.update(format!("{name} {size}\n").as_bytes());
}

fn hex(hash: &Hash) -> String {
    hash.clone().finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) struct Writer<'f> {
    archive: tar::Builder<GzEncoder<BufWriter<&'f File>>>,
    hash: Hash,
}

impl<'f> Writer<'f> {
    pub(super) fn begin(file: &'f File, cluster: Fixed, data_format: u64) -> Result<Self> {
        let mut writer = Self {
            archive: tar::Builder::new(GzEncoder::new(BufWriter::new(file), Compression::fast())),
            hash: Hash::new(&SHA256),
        };
        let manifest = Manifest {
            format: FORMAT,
            version: Build::own().version.into(),
            data_format,
            time: Timestamp::now(),
            cluster,
        };
        writer.add(MANIFEST, &serde_json::to_vec_pretty(&manifest)?)?;
        Ok(writer)
    }

    pub(super) fn add(&mut self, name: &str, content: &[u8]) -> io::Result<()> {
        self.add_from(name, content.len() as u64, content)
    }

    pub(super) fn add_from(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        announce(&mut self.hash, name, size);
        self.archive.append_data(&mut header, name, Hashing(content.take(size), &mut self.hash))
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.add(CHECKSUM, hex(&self.hash).as_bytes())?;
        self.archive.into_inner()?.finish()?.flush()
    }
}

pub(super) struct Contents {
    pub(super) manifest: Manifest,
    pub(super) pki: Files,
    pub(super) revision: Revision,
    pub(super) records: Vec<Record>,
    pub(super) blobs: usize,
}

/// Checks all of it. `take_blob` is called before the checksum is known, so it is for a second reading.
pub(super) fn read(path: &Path, take_blob: impl FnMut(&Digest, &mut dyn Read) -> Result<()>) -> Result<Contents> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    unpack(BufReader::new(file), take_blob)
        .with_context(|| format!("{} is damaged, or is no backup that this Evenkeel reads", path.display()))
}

fn unpack(file: impl io::BufRead, mut take_blob: impl FnMut(&Digest, &mut dyn Read) -> Result<()>) -> Result<Contents> {
    let (mut archive, mut hash) = (tar::Archive::new(GzDecoder::new(file)), Hash::new(&SHA256));
    let (mut manifest, mut keys, mut lines, mut blobs, mut is_whole) = (None, Files::new(), Vec::new(), 0, false);
    for entry in archive.entries()? {
        let (entry, sum) = (entry?, hex(&hash));
        let (name, size) = (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
        ensure!(!is_whole && (manifest.is_some() || name == MANIFEST), "it has {name:?} in the wrong place");
        announce(&mut hash, &name, size);
        let (mut content, mut bytes, (folder, file)) =
            (Hashing(entry, &mut hash), Vec::new(), name.split_once('/').unwrap_or(("", &name)));
        if folder == BLOBS {
            take_blob(&file.parse()?, &mut content)?;
            io::copy(&mut content, &mut io::sink())?;
            blobs += 1;
            continue;
        }
        ensure!(size <= MOST_BYTES as u64, "its {name:?} is too large");
        content.read_to_end(&mut bytes)?;
        match (folder, file) {
            ("", MANIFEST) => manifest = Some(parse_manifest(&bytes)?),
            ("", CHECKSUM) if bytes == sum.as_bytes() => is_whole = true,
            ("", CHECKSUM) => bail!("its checksum is wrong"),
            (PKI, _) if pki::FILES.contains(&file) => _ = keys.insert(file.into(), String::from_utf8(bytes)?),
            (OBJECTS, _) => lines.extend(bytes),
            _ => bail!("it has the unknown file {name:?}"),
        }
    }
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    let (manifest, (revision, records)) =
        (manifest.filter(|_| is_whole).context("it ends too soon")?, parse_objects(&lines)?);
    ensure!(keys.len() == pki::FILES.len(), "it lacks some of the cluster's keys");
    Ok(Contents { manifest, pki: keys, revision, records, blobs })
}

fn parse_manifest(bytes: &[u8]) -> Result<Manifest> {
    let format = serde_json::from_slice::<serde_json::Value>(bytes)?["format"].as_u64().unwrap_or(0);
    ensure!(format == u64::from(FORMAT), "it has the format {format}, and this version reads {FORMAT}");
    let (manifest, newest): (Manifest, _) = (serde_json::from_slice(bytes)?, Build::own().data_format);
    ensure!(
        manifest.data_format <= newest,
        "its data has the format {}, and this version reads up to {newest}",
        manifest.data_format
    );
    Ok(manifest)
}

/// As the API's snapshot has them.
fn parse_objects(lines: &[u8]) -> Result<(Revision, Vec<Record>)> {
    let mut lines = lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    let (revision, count): (Revision, usize) = serde_json::from_slice(lines.next().context("it has no objects")?)?;
    let record = |line| {
        let (collection, key, object): (_, _, &RawValue) = serde_json::from_slice(line)?;
        Ok((collection, key, object.get().as_bytes().to_vec().into()))
    };
    let records: Vec<Record> = lines.map(record).collect::<Result<_>>()?;
    ensure!(records.len() == count, "it has {} of its {count} objects", records.len());
    Ok((revision, records))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_and_no_flipped_bit_passes_for_another_backup() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cluster = Fixed {
            pod_range: "10.0.0.0/16".parse().unwrap(),
            service_range: "10.1.0.0/16".parse().unwrap(),
            node_name: None,
        };
        let mut writer = Writer::begin(file.as_file(), cluster, 1).unwrap();
        pki::FILES.iter().for_each(|name| writer.add(&format!("{PKI}/{name}"), b"key").unwrap());
        writer.add("objects/0", b"[7,1]\n[\"pods\",\"a\\n").unwrap();
        writer.add("objects/1", b"b\",{\"x\":1}]\n").unwrap();
        writer.add(&format!("{BLOBS}/sha256:{}", "0".repeat(64)), b"blob").unwrap();
        writer.finish().unwrap();
        let (whole, read) = (std::fs::read(file.path()).unwrap(), |bytes: &[u8]| {
            unpack(bytes, |_, _| Ok(())).map(|it| (it.revision, it.records, it.blobs)).ok()
        });
        let expected = Some((7, vec![("pods".into(), "a\nb".into(), r#"{"x":1}"#.into())], 1));
        assert_eq!(read(&whole), expected);
        for at in 0..whole.len() {
            let mut altered = whole.clone();
            altered[at] ^= 1 << (at % 8);
            assert!(read(&whole[..at]).is_none() && [&None, &expected].contains(&&read(&altered)), "at {at}");
        }
    }
}
