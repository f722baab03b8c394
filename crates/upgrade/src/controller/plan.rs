//! From the state and what is seen, to the next state. It does no I/O.

use std::time::Duration;

use jiff::Timestamp;

use super::gate::Verdict;
use crate::state::{Attempt, Outcome, Phase, Release, Report, Setback, State, Wish};

/// Longer than it takes for a machine that has just been switched off to count as lost.
const HEALTH_TIME: Duration = Duration::from_secs(60);
const FETCHING_TIME: Duration = Duration::from_secs(30 * 60);
const STEP_TIME: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Machine {
    pub(super) name: String,
    pub(super) is_ready: bool,
    pub(super) report: Report,
}

pub(super) struct Seen<'s> {
    /// Servers first.
    pub(super) machines: &'s [Machine],
    /// Why the cluster can't be upgraded as it is.
    pub(super) obstacle: Option<&'s str>,
    pub(super) wish: Option<Wish>,
    pub(super) generation: i64,
    /// Each as a version and an image: those that are offered, and those that the cluster has had.
    pub(super) known: &'s [Wish],
    /// The answer to [`question`], if there was one.
    pub(super) verdict: Option<Verdict>,
    /// Since the attempt last moved.
    pub(super) waited: Duration,
    pub(super) now: Timestamp,
    /// For a new attempt.
    pub(super) id: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Question {
    Health,
    /// Of the machine that has just switched.
    Gate(String),
}

enum Next {
    Stay,
    Enter(Phase),
    Count,
    Complete,
    Fail(String, String),
}

fn fail(reason: &str, cause: impl Into<String>) -> Next {
    Next::Fail(reason.into(), cause.into())
}

pub(super) fn question(state: &State, machines: &[Machine]) -> Option<Question> {
    let attempt = state.attempt.as_ref().filter(|it| !it.is_way_back)?;
    let has_switched = |it: &&Machine| attempt.turn() == Some(&it.name) && it.report.runs(state.target());
    match attempt.phase {
        Phase::Waiting => Some(Question::Health),
        Phase::Switching => machines.iter().find(has_switched).map(|it| Question::Gate(it.name.clone())),
        _ => None,
    }
}

pub(super) fn next(mut state: State, seen: &Seen) -> State {
    let Some(mut attempt) = state.attempt.take() else { return begin(state, seen) };
    let is_withdrawn = attempt.wish.is_some() && attempt.wish != seen.wish;
    if is_withdrawn && attempt.phase < Phase::Switching {
        return state;
    }
    leave_behind(&mut attempt, seen);
    let next = match attempt.phase {
        Phase::Switching if is_withdrawn => fail("Cancelled", "the request was withdrawn"),
        _ => step(&mut attempt, seen),
    };
    match next {
        Next::Stay => {}
        Next::Enter(_)
            if attempt.wish.is_some() && attempt.release.as_ref().is_some_and(|it| it.is(&state.current)) =>
        {
            return State { granted: attempt.wish, ..state };
        }
        Next::Enter(phase) => (attempt.phase, attempt.done) = (phase, 0),
        Next::Count => attempt.done += 1,
        Next::Complete if attempt.phase == Phase::Returning => return state,
        Next::Complete => return complete(state, attempt, seen),
        Next::Fail(reason, cause) => {
            let (has_changed, name) = (attempt.phase >= Phase::Switching, name_of(&attempt));
            let (reason, message) = match (&attempt.wish, has_changed) {
                (None, _) => (
                    "CatchUpFailed".into(),
                    format!("{} can't catch up with {name}: {cause}", attempt.machines.join(", ")),
                ),
                (_, true) if reason == "Cancelled" => {
                    (reason, format!("The upgrade to {name} was rolled back: {cause}"))
                }
                (_, true) => ("RolledBack".into(), format!("The upgrade to {name} was rolled back: {cause}")),
                (_, false) => (reason, format!("The release {name} was refused, and nothing has changed: {cause}")),
            };
            state.setback = Some(Setback { reason, message, at: seen.now });
            state.given_up.extend(attempt.machines.iter().filter(|_| attempt.wish.is_none()).cloned());
            if !has_changed {
                return state;
            }
            attempt.phase = Phase::Returning;
        }
    }
    State { attempt: Some(attempt), ..state }
}

pub(super) fn name_of(attempt: &Attempt) -> String {
    attempt.release.as_ref().map_or_else(|| attempt.image.clone(), Release::shown)
}

