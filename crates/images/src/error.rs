//! What can go wrong. Each message includes its cause, since it ends up as one line in a status or an event.

use std::io;
use std::path::{Path, PathBuf};

use crate::{Digest, ReferenceError};

/// Why an image could not be pulled, imported or read. No message holds a credential.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {host}: {}", root_cause(.cause))]
    Unreachable { host: String, cause: reqwest::Error },
    #[error("the certificate of {host} is not trusted: {}", root_cause(.cause))]
    Untrusted { host: String, cause: reqwest::Error },
    #[error("cannot set up TLS: {}", root_cause(.0))]
    Tls(reqwest::Error),
    #[error("{} holds no PEM certificate", .0.display())]
    Authority(PathBuf),
    #[error("{host} did not finish answering in time")]
    TimedOut { host: String },
    #[error("{host} requires credentials for {repository}, or has no such repository; no pull secret matches it")]
    CredentialsRequired { host: String, repository: String },
    #[error("{host} refused the credentials for {repository}")]
    CredentialsRefused { host: String, repository: String },
    #[error("not found: this registry has no such {what}: {name}")]
    NotFound { what: &'static str, name: String },
    #[error("{host} answered {status}{}{detail}", if detail.is_empty() { "" } else { ": " })]
    Status { host: String, status: reqwest::StatusCode, detail: String },
    #[error("the registry pointed to {origin}, but plain HTTP is only for registries on loopback")]
    Insecure { origin: String },
    #[error("{host} broke the registry protocol: {fault}")]
    Protocol { host: String, fault: &'static str },
    #[error("the image is not built for linux/{wanted}, only for: {}", .offered.join(", "))]
    Platform { wanted: &'static str, offered: Vec<String> },
    #[error("not a container image that can be run: it has content of type {0:?}")]
    MediaType(String),
    #[error("the {what} is malformed: {cause}")]
    Malformed { what: &'static str, cause: serde_json::Error },
    #[error("the manifest lists {layers} layers, but the image's configuration lists {diff_ids}")]
    LayerCount { layers: usize, diff_ids: usize },
    #[error("the {what} is over the limit of {limit}")]
    TooLarge { what: &'static str, limit: u64 },
    #[error("the content is damaged: expected digest {expected}, got {actual}")]
    DigestMismatch { expected: Digest, actual: Digest },
    #[error("cannot unpack a layer: {0}")]
    Layer(#[from] LayerError),
    #[error("the file is neither a `docker save` nor an OCI-layout archive")]
    NotAnArchive,
    #[error("the archive lacks {0:?}")]
    MissingMember(String),
    #[error("an image in the archive has no name; give it one")]
    Unnamed,
    #[error("one name was given, but the archive holds {0} images")]
    AmbiguousName(usize),
    #[error("the archive names an image {name:?}: {cause}")]
    BadName { name: String, cause: ReferenceError },
    #[error("cannot {action} {}: {cause}", .path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the work was interrupted: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
}

/// Why a layer could not be unpacked.
#[derive(Debug, thiserror::Error)]
pub enum LayerError {
    #[error("the path {0:?} leads outside the layer")]
    Escapes(PathBuf),
    #[error("it holds more than {0} bytes")]
    TooLarge(u64),
    #[error("it holds more than {0} files")]
    TooManyFiles(usize),
    #[error("{path:?}: {cause}")]
    Entry { path: PathBuf, cause: io::Error },
    #[error("it is not a readable tar archive: {0}")]
    Unreadable(#[from] io::Error),
}

impl Error {
    /// For `map_err`: names the action and the file that an I/O error belongs to.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }

    pub(crate) fn transport(host: &str, cause: reqwest::Error) -> Self {
        // The URL of a redirect can carry a signature.
        let (host, cause) = (host.to_owned(), cause.without_url());
        if cause.is_timeout() {
            Self::TimedOut { host }
        } else if root_cause(&cause).contains("invalid peer certificate") {
            Self::Untrusted { host, cause }
        } else {
            Self::Unreachable { host, cause }
        }
    }
}

/// The HTTP client's outer errors say only "error sending request".
fn root_cause(error: &reqwest::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
