//! Between the children and whatever keeps their orders up to date, on a thread of its own.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use serde_json::Value;

const QUEUE_LENGTH: usize = 16;

pub(crate) struct Errand {
    pub(crate) process: String,
    pub(crate) orders: Value,
    pub(crate) restart: bool,
}

pub struct Courier {
    errands: SyncSender<Errand>,
    notes: Receiver<Value>,
}

/// The supervisor's end.
pub(crate) struct Post {
    pub(crate) errands: Receiver<Errand>,
    pub(crate) notes: SyncSender<Value>,
}

pub(crate) fn pair() -> (Courier, Post) {
    let (errands, notes) = (mpsc::sync_channel(QUEUE_LENGTH), mpsc::sync_channel(QUEUE_LENGTH));
    (Courier { errands: errands.0, notes: notes.1 }, Post { errands: errands.1, notes: notes.0 })
}

impl Courier {
    /// Replaces a process's orders within a few heartbeats. With `restart` it is stopped, and begins with them.
    pub fn deliver(&self, process: &str, orders: Value, restart: bool) {
        // A supervisor that has gone has no process to tell.
        let _ = self.errands.send(Errand { process: process.into(), orders, restart });
    }

    /// The next of the children's [notes](crate::Link::note).
    pub fn note(&self, patience: Duration) -> Result<Value, RecvTimeoutError> {
        self.notes.recv_timeout(patience)
    }
}
