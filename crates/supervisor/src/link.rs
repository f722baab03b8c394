//! The child's side.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{self, Gid, Uid};
use serde::de::DeserializeOwned;

use crate::error::{Context, Error};
use crate::supervisor::stop_signals;
use crate::wire::{self, Order, Report, Welcome};

const LINE_BYTES: usize = 4096;

/// A child's connection to its supervisor. The supervisor takes its closing for the child's end.
#[derive(Debug)]
pub struct Link {
    socket: OwnedFd,
    supervisor: u32,
    last_failure: Option<String>,
    first_notice: Option<serde_json::Value>,
    is_successor: bool,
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
    /// Tells a child that is ready that another is to take its place. It takes no more work, finishes what it has, and ends.
    pub const MAKE_WAY: Signal = Signal::SIGUSR2;
    /// For how long it may then go on with its streams, once it has [`Self::released`].
    pub const LINGER: Duration = Duration::from_secs(30);

    /// Call it on the main thread. From then on this process dies with the supervisor, however that ends.
    pub fn attach<T: DeserializeOwned>() -> Result<(Self, Handover<T>), Error> {
        let socket = wire::take_standard_input().to("read standard input")?;
        let (welcome, descriptors) = match wire::receive::<Welcome<T>>(&socket) {
            Ok(Some(message)) => message,
            Err(cause) if cause.kind() == ErrorKind::InvalidData => return Err(cause).to("understand the supervisor"),
            _ => return Err(Error::Orphan),
        };
        stop_signals().thread_unblock().to("unblock signals")?;
        let mut descriptors = descriptors.into_iter();
        let Welcome { supervisor, last_failure, orders, sockets, notice: first_notice, is_successor } = welcome;
        let link = Self {
            socket,
            supervisor,
            last_failure,
            first_notice,
            is_successor,
            _lock: descriptors.next().ok_or(Error::Orphan)?,
        };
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

    /// The latest notice from before this process began.
    pub fn first_notice(&self) -> Option<&serde_json::Value> {
        self.first_notice.as_ref()
    }

    /// The next that has come. It never waits; the link is readable when there is one.
    pub fn order<T: DeserializeOwned>(&self) -> std::io::Result<Order<T>> {
        wire::receive(&self.socket)?.map(|(order, _)| order).ok_or(ErrorKind::UnexpectedEof.into())
    }

    /// Whether it was started beside another, whose place it is to take.
    pub fn is_successor(&self) -> bool {
        self.is_successor
    }

    /// Blocks until any predecessor has let go of what only one can have. That one works until this call, so make it late.
    /// The supervisor bounds the wait.
    pub fn await_turn(&self) -> Result<(), Error> {
        if !self.is_successor {
            return Ok(());
        }
        self.report(&Report::AwaitsTurn);
        loop {
            match self.order::<serde::de::IgnoredAny>() {
                Ok(Order::Turn) => return Ok(()),
                Err(cause) if cause.kind() != ErrorKind::WouldBlock => {
                    return Err(cause).to("wait for this process's turn");
                }
                _ => _ = poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], 1000_u16),
            }
        }
    }

    /// Says that a successor may have its turn. Ending says so too.
    pub fn released(&self) {
        self.report(&Report::Released);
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

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
