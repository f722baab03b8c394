//! OCI images on this machine: pulling, importing and keeping them as folders that overlayfs can stack.
//!
//! Everything starts from a [`Store`]:
//!
//! - [`Store::find`] looks a [`Reference`] up locally.
//! - [`Store::pull`] asks its registry, with the credentials of a [`Keyring`], and fetches the layers that are missing.
//! - [`Store::import`] reads a `docker save` or OCI-layout archive.
//! - [`Store::assemble`] makes an image from local files.
//! - [`Store::remove_unused`] frees disk space.
//!
//! The first four give an [`Image`], or an [`Error`] whose text is a whole explanation, fit for a pod's status. Several
//! processes may use one store at once. Unpacking keeps owners and device-file whiteouts, so it needs root.

mod archive;
mod assemble;
mod challenge;
mod digest;
mod error;
mod headers;
mod keyring;
mod layer;
mod manifest;
mod pull;
mod reference;
mod registry;
mod store;
#[cfg(test)]
mod tests;
mod transport;
mod unpack;

pub use assemble::LocalFile;
pub use digest::Digest;
pub use error::{Error, LayerError};
pub use keyring::{Keyring, KeyringError};
pub use manifest::ImageConfig;
pub use reference::{Reference, ReferenceError};
pub use store::{Image, InUse, Options, Store};
