//! Why a call is refused.

use evenkeel_kinds::json::Json;
use http::StatusCode;
use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Malformed(String),
    #[error("a bearer token of this cluster is needed")]
    Anonymous,
    #[error("{user} may not {action}")]
    Forbidden { user: String, action: String },
    #[error("there is no such {0}")]
    Unknown(&'static str),
    #[error("this method isn't one of the protocol's for this path")]
    Method,
    #[error("the request's body didn't arrive")]
    Incomplete,
    #[error("that ID is in use, with another {0}")]
    Differs(&'static str),
    #[error("there is no such {0}")]
    Gone(&'static str),
    #[error("the header X-Broker-API-Version must be 2.7 or a later 2.x")]
    Version,
    #[error("the body may have no more than {0} bytes")]
    TooLarge(usize),
    #[error("the body must be application/json")]
    NotJson,
    #[error("this call needs accepts_incomplete=true")]
    AsyncRequired,
    #[error("the instance is {0}")]
    Concurrent(&'static str),
    #[error("an instance of a Template can't be changed: edit its objects, or make another")]
    NoUpdates,
    #[error("{0}")]
    Unbindable(String),
    #[error("too many calls are waiting")]
    Busy,
    #[error("the call was interrupted")]
    Interrupted,
    #[error(transparent)]
    Api(#[from] evenkeel_cluster::Error),
}

impl Fault {
    pub(super) fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::Anonymous => StatusCode::UNAUTHORIZED,
            Self::Forbidden { .. } => StatusCode::FORBIDDEN,
            Self::Unknown(_) => StatusCode::NOT_FOUND,
            Self::Method => StatusCode::METHOD_NOT_ALLOWED,
            Self::Incomplete => StatusCode::REQUEST_TIMEOUT,
            Self::Differs(_) => StatusCode::CONFLICT,
            Self::Gone(_) => StatusCode::GONE,
            Self::Version => StatusCode::PRECONDITION_FAILED,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotJson => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::AsyncRequired | Self::Concurrent(_) | Self::NoUpdates | Self::Unbindable(_) => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Interrupted => StatusCode::SERVICE_UNAVAILABLE,
            Self::Api(error) => match error.code() {
                Some(403) => StatusCode::FORBIDDEN,
                Some(409) => StatusCode::UNPROCESSABLE_ENTITY,
                _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::BAD_REQUEST,
            },
        }
    }

    pub(super) fn body(&self) -> Value {
        let code = match self {
            // The specification asks for an empty object.
            Self::Gone(_) => return json!({}),
            Self::AsyncRequired => Some("AsyncRequired"),
            Self::Concurrent(_) => Some("ConcurrencyError"),
            Self::Api(error) if error.is_conflict() => Some("ConcurrencyError"),
            _ => None,
        };
        let mut body = json!({"description": self.to_string()});
        body.set("error", code);
        body
    }
}
