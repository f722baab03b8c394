//! What surrounds every request, and what operators ask: fair shares, the audit log, metrics and health.

mod audit;
mod exchange;
mod fairness;
mod health;
mod log_file;
mod metrics;
mod process;

use std::path::Path;

use http::Method;
use http::request::Parts;

pub(crate) use exchange::Exchange;
pub(crate) use metrics::{Histogram, Page};

use crate::http::{Query, Response};
use crate::server::Server;

pub(crate) struct Operations {
    audit: log_file::LogFile,
    /// Refusals that anybody can cause, kept where they can push out no other record.
    anonymous_audit: log_file::LogFile,
    flows: fairness::Flows,
    metrics: metrics::Metrics,
}

impl Operations {
    pub(crate) fn new(audit_log: &Path) -> Self {
        let audit = log_file::LogFile::new(audit_log, audit::FILE_BYTES);
        let anonymous_audit =
            log_file::LogFile::new(&audit_log.with_extension("anonymous.log"), audit::ANONYMOUS_FILE_BYTES);
        Self { audit, anonymous_audit, flows: fairness::Flows::default(), metrics: metrics::Metrics::default() }
    }

    /// Writes out what the audit log still holds in memory.
    pub(crate) async fn flush(&self) {
        tokio::join!(self.audit.flush(), self.anonymous_audit.flush());
    }
}

/// Whether a path is about this server alone, and so is answered even while the store is out of reach.
pub(crate) fn is_own(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("healthz" | "livez" | "readyz" | "metrics"))
}

/// `None` for a path that is none of this module's.
pub(crate) async fn answer(server: &Server, request: &Parts, query: &Query) -> Option<Response> {
    let path = request.uri.path().trim_matches('/');
    match path.split_once('/').unwrap_or((path, "")) {
        _ if request.method != Method::GET && request.method != Method::HEAD => None,
        (probe @ ("healthz" | "livez" | "readyz"), "") => Some(health::all(server, probe, query).await),
        (probe @ ("healthz" | "livez" | "readyz"), check) => health::one(server, probe, check).await,
        ("metrics", "") => Some(metrics::answer(server)),
        _ => None,
    }
}
