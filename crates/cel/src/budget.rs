//! What programs may spend.
//!
//! A unit is about upstream's: reading a variable or a field, or calling a function, costs one. So do ten bytes that are
//! read or built, which is what bounds memory.

use std::cell::Cell;

use crate::error::{EvalError, Outcome};
use crate::value::Val;

const TENTHS: u64 = 10;

/// What several evaluations may spend together.
#[derive(Clone, Debug)]
pub struct Budget {
    tenths: u64,
}

impl Budget {
    pub const PER_REQUEST: u64 = 10_000_000;
    pub const PER_EXPRESSION: u64 = 1_000_000;

    pub fn new(units: u64) -> Self {
        Self { tenths: units.saturating_mul(TENTHS) }
    }
}

/// The spending of one evaluation.
pub(crate) struct Meter {
    of_budget: Cell<u64>,
    of_expression: Cell<u64>,
}

impl Meter {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self { of_budget: budget.tenths.into(), of_expression: (Budget::PER_EXPRESSION * TENTHS).into() }
    }

    pub(crate) fn settle(self, budget: &mut Budget) {
        budget.tenths = self.of_budget.get();
    }

    /// Runs another expression, which has a limit of its own within the same budget.
    pub(crate) fn apart<T>(&self, run: impl FnOnce() -> T) -> T {
        let outer = self.of_expression.replace(Budget::PER_EXPRESSION * TENTHS);
        let result = run();
        self.of_expression.set(outer);
        result
    }

    /// Pays for reading or building this many bytes, or for as many steps that small.
    pub(crate) fn bytes(&self, count: usize) -> Outcome<()> {
        let (cost, expression, budget) = (count as u64, self.of_expression.get(), self.of_budget.get());
        let paid = cost.min(expression).min(budget);
        self.of_expression.set(expression - paid);
        self.of_budget.set(budget - paid);
        match paid {
            _ if paid == cost => Ok(()),
            _ if paid == expression => Err(EvalError::TooCostly),
            _ => Err(EvalError::OutOfBudget),
        }
    }

    pub(crate) fn units(&self, count: usize) -> Outcome<()> {
        self.bytes(count.saturating_mul(10))
    }

    /// Pays for holding this many values.
    pub(crate) fn values(&self, count: usize) -> Outcome<()> {
        self.bytes(count.saturating_mul(size_of::<Val>()))
    }
}
