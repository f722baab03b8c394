//! Makes an image from source, inside the pod of a Build.
//!
//! [`main`] is trusted: it is root, holds the build's credentials, and talks to registries. It never opens a path that
//! the source or an image chose. Whatever does is a *step*: a process of its own in a [`Nest`](evenkeel_runtime::Nest),
//! on the pod's network, whose files are a stack of layers. Steps hand each other files as tar archives.

mod build;
mod cache;
mod dockerfile;
mod error;
mod log;
mod pack;
mod registries;
mod site;
mod source;
mod source_to_image;
mod stage;
mod step;

use std::process::ExitCode;

use evenkeel_images::IdRange;

pub use crate::step::{STEP_COMMAND, main as step_main};

/// Above the IDs of all projects, and below 2^31, which some programs take for a negative number.
const IDS: IdRange = IdRange { first: 2_100_000_000, count: 1 << 25 };

/// Runs the Build that the environment describes, and leaves its outcome as the container's termination message.
pub fn main() -> ExitCode {
    let outcome = build::run();
    if let Err(error) = std::fs::write("/dev/termination-log", outcome.encode()) {
        eprintln!("error: cannot report the outcome: {error}");
        return ExitCode::FAILURE;
    }
    if outcome.reason.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
