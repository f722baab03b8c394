//! How a value rests, in either backend. Both forms cover its collection and key too, so a value that has moved is damaged.
//!
//! ```text
//! 1 CRC-32 VALUE                          any value
//! 2 KEY-NUMBER NONCE CIPHERTEXT TAG       a secret one, in AES-256-GCM
//! ```

use std::collections::BTreeMap;
use std::fmt;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::WriteError;

/// The keys that some process may not have saved yet, by their numbers.
pub(crate) const KEYS: &str = "~keys";
const CHECKED: u8 = 1;
const ENCRYPTED: u8 = 2;

/// By their numbers. The newest encrypts.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Keys(BTreeMap<u32, [u8; 32]>);

impl fmt::Debug for Keys {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Damage {
    #[error("it has no known form")]
    Form,
    #[error("its checksum is wrong")]
    Checksum,
    #[error("it is altered, or under another key")]
    Cipher,
    #[error("it needs the key number {0}")]
    NoKey(u32),
}

/// A value, and the number of the key that it was under.
pub(crate) type Opened = (Bytes, Option<u32>);

pub(crate) fn random<const N: usize>() -> Result<[u8; N], WriteError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map(|()| bytes).map_err(|_| WriteError::Cryptography)
}

fn checksum(collection: &str, key: &str, value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [collection.as_bytes(), b"/", key.as_bytes(), value].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_be_bytes()
}

impl Keys {
    pub fn generate() -> Result<Self, WriteError> {
        Ok(Self([(1, random()?)].into()))
    }

    pub fn newest(&self) -> u32 {
        self.0.last_key_value().map_or(0, |(number, _)| *number)
    }

    pub fn oldest(&self) -> u32 {
        self.0.first_key_value().map_or(0, |(number, _)| *number)
    }

    pub(crate) fn learn(&mut self, number: u32, key: &[u8]) {
        self.0.extend(key.try_into().ok().map(|key| (number, key)));
    }

    pub(crate) fn forget_before(&mut self, number: u32) {
        self.0.retain(|known, _| *known >= number);
    }

    fn cipher(&self, number: u32) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, self.0.get(&number)?).ok().map(LessSafeKey::new)
    }

    pub(crate) fn seal(
        &self,
        is_secret: bool,
        collection: &str,
        key: &str,
        value: &[u8],
    ) -> Result<Vec<u8>, WriteError> {
        if !is_secret {
            return Ok([&[CHECKED][..], &checksum(collection, key, value), value].concat());
        }
        let (nonce, mut text, place) = (random::<NONCE_LEN>()?, value.to_vec(), format!("{collection}/{key}"));
        let cipher = self.cipher(self.newest()).ok_or(WriteError::Cryptography)?;
        cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(place), &mut text)
            .map_err(|_| WriteError::Cryptography)?;
        Ok([&[ENCRYPTED][..], &self.newest().to_be_bytes(), &nonce, &text].concat())
    }

    pub(crate) fn open(&self, collection: &str, key: &str, sealed: &[u8]) -> Result<Opened, Damage> {
        let (&[form, a, b, c, d], rest) = sealed.split_first_chunk().ok_or(Damage::Form)?;
        match form {
            CHECKED if checksum(collection, key, rest) == [a, b, c, d] => Ok((Bytes::copy_from_slice(rest), None)),
            CHECKED => Err(Damage::Checksum),
            ENCRYPTED => {
                let (number, (nonce, text)) =
                    (u32::from_be_bytes([a, b, c, d]), rest.split_first_chunk().ok_or(Damage::Form)?);
                let (cipher, mut text) = (self.cipher(number).ok_or(Damage::NoKey(number))?, text.to_vec());
                let plain = cipher.open_in_place(
                    Nonce::assume_unique_for_key(*nonce),
                    Aad::from(format!("{collection}/{key}")),
                    &mut text,
                );
                Ok((Bytes::copy_from_slice(plain.map_err(|_| Damage::Cipher)?), Some(number)))
            }
            _ => Err(Damage::Form),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_to_a_sealed_value_or_its_place_is_noticed() {
        let keys = Keys::generate().unwrap();
        for is_secret in [false, true] {
            let sealed = keys.seal(is_secret, "c", "k", b"marker").unwrap();
            assert_eq!(keys.open("c", "k", &sealed), Ok(("marker".into(), is_secret.then_some(1))));
            assert_eq!(sealed.windows(6).any(|it| it == b"marker"), !is_secret);
            assert!(keys.open("c", "other", &sealed).is_err());
            for bit in 0..sealed.len() * 8 {
                let mut altered = sealed.clone();
                altered[bit / 8] ^= 1 << (bit % 8);
                assert!(keys.open("c", "k", &altered).is_err() && keys.open("c", "k", &sealed[..bit / 8]).is_err());
            }
        }
    }
}
