//! The state machine against simulated machines, which obey their orders at random moments.

use std::time::Duration;

use evenkeel_images::Digest;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::gate::Verdict;
use super::plan::{self, Machine, Question, Seen};
use super::{status, updates};
use crate::state::{Outcome, Phase, Release, Report, State, Step, Wish};

fn old() -> Release {
    Release::installed("0.1.0".parse().unwrap(), 1)
}

fn new() -> Release {
    Release {
        version: "0.2.0".parse().unwrap(),
        repository: "example.org/release".into(),
        digest: Digest::of(b"new"),
        data_format: 1,
    }
}

struct World {
    state: State,
    machines: Vec<Machine>,
    wish: Option<Wish>,
    version: Value,
    /// The gate fails there.
    broken_on: Option<String>,
    random: fastrand::Rng,
}

impl World {
    fn new(seed: u64) -> Self {
        let machine = |(name, is_server): (&str, _)| {
            let report = Report {
                supervisor: old(),
                processes: Some(old().digest),
                held: Vec::new(),
                previous: None,
                is_server,
                outcome: None,
            };
            Machine { name: name.into(), is_ready: true, report }
        };
        let (machines, wish) = (
            [("a", true), ("b", true), ("c", false), ("d", false)].map(machine).into(),
            Wish { version: String::new(), image: new().image() },
        );
        Self {
            state: State::new(old()),
            machines,
            wish: Some(wish),
            version: json!({}),
            broken_on: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn decide(&mut self, waited: Duration) {
        let verdict = plan::question(&self.state, &self.machines).map(|question| match question {
            Question::Gate(node) if self.broken_on == Some(node.clone()) => Verdict::Failed("it is broken".into()),
            _ if self.random.bool() => Verdict::Passed,
            _ => Verdict::Waiting("it is slow".into()),
        });
        let (machines, wish, now, id) =
            (&*self.machines, self.wish.clone(), Timestamp::UNIX_EPOCH, self.random.u64(..).to_string());
        let seen = Seen { machines, obstacle: None, wish, generation: 2, known: &[], verdict, waited, now, id };
        self.state = plan::next(self.state.clone(), &seen);
        let facts = status::Facts {
            state: &self.state,
            machines,
            obstacle: None,
            delay: "",
            offers: &updates::unconfigured(),
            now,
        };
        self.version["status"] = status::of(&self.version, &facts);
    }

    fn obey(&mut self, place: usize) {
        let Machine { name, report, .. } = &mut self.machines[place];
        let order = self.state.order(name);
        let release = match &order.step {
            Step::Examine(image) => [old(), new()].into_iter().find(|it| it.image() == *image),
            Step::Prepare(it) | Step::Try(it) | Step::Run(it) | Step::Finish(it) => Some(it.clone()),
            Step::Rest | Step::Return => None,
        };
        if let Some(release) = release {
            (report.held, report.outcome) =
                (vec![new()], Some((order.attempt, Outcome::Prepared { release, millis: 0 })));
        }
        match order.step {
            Step::Try(release) | Step::Run(release) => report.processes = Some(release.digest),
            Step::Finish(release) => (report.processes, report.supervisor) = (Some(release.digest.clone()), release),
            Step::Return => (report.processes, report.supervisor) = (Some(old().digest), old()),
            _ => {}
        }
    }

    /// With `crashes`, a machine now and then restarts as its supervisor's release.
    fn run(&mut self, crashes: bool) {
        for round in 0..600 {
            let place = self.random.usize(..self.machines.len());
            match self.random.u8(..20) {
                0 if crashes && round < 300 => {
                    let report = &mut self.machines[place].report;
                    (report.processes, report.outcome) = (Some(report.supervisor.digest.clone()), None);
                }
                1..10 if self.machines[place].is_ready => self.obey(place),
                _ => self.decide(Duration::ZERO),
            }
            let on_trial = self.machines.iter().filter(|it| matches!(self.state.order(&it.name).step, Step::Try(_)));
            assert!(on_trial.count() <= 1);
            let is_rising = self
                .state
                .attempt
                .as_ref()
                .is_some_and(|it| it.phase == Phase::Switching && it.wish.is_some() && !it.is_way_back);
            assert!(
                crashes
                    || !is_rising
                    || self.machines.iter().filter(|it| it.is_ready).map(|it| !it.report.runs(&new())).is_sorted(),
                "out of turn"
            );
        }
        assert_eq!(self.state.attempt, None);
    }

    fn history(&self) -> Vec<String> {
        let entry = |it: &Value| {
            format!(
                "{} {}",
                it["state"].as_str().unwrap(),
                it["version"].as_str().unwrap().rsplit("keel.").next().unwrap()
            )
        };
        self.version["status"]["history"].as_array().unwrap().iter().map(entry).collect()
    }

    fn all_run(&self, release: &Release) -> bool {
        self.state.current == *release
            && self.machines.iter().all(|it| it.report.supervisor == *release && it.report.is_settled())
    }

    fn at_rest(seed: u64) -> Self {
        let mut world = Self::new(seed);
        let wish = world.wish.take();
        world.decide(Duration::ZERO);
        Self { wish, ..world }
    }
}

#[test]
fn an_upgrade_ends_on_one_version_whatever_the_order_of_events() {
    for seed in 0..60 {
        let mut world = World::at_rest(seed);
        world.broken_on = ["a", "b", "c", "d"].get(usize::try_from(seed % 6).unwrap()).map(|it| (*it).into());
        world.run(seed % 5 < 2);
        match &world.broken_on {
            None => assert!(
                world.all_run(&new()) && world.history() == ["Completed 0.2.0", "Completed 0.1.0"],
                "seed {seed}"
            ),
            Some(node) => {
                assert!(world.all_run(&old()) && world.state.granted.is_none(), "seed {seed}");
                assert_eq!(world.history(), ["Completed 0.1.0", "Partial 0.2.0", "Completed 0.1.0"]);
                assert!(
                    world.version.to_string().contains(&format!("was rolled back: once {node} ran it, it is broken"))
                );
            }
        }
    }
}

#[test]
fn a_worker_that_was_away_catches_up_or_is_given_up_alone() {
    for is_broken in [false, true] {
        let mut world = World::at_rest(1);
        world.machines[2].is_ready = false;
        world.run(false);
        assert_eq!((&world.state.current, &world.state.missed), (&new(), &vec!["c".to_owned()]));
        (world.machines[2].is_ready, world.broken_on) = (true, is_broken.then(|| "c".into()));
        world.run(false);
        assert_eq!(
            (world.all_run(&new()), world.state.given_up.len(), world.history().len()),
            (!is_broken, is_broken.into(), 2)
        );
    }
}

#[test]
fn a_withdrawn_or_stalled_upgrade_goes_back() {
    for (phase, is_withdrawn, expected) in [
        (Phase::Examining, true, None),
        (Phase::Switching, true, Some("Cancelled")),
        (Phase::Preparing, false, Some("RetrievePayload")),
        (Phase::Switching, false, Some("RolledBack")),
        (Phase::Finishing, false, Some("RolledBack")),
    ] {
        let mut world = World::at_rest(2);
        while world.state.attempt.as_ref().is_none_or(|it| it.phase != phase) {
            (0..4).for_each(|place| world.obey(place));
            world.decide(Duration::ZERO);
        }
        world.wish = world.wish.take().filter(|_| !is_withdrawn);
        world.decide(if is_withdrawn { Duration::ZERO } else { Duration::from_secs(9999) });
        world.run(false);
        assert!(world.all_run(&old()), "{phase:?}");
        assert_eq!(world.state.setback.as_ref().map(|it| &*it.reason), expected, "{phase:?}");
    }
}

#[test]
fn a_swapped_binary_counts_once_every_machine_has_it() {
    let (mut world, swapped) =
        (World { wish: None, ..World::at_rest(3) }, Release::installed("0.2.0".parse().unwrap(), 2));
    for place in 0..4 {
        assert_eq!(world.state.current, old());
        let report = &mut world.machines[place].report;
        (report.supervisor, report.processes) = (swapped.clone(), Some(swapped.digest.clone()));
        world.decide(Duration::ZERO);
    }
    assert!(world.all_run(&swapped) && world.history() == ["Completed 0.2.0", "Completed 0.1.0"]);
}

#[test]
fn the_way_back_needs_no_health_and_a_worker_that_missed_it_follows() {
    let mut world = World::at_rest(4);
    world.run(false);
    world.machines.iter_mut().for_each(|it| it.report.previous = Some(old().digest));
    (world.state.handled, world.wish) = (1, Some(Wish { version: String::new(), image: old().image() }));
    (world.broken_on, world.machines[3].is_ready) = (Some("a".into()), false);
    world.run(false);
    assert_eq!((&world.state.current, &world.machines[3].report.supervisor), (&old(), &new()));
    world.machines[3].is_ready = true;
    world.run(false);
    assert!(world.all_run(&old()));
}
