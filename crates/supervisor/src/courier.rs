//! Between the supervisor's loop and the threads that keep its children up to date.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use serde_json::Value;

const QUEUE_LENGTH: usize = 16;

type Reply = SyncSender<Result<(), String>>;

/// The children's [notes](crate::Link::note).
pub type Notes = Receiver<Value>;

pub(crate) enum Errand {
    /// For the child of this name.
    Child(String, Task),
    Succeed {
        heir: Box<Command>,
        state: Value,
        reply: Reply,
    },
}

pub(crate) enum Task {
    Reorder { orders: Value, restart: bool },
    Notify(Value),
    Replace(Replacement),
}

pub(crate) struct Replacement {
    pub(crate) program: PathBuf,
    pub(crate) patience: Duration,
    pub(crate) insists: bool,
    pub(crate) reply: Reply,
}

#[derive(Clone)]
pub struct Courier {
    errands: SyncSender<Errand>,
    bell: Arc<UnixDatagram>,
}

/// The supervisor's end. It is readable when there is an errand.
pub(crate) struct Post {
    errands: Receiver<Errand>,
    pub(crate) notes: SyncSender<Value>,
    bell: UnixDatagram,
}

pub(crate) fn open() -> io::Result<(Courier, Notes, Post)> {
    let (errands, notes, bell) =
        (mpsc::sync_channel(QUEUE_LENGTH), mpsc::sync_channel(QUEUE_LENGTH), UnixDatagram::pair()?);
    bell.0.set_nonblocking(true).and(bell.1.set_nonblocking(true))?;
    Ok((
        Courier { errands: errands.0, bell: Arc::new(bell.0) },
        notes.1,
        Post { errands: errands.1, notes: notes.0, bell: bell.1 },
    ))
}

impl Post {
    pub(crate) fn errand(&self) -> Option<Errand> {
        while self.bell.recv(&mut [0]).is_ok() {}
        self.errands.try_recv().ok()
    }
}

impl AsFd for Post {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Courier {
    /// Replaces a process's orders. With `restart` it is stopped, and begins with them.
    pub fn deliver(&self, process: &str, orders: Value, restart: bool) {
        self.send(Errand::Child(process.into(), Task::Reorder { orders, restart }));
    }

    /// Tells a process something, in place of the last notice. Whichever follows it is told too.
    pub fn notify(&self, process: &str, notice: Value) {
        self.send(Errand::Child(process.into(), Task::Notify(notice)));
    }

    /// Has `program` take a process's place, and returns once it is ready. It has `patience` before its turn, and again
    /// after. If it fails before, the process stays as it is, unless this `insists`.
    pub fn replace(&self, process: &str, program: &Path, patience: Duration, insists: bool) -> Result<(), String> {
        let program = program.into();
        self.ask(|reply| {
            Errand::Child(process.into(), Task::Replace(Replacement { program, patience, insists, reply }))
        })
    }

    /// Turns the supervisor into `heir`, which [finds](crate::Heritage) `state`. It returns only why that failed.
    pub fn succeed(&self, heir: Command, state: Value) -> String {
        self.ask(|reply| Errand::Succeed { heir: Box::new(heir), state, reply }).err().unwrap_or_default()
    }

    /// The supervisor answers within the errand's own bounds, or is stopping.
    fn ask(&self, errand: impl FnOnce(Reply) -> Errand) -> Result<(), String> {
        let (reply, outcome) = mpsc::sync_channel(1);
        self.send(errand(reply));
        outcome.recv().unwrap_or_else(|_| Err("the supervisor is stopping".into()))
    }

    fn send(&self, errand: Errand) {
        // A supervisor that has gone has no process to tell.
        let _ = (self.errands.send(errand), self.bell.send(&[0]));
    }
}
