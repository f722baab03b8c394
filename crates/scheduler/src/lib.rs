//! Assigns pods to nodes.
//!
//! `ledger` knows what is where and what waits, `choice` picks a node, and `runner` writes the outcome to the API.

mod choice;
mod ledger;
mod runner;
#[cfg(test)]
mod tests;

pub use runner::run;
