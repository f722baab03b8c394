//! A release is an OCI image with one file, the binary. Two labels hold its manifest, which names the binary's digest, and
//! a signature of that text. So a copy to another registry or format stays signed.

mod archive;
mod image;
mod key;
mod manifest;
pub mod registry;
#[cfg(test)]
mod tests;

pub use archive::Archive;
pub use image::{Packed, copy_binary};
pub use key::{PublicKey, SecretKey, TRUSTED, trusted};
pub use manifest::{Binary, Manifest, Signed, served_kinds};
