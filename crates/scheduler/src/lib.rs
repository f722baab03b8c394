//! Assigns pods to nodes.
//!
//! `ledger` knows what is where and what waits. `choice` decides about one pod, with `storage` and `preemption`, and
//! `writer` tells the API. Only `runner` and `writer` do I/O.

mod choice;
mod ledger;
mod preemption;
mod refusal;
mod runner;
mod storage;
#[cfg(test)]
mod tests;
mod world;
mod writer;

pub use runner::run;
