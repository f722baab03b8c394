//! Waiting for a condition.

use std::time::{Duration, Instant};

use anyhow::Result;

/// How long anything may take. It only turns a hang into a failure, so it is generous enough for a loaded machine.
/// An emulated machine asks for more.
pub fn patience() -> Duration {
    Duration::from_secs(std::env::var("E2E_PATIENCE_SECONDS").ok().and_then(|it| it.parse().ok()).unwrap_or(120))
}

/// Repeats `attempt` until it succeeds. Past the deadline, the error says what was awaited and what was seen last.
pub fn until<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    every(Duration::from_millis(100), what, attempt)
}

/// As [`until`], with this pause between attempts.
pub fn every<T>(pause: Duration, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + patience();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() > deadline => return Err(error.context(format!("gave up waiting for {what}"))),
            Err(_) => std::thread::sleep(pause),
        }
    }
}