fn ready<'s>(seen: &Seen<'s>) -> impl Iterator<Item = &'s Machine> + Clone + use<'s> {
    seen.machines.iter().filter(|it| it.is_ready)
}

/// With no attempt under way: a request comes first, then a machine that is behind, then a binary that was swapped by hand.
fn begin<'s>(mut state: State, seen: &Seen<'s>) -> State {
    let is_previous = |image: &str| {
        ready(seen)
            .any(|it| it.report.is_server && it.report.previous.as_ref().is_some_and(|it| image.ends_with(it.hex())))
    };
    let attempt = |wish: Option<Wish>, image: String| Attempt {
        is_way_back: wish.is_some() && is_previous(&image),
        id: seen.id.clone(),
        wish,
        image,
        release: None,
        phase: Phase::Waiting,
        source: String::new(),
        machines: Vec::new(),
        done: 0,
        opening_millis: 0,
    };
    if let Some(wish) =
        seen.wish.clone().filter(|wish| seen.generation > state.handled && state.granted.as_ref() != Some(wish))
    {
        let known = seen.known.iter().find(|it| is_version(&it.version, &wish.version)).map(|it| it.image.clone());
        (state.handled, state.granted, state.setback, state.given_up) = (seen.generation, None, None, Vec::new());
        match Some(wish.image.clone()).filter(|image| !image.is_empty()).or(known) {
            Some(image) => state.attempt = Some(attempt(Some(wish), image)),
            None => {
                let message =
                    format!("The version {} is not among the available updates, and nothing has changed", wish.version);
                state.setback = Some(Setback { reason: "VersionNotFound".into(), message, at: seen.now });
            }
        }
        return state;
    }
    let current = state.current.clone();
    let is_behind = |it: &&Machine| {
        let (own, has_missed) = (&it.report.supervisor, state.missed.contains(&it.name));
        (own.version < current.version || (has_missed && !own.is(&current))) && !state.given_up.contains(&it.name)
    };
    let holds = |it: &&Machine| it.report.is_server && it.report.supervisor.is(&current) && !current.is_installed();
    let source = |late: &'s Machine| {
        Some(late)
            .filter(|it| it.report.previous.as_ref() == Some(&current.digest) && state.missed.contains(&it.name))
            .or(ready(seen).find(holds))
    };
    if let Some((late, source)) = ready(seen).filter(is_behind).find_map(|late| Some((late, source(late)?))) {
        let (source, machines) = (source.name.clone(), vec![late.name.clone()]);
        let attempt = Attempt { source, machines, phase: Phase::Preparing, ..attempt(None, current.image()) };
        return State { attempt: Some(Attempt { release: Some(current), ..attempt }), ..state };
    }
    let agrees = |own: &Release, it: &Machine| {
        let other = &it.report.supervisor;
        it.report.is_settled() && other.version == own.version && (own.version != current.version || other.is(own))
    };
    match ready(seen).next().filter(|first| first.report.is_server).map(|first| &first.report.supervisor) {
        Some(own) if !own.is(&current) && ready(seen).all(|it| agrees(own, it)) => {
            State { handled: state.handled.max(seen.generation), ..State::new(own.clone()) }
        }
        _ => state,
    }
}

/// It may be given as ClusterVersion shows it, or as Evenkeel's own alone.
fn is_version(shown: &str, given: &str) -> bool {
    shown == given || shown == evenkeel_kinds::openshift::version_with(given)
}

/// A worker that goes away catches up later. But the one whose turn it is may have been brought down by the release.
fn leave_behind(attempt: &mut Attempt, seen: &Seen) {
    let is_on_trial = |name: &String| attempt.phase == Phase::Switching && attempt.turn() == Some(name);
    let stays = |name: &String| match seen.machines.iter().find(|it| it.name == *name) {
        Some(it) => it.is_ready || (attempt.wish.is_some() && (it.report.is_server || is_on_trial(name))),
        None => false,
    };
    let done = attempt.machines.iter().take(attempt.done).filter(|name| stays(name)).count();
    (attempt.machines, attempt.done) = (attempt.machines.iter().filter(|name| stays(name)).cloned().collect(), done);
}

