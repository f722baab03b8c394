//! OCI images on this machine: pulling, importing and keeping them as folders that overlayfs can stack.
//!
//! Everything starts from a [`Store`]:
//!
//! - [`Store::find`] looks a [`Reference`] up locally.
//! - [`Store::pull`] asks its mirrors and its registry through a [`Client`], and fetches the layers that are missing.
//! - [`Store::import`] reads a `docker save` or OCI-layout archive.
//! - [`Store::assemble`] makes an image from local files.
//! - [`Store::remove_unused`] frees disk space.
//!
//! The first four give an [`Image`], or an [`Error`] whose text is a whole explanation, fit for a pod's status. Several
//! processes may use one store at once. Unpacking keeps owners and device-file whiteouts, so it needs root.
//!
//! A [`Client`] needs no store: it hands out a [`Source`], which reads from a repository or writes to it.

mod archive;
mod assemble;
mod challenge;
mod client;
mod digest;
mod download;
mod error;
mod headers;
mod keyring;
mod layer;
mod manifest;
mod pauses;
mod policy;
mod pull;
mod push;
mod reach;
mod reference;
mod session;
mod source;
mod store;
#[cfg(test)]
mod tests;
mod transport;
mod unpack;

pub use assemble::LocalFile;
pub use client::Client;
pub use digest::{Digest, Hasher};
pub use download::Download;
pub use error::{Attempt, Error, LayerError};
pub use keyring::{Keyring, KeyringError};
pub use layer::decompress;
pub use manifest::{Descriptor, ImageConfig, Listing, architecture};
pub use pauses::Pauses;
pub use policy::{Mirrors, OwnRegistry, Policy};
pub use pull::{Progress, Pulled};
pub use push::Content;
pub use reach::{Reach, is_loopback};
pub use reference::{Reference, ReferenceError};
pub use source::{Found, PRIVATE, Source};
pub use store::{Image, InUse, Options, Store};
pub use unpack::{IdRange, is_opaque};
