//! Starts, watches, enters and stops containers. Knows nothing of pods or the API.
//!
//! Every container has a *shim*: a small single-threaded process that is its parent, writes its output to log files
//! and records how it ended. Shims are forked from one *spawner*, so they share pages, and depend on no other
//! process, so containers outlive the platform. All that is known about a container is in its folder, which is how a
//! new [`Runtime`] adopts it.

mod attach;
mod cgroup;
mod container;
mod error;
mod exec;
mod files;
mod folder;
mod logs;
mod machine;
pub mod mounts;
mod protocol;
mod runtime;
mod sandbox;
mod shim;
mod spawner;
mod spec;
mod sys;
mod tree;

pub use attach::{AttachOptions, AttachedOutput, Attachment, Printed};
pub use cgroup::usage::Usage;
pub use container::{Container, State};
pub use error::Error;
pub use exec::{Exec, ExecOptions, Pipe, Process};
pub use logs::{LogOptions, LogReader};
pub use machine::{Missing, check_machine, has_app_armor};
pub use runtime::Runtime;
pub use sandbox::Sandbox;
pub use shim::nest::{Nest, Program, ids_of};
pub use shim::{DEFAULT_PATH, check_seccomp_profile, shim_main};
pub use spec::{
    AppArmor, Cause, Exit, Limits, Mount, Processes, Propagation, Record, Security, Spec, User, signal_number,
};
pub use tree::{Space, remove_tree};
