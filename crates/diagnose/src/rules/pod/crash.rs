//! Why a container has ended, when it shouldn't have.

use evenkeel_schema::Quantity;
use serde_json::{Value, json};

use super::{Container, Owner, mounts, outside, permission, probe, quoted, start};
use crate::Code;
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::object::{Json, Object, happened};
use crate::text::{count, has_any, span};

/// A restarted container has recovered once it has outlasted its last run by this much.
const MARGIN_SECONDS: i64 = 10;
const LONGEST_DOUBT_SECONDS: i64 = 600;
const QUOTED_LINES: usize = 3;

/// How a run ended.
struct End<'f> {
    state: &'f Value,
    /// Its log is the `--previous` one.
    is_previous: bool,
}

impl End<'_> {
    fn code(&self) -> i64 {
        self.state["exitCode"].int()
    }

    fn seconds(&self, case: &Case) -> i64 {
        (case.age(&self.state["startedAt"]) - case.age(&self.state["finishedAt"])).clamp(0, i32::MAX.into())
    }
}

pub(super) fn diagnose<'f>(case: &Case<'f>, container: Container<'f>) -> Causes {
    let Some(end) = faulty_end(case, container) else { return Vec::new() };
    let restarts = container.status["restartCount"].int();
    let history = (restarts > 0).then(|| format!("It has been restarted {}.", count(restarts, "time")));
    let could_not_run = matches!(end.state["reason"].text(), "StartError" | "ContainerCannotRun");
    if let Some(cause) = mounts::diagnose(case, container, could_not_run) {
        return vec![cause.because(end.state["message"].text()).because_all(history)];
    }
    if end.state["reason"] == "OOMKilled" {
        return vec![out_of_memory(case, container).because_all(history)];
    }
    if could_not_run {
        return vec![cannot_run(case, container, &end)];
    }
    let is_of_this_run =
        |event: &&Value| matches!(end.code(), 137 | 143) || happened(event).text() >= end.state["startedAt"].text();
    let kill =
        container.events(case, &["Killing", "FailedPostStartHook"]).into_iter().filter(is_of_this_run).find(|event| {
            event["reason"] != "Killing" || has_any(event["message"].text(), &["liveness probe", "startup probe"])
        });
    match kill {
        Some(event) if event["reason"] == "Killing" => {
            let is_startup = has_any(event["message"].text(), &["startup probe"]);
            probe::killing(case, container, is_startup, history)
        }
        Some(event) => vec![start::hook_failed(case, container).because(quoted(event))],
        None => by_itself(case, container, &end, history),
    }
}

/// The latest end, unless it was meant, or was the node's doing, or the container has got over it.
fn faulty_end<'f>(case: &Case<'f>, container: Container<'f>) -> Option<End<'f>> {
    let (status, now) = (container.status, &container.status["state"]);
    let is_previous = now["terminated"].is_null();
    let end =
        End { state: if is_previous { &status["lastState"]["terminated"] } else { &now["terminated"] }, is_previous };
    let policy = container.spec["restartPolicy"].as_str().or(container.pod["spec"]["restartPolicy"].as_str());
    let may_end = container.is_init || policy != Some("Always");
    let is_nodes = matches!(end.state["reason"].text(), "Unknown" | "ContainerStatusUnknown")
        || end.state["message"] == "The node was shut down";
    let doubt = end.seconds(case) + MARGIN_SECONDS;
    let has_recovered =
        now["running"].is_object() && (doubt > LONGEST_DOUBT_SECONDS || case.age(&now["running"]["startedAt"]) > doubt);
    let is_replaced = || {
        container
            .events(case, &["Killing"])
            .first()
            .is_some_and(|it| has_any(it["message"].text(), &["definition changed", "resize"]))
    };
    let is_fine = end.state.is_null() || (end.code() == 0 && may_end) || is_nodes || has_recovered;
    (!(is_fine || (now["running"].is_object() && is_replaced()))).then_some(end)
}

