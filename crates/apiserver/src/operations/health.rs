//! `/livez`, `/readyz` and `/healthz`.

use std::time::Duration;

use http::StatusCode;

use crate::http::{Query, Response, respond};
use crate::server::Server;

const STORE_PATIENCE: Duration = Duration::from_secs(5);

/// The store's check has the name that scripts know from upstream.
fn checks(probe: &str) -> &'static [&'static str] {
    if probe == "readyz" { &["ping", "etcd", "shutdown"] } else { &["ping", "etcd"] }
}

async fn run(server: &Server, check: &str) -> Result<(), String> {
    match check {
        "etcd" => match tokio::time::timeout(STORE_PATIENCE, server.store.check()).await {
            Ok(outcome) => outcome.map_err(|cause| cause.to_string()),
            Err(_) => Err(format!("the store has been busy with its writes for {STORE_PATIENCE:?}")),
        },
        "shutdown" if server.cutting.is_cancelled() => Err("the API server is stopping".into()),
        _ => Ok(()),
    }
}

/// Anybody may ask this, so it doesn't say why a check fails.
pub(super) async fn all(server: &Server, probe: &str, query: &Query) -> Response {
    let excluded: Vec<&str> = query.all("exclude").flat_map(|names| names.split(',')).map(str::trim).collect();
    let (mut report, mut healthy) = (String::new(), true);
    for check in checks(probe) {
        report += &if excluded.contains(check) {
            format!("[+]{check} excluded: ok\n")
        } else if run(server, check).await.is_ok() {
            format!("[+]{check} ok\n")
        } else {
            healthy = false;
            format!("[-]{check} failed: reason withheld\n")
        };
    }
    let unknown: Vec<_> =
        excluded.iter().filter(|it| !checks(probe).contains(it)).map(|it| format!("{it:?}")).collect();
    if !unknown.is_empty() {
        report += &format!("warn: some health checks cannot be excluded: no matches for {}\n", unknown.join(","));
    }
    match (healthy, query.choice("verbose")) {
        (true, None) => text(StatusCode::OK, "ok".into()),
        (true, Some(_)) => text(StatusCode::OK, format!("{report}{probe} check passed\n")),
        (false, _) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("{report}{probe} check failed\n")),
    }
}

pub(super) async fn one(server: &Server, probe: &str, check: &str) -> Option<Response> {
    let check = checks(probe).iter().find(|known| **known == check)?;
    Some(match run(server, check).await {
        Ok(()) => text(StatusCode::OK, "ok".into()),
        Err(why) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("internal server error: {why}\n")),
    })
}

fn text(code: StatusCode, text: String) -> Response {
    respond::bytes(code, respond::TEXT, text)
}
