//! The errors that the router itself answers with.

use http::StatusCode;

/// Holds a fault's code, which tells the router's errors from an application's.
pub(crate) const HEADER: &str = "evenkeel-error";

/// Anybody may read these, so none names a namespace, a pod or an address.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("The request is not valid HTTP.")]
    Malformed,
    #[error("The request must have one Content-Length or, in HTTP/1.1, one Transfer-Encoding: chunked.")]
    AmbiguousFraming,
    #[error("The request must name one valid host.")]
    BadHost,
    #[error("The request's head may have at most 100 headers and 32 KiB.")]
    HeadTooLarge,
    #[error("The request did not arrive in time.")]
    SlowClient,
    #[error("The Route does not allow your address.")]
    NotAllowed,
    #[error("The router is no forward proxy.")]
    Connect,
    #[error("This host's TLS ends at its pods, so it needs a connection of its own.")]
    Misdirected,
    #[error("No admitted Route has this host and path.")]
    NoRoute,
    #[error("The Route serves only HTTPS.")]
    OnlyHttps,
    #[error("The Route serves only plain HTTP.")]
    OnlyHttp,
    #[error("The Route's Services have no ready pod with its port.")]
    NoEndpoints,
    #[error("No pod of the Route took a connection.")]
    Unreachable,
    #[error("TLS with the pod failed: its certificate may not be from the Route's destination authority.")]
    BackendTls,
    #[error("The pod closed the connection, or its answer is not valid HTTP.")]
    BadAnswer,
    #[error("The pod was silent for the Route's whole timeout.")]
    Timeout,
}

impl Fault {
    pub(crate) fn status_and_code(self) -> (StatusCode, &'static str) {
        match self {
            Self::Malformed => (StatusCode::BAD_REQUEST, "malformed-request"),
            Self::AmbiguousFraming => (StatusCode::BAD_REQUEST, "ambiguous-framing"),
            Self::BadHost => (StatusCode::BAD_REQUEST, "bad-host"),
            Self::HeadTooLarge => (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "headers-too-large"),
            Self::SlowClient => (StatusCode::REQUEST_TIMEOUT, "slow-client"),
            Self::NotAllowed => (StatusCode::FORBIDDEN, "address-not-allowed"),
            Self::Connect => (StatusCode::METHOD_NOT_ALLOWED, "connect-not-allowed"),
            Self::Misdirected => (StatusCode::MISDIRECTED_REQUEST, "misdirected"),
            Self::NoRoute => (StatusCode::SERVICE_UNAVAILABLE, "no-route"),
            Self::OnlyHttps => (StatusCode::SERVICE_UNAVAILABLE, "only-https"),
            Self::OnlyHttp => (StatusCode::SERVICE_UNAVAILABLE, "only-http"),
            Self::NoEndpoints => (StatusCode::SERVICE_UNAVAILABLE, "no-endpoints"),
            Self::Unreachable => (StatusCode::SERVICE_UNAVAILABLE, "endpoints-unreachable"),
            Self::BackendTls => (StatusCode::SERVICE_UNAVAILABLE, "endpoint-tls-failed"),
            Self::BadAnswer => (StatusCode::BAD_GATEWAY, "bad-answer"),
            Self::Timeout => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
        }
    }

    pub(crate) fn page(self) -> String {
        format!("Evenkeel's router: {self}\n")
    }

    /// The whole answer, for a request that never reached hyper.
    pub(crate) fn encode(self) -> String {
        let ((status, code), page) = (self.status_and_code(), self.page());
        let headers = format!("content-type: text/plain\r\ncontent-length: {}\r\nconnection: close", page.len());
        format!("HTTP/1.1 {status}\r\n{HEADER}: {code}\r\n{headers}\r\n\r\n{page}")
    }
}
