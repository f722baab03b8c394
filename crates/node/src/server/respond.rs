//! The bodies of the node's answers, and its refusals.

use bytes::Bytes;
use evenkeel_evidence::health::PARTS;
use futures::{Stream, TryStreamExt};
use http::{Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type Body = UnsyncBoxBody<Bytes, BoxError>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the node has no such path")]
    Path,
    #[error("the method is not allowed here")]
    Method,
    #[error("{value:?} is not a valid {name}")]
    Parameter { name: String, value: String },
    #[error("you must specify at least one command for the container")]
    NoCommand,
    #[error("you must specify at least 1 of stdin, stdout, stderr")]
    NoStream,
    #[error(transparent)]
    Handshake(#[from] evenkeel_streams::Refusal),
    #[error("pod {0:?} does not exist on this node")]
    NoPod(String),
    #[error("container {container:?} not found in pod {pod:?}")]
    NoContainer { pod: String, container: String },
    #[error("container {container:?} in pod {pod:?} is waiting to start: {reason}")]
    Waiting { pod: String, container: String, reason: String },
    #[error("previous terminated container {container:?} in pod {pod:?} not found")]
    NoPrevious { pod: String, container: String },
    #[error("container {container:?} in pod {pod:?} is not running")]
    NotRunning { pod: String, container: String },
    #[error("the upload did not arrive whole")]
    BrokenInput,
    #[error("the node no longer has that container")]
    Removed,
    #[error("pod {0:?} is not running")]
    PodNotRunning(String),
    #[error("this machine has no journalctl; `--path=/` lists its log files, and `--unit` takes {}", PARTS.join(", "))]
    NoJournal,
    #[error("there is no log {0:?}")]
    NoLog(String),
    #[error("{0:?} is not a file or folder within /var/log")]
    NotALog(String),
    #[error("cannot read the log: {0}")]
    Log(#[source] std::io::Error),
    #[error("the tasks can't be understood: {0}")]
    Tasks(#[source] serde_json::Error),
    #[error(transparent)]
    Network(#[from] evenkeel_netfilter::Error),
    #[error(transparent)]
    Api(#[from] evenkeel_cluster::Error),
    #[error(transparent)]
    Runtime(#[from] evenkeel_runtime::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

impl Refusal {
    pub(super) fn response(&self) -> Response<Body> {
        let mut response = text(whole(self.to_string()));
        *response.status_mut() = match self {
            Self::Path | Self::NoPod(_) | Self::NoContainer { .. } | Self::Removed => StatusCode::NOT_FOUND,
            Self::NoJournal | Self::NoLog(_) => StatusCode::NOT_FOUND,
            Self::Method => StatusCode::METHOD_NOT_ALLOWED,
            Self::Api(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Runtime(_) | Self::Network(_) | Self::Task(_) | Self::Log(_) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        response
    }
}

pub(super) fn whole(content: String) -> Body {
    Full::from(content).map_err(|never| match never {}).boxed_unsync()
}

pub(super) fn streamed(
    pieces: impl Stream<Item = Result<Bytes, impl Into<BoxError> + 'static>> + Send + 'static,
) -> Body {
    StreamBody::new(pieces.map_ok(Frame::data).map_err(Into::into)).boxed_unsync()
}

pub(super) fn text(body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain"));
    response
}
