//! Why a build fails.

use std::io;

use evenkeel_images::{KeyringError, ReferenceError};

use crate::dockerfile::Fault;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot pull {name}:\n{cause}")]
    Pull { name: String, cause: evenkeel_images::Error },
    #[error("cannot push the image:\n{0}")]
    Push(evenkeel_images::Error),
    #[error("{name:?} is not an image name: {cause}")]
    Name { name: String, cause: ReferenceError },
    #[error("the Secret {name:?} is no use for a registry: {cause}")]
    Secret { name: String, cause: KeyringError },
    #[error("the source has no {0}")]
    Absent(String),
    #[error("line {line} of the Dockerfile: {cause}")]
    Line { line: usize, cause: Box<Error> },
    #[error(transparent)]
    Dockerfile(#[from] Fault),
    #[error("{0} exited with status {1}")]
    Exit(String, i32),
    /// In the step's own words.
    #[error("{0}")]
    Step(String),
    #[error("there is no {0} script: add .s2i/bin/{0} to the source, or use an image made for source-to-image")]
    NoScript(&'static str),
    #[error("scripts can't be had from {0:?}: it must be an image://, http:// or https:// URL")]
    ScriptsUrl(String),
    #[error(transparent)]
    Store(#[from] evenkeel_images::Error),
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Says what was being done when a system call failed.
pub(crate) trait Context<T> {
    fn to(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| Error::System { action, cause: cause.into() })
    }
}
