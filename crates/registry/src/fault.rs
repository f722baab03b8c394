//! Every way in which a request can fail, with the distribution API's code for it.

use evenkeel_images::Digest;
use http::StatusCode;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("authentication required: log in with any user name, and an API token as the password")]
    Unauthorized,
    #[error("{user} may not {action}")]
    Denied { user: String, action: String },
    #[error("the registry has no such path")]
    NoSuchPath,
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("a repository is named PROJECT/STREAM: {0}")]
    Name(&'static str),
    #[error("there is no such project or image stream")]
    UnknownName,
    #[error("the repository has no such manifest")]
    UnknownManifest,
    #[error("the repository has no such blob")]
    UnknownBlob,
    #[error("there is no such upload: it has ended, or was idle for too long")]
    UnknownUpload,
    #[error("the manifest refers to {0}, which the repository doesn't have at that size")]
    MissingPart(Digest),
    #[error("{0}")]
    Manifest(String),
    #[error("a digest is sha256: or sha512: and its lowercase hexadecimal digits")]
    DigestForm,
    #[error("the content has the digest {actual}, not {expected}")]
    WrongDigest { expected: Digest, actual: Digest },
    #[error("the upload broke off: {0}")]
    Broken(String),
    #[error("another request is writing to this upload")]
    Busy,
    #[error("the range doesn't fit: there are {0} bytes")]
    Range(u64),
    #[error("it may have at most {0} bytes")]
    TooLarge(u64),
    #[error("the project has too many uploads open")]
    TooManyUploads,
    #[error("the registry's disk is nearly full")]
    DiskFull,
    #[error("the registry that the image was imported from failed: {0}")]
    Origin(#[from] evenkeel_images::Error),
    #[error("the server at {0} can't be asked for blobs or sent any: {1}")]
    Peer(std::net::SocketAddr, String),
    #[error("the image was imported from a place that leads back here")]
    Circle,
    #[error(transparent)]
    Api(#[from] evenkeel_cluster::Error),
    #[error("the registry's storage failed: {0}")]
    Disk(#[from] std::io::Error),
    #[error("an answer could not be made: {0}")]
    Answer(#[from] http::Error),
}

impl Fault {
    pub(crate) fn classify(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "UNAUTHORIZED"),
            Self::Denied { .. } => (StatusCode::FORBIDDEN, "DENIED"),
            Self::NoSuchPath => (StatusCode::NOT_FOUND, "UNSUPPORTED"),
            Self::Unsupported(_) => (StatusCode::METHOD_NOT_ALLOWED, "UNSUPPORTED"),
            Self::Name(_) => (StatusCode::BAD_REQUEST, "NAME_INVALID"),
            Self::UnknownName => (StatusCode::NOT_FOUND, "NAME_UNKNOWN"),
            Self::UnknownManifest => (StatusCode::NOT_FOUND, "MANIFEST_UNKNOWN"),
            Self::UnknownBlob => (StatusCode::NOT_FOUND, "BLOB_UNKNOWN"),
            Self::UnknownUpload => (StatusCode::NOT_FOUND, "BLOB_UPLOAD_UNKNOWN"),
            Self::MissingPart(_) => (StatusCode::BAD_REQUEST, "MANIFEST_BLOB_UNKNOWN"),
            Self::Manifest(_) => (StatusCode::BAD_REQUEST, "MANIFEST_INVALID"),
            Self::DigestForm | Self::WrongDigest { .. } => (StatusCode::BAD_REQUEST, "DIGEST_INVALID"),
            Self::Broken(_) => (StatusCode::BAD_REQUEST, "BLOB_UPLOAD_INVALID"),
            Self::Busy => (StatusCode::CONFLICT, "BLOB_UPLOAD_INVALID"),
            Self::Range(_) => (StatusCode::RANGE_NOT_SATISFIABLE, "RANGE_INVALID"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "SIZE_INVALID"),
            Self::TooManyUploads => (StatusCode::TOO_MANY_REQUESTS, "TOOMANYREQUESTS"),
            Self::DiskFull => (StatusCode::INSUFFICIENT_STORAGE, "DENIED"),
            Self::Origin(_) | Self::Circle => (StatusCode::BAD_GATEWAY, "UNAVAILABLE"),
            // Such as a quota's refusal, or a webhook's.
            Self::Api(cause) if !cause.is_transient() => (StatusCode::BAD_REQUEST, "DENIED"),
            Self::Api(_) | Self::Peer(..) => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
            Self::Disk(_) | Self::Answer(_) => (StatusCode::INTERNAL_SERVER_ERROR, "UNKNOWN"),
        }
    }
}
