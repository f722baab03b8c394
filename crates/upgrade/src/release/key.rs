//! Ed25519 keys, in the files that `openssl genpkey` and `openssl pkey -pubout` write too.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_cluster::Cluster;
use evenkeel_images::Digest;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::config;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};

use crate::Error;

/// The ConfigMap whose values are the keys that the cluster trusts.
pub const TRUSTED: (&str, &str) = (config::NAMESPACE, "release-keys");
/// What comes before the key itself in a SubjectPublicKeyInfo.
const PUBLIC_START: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];
/// So that nothing else which the key has signed passes for a release.
const PURPOSE: &str = "evenkeel release\n";

pub struct SecretKey(Ed25519KeyPair);

#[derive(Clone, Debug, PartialEq)]
pub struct PublicKey(Vec<u8>);

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label} KEY-----\n{}\n-----END {label} KEY-----\n", STANDARD.encode(der))
}

fn parse<T: PemObject>(text: &str) -> Option<T> {
    T::from_pem_slice(text.trim_start_matches('\u{feff}').trim_start().as_bytes()).ok()
}

impl SecretKey {
    /// As PEM.
    pub fn generate() -> Result<String, Error> {
        let der = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1()).map_err(std::io::Error::other)?;
        Ok(pem("PRIVATE", der.as_ref()))
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        let pair =
            parse::<PrivatePkcs8KeyDer>(text).and_then(|der| Ed25519KeyPair::from_pkcs8(der.secret_pkcs8_der()).ok());
        pair.map(Self).ok_or(Error::Key("private"))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().into())
    }

    /// The key's name, a space, and the signature in base64.
    pub(super) fn sign(&self, text: &str) -> String {
        format!("{} {}", self.public().name(), STANDARD.encode(self.0.sign([PURPOSE, text].concat().as_bytes())))
    }
}

impl PublicKey {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let key =
            parse::<SubjectPublicKeyInfoDer>(text).and_then(|der| Some(der.strip_prefix(&PUBLIC_START)?.to_vec()));
        key.filter(|key| key.len() == 32).map(Self).ok_or(Error::Key("public"))
    }

    pub fn pem(&self) -> String {
        pem("PUBLIC", &[&PUBLIC_START[..], &self.0].concat())
    }

    pub fn name(&self) -> String {
        Digest::of(&self.0).hex().chars().take(16).collect()
    }
}

pub(super) fn verify(text: &str, signature: &str, trusted: &[PublicKey]) -> Result<(), Error> {
    let (name, signature) = signature.split_once(' ').ok_or(Error::Unsigned)?;
    let untrusted = || Error::Untrusted(name.chars().filter(char::is_ascii_hexdigit).take(16).collect());
    let key = UnparsedPublicKey::new(&ED25519, &trusted.iter().find(|key| key.name() == name).ok_or_else(untrusted)?.0);
    key.verify([PURPOSE, text].concat().as_bytes(), &STANDARD.decode(signature).unwrap_or_default())
        .map_err(|_| Error::Altered("its manifest isn't the one that was signed"))
}

pub async fn trusted(cluster: &Cluster) -> Result<Vec<PublicKey>, Error> {
    let map = crate::config_map(cluster, TRUSTED).await?;
    Ok(map["data"].entries().filter_map(|(_, pem)| PublicKey::parse(pem.text()).ok()).collect())
}
