//! Every way in which a request can fail, and the Status that tells the client.

use std::fmt;

use evenkeel_kinds::check::Fault;
use evenkeel_kinds::json::Json;
use evenkeel_schema::apply::Conflict;
use evenkeel_store::{ReadError, WriteError};
use http::StatusCode;
use serde_json::{Value, json};

/// What a failure is about.
#[derive(Clone, Debug, Default)]
pub(crate) struct Subject {
    pub(crate) group: String,
    /// A plural resource name; for an invalid object, its kind.
    pub(crate) kind: String,
    pub(crate) name: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    BadRequest(String),
    #[error("Unauthorized")]
    Unauthorized,
    #[error("{0} is forbidden: {1}")]
    Forbidden(Subject, String),
    #[error("{0} is forbidden: unable to create new content in namespace {1} because it is being terminated")]
    NamespaceTerminating(Subject, String),
    #[error("{0} not found")]
    NotFound(Subject),
    #[error("the server could not find the requested resource")]
    NoSuchPath,
    #[error("the server does not allow this method on the requested resource")]
    MethodNotAllowed,
    #[error(
        "only the following media types are accepted: application/json, application/yaml and, for a built-in kind, application/vnd.kubernetes.protobuf"
    )]
    NotAcceptable,
    #[error("{0} already exists")]
    AlreadyExists(Subject),
    #[error("Operation cannot be fulfilled on {0}: {1}")]
    Conflict(Subject, String),
    #[error("{}", describe_conflicts(.0))]
    ApplyConflict(Vec<Conflict>),
    #[error("too old resource version: {asked} ({oldest})")]
    Expired { asked: u64, oldest: u64 },
    /// With a token that goes on from the same place in the latest state.
    #[error(
        "the continue token is too old for a consistent list: start again, or use the token in this answer to get the rest as it is now"
    )]
    ExpiredPage(String),
    #[error("Request entity too large: {0}")]
    TooLarge(String),
    #[error("the body of the request was in an unknown format - accepted media types include: {0}")]
    UnsupportedMediaType(&'static str),
    #[error("{0} is invalid: {faults}", faults = describe_faults(.1))]
    Invalid(Subject, Vec<Fault>),
    /// A patch that is well formed, but doesn't fit the object.
    #[error("{0}")]
    Inapplicable(String),
    /// The user has too much under way.
    #[error("Too many requests, please try again later: {0}")]
    Throttled(String),
    /// Another server's or a policy's refusal: a Status with at least `code` and `message`.
    #[error("{}", .0["message"].text())]
    Relayed(Value),
    #[error("Internal error occurred: {0}")]
    Internal(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("{0}")]
    Unavailable(String),
    #[error("Timeout: request did not complete within the allotted time")]
    Timeout,
    #[error("Timeout: Too large resource version: {asked}, current: {current}")]
    FutureVersion { asked: u64, current: u64 },
}

impl From<WriteError> for Failure {
    fn from(error: WriteError) -> Self {
        let with = |code: u16, reason: &str| {
            Self::Relayed(json!({"code": code, "reason": reason, "message": error.to_string()}))
        };
        match &error {
            WriteError::Closed => Self::Unavailable("the API server is stopping".into()),
            WriteError::Unreachable(_) => Self::Unavailable(error.to_string()),
            WriteError::Full => with(507, "InsufficientStorage"),
            WriteError::Refused(why) if why.contains("space exceeded") => with(507, "InsufficientStorage"),
            WriteError::Refused(why) if why.contains("too large") || why.contains("larger than max") => {
                Self::TooLarge(error.to_string())
            }
            _ => Self::internal(error),
        }
    }
}

impl Failure {
    pub(crate) fn bad_request(why: impl fmt::Display) -> Self {
        Self::BadRequest(why.to_string())
    }

    pub(crate) fn internal(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Internal(cause.into())
    }

    /// A query parameter of `options`, such as `ListOptions`, is wrong.
    pub(crate) fn invalid_options(options: &str, fault: Fault) -> Self {
        Self::Invalid(Subject { group: "meta.k8s.io".into(), kind: options.into(), name: String::new() }, vec![fault])
    }

    pub(crate) fn code(&self) -> StatusCode {
        self.classify().0
    }

