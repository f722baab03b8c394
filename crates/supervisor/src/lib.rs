//! Owns the sockets and the lock; starts, watches, restarts and replaces the processes.
//!
//! A [`Supervisor`] runs each [`Process`] on one thread, with no async runtime. A child begins with
//! [`Link::attach`], which hands it its orders and sockets, and reports through that link from then on. Other programs
//! reach a running supervisor through [`remote`].

mod child;
mod courier;
mod error;
mod heap;
mod link;
mod lock;
mod logs;
mod privilege;
mod process;
mod relief;
pub mod remote;
pub mod sockets;
mod succession;
mod supervisor;
#[cfg(test)]
mod tests;
mod wire;

pub use courier::{Courier, Notes};
pub use error::Error;
pub use heap::Heap;
pub use link::{Handover, Link};
pub use lock::Lock;
pub use logs::FOLDER as LOGS;
pub use privilege::{expose_folder, hand_over, raise_file_limit};
pub use process::{Process, Timing};
pub use succession::{Family, Heritage};
pub use supervisor::{Outcome, StopSignals, Supervisor};
pub use wire::Order;
