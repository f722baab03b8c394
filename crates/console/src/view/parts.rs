//! Small pieces of pages.

pub(crate) use evenkeel_diagnose::{count, span};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use jiff::Timestamp;
use maud::{Markup, Render, html};
use serde_json::Value;

use crate::fault::Fault;
use crate::visit::Visit;

/// How something is doing. Each has a shape as well as a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Idle,
    Good,
    Busy,
    Bad,
}

impl Tone {
    pub(crate) fn class(self) -> &'static str {
        ["idle", "good", "busy", "bad"][self as usize]
    }

    /// Of a word in one of the server's columns.
    pub(crate) fn of(word: &str) -> Self {
        let has = |parts: &[&str]| parts.iter().any(|part| word.contains(part));
        match word {
            "Running" | "Ready" | "Active" | "Bound" | "Available" | "Complete" => Self::Good,
            "Completed" | "Succeeded" | "Cancelled" | "Normal" | "" => Self::Idle,
            _ if has(&[
                "Err",
                "Fail",
                "BackOff",
                "NotReady",
                "OOM",
                "Evicted",
                "Lost",
                "Invalid",
                "Nonexistent",
                "Warning",
            ]) =>
            {
                Self::Bad
            }
            _ => Self::Busy,
        }
    }
}

pub(crate) fn badge(tone: Tone, text: impl Render) -> Markup {
    html! { span.badge.(tone.class()) { (text) } }
}

/// A pod's state in a word.
pub(crate) fn pod_state(pod: &Value) -> (Tone, &str) {
    let containers =
        pod["status"]["initContainerStatuses"].items().iter().chain(pod["status"]["containerStatuses"].items());
    let mut reasons = containers.filter_map(|it| it["state"]["waiting"]["reason"].as_str());
    let word = match (reasons.next(), pod["status"]["phase"].text()) {
        _ if pod.is_deleted() => return (Tone::Idle, "Terminating"),
        (Some(reason), _) => reason,
        (_, "Running") if !pod.is("Ready") => "Not ready",
        (_, phase) => phase,
    };
    (Tone::of(word), word)
}

pub(crate) fn heading(above: impl Render, title: &str, actions: Markup) -> Markup {
    html! { div.heading { div { p.above { (above) } h1 { (title) } } div.actions { (actions) } } }
}

pub(crate) fn tabs(visit: &Visit, all: &[(String, &str)]) -> Markup {
    html! {
        nav.tabs aria-label="Views" {
            @for (path, name) in all { a href=(path) aria-current=[(visit.path == *path).then_some("page")] { (name) } }
        }
    }
}

pub(crate) fn section(title: &str, content: Markup) -> Markup {
    html! { section { h2 { (title) } (content) } }
}

pub(crate) fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { p.title { (title) } (advice) } }
}

pub(crate) fn loading(what: &str) -> Markup {
    html! { p.loading { (what) noscript { " This needs JavaScript." } } }
}

pub(crate) fn failure(fault: &Fault) -> Markup {
    let fields = fault.fields();
    html! {
        div.alert role="alert" data-failure {
            p.title { (fault.title()) }
            @if fields.is_empty() { p { (fault) } }
            @else { ul { @for (field, why) in fields { li { code { (field) } ": " (why) } } } }
        }
    }
}

pub(crate) fn proof(visit: &Visit) -> Markup {
    html! { input type="hidden" name="csrf" value=(visit.proof); }
}

/// A form that is one button.
pub(crate) fn action(visit: &Visit, path: &str, label: &str) -> Markup {
    html! { form method="post" action=(path) { (proof(visit)) button { (label) } } }
}

pub(crate) fn field(label: &str, hint: &str, input: Markup) -> Markup {
    html! { label.field { span { (label) } (input) @if !hint.is_empty() { small { (hint) } } } }
}

pub(crate) fn tick(name: &str, label: impl Render, is_checked: bool) -> Markup {
    html! { label.tick { input type="checkbox" name=(name) checked[is_checked]; span { (label) } } }
}

/// For the name of a new object.
pub(crate) fn name_input(value: &str, is_required: bool) -> Markup {
    html! {
        input name="name" value=(value) required[is_required] maxlength="63" pattern=r"[a-z0-9]([a-z0-9\-]*[a-z0-9])?"
            title="Small letters, digits and dashes" autocapitalize="none" spellcheck="false";
    }
}

pub(crate) fn facts(all: Vec<(&str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in all { @if !value.0.is_empty() { dt { (name) } dd { (value) } } } } }
}

/// Text as it is, and anything else as JSON.
pub(crate) fn plain(value: &Value) -> String {
    if value.is_string() || value.is_null() { value.text().into() } else { value.to_string() }
}

pub(crate) fn seconds_between(start: &Value, end: &Value) -> i64 {
    let time = |it: &Value| it.text().parse().unwrap_or_else(|_| Timestamp::now());
    time(end).duration_since(time(start)).as_secs()
}

pub(crate) fn ago(time: &Value) -> Markup {
    html! { @if let Some(text) = time.as_str() { time datetime=(text) title=(text) { (span(seconds_between(time, &Value::Null))) " ago" } } }
}

/// Other people's addresses are links only if they are the web's.
pub(crate) fn outside(url: &str) -> Markup {
    let is_web = url.starts_with("https://") || url.starts_with("http://");
    html! { @if is_web { a.outside href=(url) target="_blank" rel="noopener noreferrer" { (url) } } @else { (url) } }
}
