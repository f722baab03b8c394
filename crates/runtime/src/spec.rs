//! What a container is asked to be, and how it ended. These are stored, so fields may only be added, with defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

/// Everything needed to start a container.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Spec {
    /// Unpacked image layers, lowest first.
    pub layers: Vec<PathBuf>,
    pub command: Vec<String>,
    /// `NAME=value`. `PATH` and `HOME` get defaults.
    pub env: Vec<String>,
    /// Created if it is missing. Empty means `/`.
    pub working_dir: PathBuf,
    pub user: User,
    pub mounts: Vec<Mount>,
    /// Namespaces to join, as files. Without one, the container gets an empty namespace of its own.
    pub network_namespace: Option<PathBuf>,
    pub ipc_namespace: Option<PathBuf>,
    pub uts_namespace: Option<PathBuf>,
    pub processes: Processes,
    pub limits: Limits,
    /// For all containers of its [`Record::group`] together.
    pub group_limits: Option<Limits>,
    pub security: Security,
    /// Keeps standard input open, where it would otherwise be `/dev/null`.
    pub stdin: bool,
    pub terminal: bool,
    /// Runs no command, and only reaps orphans: the first process of a namespace that other containers join.
    pub pause: bool,
}

impl Spec {
    /// The file by which a container joins the machine's own `net`, `ipc` or `uts` namespace.
    pub fn machine_namespace(kind: &str) -> PathBuf {
        PathBuf::from("/proc/self/ns").join(kind)
    }
}

/// Whose processes a container sees.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum Processes {
    #[default]
    Own,
    Machine,
    /// Those of the running container with this ID, with which it also ends.
    Of(String),
}

/// Who the container's processes run as.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct User {
    /// A number, or a name in the image's `/etc/passwd`. Empty means root.
    pub user: String,
    /// A number, or a name in the image's `/etc/group`. Without one, the user's own.
    pub group: Option<String>,
    pub extra_groups: Vec<u32>,
    /// Leaves out the groups that the image's `/etc/group` gives the user.
    pub ignore_image_groups: bool,
}

/// A file or folder of the machine, shown inside the container.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Mount {
    pub source: PathBuf,
    /// Mounts only this part of `source`, which is created if missing and may not lead outside `source`.
    pub sub_path: Option<PathBuf>,
    pub target: PathBuf,
    pub read_only: bool,
    /// Makes the mounts below `source` read-only too.
    pub read_only_below: bool,
    /// Not even the place for another mount, or the working folder, may be made in it.
    pub untouchable: bool,
    pub propagation: Propagation,
}

/// Which way later mounts below a [`Mount`] travel.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum Propagation {
    #[default]
    None,
    /// From the machine to the container.
    Inward,
    Both,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Limits {
    pub memory_bytes: Option<i64>,
    /// The ceiling, in thousandths of a core.
    pub cpu_limit_milli: Option<i64>,
    /// The share when cores are scarce, in thousandths of a core.
    pub cpu_request_milli: i64,
    pub processes: Option<u32>,
    /// Applied as far as the machine permits.
    pub oom_score_adjust: i32,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Security {
    /// Changes to the default set: names with or without `CAP_`, or `ALL`.
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub no_new_privileges: bool,
    pub read_only_root: bool,
    /// Applies the default system call filter.
    pub seccomp: bool,
    /// Applies this filter: JSON in the form of an OCI configuration's `seccomp`.
    pub seccomp_profile: Option<String>,
    pub app_armor: Option<AppArmor>,
    /// Leaves all of `/proc` visible and writable.
    pub unmasked: bool,
    /// Gives every capability, the machine's devices, and `/proc`, `/sys` and the cgroups as the machine has them.
    pub privileged: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum AppArmor {
    Default,
    /// A profile that is loaded already.
    Named(String),
}

/// What is remembered about a container for whoever adopts or stops it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Record {
    /// The caller's own notes.
    pub labels: BTreeMap<String, String>,
    /// Without one, SIGTERM.
    pub stop_signal: Option<i32>,
    /// The time to allow between that signal and SIGKILL, when the whole runtime is shut down.
    pub grace_seconds: u64,
    /// Names a cgroup that it shares with other containers, until [`remove_group`](crate::Runtime::remove_group).
    pub group: Option<String>,
}

/// How a container ended.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Exit {
    /// The exit status, or 128 plus the signal.
    pub code: i32,
    pub cause: Cause,
    pub started_at: Option<Timestamp>,
    pub finished_at: Timestamp,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Cause {
    Exited,
    OutOfMemory,
    /// Its process never ran, for this reason.
    StartFailed(String),
    /// The whole runtime was shut down: the container itself is not to blame.
    ShutDown,
    /// Its shim vanished without a word, as in a power cut.
    Lost,
}

/// Reads a signal as images write it: `SIGQUIT`, `QUIT`, `3` or `SIGRTMIN+3`.
pub fn signal_number(text: &str) -> Option<i32> {
    let name = text.to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let number = match name.strip_prefix("RTMIN+") {
        Some(offset) => 34 + i32::from(offset.parse::<u8>().ok()?),
        None => name.parse().ok().or_else(|| Some(format!("SIG{name}").parse::<Signal>().ok()? as i32))?,
    };
    (1..=64).contains(&number).then_some(number)
}

#[cfg(test)]
mod tests {
    #[test]
    fn signals_are_read_as_images_write_them() {
        let cases = [("SIGQUIT", Some(3)), ("term", Some(15)), ("9", Some(9)), ("SIGRTMIN+3", Some(37))];
        for (text, expected) in cases.into_iter().chain([("", None), ("0", None), ("65", None), ("SIGNOPE", None)]) {
            assert_eq!(super::signal_number(text), expected, "{text}");
        }
    }
}
