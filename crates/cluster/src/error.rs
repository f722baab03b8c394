//! Why a call to the API failed.

use kube::core::Status;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server answered, and said no.
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("the API could not be reached: {0}")]
    Transport(#[source] Box<kube::Error>),
    #[error("the watch broke: {0}")]
    Stream(#[from] std::io::Error),
    #[error("the API did not answer in time")]
    Timeout,
    #[error("unexpected JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the request could not be built: {0}")]
    Request(#[from] http::Error),
    #[error("the cache has not caught up with this process's writes")]
    Stale,
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Transport(Box::new(other)),
        }
    }
}

impl Error {
    /// The HTTP status of a refusal.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object has changed since it was read, or the name to create is taken.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// A create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// The same request may succeed later. A write that failed this way may also have been stored.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(status) => status.code == 429 || status.code >= 500,
            Self::Transport(_) | Self::Stream(_) | Self::Timeout | Self::Stale => true,
            Self::Json(_) | Self::Request(_) => false,
        }
    }
}
