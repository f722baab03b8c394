//! The loop that watches the children, the signals and the supervisor's own socket.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::child::Child;
use crate::courier::{self, Courier, Errand, Post};
use crate::error::{Context, Error};
use crate::remote::{Desk, Status};
use crate::{Lock, Process, Timing};

pub(crate) fn stop_signals() -> SigSet {
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM])
}

/// Holds SIGINT and SIGTERM back until a [`Supervisor`] can act on them.
pub struct StopSignals(SignalFd);

impl StopSignals {
    /// Call it before any thread starts.
    pub fn catch() -> Result<Self, Error> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let caught = stop_signals().thread_block().and_then(|()| SignalFd::with_flags(&stop_signals(), flags));
        caught.map(Self).to("catch signals")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// By SIGINT or SIGTERM.
    Signalled,
    /// Through [`remote::stop`](crate::remote::stop).
    Asked,
}

/// Dropping it stops the children, the last one first. They also die with the thread that runs it.
pub struct Supervisor<'a> {
    lock: &'a Lock,
    signals: StopSignals,
    desk: Desk,
    children: Vec<Child>,
    post: Post,
    timing: Timing,
}

impl<'a> Supervisor<'a> {
    pub fn new(lock: &'a Lock, signals: StopSignals, processes: Vec<Process>, timing: Timing) -> Result<Self, Error> {
        let children = processes.into_iter().map(|process| Child::new(process, timing)).collect();
        Ok(Self { desk: Desk::open(lock.dir())?, lock, signals, children, post: courier::pair().1, timing })
    }

    /// Any earlier one is cut off.
    pub fn courier(&mut self) -> Courier {
        let (courier, post) = courier::pair();
        self.post = post;
        courier
    }

    /// Starts every child, and returns `None` once all are ready. Until then, the end of any is an error.
    pub fn start(&mut self) -> Result<Option<Outcome>, Error> {
        let deadline = Instant::now() + self.timing.start;
        loop {
            for child in &mut self.children {
                if let Some(cause) = child.advance(self.lock, &self.post).map(String::from) {
                    return Err(Error::Start { process: child.name().into(), cause });
                }
            }
            let Some(late) = self.children.iter().find(|child| !child.is_ready()) else { return Ok(None) };
            if Instant::now() >= deadline {
                return Err(Error::Slow { process: late.name().into(), waited: self.timing.start });
            }
            if let Some(outcome) = self.wait(deadline)? {
                return Ok(Some(outcome));
            }
        }
    }

    /// Keeps every child running until told to stop.
    pub fn watch(&mut self) -> Result<Outcome, Error> {
        loop {
            if let Some(outcome) = self.wait(Instant::now() + self.timing.silence / 4)? {
                return Ok(outcome);
            }
            for child in &mut self.children {
                if let Some(cause) = child.advance(self.lock, &self.post).map(String::from) {
                    tracing::warn!("restarting the {} process: {cause}", child.name());
                }
            }
            while let Ok(Errand { process, orders, restart }) = self.post.errands.try_recv() {
                if let Some(child) = self.children.iter_mut().find(|child| child.name() == process) {
                    child.reorder(orders, restart);
                }
                // Nobody was listened to while that one stopped.
                self.children.iter_mut().filter(|_| restart).for_each(Child::excuse);
            }
        }
    }

    /// Sleeps until there is something to do, and serves signals and callers.
    fn wait(&mut self, latest: Instant) -> Result<Option<Outcome>, Error> {
        let (links, times): (Vec<_>, Vec<_>) = self.children.iter().map(Child::awaits).unzip();
        let watched = links.into_iter().flatten().chain([self.signals.0.as_fd(), self.desk.as_fd()]);
        let mut watched: Vec<_> = watched.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
        let due = times.into_iter().fold(latest, Instant::min);
        // Rounded up, or the last millisecond would be spent spinning.
        let time = due.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        match poll(&mut watched, PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(cause) => return Err(cause).to("wait for the processes"),
        }
        // If we overslept, the whole machine or container was paused, and the children with it.
        if due.elapsed() > self.timing.silence / 4 {
            self.children.iter_mut().for_each(Child::excuse);
        }
        if self.signals.0.read_signal().to("read a signal")?.is_some() {
            return Ok(Some(Outcome::Signalled));
        }
        let status =
            || Status { pid: std::process::id(), processes: self.children.iter().map(Child::status).collect() };
        Ok(self.desk.answer(status).then_some(Outcome::Asked))
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.children.iter_mut().rev().for_each(Child::stop);
    }
}
