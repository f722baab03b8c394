//! The JSON documents of an image, in Docker's and OCI's dialects.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use crate::{Digest, Error};

pub(crate) const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const CONFIG_TYPES: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];
const LAYER_TYPES: [&str; 2] = ["application/vnd.oci.image.layer.", "application/vnd.docker.image.rootfs."];

/// The most bytes in a manifest, an index or a configuration.
pub(crate) const MAX_DOCUMENT: u64 = 8 << 20;
/// How many indexes may stand before a manifest.
pub(crate) const MAX_NESTING: u64 = 4;
/// overlayfs stacks no more.
const MAX_LAYERS: usize = 500;

/// This machine's architecture, by Go's name for it.
pub(crate) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
    }
}

/// How an image wants to be run. Fields that the image leaves out are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ImageConfig {
    /// `user`, `uid`, `user:group` or `uid:gid`.
    #[serde(deserialize_with = "nullable")]
    pub user: String,
    /// Each is `NAME=value`.
    #[serde(deserialize_with = "nullable")]
    pub env: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub entrypoint: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub cmd: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub working_dir: String,
    /// A name such as `SIGQUIT`, or a number.
    #[serde(deserialize_with = "nullable")]
    pub stop_signal: String,
    #[serde(deserialize_with = "nullable")]
    pub labels: BTreeMap<String, String>,
}

pub(crate) fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(what: &'static str, json: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|cause| Error::Malformed { what, cause })
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    media_type: String,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    platform: Option<Platform>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    fn runs_here(&self) -> bool {
        ["", "linux"].contains(&self.os.as_str()) && ["", architecture()].contains(&self.architecture.as_str())
    }

    /// Variants such as amd64's `v3` need instructions that this processor may lack.
    fn is_baseline(&self) -> bool {
        matches!(self.variant.as_deref(), None | Some("" | "v1" | "v8"))
    }

    fn name(&self) -> String {
        format!("{}/{}", self.os, self.architecture).chars().take(40).collect()
    }
}

pub(crate) struct Manifest {
    pub(crate) config: Descriptor,
    pub(crate) layers: Vec<Descriptor>,
}

/// What a tag or a digest leads to.
pub(crate) enum Document {
    Index(Vec<Descriptor>),
    Manifest(Box<Manifest>),
}

impl Document {
    /// Goes by the fields present: `mediaType` is optional, and the Content-Type header isn't under the digest.
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            schema_version: u32,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        let fields: Fields = parse("manifest", json)?;
        match (fields.schema_version, fields.manifests, fields.config) {
            (2, Some(manifests), None) => Ok(Self::Index(manifests)),
            (2, None, Some(config)) => {
                let layers = fields.layers.unwrap_or_default();
                let is_layer = |kind: &str| {
                    LAYER_TYPES.iter().any(|known| kind.starts_with(known)) && !kind.ends_with("+encrypted")
                };
                let foreign = (!CONFIG_TYPES.contains(&config.media_type.as_str())).then_some(&config);
                match foreign.or_else(|| layers.iter().find(|layer| !is_layer(&layer.media_type))) {
                    Some(foreign) => Err(Error::MediaType(foreign.media_type.chars().take(100).collect())),
                    None => Ok(Self::Manifest(Box::new(Manifest { config, layers }))),
                }
            }
            (1, ..) => Err(Error::MediaType("application/vnd.docker.distribution.manifest.v1+json".into())),
            _ => {
                let cause = serde::de::Error::custom("expected schema version 2, with either `config` or `manifests`");
                Err(Error::Malformed { what: "manifest", cause })
            }
        }
    }
}

/// The entry of an index that suits this machine best.
pub(crate) fn choose(entries: &[Descriptor]) -> Result<&Descriptor, Error> {
    let rank = |entry: &Descriptor| match &entry.platform {
        Some(platform) => platform.runs_here().then(|| u8::from(!platform.is_baseline())),
        None => Some(2),
    };
    let best = entries.iter().filter_map(|entry| Some((rank(entry)?, entry))).min_by_key(|(rank, _)| *rank);
    best.map(|(_, entry)| entry).ok_or_else(|| {
        // Attestations are listed under the platform unknown/unknown.
        let platforms = entries.iter().filter_map(|entry| entry.platform.as_ref()).filter(|it| it.os != "unknown");
        Error::Platform { wanted: architecture(), offered: platforms.map(Platform::name).take(16).collect() }
    })
}

/// An image's configuration file, checked against its manifest and this machine.
pub(crate) struct Configuration {
    pub(crate) id: Digest,
    pub(crate) config: ImageConfig,
    /// The digests of the uncompressed layers, lowest first.
    pub(crate) diff_ids: Vec<Digest>,
}

impl Configuration {
    pub(crate) fn parse(json: &[u8], layers: usize) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct File {
            #[serde(flatten)]
            platform: Platform,
            config: Option<ImageConfig>,
            rootfs: Rootfs,
        }
        #[derive(Deserialize)]
        struct Rootfs {
            diff_ids: Option<Vec<Digest>>,
        }
        let file: File = parse("image's configuration", json)?;
        let diff_ids = file.rootfs.diff_ids.unwrap_or_default();
        if !file.platform.runs_here() {
            return Err(Error::Platform { wanted: architecture(), offered: vec![file.platform.name()] });
        }
        if diff_ids.len() != layers {
            return Err(Error::LayerCount { layers, diff_ids: diff_ids.len() });
        }
        if layers > MAX_LAYERS {
            return Err(Error::TooLarge { what: "number of layers", limit: MAX_LAYERS as u64 });
        }
        Ok(Self { id: Digest::of(json), config: file.config.unwrap_or_default(), diff_ids })
    }
}
