//! What can go wrong. Each message includes its cause, since it ends up in a status or an event.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use crate::{Digest, Reference, ReferenceError};

/// Where an administrator sets the policy.
const SETTINGS: &str = "images.config.openshift.io/cluster";

/// Why an image could not be pulled, imported or read. No message holds a credential.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", Vec::from_iter(.0.iter().map(Attempt::to_string)).join("\n"))]
    Attempts(Vec<Attempt>),
    #[error("blocked by the entry {0:?} of blockedRegistries in {SETTINGS}; use another registry")]
    Blocked(String),
    #[error("blocked, since no entry of allowedRegistries in {SETTINGS} covers it; use one of those")]
    NotAllowed,
    #[error("no entry of allowedRegistriesForImport in {SETTINGS} permits this import")]
    NotImportable,
    #[error("not asked, since the mirror set for {0:?} says NeverContactSource")]
    OnlyMirrors(String),
    #[error("{host} is {}", nearness(*.is_loopback))]
    Near { host: String, is_loopback: bool },
    #[error("cannot look {host} up: {cause}")]
    Lookup { host: String, cause: io::Error },
    #[error("cannot reach {host}: {}", root_cause(.cause))]
    Unreachable { host: String, cause: reqwest::Error },
    #[error(
        "the certificate of {host} is not trusted ({}); add its authority to additionalTrustedCA in {SETTINGS}",
        root_cause(.cause)
    )]
    Untrusted { host: String, cause: reqwest::Error },
    #[error("cannot set up TLS: {}", root_cause(.0))]
    Tls(reqwest::Error),
    #[error("the authority given for {0} holds no PEM certificate")]
    Authority(String),
    #[error("{host} did not finish answering in time")]
    TimedOut { host: String },
    #[error(
        "it requires credentials, or has no such repository: it doesn't say which, and no pull secret matches it; \
         check the name, or add a secret"
    )]
    CredentialsRequired,
    #[error("it refused the credentials of {}{}", .origins.join(" and of "), after_refusal(*.may_be_absent))]
    CredentialsRefused { origins: Vec<String>, may_be_absent: bool },
    #[error("not found: this registry has no such {what}: {name}; check the name and the tag")]
    NotFound { what: &'static str, name: String },
    #[error("its rate limit is reached{}; use a pull secret or a mirror", pause(*.0))]
    RateLimited(Option<Duration>),
    #[error("{host} answered {status}{}{detail}", if detail.is_empty() { "" } else { ": " })]
    Status { host: String, status: reqwest::StatusCode, detail: String },
    #[error("the registry pointed to {origin}, but plain HTTP is only for insecure registries and those on loopback")]
    Insecure { origin: String },
    #[error("{host} broke the registry protocol: {fault}")]
    Protocol { host: String, fault: &'static str },
    #[error("wrong architecture: the image is not built for linux/{wanted}, only for: {}; use another tag", .offered.join(", "))]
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

/// What came of one mirror or registry.
#[derive(Debug)]
pub struct Attempt {
    pub name: Reference,
    pub is_mirror: bool,
    pub cause: Error,
}

impl fmt::Display for Attempt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}: {}", if self.is_mirror { "mirror " } else { "" }, self.name, self.cause)
    }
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
    /// The cause at the last place that was tried.
    pub fn last(&self) -> &Self {
        match self {
            Self::Attempts(attempts) => attempts.last().map_or(self, |attempt| &attempt.cause),
            other => other,
        }
    }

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

fn nearness(is_loopback: bool) -> String {
    match is_loopback {
        true => format!("on the machine's loopback; an administrator can list it in {SETTINGS}"),
        false => "a link-local address, which is never called".into(),
    }
}

fn after_refusal(may_be_absent: bool) -> &'static str {
    match may_be_absent {
        true => ", or has no such repository: it doesn't say which; check the name, the password and the rights",
        false => "; check the user and the password",
    }
}

fn pause(length: Option<Duration>) -> String {
    length.map(|it| format!(", and it won't be asked again for {} s", it.as_secs())).unwrap_or_default()
}

/// The HTTP client's outer errors say only "error sending request".
fn root_cause(error: &reqwest::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
