//! Why a login didn't come about, and how each sort of client is told.

use std::time::Duration;

use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde_json::json;

use super::pages;
use super::provider::ProviderError;
use crate::failure::Failure;
use crate::http::{Response, respond};

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    /// One of OAuth's error codes, and what is wrong.
    #[error("{1}")]
    Protocol(&'static str, String),
    #[error("This page is too old, or was opened in another browser, or cookies are off. Start the login again.")]
    Stale,
    #[error("The user name or the password is wrong.")]
    WrongPassword,
    #[error("Too many logins have failed. Try again in {} seconds.", seconds(*.0))]
    Throttled(Duration),
    #[error("Nobody can log in yet. An administrator can add a user with `evenkeel user add`.")]
    NoProvider,
    #[error("No password can be checked here. Use `oc login --web`, or get a token at {0}")]
    BrowserOnly(String),
    /// The person is who they say, but there is no user for them.
    #[error("{0}")]
    Unmapped(String),
    /// The cause can name inner hosts, so only the log has it.
    #[error("The identity provider {0:?} can't be used at the moment. The server's log says why.")]
    Provider(String),
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl From<evenkeel_pki::Error> for Refusal {
    fn from(cause: evenkeel_pki::Error) -> Self {
        Failure::internal(cause).into()
    }
}

impl Refusal {
    pub(super) fn provider(name: &str, cause: &ProviderError) -> Self {
        tracing::warn!("the identity provider {name:?} can't be used: {cause}");
        Self::Provider(name.into())
    }

    pub(super) fn status(&self) -> StatusCode {
        match self {
            Self::Protocol("invalid_client", _) => StatusCode::UNAUTHORIZED,
            Self::Protocol(..) => StatusCode::BAD_REQUEST,
            Self::Stale | Self::WrongPassword | Self::BrowserOnly(_) | Self::Unmapped(_) => StatusCode::FORBIDDEN,
            Self::Throttled(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::NoProvider | Self::Provider(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Failed(failure) => failure.code(),
        }
    }

    pub(super) fn to_page(&self) -> Response {
        self.finish(pages::refusal(self.status(), &self.to_string()))
    }

    /// For the token endpoint.
    pub(super) fn to_json(&self) -> Response {
        let code = if let Self::Protocol(code, _) = self { code } else { "server_error" };
        self.finish(respond::json(self.status(), &json!({"error": code, "error_description": self.to_string()})))
    }

    /// For `oc`, which shows an answer's text only if that is a 401 without a challenge.
    pub(super) fn to_challenge(&self) -> Response {
        let mut response = respond::bytes(StatusCode::UNAUTHORIZED, respond::TEXT, format!("{self}\n"));
        if matches!(self, Self::WrongPassword) {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"openshift\""));
        }
        self.finish(response)
    }

    pub(super) fn finish(&self, mut response: Response) -> Response {
        match self {
            Self::Throttled(wait) => drop(response.headers_mut().insert(RETRY_AFTER, seconds(*wait).into())),
            Self::Failed(failure @ Failure::Internal(_)) => tracing::error!("{failure}"),
            _ => {}
        }
        response
    }
}

fn seconds(wait: Duration) -> u64 {
    wait.as_secs() + 1
}
