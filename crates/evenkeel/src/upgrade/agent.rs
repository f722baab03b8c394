//! The supervisor's thread that carries out this machine's orders. Each order says where the machine should be, not what
//! to do next, so any can be repeated, and any can follow a restart.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use evenkeel_supervisor::{Courier, remote};
use evenkeel_upgrade::state::{Order, Outcome, Release, Report, Step};
use serde_json::json;

use super::heir::Bequest;
use super::prepare::{self, Preparation};
use super::shelf::{self, Record, Shelf};
use super::{OWN_PROGRAM, launch, trial};
use crate::backup::schedule;
use crate::data_dir::DataDir;
use crate::options::Options;
use crate::plan::Plan;
use crate::process::{CONTROL, MACHINE};
use crate::{Build, one_line, say};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Longer than the gate takes to fail. The new processes may have cut this machine off, or stopped the upgrade itself.
const TRIAL_TIME: Duration = Duration::from_secs(75);
/// Requests wait while the control process starts, so it has only this beyond what it needed with the copy.
const CONTROL_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(30);
/// A release may be what keeps bringing the machine down.
const MOST_SWITCHES: u32 = 4;
const QUEUE_LENGTH: usize = 64;

/// Without an order, it only reports afresh. The plan has the machine's present address.
pub(crate) type Call = (Option<Order>, Plan);

struct Agent {
    dir: DataDir,
    shelf: Shelf,
    plan: Plan,
    /// A server's.
    options: Option<Options>,
    courier: Courier,
    record: Record,
    own: Release,
    /// That of the processes, and since when. `None` while they differ.
    running: Option<(Release, Instant)>,
    prepared: Option<(String, Outcome)>,
    told: Option<Report>,
}

/// `inherited` comes from the supervisor before this one.
pub(crate) fn start(
    dir: &DataDir,
    plan: &Plan,
    options: Option<Options>,
    courier: Courier,
    inherited: Option<Record>,
) -> Result<SyncSender<Call>> {
    let (shelf, (calls, queue), is_heir) = (Shelf::of(dir), mpsc::sync_channel(QUEUE_LENGTH), inherited.is_some());
    let (launched, mut record) = (launch::own_release(&shelf), inherited.map_or_else(|| shelf.record(), Ok)?);
    let is_swapped = launched.is_none() && record.current.is_some();
    if launched.is_none() {
        (record.previous, record.installed, record.is_provisional) =
            (record.current.take().or(record.previous), shelf::fingerprint(), false);
    }
    let own = launched.map_or_else(|| Build::own().installed(), Ok)?;
    let (dir, plan, running) = (dir.clone(), plan.clone(), Some((own.clone(), Instant::now())));
    let agent = Agent { dir, shelf, plan, options, courier, record, own, running, prepared: None, told: None };
    if is_heir || is_swapped {
        agent.save();
        say(format_args!("This machine now runs Evenkeel {}.", agent.own.version));
    }
    std::thread::Builder::new()
        .name("upgrades".into())
        .spawn(move || agent.run(&queue))
        .context("cannot start a thread")?;
    Ok(calls)
}

