//! The state, as ClusterVersion's `status`.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::plan::{Machine, name_of};
use super::updates::Offers;
use crate::listed;
use crate::state::{IMPORTED, Phase, Release, State};

const MOST_HISTORY: usize = 50;

pub(super) struct Facts<'f> {
    pub(super) state: &'f State,
    pub(super) machines: &'f [Machine],
    pub(super) obstacle: Option<&'f str>,
    /// What the present step is waiting for.
    pub(super) delay: &'f str,
    pub(super) offers: &'f Offers,
    pub(super) now: Timestamp,
}

/// Newest first: what the repository offers and may follow, and what has been imported on a server.
pub(super) fn available(state: &State, machines: &[Machine], offers: &Offers) -> Vec<Release> {
    let current = &state.current;
    let offered = offers.iter().flatten().filter(|(release, manifest)| {
        release.version > current.version
            && manifest.follows(&current.version).and(manifest.fits(current.data_format)).is_ok()
    });
    let imported = machines.iter().filter(|it| it.is_ready && it.report.is_server).flat_map(|it| &it.report.held);
    let imported = imported.filter(|it| it.repository == IMPORTED && it.version >= current.version && !it.is(current));
    let mut all: Vec<Release> = imported.chain(offered.map(|it| &it.0)).cloned().collect();
    all.sort_by(|a, b| b.version.cmp(&a.version));
    all.dedup_by(|a, b| a.is(b));
    all
}

/// A condition that keeps its truth keeps its time.
pub(super) fn stamped(
    old: &Value,
    now: Timestamp,
    (name, holds, reason, message): (&str, bool, &str, String),
) -> Value {
    let (status, known) = (if holds { "True" } else { "False" }, old.condition(name));
    let time = Some(known["lastTransitionTime"].clone()).filter(|_| known["status"] == status);
    let mut new = json!({"type": name, "status": status, "reason": reason, "lastTransitionTime": time.unwrap_or(json!(format!("{now:.0}")))});
    new.set("message", Some(message).filter(|it| !it.is_empty()));
    new
}

pub(super) fn of(old: &Value, facts: &Facts) -> Value {
    let (Facts { state, machines, offers, now, .. }, mut status) = (facts, old["status"].clone());
    let shown = |it: &Release| json!({"version": it.shown(), "image": it.image()});
    let updates = Vec::from_iter(available(state, machines, offers).iter().map(shown));
    status.set("desired", shown(state.target()));
    status.set("history", history(old["status"]["history"].items().into(), state, *now));
    status.set("availableUpdates", Some(updates).filter(|it| !it.is_empty()));
    status.set("conditions", Vec::from(conditions(facts).map(|it| stamped(old, *now, it))));
    status.set("observedGeneration", old["metadata"]["generation"].clone());
    status
}

/// An upgrade that was rolled back stays `Partial`, below a new entry for the release that came back.
fn history(mut all: Vec<Value>, state: &State, now: Timestamp) -> Vec<Value> {
    let (target, now) = (state.target(), format!("{now:.0}"));
    match all.first_mut() {
        Some(top) if top["version"] == target.shown() && [&*target.image(), ""].contains(&top["image"].text()) => {
            top.set("image", target.image())
        }
        top => {
            top.into_iter().for_each(|top| top.default_to("completionTime", &*now));
            let (version, image, verified) = (target.shown(), target.image(), !target.is_installed());
            all.insert(0, json!({"state": "Partial", "version": version, "image": image, "verified": verified, "startedTime": now, "completionTime": null}));
        }
    }
    if let Some(top) = all.first_mut().filter(|top| top["state"] == "Partial" && state.attempt.is_none()) {
        top.set("state", "Completed");
        top.set("completionTime", now);
    }
    all.truncate(MOST_HISTORY);
    all
}

fn conditions<'f>(facts: &'f Facts) -> [(&'static str, bool, &'f str, String); 6] {
    let (Facts { state, obstacle, offers, .. }, usual) = (facts, "AsExpected");
    let phase = state.attempt.as_ref().map(|it| it.phase);
    let failing = match state.setback.as_ref().filter(|_| phase == Some(Phase::Returning)) {
        Some(setback) => ("Failing", true, &*setback.reason, setback.message.clone()),
        None => ("Failing", false, usual, String::new()),
    };
    let accepted = match (&state.setback, obstacle.unwrap_or(facts.delay)) {
        (Some(setback), _) => ("ReleaseAccepted", false, &*setback.reason, setback.message.clone()),
        (None, delay) if phase == Some(Phase::Waiting) && !delay.is_empty() => {
            ("ReleaseAccepted", false, "WaitingForHealth", format!("Waiting for the cluster to be healthy: {delay}"))
        }
        _ => ("ReleaseAccepted", true, "PayloadLoaded", format!("Loaded {}", state.target().image())),
    };
    let (retrieved, why) = offers.as_ref().err().cloned().unwrap_or((usual, String::new()));
    [
        ("Available", true, usual, format!("Done applying {}", state.current.shown())),
        ("Progressing", phase.is_some(), if phase.is_some() { "Upgrading" } else { usual }, progress(facts)),
        failing,
        accepted,
        ("RetrievedUpdates", offers.is_ok(), retrieved, why),
        (
            "Upgradeable",
            obstacle.is_none(),
            obstacle.map_or(usual, |_| "ServerNotReady"),
            obstacle.unwrap_or_default().into(),
        ),
    ]
}

fn progress(Facts { state, machines, delay, .. }: &Facts) -> String {
    let current = state.current.shown();
    let Some(attempt) = &state.attempt else {
        let others = machines.iter().filter(|it| it.report.supervisor.version != state.current.version);
        let others = Vec::from_iter(others.map(|it| format!("{} has {}", it.name, it.report.supervisor.version)));
        let notes =
            state.setback.iter().map(|it| it.message.clone()).chain((!others.is_empty()).then(|| listed(&others)));
        return notes.fold(format!("Cluster version is {current}"), |text, note| format!("{text}. {note}"));
    };
    let (turn, done, all) = (attempt.turn().unwrap_or("the last machine"), attempt.done, attempt.machines.len());
    let step = match attempt.phase {
        Phase::Waiting => "checking the cluster's health".into(),
        Phase::Examining => format!("{} is checking the release, and making a backup", attempt.source),
        Phase::Preparing => "the machines are fetching the release".into(),
        Phase::Switching if delay.is_empty() => format!("{done} of {all} machines done, switching {turn}"),
        Phase::Switching => format!("{done} of {all} machines done, checking {turn}: {delay}"),
        Phase::Finishing => format!("{done} of {all} supervisors done, replacing that of {turn}"),
        Phase::Returning => return format!("Going back. {}", state.setback.as_ref().map_or("", |it| &it.message)),
    };
    format!("Working towards {}: {step}", name_of(attempt))
}
