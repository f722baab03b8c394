//! Why a page can't be shown, or a form can't be carried out.

use evenkeel_kinds::json::Json;
use http::StatusCode;
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("Your login has ended.")]
    LoggedOut,
    #[error("This request didn't come from one of the console's pages. Reload the page, and try again.")]
    Foreign,
    #[error("There is no such page.")]
    NoPage,
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Busy(&'static str),
    /// With the API's `Status`.
    #[error("{}", .1["message"].as_str().unwrap_or(.0.canonical_reason().unwrap_or_default()))]
    Refused(StatusCode, Value),
    #[error("The API's answer can't be read: {0}")]
    Unreadable(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("That can't be asked: {0}")]
    Request(#[from] http::Error),
    #[error(transparent)]
    Secret(#[from] evenkeel_pki::Error),
}

impl Fault {
    pub(crate) fn refusal(code: StatusCode, status: Value) -> Self {
        if code == StatusCode::UNAUTHORIZED { Self::LoggedOut } else { Self::Refused(code, status) }
    }

    /// Names the one of several objects that was refused, unless the API has.
    pub(crate) fn about(mut self, object: &Value) -> Self {
        let (message, name) = (self.to_string(), object["metadata"]["name"].text());
        if let Self::Refused(_, status) = &mut self
            && !message.contains(&format!("{name:?}"))
        {
            status.set("message", format!("{} {name:?}: {message}", object["kind"].text()));
        }
        self
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::LoggedOut => StatusCode::UNAUTHORIZED,
            Self::Foreign => StatusCode::FORBIDDEN,
            Self::NoPage => StatusCode::NOT_FOUND,
            Self::Input(_) | Self::Request(_) => StatusCode::BAD_REQUEST,
            Self::Busy(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Refused(code, _) => *code,
            Self::Unreadable(_) => StatusCode::BAD_GATEWAY,
            Self::Secret(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub(crate) fn title(&self) -> &'static str {
        match self.status().as_u16() {
            403 => "That isn't allowed",
            404 => "Not found",
            409 => "That is in conflict with what is there",
            ..500 => "That can't be done",
            _ => "Something went wrong",
        }
    }

    /// Each field that the API has named, with what is wrong with it.
    pub(crate) fn fields(&self) -> Vec<(&str, &str)> {
        let Self::Refused(_, status) = self else { return Vec::new() };
        let causes = status["details"]["causes"].items().iter().filter(|it| !it["field"].is_blank());
        causes.map(|it| (it["field"].text(), it["message"].text())).collect()
    }
}
