//! Where the program's own messages go: to standard error and, from a supervisor's child, to the log of their part.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use evenkeel_cluster::Vitals;
use evenkeel_evidence::health;
use evenkeel_supervisor::Link;
use tracing::Metadata;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;

/// The code that belongs to one part, whichever task runs it. The first match counts.
const OWNERS: [(&str, &str); 9] = [
    ("evenkeel_apiserver", health::API),
    ("evenkeel_catalog::template_broker", health::TEMPLATE_BROKER),
    ("evenkeel_catalog", health::CATALOG),
    ("evenkeel_console", health::CONSOLE),
    ("evenkeel_controllers", health::CONTROLLERS),
    ("evenkeel_registry", health::REGISTRY),
    ("evenkeel_router", health::ROUTER),
    ("evenkeel_network::dns", health::DNS),
    ("evenkeel_network", health::NETWORK),
];

/// With the part that gets what no other claims.
static SUPERVISOR: OnceLock<(Arc<Link>, &str)> = OnceLock::new();

pub(crate) fn start() -> Result<()> {
    let level = match std::env::var("EVENKEEL_LOG") {
        Ok(text) if !text.is_empty() => text.parse().context("EVENKEEL_LOG")?,
        _ => LevelFilter::WARN,
    };
    let terminal = fmt::layer().with_writer(io::stderr).log_internal_errors(false).with_filter(filter(level));
    let parts = fmt::layer().without_time().with_target(false).with_writer(PartLogs);
    let parts = parts.with_filter(filter(level.max(LevelFilter::INFO)));
    Ok(tracing_subscriber::registry().with(terminal).with(parts).try_init()?)
}

/// From now on messages go to the parts' logs too.
pub(crate) fn copy_to(link: Arc<Link>, main_part: &'static str) {
    SUPERVISOR.get_or_init(|| (link, main_part));
}

/// Adds to one part's log alone.
pub(crate) fn tell(part: &str, text: &str) {
    SUPERVISOR.get().inspect(|(link, _)| link.log(part, &format!("INFO {text}")));
}

fn filter(level: LevelFilter) -> Targets {
    // Libraries are as talkative at `debug` as a packet capture.
    let libraries = if level == LevelFilter::TRACE { level } else { level.min(LevelFilter::WARN) };
    let filter = Targets::new().with_default(libraries).with_target("evenkeel", level);
    // It warns of the connection on which `join` fetches the authority, which the token's pin checks instead.
    filter.with_target("kube_client::client::tls", libraries.min(LevelFilter::ERROR))
}

struct PartLogs;

/// Takes one message in one write.
struct PartLog(Option<&'static str>);

impl MakeWriter<'_> for PartLogs {
    type Writer = PartLog;

    fn make_writer(&self) -> PartLog {
        PartLog(Vitals::current().map(|vitals| vitals.name()))
    }

    fn make_writer_for(&self, message: &Metadata<'_>) -> PartLog {
        let owner = OWNERS.iter().find(|(module, _)| message.target().starts_with(module));
        owner.map_or_else(|| self.make_writer(), |(_, part)| PartLog(Some(part)))
    }
}

impl Write for PartLog {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        if let Some((link, main_part)) = SUPERVISOR.get() {
            link.log(self.0.unwrap_or(main_part), &String::from_utf8_lossy(message));
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
