//! What `why` has found.

use std::time::Duration;

use evenkeel_diagnose::{Cause, Question, Report, Standing, Subject};
use maud::{Markup, html};

use super::parts::{Tone, badge, count, loading};
use crate::resource::{home, page_named};
use crate::visit::Visit;

const PATIENCE: Duration = Duration::from_secs(15);
const MOST_CAUSES: usize = 20;

pub(crate) enum Diagnosis {
    /// It is made once the page is on screen.
    Coming,
    Failed(String),
    Made(Report),
}

impl Diagnosis {
    pub(crate) async fn of(visit: &Visit, subject: Subject, namespace: &str) -> Self {
        if !visit.is_live {
            return Self::Coming;
        }
        let making = async {
            let _turn = visit.shared.diagnoses.acquire().await;
            let question = Question { subject, namespace: namespace.into(), from: None, since: None };
            Box::pin(evenkeel_diagnose::diagnose(&visit.api.cluster(), &question)).await
        };
        match tokio::time::timeout(PATIENCE, making).await {
            Ok(outcome) => outcome.map_or_else(|cause| Self::Failed(cause.to_string()), Self::Made),
            Err(_) => Self::Failed("it took too long".into()),
        }
    }

    pub(crate) fn causes(&self) -> &[Cause] {
        if let Self::Made(report) = self { &report.causes } else { &[] }
    }

    /// One line, with what couldn't be checked.
    pub(crate) fn verdict(&self) -> Markup {
        let report = match self {
            Self::Coming => return loading("Looking for problems…"),
            Self::Failed(why) => return html! { p.verdict { (badge(Tone::Busy, "Not checked")) " " (why) } },
            Self::Made(report) => report,
        };
        let (tone, text) = match report.causes.len() {
            0 if report.healthy => (Tone::Good, "No problems found".into()),
            0 => (Tone::Busy, "Not all could be checked".into()),
            found => (Tone::Bad, count(found, "problem")),
        };
        html! {
            div.verdict {
                (badge(tone, text))
                @if !report.unchecked.is_empty() {
                    details {
                        summary { "What wasn't checked" }
                        ul { @for it in &report.unchecked { li { (it.what) ": " (it.why) } } }
                    }
                }
            }
        }
    }

    pub(crate) fn chain(&self) -> Markup {
        let Self::Made(report) = self else { return html! {} };
        let tone = |standing| match standing {
            Standing::Working => Tone::Good,
            Standing::Waiting => Tone::Busy,
            Standing::Unchecked => Tone::Idle,
            Standing::Broken => Tone::Bad,
        };
        html! {
            @if !report.chain.is_empty() {
                ol.chain { @for link in &report.chain { li { (badge(tone(link.standing), format!("{:?}", link.stage))) span { (link.detail) } } } }
            }
        }
    }
}

pub(crate) fn causes<'c>(all: impl IntoIterator<Item = &'c Cause>, with_projects: bool) -> Markup {
    let all = Vec::from_iter(all);
    html! {
        @for it in all.iter().take(MOST_CAUSES) { (cause(it, with_projects)) }
        @if all.len() > MOST_CAUSES { p.faint { "And " (all.len() - MOST_CAUSES) " more, which " code { "evenkeel why" } " lists." } }
    }
}

fn cause(cause: &Cause, with_project: bool) -> Markup {
    let (advice, commands) = cause.fix.split_once('\n').unwrap_or((&cause.fix, ""));
    let (kind, name) = cause.object.split_once('/').unwrap_or_default();
    let page = evenkeel_diagnose::resource_of(kind).map(|resource| page_named(&resource, &cause.namespace, name));
    html! {
        article.cause data-key={ (cause.code) " " (cause.namespace) " " (cause.object) } {
            p.title { (cause.summary) }
            p.faint {
                @if let Some(page) = page { a href=(page) { (cause.object) } } @else { (cause.object) }
                @if with_project && !cause.namespace.is_empty() { " in " a href=(home(&cause.namespace)) { (cause.namespace) } }
                " · " code { (cause.code) }
                @if let Some(first) = cause.affects.first() {
                    " · affects " (first) @if cause.affects.len() > 1 { " and " (cause.affects.len() - 1) " more" }
                }
            }
            ul { @for line in &cause.evidence { li { (line) } } }
            @if !commands.is_empty() { p { b { "Fix: " } (advice.trim_start_matches("# ")) } pre.command { (commands) } }
        }
    }
}
