//! Owns the sockets and the lock; starts, watches and restarts the processes.
//!
//! A [`Supervisor`] runs each [`Process`] on one thread, with no async runtime. A child begins with
//! [`Link::attach`], which hands it its orders and sockets, and reports through that link from then on. Other programs
//! reach a running supervisor through [`remote`].

mod child;
mod courier;
mod error;
mod link;
mod lock;
mod logs;
mod privilege;
pub mod remote;
pub mod sockets;
mod supervisor;
#[cfg(test)]
mod tests;
mod wire;

pub use child::{Process, Timing};
pub use courier::Courier;
pub use error::Error;
pub use link::{Handover, Link};
pub use lock::Lock;
pub use logs::FOLDER as LOGS;
pub use privilege::{expose_folder, hand_over, raise_file_limit};
pub use supervisor::{Outcome, StopSignals, Supervisor};
