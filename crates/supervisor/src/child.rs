//! One supervised process.
//!
//! ```text
//! Waiting ── its time comes ──▶ Running ── hangs up, or is silent too long ──▶ Ending ── is reaped ──▶ Waiting
//! ```
//!
//! One that has retired is `Gone` then, and isn't started again.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::Value;

use crate::courier::Post;
use crate::remote::ProcessStatus;
use crate::wire::{self, Order, Report, Welcome};
use crate::{Link, Lock, Process, Timing, logs};

/// A process is reaped within this time of its end.
const REAP_EVERY: Duration = Duration::from_millis(2);

enum State {
    Waiting { until: Instant },
    Running(Run),
    Ending { pid: Pid, cause: Option<String> },
    Gone,
}

/// Its id stays its own until it is reaped.
struct Run {
    pid: Pid,
    link: OwnedFd,
    heard: Instant,
    is_ready: bool,
    awaits_turn: bool,
    has_released: bool,
}

pub(crate) struct Child {
    spec: Process,
    timing: Timing,
    state: State,
    notice: Option<Value>,
    /// Until it is given its turn, another process has its place.
    is_successor: bool,
    /// When it was told to make way.
    retired: Option<Instant>,
    started: Instant,
    starts: u32,
    wait: Duration,
    last_failure: Option<String>,
}

impl Child {
    pub(crate) fn new(spec: Process, timing: Timing) -> Self {
        let started = Instant::now();
        let (state, wait) = (State::Waiting { until: started }, Duration::ZERO);
        Self {
            spec,
            timing,
            state,
            notice: None,
            is_successor: false,
            retired: None,
            started,
            starts: 0,
            wait,
            last_failure: None,
        }
    }

    /// One that this process started before it became another program.
    pub(crate) fn adopted(spec: Process, timing: Timing, pid: u32, link: OwnedFd, is_retired: bool) -> Self {
        let run = Run { is_ready: true, has_released: is_retired, ..Run::new(Pid::from_raw(pid.cast_signed()), link) };
        Self {
            state: State::Running(run),
            starts: 1,
            retired: is_retired.then(Instant::now),
            ..Self::new(spec, timing)
        }
    }

    /// The same process, from another program.
    pub(crate) fn successor(&self, program: &Path) -> Self {
        let spec = Process { program: program.into(), ..self.spec.clone() };
        Self { is_successor: true, notice: self.notice.clone(), ..Self::new(spec, self.timing) }
    }

    pub(crate) fn spec(&self) -> &Process {
        &self.spec
    }

    pub(crate) fn name(&self) -> &str {
        &self.spec.name
    }

    fn run(&self) -> Option<&Run> {
        if let State::Running(run) = &self.state { Some(run) } else { None }
    }

    /// Its id and its link.
    pub(crate) fn running(&self) -> Option<(u32, BorrowedFd<'_>)> {
        self.run().map(|run| (run.pid.as_raw().cast_unsigned(), run.link.as_fd()))
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.run().is_some_and(|run| run.is_ready)
    }

    pub(crate) fn awaits_turn(&self) -> bool {
        self.run().is_some_and(|run| run.awaits_turn)
    }

