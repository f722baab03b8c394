//! The style sheet, the scripts and the icon.

use std::sync::LazyLock;

use http::StatusCode;

use crate::{Response, respond};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ALL: [(&str, &str, &str); 4] = [
    ("console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("console.js", SCRIPT, include_str!("../assets/console.js")),
    ("terminal.js", SCRIPT, include_str!("../assets/terminal.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// It is in their addresses, so browsers may keep them.
static EDITION: LazyLock<String> =
    LazyLock::new(|| evenkeel_pki::secret::digest(&ALL.map(|it| it.2).concat()).chars().take(10).collect());

pub(crate) fn url(name: &str) -> String {
    format!("/assets/{}/{name}", *EDITION)
}

pub(crate) fn answer(edition: &str, name: &str) -> Option<Response> {
    let (_, format, text) = ALL.into_iter().find(|it| it.0 == name)?;
    let response = respond::with(StatusCode::OK, format, respond::body(text));
    // During an upgrade, another server may have written the page.
    Some(if edition == *EDITION { respond::for_good(response) } else { response })
}
