//! Where a webhook is, for admission and for conversion.

use crate::check::At;
use crate::check::names::{self, Verdict, require};
use crate::json::Json;

/// A `WebhookClientConfig`.
pub(crate) fn client_config(config: &At) {
    match (config.some("url"), config.some("service")) {
        (Some(address), None) => address.check(url),
        (None, Some(service)) => {
            // Upstream reports each of these at the other's path.
            for (field, path) in [("name", "namespace"), ("namespace", "name")] {
                if service[field].is_blank() {
                    service.under(path).required(format!("service {field} is required"));
                }
            }
            service.get("port").port();
            service.get("path").check(path);
        }
        _ => config.required("exactly one of url or service is required"),
    }
}

fn url(text: &str) -> Verdict {
    let rest = text.get(..8).filter(|scheme| scheme.eq_ignore_ascii_case("https://")).map(|_| &text[8..]);
    let rest = rest.ok_or("'https' is the only allowed URL scheme; desired format: https://host[/path]")?;
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    require(!authority.is_empty(), "host must be specified; desired format: https://host[/path]")?;
    require(!authority.contains('@'), "user information is not permitted in the URL")?;
    require(
        !rest.trim_end_matches(['?', '#']).contains(['?', '#']),
        "a query or fragment is not permitted in the URL",
    )?;
    let port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).map_or("", |(_, port)| port);
    require(port.bytes().all(|byte| byte.is_ascii_digit()), "the port must be a number")?;
    require(!authority.contains(' ') && !text.contains(char::is_control), "must be a URL: https://host[/path]")
}

fn path(text: &str) -> Verdict {
    if matches!(text, "" | "/") {
        return Ok(());
    }
    let steps = text.strip_prefix('/').ok_or("must start with a '/'")?;
    require(
        steps.strip_suffix('/').unwrap_or(steps).split('/').all(|step| names::subdomain(step).is_ok()),
        "each segment must be of letters a-z, digits, '-' and '.', and start and end with a letter or digit",
    )
}
