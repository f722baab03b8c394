//! The code that runs in the spawner and its descendants. None of it may start a thread.
//!
//! ```text
//! spawner ── shim ─┬─ launcher (ends at once) ── the container's process, which the shim inherits
//!                  └─ one helper an exec ─────── the command
//! ```
//!
//! libcontainer runs only in the launcher and the helpers, so a shim stays small and never blocks on it.

mod account;
mod app_armor;
mod audience;
mod capabilities;
mod devices;
mod enter;
mod executor;
mod launch;
pub(crate) mod nest;
mod oci;
mod processes;
mod profile;
mod rootfs;
mod seccomp;
mod serve;
mod stdio;

use std::ffi::CString;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};

pub use self::oci::DEFAULT_PATH;
pub(crate) use self::profile::ProfileError;
pub use self::profile::check_seccomp_profile;
use crate::cgroup::Cgroup;
use crate::error::{Context, Result};
use crate::folder::{self, Folder};
use crate::{protocol, sys};

/// The spawner's `argv[0]`, and every shim's process name.
pub(crate) const NAME: &str = "evenkeel-shim";
const OPEN_FILES: u64 = 1 << 20;

/// Runs the spawner if this process was started as one. Call it first thing in `main`, before any thread exists.
pub fn shim_main() -> Option<ExitCode> {
    let mut args = std::env::args_os();
    if args.next()? != NAME {
        return None;
    }
    let (Some(containers), Some(cgroup)) = (args.next(), args.next()) else { return Some(ExitCode::FAILURE) };
    spawn_shims(Path::new(&containers), &Cgroup(cgroup.into()));
    Some(ExitCode::SUCCESS)
}

/// Forks a shim for each request on standard input, until the runtime hangs up.
fn spawn_shims(containers: &Path, cgroup: &Cgroup) {
    sys::close_all_but(&[]);
    sys::reap_automatically(true);
    // Nobody reads our standard error, so a failure here is reported as each container's failure to start.
    let detached = detach(cgroup);
    while let Ok(Some((id, fds))) = protocol::receive::<String>(std::io::stdin()) {
        let Some(listener) = fds.first() else { continue };
        let folder = Folder(containers.join(&id));
        let shim = || {
            // Standard output is the lock that shows the spawner to be alive.
            let released = nix::unistd::dup2_stdout(std::io::stderr()).to("release the spawner's lock");
            match detached.as_ref().and(released.as_ref()) {
                Ok(()) => match folder.read(folder::RECORD) {
                    Ok(record) => serve::run(&folder, &cgroup.of_container(&id, &record), listener.as_fd()),
                    Err(error) => serve::record_failure(&folder, &error),
                },
                Err(error) => serve::record_failure(&folder, error),
            }
        };
        if let Err(error) = sys::fork(&[listener.as_fd()], shim).to("fork a shim") {
            serve::record_failure(&folder, &error);
        }
    }
}

/// Cuts the ties to whatever started the platform. Shims and containers inherit all of this.
fn detach(cgroup: &Cgroup) -> Result<()> {
    nix::unistd::setsid().to("start a session")?;
    nix::sys::prctl::set_name(&CString::new(NAME).to("name the shim")?).to("name the shim")?;
    // A signal meant for the platform, such as `pkill evenkeel`, must not cost a container its shim.
    let blocked = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    blocked.thread_set_mask().to("block signals")?;
    umask(Mode::from_bits_truncate(0o022));
    adjust_oom_score(-998);
    let most = getrlimit(Resource::RLIMIT_NOFILE).to("read the file limit")?.1.min(OPEN_FILES);
    setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES, OPEN_FILES)
        .or_else(|_| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .to("raise the file limit")?;
    cgroup.child("shims").enter()
}

/// Lowering the score takes a capability that root lacks on some machines; zero is then the closest.
fn adjust_oom_score(score: i32) {
    let write = |score: i32| std::fs::write("/proc/self/oom_score_adj", score.to_string());
    let _ = write(score).or_else(|_| write(0));
}
