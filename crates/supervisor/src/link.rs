//! The child's side.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{self, Gid, Uid};
use serde::de::DeserializeOwned;

use crate::error::{Context, Error};
use crate::supervisor::stop_signals;
use crate::wire::{self, Report, Welcome};

const LINE_BYTES: usize = 4096;

/// A child's connection to its supervisor. The supervisor takes its closing for the child's end.
#[derive(Debug)]
pub struct Link {
    socket: OwnedFd,
    supervisor: u32,
    last_failure: Option<String>,
    _lock: OwnedFd,
}

/// What a child is given. No descriptor in it passes on to programs that the child runs.
pub struct Handover<T> {
    pub orders: T,
    pub sockets: HashMap<String, OwnedFd>,
}

impl Link {
    /// How often a child should call [`Self::alive`].
    pub const HEARTBEAT: Duration = Duration::from_secs(2);

    /// Call it on the main thread. From then on this process dies with the supervisor, however that ends.
    pub fn attach<T: DeserializeOwned>() -> Result<(Self, Handover<T>), Error> {
        let socket = std::io::stdin().as_fd().try_clone_to_owned().to("read standard input")?;
        let Ok(Some((welcome, descriptors))) = wire::receive::<Welcome<T>>(&socket) else { return Err(Error::Orphan) };
        unistd::dup2_stdin(File::open("/dev/null").to("open /dev/null")?).to("replace standard input")?;
        stop_signals().thread_unblock().to("unblock signals")?;
        let mut descriptors = descriptors.into_iter();
        let Welcome { supervisor, last_failure, orders, sockets } = welcome;
        let link = Self { socket, supervisor, last_failure, _lock: descriptors.next().ok_or(Error::Orphan)? };
        link.die_with_supervisor()?;
        Ok((link, Handover { orders, sockets: sockets.into_iter().zip(descriptors).collect() }))
    }

    /// Becomes the user and group `id` for good. Call it before any thread starts.
    pub fn drop_privilege(&self, id: u32) -> Result<(), Error> {
        let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
        unistd::setgroups(&[])
            .and_then(|()| unistd::setresgid(group, group, group))
            .and_then(|()| unistd::setresuid(user, user, user))
            .and_then(|()| prctl::set_no_new_privs())
            .and_then(|()| prctl::set_dumpable(false))
            .to(format!("become the unprivileged user {id}"))?;
        // The kernel forgets the wish whenever ids change.
        self.die_with_supervisor()
    }

    pub fn alive(&self, ready: bool) {
        self.report(&Report::Alive { ready });
    }

    /// Why the process before this one ended, if there was one.
    pub fn last_failure(&self) -> Option<&str> {
        self.last_failure.as_deref()
    }

    /// Adds a line to the log of one of this process's parts, unless the supervisor is far behind.
    pub fn log(&self, part: &str, text: &str) {
        self.report(&Report::Log { part: part.into(), text: text[..text.floor_char_boundary(LINE_BYTES)].into() });
    }

    /// Tells the [`Courier`](crate::Courier) something. It may be lost, so repeat it until the orders show it.
    pub fn note(&self, note: serde_json::Value) {
        self.report(&Report::Note(note));
    }

    /// The latest orders that have come since the last call. It never waits.
    pub fn new_orders<T: DeserializeOwned>(&self) -> Option<T> {
        std::iter::from_fn(|| wire::receive(&self.socket).ok()?).last().map(|(orders, _)| orders)
    }

    /// Says why this process is about to end.
    pub fn failed(&self, cause: String) {
        self.report(&Report::Failed { cause });
    }

    fn report(&self, report: &Report) {
        // A supervisor that isn't reading is stopped or dead, and has no use for it.
        let _ = wire::send(&self.socket, report, &[]);
    }

    fn die_with_supervisor(&self) -> Result<(), Error> {
        prctl::set_pdeathsig(Signal::SIGKILL).to("follow the supervisor")?;
        if std::os::unix::process::parent_id() == self.supervisor { Ok(()) } else { Err(Error::Orphan) }
    }
}
