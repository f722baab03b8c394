//! A release in a file: a tar archive of an OCI layout.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use evenkeel_images::{Digest, Listing};
use serde_json::json;

use super::image::{append, extract, only_layer};
use super::{Binary, Packed, Signed};
use crate::Error;

const INDEX: &str = "index.json";
const MOST_FILES: usize = 64;
const MOST_DOCUMENT_BYTES: u64 = 1 << 20;

pub struct Archive {
    files: Files,
    listing: Listing,
    pub signed: Signed,
}

/// With where each starts, and its size.
struct Files(File, HashMap<String, (u64, u64)>);

fn name_of(digest: &Digest) -> String {
    format!("blobs/{}", digest.to_string().replacen(':', "/", 1))
}

impl Files {
    fn open(&self, name: &str) -> Result<impl Read + use<'_>, Error> {
        let (start, size) =
            self.1.get(name).ok_or_else(|| Error::Damaged(io::Error::other(format!("it lacks {name}"))))?;
        (&self.0).seek(SeekFrom::Start(*start))?;
        Ok(io::BufReader::new(&self.0).take(*size))
    }

    fn document(&self, name: &str) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.open(name)?.take(MOST_DOCUMENT_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl Archive {
    /// `None` for any other file.
    pub fn open(path: &Path) -> Option<Self> {
        // A pipe could be read only once.
        let mut archive = tar::Archive::new(path.is_file().then(|| File::open(path).ok())??);
        let place = |entry: tar::Entry<_>| {
            (
                String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").into(),
                (entry.raw_file_position(), entry.size()),
            )
        };
        let places = archive.entries_with_seek().ok()?.map_while(Result::ok).take(MOST_FILES).map(place).collect();
        let files = Files(archive.into_inner(), places);
        let digest = Listing::parse(files.document(INDEX).ok()?, None).ok()?.manifests.pop()?.digest;
        let listing = Listing::parse(files.document(&name_of(&digest)).ok()?, Some(&digest)).ok()?;
        let signed = Signed::within(&files.document(&name_of(&listing.config.as_ref()?.digest)).ok()?).ok()?;
        Some(Self { files, listing, signed })
    }

    pub fn digest(&self) -> &Digest {
        &self.listing.digest
    }

    pub fn extract(&self, binary: &Binary, to: &Path) -> Result<(), Error> {
        extract(self.files.open(&name_of(&only_layer(&self.listing, binary)?.digest))?, binary, to)
    }
}

impl Packed {
    /// The layer comes last, so that a file which is cut short is still known for a release.
    pub fn write(&self, to: &File) -> io::Result<()> {
        let (listing, mut archive) = (&self.listing, tar::Builder::new(BufWriter::new(to)));
        let annotations = json!({"org.opencontainers.image.ref.name": self.version.to_string()});
        let entry = json!({"mediaType": listing.media_type, "digest": listing.digest, "size": listing.bytes.len(), "annotations": annotations});
        for (name, bytes) in [
            ("oci-layout".into(), br#"{"imageLayoutVersion":"1.0.0"}"#.as_slice()),
            (INDEX.into(), json!({"schemaVersion": 2, "manifests": [entry]}).to_string().as_bytes()),
            (name_of(&listing.digest), &listing.bytes),
            (name_of(&Digest::of(&self.configuration)), &self.configuration),
        ] {
            append(&mut archive, &name, 0o644, bytes.len() as u64, bytes)?;
        }
        for layer in &listing.layers {
            append(&mut archive, &name_of(&layer.digest), 0o644, layer.size, self.layer.reopen()?)?;
        }
        archive.into_inner()?.flush()
    }
}
