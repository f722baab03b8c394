//! Putting a binary into an image, and getting it out again.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use evenkeel_images::{Descriptor, Digest, Hasher, Listing, decompress};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use tempfile::NamedTempFile;

use super::{Binary, Manifest, SecretKey, Signed};
use crate::Error;

const FILE: &str = "evenkeel";
/// Beyond the binary, a layer has only tar's own blocks.
const OVERHEAD: u64 = 1 << 20;

/// An image that is yet to be written somewhere.
pub struct Packed {
    pub version: semver::Version,
    pub listing: Listing,
    pub(super) configuration: Vec<u8>,
    pub(super) layer: NamedTempFile,
}

pub(super) fn append(
    archive: &mut tar::Builder<impl Write>,
    name: &str,
    mode: u32,
    size: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(mode);
    (header.set_uid(0), header.set_gid(0), header.set_mtime(0), archive.append_data(&mut header, name, content)).3
}

/// Copies no more than `most` bytes.
fn hashed(from: impl Read, to: impl Write, most: u64) -> io::Result<Binary> {
    let mut hasher = BufWriter::with_capacity(256 << 10, Hasher::new(to));
    let size = io::copy(&mut from.take(most), &mut hasher)?;
    Ok(Binary { digest: hasher.into_inner()?.finish().1, size })
}

impl Packed {
    /// The same binary, manifest and key give the same image.
    pub fn new(binary: &Path, manifest: Manifest, key: &SecretKey) -> Result<Self, Error> {
        let (mut file, layer) = (File::open(binary)?, NamedTempFile::new()?);
        let binary = hashed(&file, io::sink(), u64::MAX)?;
        let mut archive =
            tar::Builder::new(Hasher::new(GzEncoder::new(Hasher::new(layer.as_file()), Compression::fast())));
        file.rewind()?;
        append(&mut archive, FILE, 0o755, binary.size, io::BufReader::with_capacity(256 << 10, file))?;
        let (compressed, diff_id) = archive.into_inner()?.finish();
        let (digest, size) = (compressed.finish()?.finish().1, layer.as_file().metadata()?.len());

        let (version, architecture) = (manifest.version.clone(), manifest.architecture.clone());
        let config = json!({"Entrypoint": [format!("/{FILE}")], "Labels": Signed::new(manifest, binary, key).labels()});
        let rootfs = json!({"type": "layers", "diff_ids": [diff_id]});
        let configuration = json!({"os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs})
            .to_string()
            .into_bytes();
        let listing = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": Descriptor::new("application/vnd.oci.image.config.v1+json", Digest::of(&configuration), configuration.len() as u64),
            "layers": [Descriptor::new("application/vnd.oci.image.layer.v1.tar+gzip", digest, size)],
        });
        Ok(Self { version, listing: Listing::parse(listing.to_string().into(), None)?, configuration, layer })
    }
}

pub(super) fn only_layer<'l>(listing: &'l Listing, binary: &Binary) -> Result<&'l Descriptor, Error> {
    match &listing.layers[..] {
        [layer] if layer.size <= binary.size.saturating_add(OVERHEAD) => Ok(layer),
        _ => Err(Error::Altered("it holds more than its binary")),
    }
}

pub(super) fn extract(layer: impl Read, binary: &Binary, to: &Path) -> Result<(), Error> {
    let content = decompress(layer).map_err(Error::Damaged)?.take(binary.size.saturating_add(OVERHEAD));
    let mut archive = tar::Archive::new(content);
    let first = archive.entries().map_err(Error::Damaged)?.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
    copy_binary(first.map_err(Error::Damaged)?, binary, to)
}

/// Writes a program, and fails unless it is this one. The caller removes it then.
pub fn copy_binary(from: impl Read, binary: &Binary, to: &Path) -> Result<(), Error> {
    let file = File::options().write(true).create_new(true).mode(0o755).open(to)?;
    match hashed(from, &file, binary.size.saturating_add(1)) {
        Err(cause) if cause.raw_os_error().is_some() => Err(Error::File(cause)),
        Err(cause) => Err(Error::Damaged(cause)),
        Ok(found) if found.size < binary.size => Err(Error::Damaged(io::Error::other("its binary ends too soon"))),
        Ok(found) if found != *binary => Err(Error::Altered("its binary isn't the one that was signed")),
        Ok(_) => Ok(file.sync_all()?),
    }
}
