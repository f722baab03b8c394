//! One supervised process.
//!
//! ```text
//! Waiting ── its time comes ──▶ Running ── hangs up, or is silent too long ──▶ Ending ── is reaped ──▶ Waiting
//! ```

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::courier::Post;
use crate::remote::ProcessStatus;
use crate::wire::{self, Report, Welcome};
use crate::{Lock, logs};

/// A process is reaped within this time of its end.
const REAP_EVERY: Duration = Duration::from_millis(2);

/// What to run.
pub struct Process {
    pub name: String,
    /// Only shown in the status.
    pub parts: Vec<String>,
    /// The logs that it may write to. The first takes what it addresses to any other.
    pub logs: Vec<&'static str>,
    pub command: Command,
    /// Handed over at each start, where no other process can read it.
    pub orders: serde_json::Value,
    pub sockets: Vec<(String, OwnedFd)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The wait before a restart. It doubles with each failure in a row, up to `longest_wait`.
    pub first_wait: Duration,
    pub longest_wait: Duration,
    /// A run of this length ends a row of failures.
    pub steady: Duration,
    /// A child that says nothing for this long is killed.
    pub silence: Duration,
    /// For all children to become ready the first time.
    pub start: Duration,
    /// From SIGTERM to SIGKILL.
    pub stop: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            first_wait: Duration::from_millis(10),
            longest_wait: Duration::from_secs(5),
            steady: Duration::from_secs(30),
            silence: Duration::from_secs(20),
            start: Duration::from_secs(120),
            stop: Duration::from_secs(10),
        }
    }
}

impl Timing {
    /// The wait after a run of length `ran`, given the wait before that run.
    pub fn next_wait(&self, last: Duration, ran: Duration) -> Duration {
        if ran >= self.steady { self.first_wait } else { (last * 2).clamp(self.first_wait, self.longest_wait) }
    }
}

enum State {
    Waiting { until: Instant },
    Running { process: process::Child, link: OwnedFd, heard: Instant, ready: bool },
    Ending { process: process::Child, cause: Option<String> },
}

pub(crate) struct Child {
    spec: Process,
    timing: Timing,
    state: State,
    started: Instant,
    starts: u32,
    wait: Duration,
    last_failure: Option<String>,
}

impl Child {
    pub(crate) fn new(spec: Process, timing: Timing) -> Self {
        let now = Instant::now();
        let state = State::Waiting { until: now };
        Self { spec, timing, state, started: now, starts: 0, wait: Duration::ZERO, last_failure: None }
    }

