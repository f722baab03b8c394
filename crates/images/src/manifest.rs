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
pub fn architecture() -> &'static str {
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

/// Points at a blob or a manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing)]
    platform: Option<Platform>,
    #[serde(default, deserialize_with = "nullable", skip_serializing)]
    pub(crate) annotations: BTreeMap<String, String>,
}

impl Descriptor {
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        Self { media_type: media_type.into(), digest, size, platform: None, annotations: BTreeMap::new() }
    }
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
        format!("{}/{}", self.os, self.architecture).chars().filter(|c| !c.is_control()).take(40).collect()
    }
}

/// What a tag or a digest leads to: a manifest, which has a `config`, or an index of `manifests`.
#[derive(Clone, Debug)]
pub struct Listing {
    pub bytes: Vec<u8>,
    pub digest: Digest,
    pub media_type: String,
    pub config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
    pub manifests: Vec<Descriptor>,
}

impl Listing {
    /// Goes by the fields present: `mediaType` is optional, and the Content-Type header isn't under the digest.
    pub fn parse(bytes: Vec<u8>, expected: Option<&Digest>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            schema_version: u32,
            media_type: Option<String>,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        expected.map(|digest| digest.verify(&bytes)).transpose()?;
        let Fields { schema_version, media_type, manifests, config, layers } = parse("manifest", &bytes)?;
        let usual = match (schema_version, &manifests, &config) {
            (2, Some(_), None) => "application/vnd.oci.image.index.v1+json",
            (2, None, Some(_)) => "application/vnd.oci.image.manifest.v1+json",
            (1, ..) => return Err(Error::MediaType("application/vnd.docker.distribution.manifest.v1+json".into())),
            _ => {
                let cause = serde::de::Error::custom("expected schema version 2, with either `config` or `manifests`");
                return Err(Error::Malformed { what: "manifest", cause });
            }
        };
        // A registry serves it under this type, so it must not be one that a browser would run.
        let media_type = media_type.filter(|given| ACCEPT.split(", ").any(|known| known == given));
        Ok(Self {
            digest: expected.cloned().unwrap_or_else(|| Digest::of(&bytes)),
            media_type: media_type.unwrap_or_else(|| usual.into()),
            layers: layers.unwrap_or_default(),
            manifests: manifests.unwrap_or_default(),
            config,
            bytes,
        })
    }

    /// The configuration and the layers.
    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(&self.layers)
    }

    /// The layers, if this is a container's image and not some other artifact.
    pub(crate) fn runnable_layers(&self) -> Result<&[Descriptor], Error> {
        let is_layer = |it: &str| LAYER_TYPES.iter().any(|known| it.starts_with(known)) && !it.ends_with("+encrypted");
        let foreign = self.config.as_ref().filter(|config| !CONFIG_TYPES.contains(&config.media_type.as_str()));
        match foreign.or_else(|| self.layers.iter().find(|layer| !is_layer(&layer.media_type))) {
            Some(foreign) => Err(Error::MediaType(foreign.media_type.chars().take(100).collect())),
            None => Ok(&self.layers),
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