    pub(crate) fn status(&self) -> Value {
        let (code, reason) = self.classify();
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {},
            "status": "Failure", "message": self.to_string(), "reason": reason, "code": code.as_u16(),
        });
        let mut details = self.subject().map(Subject::details).unwrap_or_default();
        details.set("causes", Some(self.causes()).filter(|causes| !causes.is_empty()));
        details.set("retryAfterSeconds", matches!(self, Self::Throttled(_)).then_some(1));
        status.set("details", details);
        if let Self::ExpiredPage(token) = self {
            status["metadata"].set("continue", token.as_str());
        }
        if let Self::Relayed(own) = self {
            ["reason", "details"].iter().for_each(|field| status.copy_from(own, field));
        }
        status
    }

    fn classify(&self) -> (StatusCode, &'static str) {
        match self {
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, "BadRequest"),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "Unauthorized"),
            Self::Forbidden(..) | Self::NamespaceTerminating(..) => (StatusCode::FORBIDDEN, "Forbidden"),
            Self::NotFound(_) | Self::NoSuchPath => (StatusCode::NOT_FOUND, "NotFound"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed"),
            Self::NotAcceptable => (StatusCode::NOT_ACCEPTABLE, "NotAcceptable"),
            Self::AlreadyExists(_) => (StatusCode::CONFLICT, "AlreadyExists"),
            Self::Conflict(..) | Self::ApplyConflict(_) => (StatusCode::CONFLICT, "Conflict"),
            Self::Expired { .. } | Self::ExpiredPage(_) => (StatusCode::GONE, "Expired"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge"),
            Self::UnsupportedMediaType(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType"),
            Self::Invalid(..) | Self::Inapplicable(_) => (StatusCode::UNPROCESSABLE_ENTITY, "Invalid"),
            Self::Relayed(status) => {
                let code = u16::try_from(status["code"].int()).ok().filter(|code| (400..600).contains(code));
                (code.and_then(|code| StatusCode::from_u16(code).ok()).unwrap_or(StatusCode::BAD_REQUEST), "")
            }
            Self::Throttled(_) => (StatusCode::TOO_MANY_REQUESTS, "TooManyRequests"),
            Self::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "InternalError"),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"),
            Self::Timeout | Self::FutureVersion { .. } => (StatusCode::GATEWAY_TIMEOUT, "Timeout"),
        }
    }

    fn subject(&self) -> Option<&Subject> {
        match self {
            Self::Forbidden(subject, _)
            | Self::NamespaceTerminating(subject, _)
            | Self::NotFound(subject)
            | Self::AlreadyExists(subject)
            | Self::Conflict(subject, _)
            | Self::Invalid(subject, _) => Some(subject),
            _ => None,
        }
    }

    fn causes(&self) -> Vec<Value> {
        let cause =
            |reason: &str, message: String, field: &str| json!({"reason": reason, "message": message, "field": field});
        match self {
            Self::Invalid(_, faults) => faults.iter().map(|it| cause(it.reason(), it.message(), &it.field)).collect(),
            Self::ApplyConflict(conflicts) => conflicts
                .iter()
                .map(|it| cause("FieldManagerConflict", format!("conflict with {}", it.manager), &it.path))
                .collect(),
            Self::NamespaceTerminating(_, namespace) => {
                vec![cause(
                    "NamespaceTerminating",
                    format!("namespace {namespace} is being terminated"),
                    "metadata.namespace",
                )]
            }
            Self::FutureVersion { .. } => {
                vec![json!({"reason": "ResourceVersionTooLarge", "message": self.to_string()})]
            }
            _ => Vec::new(),
        }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(cause: serde_json::Error) -> Self {
        Self::internal(cause)
    }
}

impl From<ReadError> for Failure {
    fn from(cause: ReadError) -> Self {
        match cause {
            ReadError::Expired { asked, oldest } => Self::Expired { asked, oldest },
            ReadError::Future { asked, current } => Self::FutureVersion { asked, current },
        }
    }
}

impl Subject {
    pub(crate) fn core(plural: &str, name: &str) -> Self {
        Self { group: String::new(), kind: plural.into(), name: name.into() }
    }

    pub(crate) fn details(&self) -> Value {
        let fields = [("name", &self.name), ("group", &self.group), ("kind", &self.kind)];
        fields.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key, text.as_str())).collect()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        if self.name.is_empty() { Ok(()) } else { write!(f, " {:?}", self.name) }
    }
}

pub(crate) fn describe_faults(faults: &[Fault]) -> String {
    match faults {
        [only] => only.to_string(),
        _ => format!("[{}]", faults.iter().map(Fault::to_string).collect::<Vec<_>>().join(", ")),
    }
}

fn describe_conflicts(conflicts: &[Conflict]) -> String {
    if let [Conflict { manager, path }] = conflicts {
        return format!("Apply failed with 1 conflict: conflict with {manager}: {path}");
    }
    let by_manager = conflicts.chunk_by(|a, b| a.manager == b.manager).map(|group| {
        let paths: String = group.iter().flat_map(|conflict| ["\n- ", &conflict.path]).collect();
        format!("conflicts with {}:{paths}", group[0].manager)
    });
    format!("Apply failed with {} conflicts: {}", conflicts.len(), by_manager.collect::<Vec<_>>().join("\n"))
}

/// The Status of a request that succeeded and has no object to show.
pub(crate) fn success() -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"})
}