impl Agent {
    fn run(mut self, calls: &Receiver<Call>) {
        let (mut order, _) = (None, prepare::copy_of(&self.shelf).and_then(|copy| trial::remove_copy(&copy)));
        loop {
            self.report();
            let first = match self.runs(&self.own) {
                true => calls.recv().map_err(RecvTimeoutError::from),
                false => calls.recv_timeout(LOOK_EVERY),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            for (new, plan) in first.into_iter().chain(calls.try_iter()) {
                (order, self.plan) = (new.or(order), plan);
            }
            order.iter().for_each(|order| self.obey(order));
        }
    }

    fn runs(&self, release: &Release) -> bool {
        self.running.as_ref().is_some_and(|it| it.0.is(release))
    }

    fn report(&mut self) {
        let report = Report {
            supervisor: self.own.clone(),
            processes: self.running.as_ref().map(|it| it.0.digest.clone()),
            held: self.shelf.all().into_iter().filter(|it| !it.is_installed()).collect(),
            previous: self.record.previous.as_ref().map(|it| it.digest.clone()),
            is_server: self.options.is_some(),
            outcome: self.prepared.clone().or(self.record.failure.clone()),
        };
        if self.told.as_ref() != Some(&report) {
            self.courier.notify(MACHINE, json!(self.told.insert(report)));
        }
    }

    /// A full disk must not keep a machine from going back.
    fn save(&self) {
        self.shelf.write(&self.record).unwrap_or_else(|error| tracing::warn!("{}", one_line(&error)));
    }

    fn obey(&mut self, order: &Order) {
        let has_failed = self.record.failure.as_ref().is_some_and(|it| it.0 == order.attempt);
        let outcome = match &order.step {
            Step::Rest => self.rest(&order.current),
            Step::Return => self.go_back(),
            _ if has_failed => self.go_back(),
            _ => self.advance(order).inspect_err(|error| {
                let reason = error.downcast_ref().map_or("PreconditionChecks", evenkeel_upgrade::Error::reason).into();
                (self.prepared, self.record.failure) =
                    (None, Some((order.attempt.clone(), Outcome::Failed { reason, cause: one_line(error) })));
                self.save();
                self.report();
            }),
        };
        outcome.unwrap_or_else(|error| tracing::warn!("the upgrade: {}", one_line(&error)));
    }

    fn advance(&mut self, order: &Order) -> Result<()> {
        let preparation = Preparation {
            dir: &self.dir,
            shelf: &self.shelf,
            own: &self.own,
            previous: self.record.previous.as_ref(),
            is_way_back: order.is_way_back,
        };
        if self.prepared.as_ref().is_none_or(|it| it.0 != order.attempt) {
            let (release, opening) = match &order.step {
                Step::Examine(image) => preparation
                    .examine(image, &schedule::folder(&self.dir, &self.options.clone().unwrap_or_default()))?,
                Step::Prepare(release) | Step::Try(release) | Step::Run(release) | Step::Finish(release) => {
                    preparation.follow(release, &order.source).map(|()| (release.clone(), Duration::ZERO))?
                }
                Step::Rest | Step::Return => return Ok(()),
            };
            let millis = opening.as_millis().try_into().unwrap_or(u64::MAX);
            self.prepared = Some((order.attempt.clone(), Outcome::Prepared { release, millis }));
        }
        let (Step::Try(release) | Step::Run(release) | Step::Finish(release)) = &order.step else { return Ok(()) };
        if release.is(&self.own) && !self.record.is_provisional {
            return Ok(());
        }
        if !self.runs(release) {
            let (attempt, count) = &self.record.switches;
            self.record.switches = (order.attempt.clone(), if *attempt == order.attempt { count + 1 } else { 1 });
            ensure!(
                self.record.switches.1 <= MOST_SWITCHES,
                "the platform has stopped each time that it ran the release"
            );
            self.shelf.write(&self.record)?;
            self.switch(release, Some(Duration::from_millis(order.opening_millis)))?;
        }
        if let Some((name, cause)) = self.processes()?.into_iter().find_map(|it| Some((it.name, it.last_failure?))) {
            bail!("its {name} process failed: {cause}");
        }
        match order.step {
            Step::Try(_) if self.running.as_ref().is_some_and(|it| it.1.elapsed() > TRIAL_TIME) => {
                bail!("the cluster did not confirm within {TRIAL_TIME:?} that it works")
            }
            Step::Finish(_) if !release.is(&self.own) => Err(self.succeed(release, Some(self.own.clone()), true)),
            _ => Ok(()),
        }
    }

    fn processes(&self) -> Result<Vec<remote::ProcessStatus>> {
        Ok(remote::status(self.dir.path())?.context("the supervisor is stopping")?.processes)
    }

    /// `opening` is known on the way forward. The way back is taken whatever happens.
    fn switch(&mut self, release: &Release, opening: Option<Duration>) -> Result<()> {
        let program: PathBuf =
            if release.is(&self.own) { Path::new(OWN_PROGRAM).into() } else { self.shelf.program(release) };
        self.running = None;
        for remote::ProcessStatus { name, .. } in self.processes()? {
            let patience =
                opening.filter(|_| name == CONTROL).map_or(PATIENCE, |opening| CONTROL_PATIENCE + 2 * opening);
            match self.courier.replace(&name, &program, patience, opening.is_none()) {
                Err(cause) if opening.is_some() => bail!("its {name} process failed: {cause}"),
                Err(cause) => {
                    tracing::warn!("the {name} process of Evenkeel {} is not ready yet: {cause}", release.version)
                }
                Ok(()) => {}
            }
        }
        self.running = Some((release.clone(), Instant::now()));
        Ok(())
    }

    /// Returns only why this supervisor is still there.
    fn succeed(&self, release: &Release, previous: Option<Release>, is_provisional: bool) -> anyhow::Error {
        let record = Record { current: Some(release.clone()), previous, is_provisional, ..self.record.clone() };
        let options = self.options.as_ref().and_then(|it| json!(it).as_object().cloned());
        let options = options.map(|all| all.into_iter().filter(|(_, value)| !value.is_null()).collect());
        let bequest = Bequest { dir: self.dir.clone(), plan: self.plan.clone(), options, record };
        anyhow!(
            "its supervisor can't be run: {}",
            self.courier.succeed(launch::command(&self.shelf, release), json!(bequest))
        )
    }

    fn go_back(&mut self) -> Result<()> {
        let target =
            self.record.previous.clone().filter(|_| self.record.is_provisional).unwrap_or_else(|| self.own.clone());
        if !self.runs(&target) {
            self.switch(&target, None)?;
        }
        if target.is(&self.own) { Ok(()) } else { Err(self.succeed(&target, None, false)) }
    }

    /// The cluster has decided, perhaps while this machine was away.
    fn rest(&mut self, current: &Release) -> Result<()> {
        self.prepared = None;
        if !self.own.is(current) && self.runs(current) {
            let error = self.succeed(current, Some(self.own.clone()), false);
            return self.go_back().and(Err(error));
        }
        if self.own.is(current) && std::mem::take(&mut self.record.is_provisional) {
            self.save();
        }
        self.go_back()?;
        if self.own.version == current.version {
            self.dir.raise_format(current.data_format.min(self.own.data_format))?;
        }
        self.shelf.prune(&self.own, self.record.previous.as_ref())
    }
}
