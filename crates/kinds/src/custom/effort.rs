//! A bound on the work of checking against a schema, which grows with the product of the schema's size and the value's.

use std::cell::{Cell, RefCell};

use evenkeel_cel::Budget;

use super::validate::NO_FIELD;
use crate::check::At;

/// A step is about the work of reading one byte. With an ordinary schema, the largest object takes fewer.
const MAX_STEPS: usize = 100_000_000;

/// What one request has left to spend.
pub(crate) struct Effort {
    /// `None` once something couldn't be paid for.
    steps: Cell<Option<usize>>,
    /// For running rules and compiling patterns.
    pub(crate) budget: RefCell<Budget>,
}

impl Effort {
    /// Runs `check`, and refuses the value if it had to be cut short: what wasn't looked at can't pass.
    pub(crate) fn bound(at: &At, check: impl FnOnce(&Self)) {
        let effort = Self { steps: Some(MAX_STEPS).into(), budget: Budget::new(Budget::PER_REQUEST).into() };
        check(&effort);
        if effort.steps.get().is_none() {
            at.at(NO_FIELD).forbidden(
                "checking it against the schema takes too much work: use shorter lists, or a schema with fewer \
                 alternatives, choices and patterns",
            );
        }
    }

    /// Whether the work may be done.
    pub(crate) fn pay(&self, steps: usize) -> bool {
        self.steps.update(|left| left?.checked_sub(steps));
        self.steps.get().is_some()
    }

    pub(super) fn give_up(&self) {
        self.steps.set(None);
    }
}