    pub(crate) fn is_ending(&self) -> bool {
        matches!(self.state, State::Ending { .. })
    }

    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.state, State::Gone)
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.retired.is_some()
    }

    /// Whether it has let go of all that only one process can have.
    pub(crate) fn has_released(&self) -> bool {
        self.is_gone() || self.run().is_some_and(|run| run.has_released)
    }

    pub(crate) fn last_failure(&self) -> Option<&str> {
        self.last_failure.as_deref()
    }

    /// [`Self::advance`] is due when this descriptor is readable, or at this time.
    pub(crate) fn awaits(&self) -> (Option<BorrowedFd<'_>>, Instant) {
        match &self.state {
            State::Waiting { until } => (None, *until),
            State::Running(run) => (Some(run.link.as_fd()), run.heard + self.timing.silence),
            State::Ending { .. } | State::Gone => (None, Instant::now() + REAP_EVERY),
        }
    }

    /// Forgets the silence so far.
    pub(crate) fn excuse(&mut self) {
        if let State::Running(run) = &mut self.state {
            run.heard = Instant::now();
        }
    }

    /// Takes one step, without blocking. Returns the cause if the process has now failed.
    pub(crate) fn advance(&mut self, lock: &Lock, post: &Post) -> Option<&str> {
        let next = match std::mem::replace(&mut self.state, State::Gone) {
            State::Waiting { until } if Instant::now() < until => Ok(State::Waiting { until }),
            State::Waiting { .. } => self.start(lock).map_err(|cause| format!("cannot run it: {cause}")),
            State::Running(run) => Ok(self.listen(run, lock, post)),
            State::Ending { pid, cause } => match reap(pid) {
                Ok(None) => Ok(State::Ending { pid, cause }),
                _ if self.is_retired() => Ok(State::Gone),
                Ok(Some(status)) => Err(cause.unwrap_or_else(|| format!("it ended with {status}"))),
                Err(error) => Err(format!("it is lost: {error}")),
            },
            State::Gone => Ok(State::Gone),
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
                self.state = State::Waiting { until: Instant::now() + self.wait };
                Some(self.last_failure.insert(cause))
            }
        }
    }

    fn listen(&self, mut run: Run, lock: &Lock, post: &Post) -> State {
        let Timing { silence, stop, .. } = self.timing;
        if self.retired.is_some_and(|since| since.elapsed() > if run.has_released { Link::LINGER + stop } else { stop })
        {
            return end(run.pid, None);
        }
        match wire::receive(&run.link).map(|message| message.map(|(report, _)| report)) {
            Ok(Some(Report::Alive { ready })) => (run.heard, run.is_ready) = (Instant::now(), ready),
            Ok(Some(Report::AwaitsTurn)) => run.awaits_turn = true,
            Ok(Some(Report::Released)) => run.has_released = true,
            Ok(Some(Report::Failed { cause })) => return end(run.pid, Some(cause)),
            Ok(Some(Report::Log { part, text })) => {
                let own = self.spec.logs.iter().find(|own| **own == part).or(self.spec.logs.first());
                own.inspect(|part| logs::append(lock.dir(), part, &text));
            }
            Ok(Some(Report::Note(note))) => drop(post.notes.try_send(note)),
            // A later version may have more to say.
            Err(cause) if cause.kind() == ErrorKind::InvalidData => {}
            Err(cause) if cause.kind() == ErrorKind::WouldBlock && run.heard.elapsed() < silence => {}
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                return end(run.pid, Some(format!("it showed no sign of life for {silence:?}")));
            }
            Ok(None) | Err(_) => return end(run.pid, None),
        }
        State::Running(run)
    }

    fn start(&mut self, lock: &Lock) -> io::Result<State> {
        (self.started, self.starts) = (Instant::now(), self.starts.saturating_add(1));
        let (Process { program, command, orders, sockets, .. }, (link, theirs)) = (&self.spec, wire::pair()?);
        let descriptors: Vec<_> = [lock.as_fd()].into_iter().chain(sockets.iter().map(|(_, it)| it.as_fd())).collect();
        let welcome = Welcome {
            supervisor: process::id(),
            orders,
            sockets: sockets.iter().map(|(name, _)| name.clone()).collect(),
            last_failure: self.last_failure.clone(),
            notice: self.notice.clone(),
            is_successor: self.is_successor,
        };
        wire::send(&link, &welcome, &descriptors)?;
        // In a group of its own, so that Ctrl-C reaches only the supervisor, which stops the children in order.
        let id = command(program).stdin(theirs).process_group(0).spawn()?.id();
        Ok(State::Running(Run::new(Pid::from_raw(id.cast_signed()), link)))
    }

    /// False if it runs, and can't be told.
    fn tell(&self, order: &Order<&Value>) -> bool {
        self.run().is_none_or(|run| wire::send(&run.link, order, &[]).is_ok())
    }

    pub(crate) fn reorder(&mut self, orders: Value, restart: bool) {
        // One that doesn't take them could otherwise go on until its certificates end.
        if self.run().is_some() && !self.is_retired() && (restart || !self.tell(&Order::New(&orders))) {
            self.stop();
            (self.state, self.last_failure) = (State::Waiting { until: Instant::now() }, None);
        }
        self.spec.orders = orders;
    }

    pub(crate) fn notify(&mut self, notice: Value) {
        self.tell(&Order::Notice(notice.clone()));
        self.notice = Some(notice);
    }

    /// Takes the place of `predecessor`, with what that has been told meanwhile.
    pub(crate) fn take_turn(&mut self, predecessor: &Self) {
        self.is_successor = false;
        self.tell(&Order::Turn);
        self.reorder(predecessor.spec.orders.clone(), false);
        predecessor.notice.iter().for_each(|notice| self.notify(notice.clone()));
    }

    /// Tells it to finish its work, and to take no more. One that isn't ready has none.
    pub(crate) fn retire(&mut self) {
        self.retired = Some(Instant::now());
        self.state = match std::mem::replace(&mut self.state, State::Gone) {
            State::Running(run) if run.is_ready && kill(run.pid, Link::MAKE_WAY).is_ok() => State::Running(run),
            State::Running(Run { pid, .. }) | State::Ending { pid, .. } => end(pid, None),
            State::Waiting { .. } | State::Gone => State::Gone,
        };
    }

    pub(crate) fn stop(&mut self) {
        let (State::Running(Run { pid, .. }) | State::Ending { pid, .. }) = self.state else { return };
        for signal in
            [Signal::SIGTERM, Signal::SIGKILL].into_iter().skip(usize::from(self.is_retired() || self.is_successor))
        {
            let (_, deadline) = (kill(pid, signal), Instant::now() + self.timing.stop);
            while Instant::now() < deadline {
                if !matches!(reap(pid), Ok(None)) {
                    return self.state = State::Gone;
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
            pid: self.running().map(|(pid, _)| pid),
            restarts: self.starts.saturating_sub(1),
            ready: self.is_ready(),
            last_failure: self.last_failure.clone(),
        }
    }
}

impl Run {
    fn new(pid: Pid, link: OwnedFd) -> Self {
        Self { pid, link, heard: Instant::now(), is_ready: false, awaits_turn: false, has_released: false }
    }
}

fn end(pid: Pid, cause: Option<String>) -> State {
    // It is usually dead already.
    let _ = kill(pid, Signal::SIGKILL);
    State::Ending { pid, cause }
}

/// By its id, since a child that was adopted has no other handle.
fn reap(pid: Pid) -> nix::Result<Option<ExitStatus>> {
    Ok(match waitpid(pid, Some(WaitPidFlag::WNOHANG))? {
        WaitStatus::Exited(_, code) => Some(ExitStatus::from_raw(code << 8)),
        WaitStatus::Signaled(_, signal, _) => Some(ExitStatus::from_raw(signal as i32)),
        _ => None,
    })
}
