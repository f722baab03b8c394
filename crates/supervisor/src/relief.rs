//! Replacing one child by another program's, on the same sockets.
//!
//! The successor starts beside its predecessor, which is left alone until the successor is ready, or has done all that it
//! can without its turn. So one that fails early costs nothing.

use std::time::{Duration, Instant};

use crate::Lock;
use crate::child::Child;
use crate::courier::{Post, Replacement};

const LOOK_EVERY: Duration = Duration::from_millis(20);

pub(crate) struct Relief {
    /// Among the supervisor's children.
    pub(crate) place: usize,
    /// Until it has that place.
    pub(crate) successor: Option<Child>,
    wish: Replacement,
    deadline: Instant,
}

impl Relief {
    pub(crate) fn begin(place: usize, child: &Child, wish: Replacement) -> Self {
        Self { place, successor: Some(child.successor(&wish.program)), deadline: Instant::now() + wish.patience, wish }
    }

    pub(crate) fn due(&self) -> Instant {
        Instant::now() + LOOK_EVERY
    }

    /// Takes one step, without blocking. Returns the outcome once there is one.
    pub(crate) fn advance(
        &mut self,
        child: &mut Child,
        retired: &mut Vec<Child>,
        lock: &Lock,
        post: &Post,
    ) -> Option<Result<(), String>> {
        let late =
            (Instant::now() >= self.deadline).then(|| format!("it was not ready within {:.0?}", self.wish.patience));
        let Some(mut successor) = self.successor.take() else {
            return if child.is_ready() {
                Some(Ok(()))
            } else {
                child.last_failure().map(String::from).or(late).map(Err)
            };
        };
        let failure = successor.advance(lock, post).map(String::from).or(late);
        match failure {
            _ if child.is_retired() => {}
            Some(cause) if !self.wish.insists => {
                successor.retire();
                retired.push(successor);
                return Some(Err(cause));
            }
            None if !successor.is_ready() && !successor.awaits_turn() => {}
            _ => child.retire(),
        }
        if child.is_retired() && (successor.is_ready() || child.has_released()) {
            successor.take_turn(child);
            retired.push(std::mem::replace(child, successor));
            self.deadline = Instant::now() + self.wish.patience;
        } else {
            self.successor = Some(successor);
        }
        None
    }

    pub(crate) fn finish(self, outcome: Result<(), String>) {
        // Whoever asked may have stopped waiting.
        let _ = self.wish.reply.try_send(outcome);
    }
}
