//! The vocabulary of validation: a cursor that knows its path, and the faults that it collects.

mod at;
mod fault;
pub mod names;

pub use at::{At, Unique};
pub use fault::{Fault, Problem};