fn step(attempt: &mut Attempt, seen: &Seen) -> Next {
    let machines: Vec<_> = seen.machines.iter().filter(|it| attempt.machines.contains(&it.name)).collect();
    let outcomes: Vec<_> = machines
        .iter()
        .filter_map(|it| {
            it.report.outcome.as_ref().filter(|it| it.0 == attempt.id).map(|(_, outcome)| (&it.name, outcome))
        })
        .collect();
    let (turn, release) = (machines.iter().find(|it| attempt.turn() == Some(&it.name)), attempt.release.clone());
    let is_new = |it: &Machine| release.as_ref().is_some_and(|release| it.report.supervisor.is(release));
    if attempt.phase == Phase::Returning {
        let is_back = machines.iter().all(|it| !it.is_ready || (it.report.is_settled() && !is_new(it)));
        return if is_back || seen.waited > STEP_TIME { Next::Complete } else { Next::Stay };
    }
    if let Some((name, Outcome::Failed { reason, cause })) =
        outcomes.iter().find(|it| matches!(it.1, Outcome::Failed { .. }))
    {
        return fail(reason, format!("on {name}, {cause}"));
    }
    let late = machines.iter().find(|it| !outcomes.iter().any(|outcome| *outcome.0 == it.name));
    match (attempt.phase, turn, &seen.verdict) {
        (Phase::Waiting, ..) => await_health(attempt, seen),
        (Phase::Examining, ..) if let [(_, Outcome::Prepared { release, millis }), ..] = outcomes[..] => {
            (attempt.release, attempt.opening_millis) = (Some(release.clone()), *millis);
            match attempt.wish.as_ref().map_or("", |wish| &wish.version) {
                asked if asked.is_empty() || is_version(&release.shown(), asked) => Next::Enter(Phase::Preparing),
                asked => fail("InvalidRelease", format!("it is not the version {asked}, which was asked for")),
            }
        }
        (Phase::Examining | Phase::Preparing, ..) => match late {
            None if attempt.phase == Phase::Preparing => Next::Enter(Phase::Switching),
            _ if seen.waited < FETCHING_TIME => Next::Stay,
            _ => fail(
                "RetrievePayload",
                format!("{} has not fetched it in {FETCHING_TIME:?}", late.map_or(&attempt.source, |it| &it.name)),
            ),
        },
        (Phase::Switching, None, _) => Next::Enter(Phase::Finishing),
        (Phase::Switching, Some(it), _)
            if attempt.is_way_back && release.as_ref().is_some_and(|release| it.report.runs(release)) =>
        {
            Next::Count
        }
        (Phase::Switching, _, Some(Verdict::Passed)) => Next::Count,
        (Phase::Switching, Some(it), Some(Verdict::Failed(cause))) => {
            fail("GateFailed", format!("once {} ran it, {cause}", it.name))
        }
        (_, None, _) => Next::Complete,
        (Phase::Finishing, Some(it), _) if is_new(it) && it.report.is_settled() => Next::Count,
        (_, Some(it), _) if seen.waited > STEP_TIME => {
            fail("Stalled", format!("{} has not taken its step in {STEP_TIME:?}", it.name))
        }
        _ => Next::Stay,
    }
}

fn await_health(attempt: &mut Attempt, seen: &Seen) -> Next {
    let trouble = match (seen.obstacle, &seen.verdict) {
        (None, Some(Verdict::Passed)) => None,
        (None, _) if attempt.is_way_back => None,
        (Some(cause), _) => Some(cause),
        (None, verdict) => Some(verdict.as_ref().map_or("its health is not known", Verdict::cause)),
    };
    if let Some(cause) = trouble {
        return if seen.waited < HEALTH_TIME { Next::Stay } else { fail("ClusterNotHealthy", cause) };
    }
    let servers = ready(seen).filter(|it| it.report.is_server);
    let holder = servers.clone().find(|it| {
        it.report
            .held
            .iter()
            .map(|held| &held.digest)
            .chain(&it.report.previous)
            .any(|held| attempt.image.ends_with(held.hex()))
    });
    attempt.source = holder.or(servers.clone().next()).map(|it| it.name.clone()).unwrap_or_default();
    attempt.machines = ready(seen).map(|it| it.name.clone()).collect();
    Next::Enter(Phase::Examining)
}

fn complete(mut state: State, attempt: Attempt, seen: &Seen) -> State {
    let Attempt { wish: granted @ Some(_), release: Some(current), machines, .. } = attempt else {
        state.missed.retain(|name| !attempt.machines.contains(name));
        return state;
    };
    let missed = seen.machines.iter().map(|it| it.name.clone()).filter(|name| !machines.contains(name)).collect();
    State { handled: state.handled, granted, missed, ..State::new(current) }
}
