//! Builders for layers and images.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;

use nix::unistd::{getgid, getuid};
use serde_json::{Value, json};
use tar::{EntryType, Header};
use tempfile::TempDir;

use crate::manifest::architecture;
use crate::{Digest, Image, Options, Store};

/// A kind, a path, and the content or the link's target.
pub(super) type Item<'a> = (EntryType, &'a str, &'a str);

pub(super) fn store() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store::open(&folder.path().join("store"), Options::default()).unwrap();
    (folder, store)
}

/// Writes names as they are, which the tar crate's own setters refuse to do for hostile ones.
pub(super) fn header((kind, path, text): Item<'_>) -> Header {
    let mut header = Header::new_ustar();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    if kind.is_file() {
        header.set_size(text.len() as u64);
    } else {
        header.set_size(0);
        header.set_link_name_literal(text).unwrap();
    }
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_uid(getuid().as_raw().into());
    header.set_gid(getgid().as_raw().into());
    header.set_mtime(1000);
    header.set_cksum();
    header
}

pub(super) fn tar(items: &[Item<'_>]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for item in items {
        builder.append(&header(*item), if item.0.is_file() { item.2.as_bytes() } else { &[] }).unwrap();
    }
    builder.into_inner().unwrap()
}

/// A layer with one file, `file`.
pub(super) fn layer(content: &str) -> Vec<u8> {
    tar(&[(EntryType::Regular, "file", content)])
}

/// What `file` holds in each of the image's layers.
pub(super) fn contents(image: &Image) -> Vec<String> {
    image.layers.iter().map(|layer| fs::read_to_string(layer.join("file")).unwrap()).collect()
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(super) fn config(layers: &[Vec<u8>]) -> Vec<u8> {
    let diff_ids: Vec<Digest> = layers.iter().map(|layer| Digest::of(layer)).collect();
    let (config, rootfs) = (json!({"Cmd": ["serve"], "Entrypoint": null}), json!({"diff_ids": diff_ids}));
    json!({"os": "linux", "architecture": architecture(), "config": config, "rootfs": rootfs}).to_string().into()
}

/// Content by digest, or by tag.
#[derive(Clone, Default)]
pub(super) struct Blobs(pub(super) BTreeMap<String, Vec<u8>>);

impl Blobs {
    /// Returns a descriptor.
    pub(super) fn add(&mut self, kind: &str, bytes: Vec<u8>) -> Value {
        let (digest, size) = (Digest::of(&bytes), bytes.len());
        self.0.insert(digest.to_string(), bytes);
        json!({"mediaType": format!("application/vnd.{kind}"), "digest": digest, "size": size})
    }

    pub(super) fn manifest(&mut self, config: Vec<u8>, packed: &[Vec<u8>]) -> Value {
        let config = self.add("oci.image.config.v1+json", config);
        let layers: Vec<Value> = packed.iter().map(|it| self.add("oci.image.layer.v1.tar", it.clone())).collect();
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": layers});
        self.add("oci.image.manifest.v1+json", manifest.to_string().into())
    }

    pub(super) fn tag(&mut self, tag: &str, descriptor: &Value) {
        self.0.insert(tag.into(), self.0[descriptor["digest"].as_str().unwrap()].clone());
    }

    /// An image with the tag `1`, whose layers hold these contents.
    pub(super) fn image(contents: &[&str]) -> Self {
        let (mut blobs, layers) = (Self::default(), Vec::from_iter(contents.iter().copied().map(layer)));
        let manifest = blobs.manifest(config(&layers), &layers);
        blobs.tag("1", &manifest);
        blobs
    }
}
