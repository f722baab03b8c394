//! Random secrets, and the digests that are kept in their place.

use aws_lc_rs::digest::{self, SHA256};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::Error;

/// 256 bits, as 43 characters that need no escaping in a URL.
pub fn random() -> Result<String, Error> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}

/// SHA-256 in the same form, which is that of both an access token's name and a PKCE challenge.
pub fn digest(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest::digest(&SHA256, text.as_bytes()))
}

/// The time that this takes tells nothing of where they differ.
pub fn same(one: &str, other: &str) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(digest(one).as_bytes(), digest(other).as_bytes()).is_ok()
}
