//! What a release says of itself. A later version may say more.

use evenkeel_images::{Digest, architecture};
use evenkeel_kinds::json::Json;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::key::{self, PublicKey, SecretKey};
use crate::Error;

const MANIFEST_LABEL: &str = "io.evenkeel.release.manifest";
const SIGNATURE_LABEL: &str = "io.evenkeel.release.signature";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub version: Version,
    /// The oldest version that may be upgraded to this one.
    pub upgrades_from: Version,
    pub architecture: String,
    /// What it writes once its upgrade is complete.
    pub data_format: u64,
    pub oldest_data_format: u64,
    /// Each as `API-VERSION/PLURAL`.
    pub kinds: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binary {
    pub digest: Digest,
    pub size: u64,
}

#[derive(Serialize, Deserialize)]
struct Statement {
    #[serde(flatten)]
    manifest: Manifest,
    binary: Binary,
}

/// A manifest as it travels. Nothing in it is to be believed before [`Self::verify`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signed {
    text: String,
    signature: String,
}

pub fn served_kinds() -> Vec<String> {
    evenkeel_kinds::built_in().iter().map(|kind| format!("{}/{}", kind.api_version(), kind.plural)).collect()
}

impl Manifest {
    /// Of this program. It upgrades from the minor version before its own or, as the first of its major, from the last major.
    pub fn own(version: Version, oldest_data_format: u64, data_format: u64) -> Self {
        let upgrades_from = match version.minor.checked_sub(1) {
            Some(minor) => Version::new(version.major, minor, 0),
            None => Version::new(version.major.saturating_sub(1), 0, 0),
        };
        Self {
            version,
            upgrades_from,
            architecture: architecture().into(),
            data_format,
            oldest_data_format,
            kinds: served_kinds(),
        }
    }

    pub fn follows(&self, own: &Version) -> Result<(), Error> {
        let refusal =
            || Error::Path { oldest: self.upgrades_from.clone(), newest: self.version.clone(), own: own.clone() };
        (&self.upgrades_from..=&self.version).contains(&own).then_some(()).ok_or_else(refusal)
    }

    /// Whether it can run on this machine, with data of this format.
    pub fn fits(&self, own: u64) -> Result<(), Error> {
        let (oldest, newest) = (self.oldest_data_format, self.data_format);
        match () {
            () if self.architecture != architecture() => Err(Error::Architecture(self.architecture.clone())),
            () if !(oldest..=newest).contains(&own) => Err(Error::Format { oldest, newest, own }),
            () => Ok(()),
        }
    }
}

impl Signed {
    pub(super) fn new(manifest: Manifest, binary: Binary, key: &SecretKey) -> Self {
        let text = json!(Statement { manifest, binary }).to_string();
        Self { signature: key.sign(&text), text }
    }

    /// From an image's configuration.
    pub(super) fn within(configuration: &[u8]) -> Result<Self, Error> {
        let labels = &serde_json::from_slice::<Value>(configuration)?["config"]["Labels"];
        let text = labels[MANIFEST_LABEL].as_str().ok_or(Error::NoRelease)?.into();
        Ok(Self { text, signature: labels[SIGNATURE_LABEL].text().into() })
    }

    pub(super) fn labels(&self) -> Value {
        json!({MANIFEST_LABEL: self.text, SIGNATURE_LABEL: self.signature})
    }

    pub fn verify(&self, trusted: &[PublicKey]) -> Result<(Manifest, Binary), Error> {
        key::verify(&self.text, &self.signature, trusted)?;
        let Statement { manifest, binary } = serde_json::from_str(&self.text)?;
        Ok((manifest, binary))
    }
}
