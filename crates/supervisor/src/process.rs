//! What a supervisor is to run, and with how much patience.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Process {
    pub name: String,
    /// Only shown in the status.
    pub parts: Vec<String>,
    /// The logs that it may write to. The first takes what it addresses to any other.
    pub logs: Vec<&'static str>,
    pub program: PathBuf,
    /// How to run that, or another in its place.
    pub command: Arc<dyn Fn(&Path) -> Command + Send + Sync>,
    /// Handed over at each start, where no other process can read it.
    pub orders: serde_json::Value,
    pub sockets: Arc<[(String, OwnedFd)]>,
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