fn out_of_memory(case: &Case, container: Container) -> Cause {
    let limit = container.spec["resources"]["limits"]["memory"].as_str();
    let doubled =
        limit.and_then(|limit| Quantity::parse(limit).ok()).map(|it| format!("{}Mi", (it.whole() >> 19).max(64)));
    let cause = match limit {
        Some(limit) => {
            container.cause(Code::OutOfMemory, format!("was killed for using more memory than its limit of {limit}."))
        }
        None => container
            .cause(Code::OutOfMemory, "was killed because its node ran out of memory. It has no limit of its own."),
    };
    let resources =
        doubled.map_or(json!({"requests": {"memory": "512Mi"}}), |limit| json!({"limits": {"memory": limit}}));
    let cause = cause.because("It ended as OOMKilled, with the exit code 137.");
    cause.fixed_by("Unless it leaks, give it more memory", container.patch(case, json!({"resources": resources})))
}

fn cannot_run(case: &Case, container: Container, end: &End) -> Cause {
    let what = match container.spec["command"][0].as_str() {
        Some(program) => format!("can't be started with the command {program:?}."),
        None => "can't be started with its image's command.".into(),
    };
    let cause = container.cause(Code::CannotStart, what).because(end.state["message"].text());
    cause.fixed_by("Name a program that the image has", Owner::of(container.pod).command(case, "edit", ""))
}

fn by_itself<'f>(case: &Case<'f>, container: Container<'f>, end: &End<'f>, history: Option<String>) -> Causes {
    let (code, owner) = (end.code(), Owner::of(container.pod));
    let witness = case.witness(
        format!("{} {} {code} {}", container.pod.namespace(), container.group(), container.pod["spec"]["nodeName"]),
        container.pod,
    );
    let witness = Container::all(witness).find(|it| it.name() == container.name()).unwrap_or(container);
    let log = case.log(witness.pod, witness.name(), witness.status["state"]["terminated"].is_null());
    let output =
        log.clone().filter(|log| !log.is_empty()).unwrap_or_else(|| end.state["message"].text().lines().collect());
    if let Some(cause) = permission::diagnose(case, container, witness, &output)
        .or_else(|| permission::of_account(case, container.pod, &output))
    {
        return vec![cause.because_all(output.last().map(|line| format!("Log: {line}"))).because_all(history)];
    }
    let (ran, show) = (span(end.seconds(case)), container.show_log(case, end.is_previous));
    let cause = match (code, owner.undo(case, container.pod)) {
        (0, _) => container
            .cause(Code::ExitsCleanly, format!("exits by itself, with the code 0, after {ran}. It is meant to keep running, so it is started again and again."))
            .fixed_by("Keep its program in the foreground or, if it is meant to finish, run it as a Job. This shows its log", show),
        (_, undo) => {
            let cause = container.cause(Code::Crash, format!("crashes after {ran}, with the exit code {code}{}.", meaning(code)));
            match undo {
                Some(undo) => cause.fixed_by("Correct what its log complains of, or go back to the version that works", undo),
                None => cause.fixed_by("Correct what it complains of. This shows its whole log", show),
            }
        }
    };
    let silence = log.is_some_and(|log| log.is_empty()).then_some("It printed nothing.");
    let cause = cause.because_all(last_lines(&output)).because_all(silence).because_all(history);
    outside::blame(case, container.pod, cause, &output)
}

pub(crate) fn last_lines(log: &[&str]) -> impl Iterator<Item = String> {
    log[log.len().saturating_sub(QUOTED_LINES)..].iter().map(|line| format!("Log: {line}"))
}

fn meaning(code: i64) -> &'static str {
    match code {
        126 => " (a file can't be run)",
        127 => " (a command was not found)",
        134 => " (it aborted)",
        137 => " (it was killed)",
        139 => " (a segmentation fault)",
        _ => "",
    }
}