    pub(crate) fn name(&self) -> &str {
        &self.spec.name
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.state, State::Running { ready: true, .. })
    }

    /// [`Self::advance`] is due when this descriptor is readable, or at this time.
    pub(crate) fn awaits(&self) -> (Option<BorrowedFd<'_>>, Instant) {
        match &self.state {
            State::Waiting { until } => (None, *until),
            State::Running { link, heard, .. } => (Some(link.as_fd()), *heard + self.timing.silence),
            State::Ending { .. } => (None, Instant::now() + REAP_EVERY),
        }
    }

    /// Forgets the silence so far.
    pub(crate) fn excuse(&mut self) {
        if let State::Running { heard, .. } = &mut self.state {
            *heard = Instant::now();
        }
    }

    /// Takes one step, without blocking. Returns the cause if the process has now ended.
    pub(crate) fn advance(&mut self, lock: &Lock, post: &Post) -> Option<&str> {
        let now = Instant::now();
        let next = match std::mem::replace(&mut self.state, State::Waiting { until: now }) {
            State::Waiting { until } if now < until => Ok(State::Waiting { until }),
            State::Waiting { .. } => self.start(lock).map_err(|cause| format!("cannot run it: {cause}")),
            State::Running { process, link, heard, ready } => Ok(match wire::receive(&link) {
                Ok(Some((Report::Alive { ready }, _))) => State::Running { process, link, heard: now, ready },
                Ok(Some((Report::Failed { cause }, _))) => end(process, Some(cause)),
                Ok(Some((Report::Log { part, text }, _))) => {
                    let own = self.spec.logs.iter().find(|own| **own == part).or(self.spec.logs.first());
                    own.inspect(|part| logs::append(lock.dir(), part, &text));
                    State::Running { process, link, heard, ready }
                }
                Ok(Some((Report::Note(note), _))) => {
                    let _ = post.notes.try_send(note);
                    State::Running { process, link, heard, ready }
                }
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => match self.timing.silence {
                    limit if now < heard + limit => State::Running { process, link, heard, ready },
                    limit => end(process, Some(format!("it showed no sign of life for {limit:?}"))),
                },
                Ok(None) | Err(_) => end(process, None),
            }),
            State::Ending { mut process, cause } => match process.try_wait() {
                Ok(None) => Ok(State::Ending { process, cause }),
                Ok(Some(status)) => Err(cause.unwrap_or_else(|| format!("it ended with {status}"))),
                Err(error) => Err(format!("it is lost: {error}")),
            },
        };
        match next {
            Ok(state) => {
                self.state = state;
                None
            }
            Err(cause) => {
                let line = format!("ERROR The {} process failed: {cause}", self.spec.name);
                self.spec.logs.iter().for_each(|part| logs::append(lock.dir(), part, &line));
                self.wait = self.timing.next_wait(self.wait, self.started.elapsed());
                self.state = State::Waiting { until: now + self.wait };
                Some(self.last_failure.insert(cause))
            }
        }
    }

    fn start(&mut self, lock: &Lock) -> io::Result<State> {
        (self.started, self.starts) = (Instant::now(), self.starts.saturating_add(1));
        let Process { command, orders, sockets, .. } = &mut self.spec;
        let (link, theirs) = wire::pair()?;
        let names = sockets.iter().map(|(name, _)| name.clone()).collect();
        let descriptors: Vec<_> = [lock.as_fd()].into_iter().chain(sockets.iter().map(|(_, it)| it.as_fd())).collect();
        let welcome =
            Welcome { supervisor: process::id(), orders, sockets: names, last_failure: self.last_failure.clone() };
        wire::send(&link, &welcome, &descriptors)?;
        // In a group of its own, so that Ctrl-C reaches only the supervisor, which stops the children in order.
        let process = command.stdin(theirs).process_group(0).spawn();
        // While the command holds the child's end of the link, the child's death would go unseen.
        command.stdin(Stdio::null());
        Ok(State::Running { process: process?, link, heard: self.started, ready: false })
    }

    pub(crate) fn reorder(&mut self, orders: serde_json::Value, restart: bool) {
        self.spec.orders = orders;
        // One that doesn't take them could otherwise go on until its certificates end.
        if let State::Running { link, .. } = &self.state
            && (restart || wire::send(link, &self.spec.orders, &[]).is_err())
        {
            self.stop();
            (self.state, self.last_failure) = (State::Waiting { until: Instant::now() }, None);
        }
    }

    pub(crate) fn stop(&mut self) {
        let (State::Running { process, .. } | State::Ending { process, .. }) = &mut self.state else { return };
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            // It hasn't been reaped, so the id is still its own.
            let _ = kill(Pid::from_raw(process.id().cast_signed()), signal);
            let deadline = Instant::now() + self.timing.stop;
            while Instant::now() < deadline {
                if !matches!(process.try_wait(), Ok(None)) {
                    return;
                }
                std::thread::sleep(REAP_EVERY);
            }
            tracing::warn!("the {} process did not end on {signal}", self.spec.name);
        }
    }

    pub(crate) fn status(&self) -> ProcessStatus {
        ProcessStatus {
            name: self.spec.name.clone(),
            parts: self.spec.parts.clone(),
            pid: if let State::Running { process, .. } = &self.state { Some(process.id()) } else { None },
            restarts: self.starts.saturating_sub(1),
            ready: self.is_ready(),
            last_failure: self.last_failure.clone(),
        }
    }
}

fn end(mut process: process::Child, cause: Option<String>) -> State {
    // It is usually dead already.
    let _ = process.kill();
    State::Ending { process, cause }
}
