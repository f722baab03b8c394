//! `/metrics`, in Prometheus' text format and with upstream's names.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;

use super::fairness::Lane;
use super::{Exchange, process};
use crate::access::Verb;
use crate::http::{Response, respond};
use crate::server::Server;
use crate::{KUBERNETES_VERSION, acknowledgements};

const SECONDS: [f64; 15] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, f64::INFINITY];
/// Definitions can add resources without end. Requests for further ones are counted without a resource's labels.
const MAX_RESOURCES: usize = 500;
const MAX_VERSIONS: usize = 8;

/// Counts as one for as long as it lives.
#[derive(Clone, Default)]
pub(super) struct Counted(Arc<()>);

impl Counted {
    fn clones(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

#[derive(Default)]
pub(super) struct Metrics {
    /// By collection. The empty name is for all that is no resource of this server's.
    requests: Mutex<HashMap<Arc<str>, Vec<Version>>>,
    reading: Counted,
    writing: Counted,
}

#[derive(Clone, Default)]
struct Version {
    group: String,
    version: String,
    plural: String,
    series: Vec<Series>,
}

#[derive(Clone, Default)]
struct Series {
    /// Verb, subresource and scope.
    labels: [&'static str; 3],
    codes: Vec<(u16, u64)>,
    durations: Histogram,
    /// Set for requests that last.
    open: Option<Counted>,
}

#[derive(Clone, Default)]
pub(crate) struct Histogram {
    counts: [u64; SECONDS.len()],
    seconds: f64,
}

impl Histogram {
    pub(crate) fn observe(&mut self, duration: Duration) {
        self.counts[SECONDS.partition_point(|limit| *limit < duration.as_secs_f64())] += 1;
        self.seconds += duration.as_secs_f64();
    }
}

impl Metrics {
    pub(super) fn in_flight(&self, is_read: bool) -> Counted {
        if is_read { self.reading.clone() } else { self.writing.clone() }
    }

    /// For a request that lasts, returns what counts it as open.
    pub(super) fn count(&self, exchange: &Exchange, code: StatusCode) -> Option<Counted> {
        let (labels, seconds) = ([verb(exchange), exchange.subresource, exchange.scope], exchange.began.elapsed());
        let mut all = self.requests.lock();
        let resource = exchange.resource.as_ref().filter(|it| match all.get(&it.collection) {
            Some(known) => known.len() < MAX_VERSIONS || known.iter().any(|known| known.version == it.version),
            None => all.len() < MAX_RESOURCES,
        });
        let versions = all.entry(resource.map(|it| it.collection.clone()).unwrap_or_default()).or_default();
        let (group, version, plural) = resource.map_or(("", "", ""), |it| (&it.group, &it.version, &it.plural));
        let new =
            || Version { group: group.into(), version: version.into(), plural: plural.into(), series: Vec::new() };
        let version = find_or_add(versions, |it| it.version == version && it.group == group, new);
        let new = || Series { labels, open: exchange.lasts().then(Counted::default), ..Series::default() };
        let series = find_or_add(&mut version.series, |it| it.labels == labels, new);
        find_or_add(&mut series.codes, |it| it.0 == code.as_u16(), || (code.as_u16(), 0)).1 += 1;
        series.durations.observe(seconds);
        series.open.clone()
    }
}

fn find_or_add<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
    let index = list.iter().position(is_it).unwrap_or_else(|| {
        list.reserve_exact(1);
        list.push(new());
        list.len() - 1
    });
    &mut list[index]
}

fn verb(exchange: &Exchange) -> &'static str {
    match exchange.verb {
        _ if exchange.connects() => "CONNECT",
        Some(Verb::List) => "LIST",
        Some(Verb::Watch) => "WATCH",
        _ => {
            let known = ["GET", "POST", "PUT", "PATCH", "DELETE"];
            known.into_iter().find(|known| exchange.method == *known).unwrap_or("other")
        }
    }
}

/// The text of an answer, and the name of the family that is being written.
#[derive(Default)]
pub(crate) struct Page(String, &'static str);

impl Page {
    pub(crate) fn family(&mut self, name: &'static str, sort: &str, help: &str) -> &mut Self {
        // Writing to a string can't fail.
        let _ = write!(self.0, "# HELP {name} {help}\n# TYPE {name} {sort}\n");
        self.1 = name;
        self
    }

    pub(crate) fn value(&mut self, value: impl Display) {
        let _ = writeln!(self.0, "{} {value}", self.1);
    }

    pub(crate) fn histogram(&mut self, labels: &str, histogram: &Histogram) {
        let (mut count, comma) = (0, if labels.is_empty() { "" } else { "," });
        for (limit, within) in SECONDS.iter().zip(histogram.counts) {
            count += within;
            let limit = if limit.is_finite() { limit.to_string() } else { "+Inf".into() };
            self.sample("_bucket", format_args!("{labels}{comma}le=\"{limit}\""), count);
        }
        self.sample("_sum", labels, histogram.seconds);
        self.sample("_count", labels, count);
    }

    fn sample(&mut self, suffix: &str, labels: impl Display, value: impl Display) {
        let _ = writeln!(self.0, "{}{suffix}{{{labels}}} {value}", self.1);
    }
}

pub(super) fn answer(server: &Server) -> Response {
    let (mut page, operations) = (Page::default(), &server.operations);
    write_requests(&mut page, &operations.metrics);
    page.family("apiserver_current_inflight_requests", "gauge", "Requests whose answer has not begun.");
    page.sample("", "request_kind=\"mutating\"", operations.metrics.writing.clones());
    page.sample("", "request_kind=\"readOnly\"", operations.metrics.reading.clones());
    page.family("apiserver_flowcontrol_rejected_requests_total", "counter", "Requests beyond their user's share.");
    for lane in Lane::ALL {
        let labels = format!("flow_schema=\"by-user\",priority_level={:?},reason=\"concurrency-limit\"", lane.name());
        page.sample("", labels, operations.flows.refused(lane));
    }
    page.family("apiserver_storage_objects", "gauge", "Stored objects.");
    for resource in
        server.catalog.all().iter().filter(|it| it.is_storage_version() && !it.traits.review && !it.is_metrics())
    {
        page.sample("", format_args!("resource={:?}", resource.collection), server.store.count(&resource.collection));
    }
    let (named, anonymous) = (operations.audit.counts(), operations.anonymous_audit.counts());
    let (added, lost) = (named.0 + anonymous.0, named.1 + anonymous.1);
    page.family("apiserver_audit_event_total", "counter", "Audit records made.").value(added);
    page.family("apiserver_audit_error_total", "counter", "Audit records lost.").sample("", "plugin=\"log\"", lost);
    page.family("kubernetes_build_info", "gauge", "The version of the API.");
    page.sample("", format_args!("git_version={KUBERNETES_VERSION:?}"), 1);
    acknowledgements::write_metrics(server, &mut page);
    process::write(&mut page);
    respond::bytes(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", page.0)
}

fn write_requests(page: &mut Page, metrics: &Metrics) {
    let mut all = Vec::new();
    for Version { group, version, plural, series } in metrics.requests.lock().values().flatten() {
        all.extend(series.iter().map(|series| {
            let [verb, subresource, scope] = series.labels;
            let labels = format!(
                "component=\"apiserver\",group={group:?},resource={plural:?},scope={scope:?},\
                 subresource={subresource:?},verb={verb:?},version={version:?}"
            );
            (labels, series.open.as_ref().map(Counted::clones), Series { open: None, ..series.clone() })
        }));
    }
    all.sort_by(|a, b| a.0.cmp(&b.0));
    page.family("apiserver_request_total", "counter", "Requests, by the code of their answer.");
    for (labels, _, series) in &all {
        series.codes.iter().for_each(|(code, count)| page.sample("", format_args!("code=\"{code}\",{labels}"), count));
    }
    page.family("apiserver_request_duration_seconds", "histogram", "The time until an answer begins.");
    all.iter().for_each(|(labels, _, series)| page.histogram(labels, &series.durations));
    page.family("apiserver_longrunning_requests", "gauge", "Open watches, logs and proxied answers.");
    all.iter().for_each(|(labels, open, _)| open.iter().for_each(|open| page.sample("", labels, open)));
}
