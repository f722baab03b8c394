//! The token with which a node joins: `ek1.ID.SECRET.PIN`, each part in hexadecimal.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::Error;

const PREFIX: &str = "ek1";
const ID_BYTES: usize = 4;
const SECRET_BYTES: usize = 16;
const PIN_BYTES: usize = 32;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("this is not a join token, or not all of one: `evenkeel token` prints one on the server")]
pub struct MalformedToken;

pub struct JoinToken {
    /// No secret: it names the token's record.
    pub id: String,
    secret: String,
    /// The hash of the cluster's authority.
    pin: String,
}

impl JoinToken {
    /// For the cluster whose authority has this certificate.
    pub fn generate(authority: &str) -> Result<Self, Error> {
        let mut random = [0; ID_BYTES + SECRET_BYTES];
        aws_lc_rs::rand::fill(&mut random)?;
        let (id, secret) = random.split_at(ID_BYTES);
        Ok(Self { id: hex(id), secret: hex(secret), pin: hash(&CertificateDer::from_pem_slice(authority.as_bytes())?) })
    }

    /// Whether `authority` holds the pinned certificate, and no other.
    pub fn pins(&self, authority: &str) -> bool {
        let all: Vec<_> = CertificateDer::pem_slice_iter(authority.as_bytes()).collect();
        matches!(&all[..], [Ok(only)] if hash(only) == self.pin)
    }

    /// All that the cluster keeps of the secret. That is random, so the hash needs no salt.
    pub fn hash(&self) -> String {
        hash(self.secret.as_bytes())
    }

    /// Encrypts for whoever has this token. Its [hash](Self::hash) doesn't open that.
    pub fn seal(&self, content: &[u8]) -> Result<Vec<u8>, Error> {
        let mut sealed = content.to_vec();
        let nonce = self.cipher()?.seal_in_place_append_tag(Aad::empty(), &mut sealed)?;
        Ok([&nonce.as_ref()[..], &sealed].concat())
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, text) = sealed.split_first_chunk::<NONCE_LEN>()?;
        Some(self.cipher().ok()?.open_in_place(nonce.into(), Aad::empty(), &mut text.to_vec()).ok()?.to_vec())
    }

    fn cipher(&self) -> Result<RandomizedNonceKey, Error> {
        Ok(RandomizedNonceKey::new(&AES_256_GCM, digest(&SHA256, format!("seal {}", self.secret).as_bytes()).as_ref())?)
    }
}

impl FromStr for JoinToken {
    type Err = MalformedToken;

    fn from_str(text: &str) -> Result<Self, MalformedToken> {
        let [PREFIX, id, secret, pin] = text.trim_start_matches('\u{feff}').trim().split('.').collect::<Vec<_>>()[..]
        else {
            return Err(MalformedToken);
        };
        let part = |text: &str, bytes: usize| {
            let fits = text.len() == bytes * 2 && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
            fits.then(|| text.to_owned()).ok_or(MalformedToken)
        };
        Ok(Self { id: part(id, ID_BYTES)?, secret: part(secret, SECRET_BYTES)?, pin: part(pin, PIN_BYTES)? })
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{PREFIX}.{}.{}.{}", self.id, self.secret, self.pin)
    }
}

pub(crate) fn hash(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
