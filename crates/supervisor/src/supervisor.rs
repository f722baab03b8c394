//! The loop that watches the children, the signals and the supervisor's own socket.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::child::Child;
use crate::courier::{self, Courier, Errand, Notes, Post, Task};
use crate::error::{Context, Error};
use crate::relief::Relief;
use crate::remote::{Desk, Request, Status};
use crate::succession::{self, Family};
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
    relief: Option<Relief>,
    /// Those that have been replaced, and are finishing their work.
    retired: Vec<Child>,
    post: Post,
    timing: Timing,
}

impl<'a> Supervisor<'a> {
    pub fn new(lock: &'a Lock, signals: StopSignals, processes: Vec<Process>, timing: Timing) -> Result<Self, Error> {
        let children = processes.into_iter().map(|process| Child::new(process, timing)).collect();
        Self::of(lock, signals, (Desk::open(lock.dir())?, children, Vec::new()), timing)
    }

    /// Goes on where the program before this one has stopped. It needs no [`Self::start`].
    pub fn adopt(
        lock: &'a Lock,
        signals: StopSignals,
        processes: Vec<Process>,
        timing: Timing,
        family: Family,
    ) -> Result<Self, Error> {
        Self::of(lock, signals, family.settle(processes, timing), timing)
    }

    fn of(
        lock: &'a Lock,
        signals: StopSignals,
        (desk, children, retired): (Desk, Vec<Child>, Vec<Child>),
        timing: Timing,
    ) -> Result<Self, Error> {
        Ok(Self {
            desk,
            lock,
            signals,
            children,
            relief: None,
            retired,
            post: courier::open().to("make a socket")?.2,
            timing,
        })
    }

    /// Any earlier one is cut off. Errands wait until [`Self::watch`].
    pub fn courier(&mut self) -> Result<(Courier, Notes), Error> {
        let (courier, notes, post) = courier::open().to("make a socket")?;
        self.post = post;
        Ok((courier, notes))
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
            if let Some(outcome) = self.wait(deadline, false)? {
                return Ok(Some(outcome));
            }
        }
    }

    /// Keeps every child running until told to stop.
    pub fn watch(&mut self) -> Result<Outcome, Error> {
        loop {
            let due = self.relief.as_ref().map_or(Instant::now() + self.timing.silence / 4, Relief::due);
            if let Some(outcome) = self.wait(due, true)? {
                return Ok(outcome);
            }
            for child in self.children.iter_mut().chain(&mut self.retired) {
                if let Some(cause) = child.advance(self.lock, &self.post).map(String::from) {
                    tracing::warn!("restarting the {} process: {cause}", child.name());
                }
            }
            self.retired.retain(|child| !child.is_gone());
            if let Some(mut relief) = self.relief.take() {
                match relief.advance(&mut self.children[relief.place], &mut self.retired, self.lock, &self.post) {
                    Some(outcome) => relief.finish(outcome),
                    None => self.relief = Some(relief),
                }
            }
            while let Some(errand) = self.post.errand() {
                self.run(errand);
            }
        }
    }

    fn run(&mut self, errand: Errand) {
        let (name, task) = match errand {
            Errand::Child(name, task) => (name, task),
            Errand::Succeed { heir, state, reply } => {
                // The heir couldn't reap them.
                self.children.iter_mut().chain(&mut self.retired).filter(|it| it.is_ending()).for_each(Child::stop);
                let all = self.children.iter().chain(&self.retired);
                let error = succession::become_heir(*heir, &state, self.lock, &self.desk, all);
                self.children
                    .iter_mut()
                    .filter(|it| it.is_gone())
                    .for_each(|it| *it = Child::new(it.spec().clone(), self.timing));
                return drop(reply.try_send(Err(error.to_string())));
            }
        };
        let Some((place, child)) = self.children.iter_mut().enumerate().find(|(_, child)| child.name() == name) else {
            return;
        };
        match task {
            Task::Notify(notice) => child.notify(notice),
            Task::Reorder { orders, restart } => {
                child.reorder(orders, restart);
                // Nobody was listened to while that one stopped.
                self.children.iter_mut().filter(|_| restart).for_each(Child::excuse);
            }
            Task::Replace(wish) if self.relief.is_some() => {
                drop(wish.reply.try_send(Err("another is being replaced".into())))
            }
            Task::Replace(wish) if child.spec().program == wish.program => drop(wish.reply.try_send(Ok(()))),
            Task::Replace(wish) => self.relief = Some(Relief::begin(place, child, wish)),
        }
    }

    /// Sleeps until there is something to do, and serves signals and callers.
    fn wait(&mut self, latest: Instant, takes_errands: bool) -> Result<Option<Outcome>, Error> {
        let all = self.children.iter().chain(&self.retired).chain(self.relief.iter().flat_map(|it| &it.successor));
        let (links, times): (Vec<_>, Vec<_>) = all.map(Child::awaits).unzip();
        let own =
            [self.signals.0.as_fd(), self.desk.as_fd()].into_iter().chain(takes_errands.then(|| self.post.as_fd()));
        let watched = links.into_iter().flatten().chain(own);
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
        Ok(match self.desk.answer(status) {
            Request::Stop => Some(Outcome::Asked),
            Request::Note(note) => self.post.notes.try_send(note).ok().and(None),
            Request::Status => None,
        })
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        let others = self.retired.iter_mut().chain(self.relief.iter_mut().flat_map(|it| &mut it.successor));
        others.chain(self.children.iter_mut().rev()).for_each(Child::stop);
    }
}
