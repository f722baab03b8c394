//! `evenkeel why`.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evenkeel_diagnose::{Question, Report, Style, Subject};
use serde_json::json;

use crate::data_dir::DataDir;
use crate::target::Target;
use crate::{block_on, one_line, say};

const COULD_NOT_LOOK: u8 = 2;
/// Where the terminal's is unknown. Longer lines are hard to read.
const WIDEST: usize = 120;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// What doesn't work, such as route/web, deployment/web or http://web.example.com [default: all that you can see]
    #[arg(value_name = "KIND/NAME | URL")]
    subject: Option<String>,
    /// The name, if the first word was only a kind
    #[arg(hide = true)]
    name: Option<String>,
    /// Where to look for the name. Without a name, look at this whole namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Changes nothing, and is taken because `oc` has it
    #[arg(short = 'A', long, hide = true, conflicts_with_all = ["subject", "namespace"])]
    all_namespaces: bool,
    /// Try a connection from this pod's network, or from one of a workload's, as in deployment/web
    #[arg(long, value_name = "[NAMESPACE/]POD")]
    from: Option<String>,
    /// Also show the outages and changes of this much time, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    /// Print all of the answer, for a program
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
    #[command(flatten)]
    target: Target,
}

/// `place` is the data directory, and whether the user chose it.
pub(crate) fn run(place: Result<(DataDir, bool)>, flags: &Flags) -> ExitCode {
    match (place.and_then(|(dir, named)| block_on(ask(&dir, named, flags))), flags.output.is_some()) {
        (Ok(report), is_json) => {
            say(if is_json {
                serde_json::to_string_pretty(&report).unwrap_or_default()
            } else {
                report.render(style())
            });
            report.exit_code().into()
        }
        (Err(error), is_json) => {
            if is_json {
                say(format_args!("{:#}", json!({"healthy": false, "causes": [], "error": one_line(&error)})));
            }
            crate::complain(&error);
            COULD_NOT_LOOK.into()
        }
    }
}

async fn ask(dir: &DataDir, named: bool, flags: &Flags) -> Result<Report> {
    let subject = match (&flags.subject, &flags.name, &flags.namespace) {
        (Some(kind), Some(name), _) => Subject::parse(&format!("{kind}/{name}"))?,
        (Some(text), None, _) => Subject::parse(text)?,
        (None, _, Some(namespace)) if flags.from.is_none() => Subject::namespace(namespace),
        (None, ..) => Subject::Cluster,
    };
    let cluster = flags.target.connect(dir, named).await?;
    let namespace = flags.namespace.clone().unwrap_or_else(|| cluster.client().default_namespace().into());
    ensure!(!namespace.is_empty(), "the namespace's name is empty");
    let from = flags.from.as_deref().map(|pod| match pod.split_once('/') {
        None => (namespace.clone(), pod.into()),
        Some(_) if matches!(Subject::parse(pod), Ok(Subject::Object(..))) => (namespace.clone(), pod.into()),
        Some((namespace, name)) => (namespace.into(), name.into()),
    });
    Ok(evenkeel_diagnose::diagnose(&cluster, &Question { subject, namespace, from, since: flags.since }).await?)
}

fn duration(text: &str) -> Result<Duration> {
    let form = "it must be a time such as 90s, 15m, 1h or 7d";
    let span: jiff::Span = text.parse().ok().context(form)?;
    let length =
        span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok().filter(|it| it.is_positive()).context(form)?;
    Ok(length.unsigned_abs())
}

fn style() -> Style {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    let width =
        terminal_size::terminal_size_of(std::io::stdout()).map_or(WIDEST, |(width, _)| WIDEST.min(width.0.into()));
    Style { has_colour: std::io::stdout().is_terminal() && !is_set("NO_COLOR") && !is_dumb, width }
}
