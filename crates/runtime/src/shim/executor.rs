//! The last step inside a container: from libcontainer's process to the user's program.

use std::collections::HashMap;
use std::ffi::{CString, NulError};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use libcontainer::oci_spec::runtime::{LinuxNamespaceType, Spec};
use libcontainer::workload::{self, ExecutorError, ExecutorSetEnvsError, ExecutorValidationError};
use nix::sys::stat::{fstat, makedev};
use nix::unistd::{AccessFlags, access, dup2_stdin, execve};
use seccompiler::BpfProgram;

use super::{capabilities, processes, profile, seccomp};
use crate::sys;

const NULL: &str = "/dev/null";

#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("no command was given")]
    Empty,
    #[error("executable file {0:?} not found in $PATH")]
    NotInPath(String),
    #[error("cannot execute {0:?}: {1}")]
    Unusable(String, io::Error),
    #[error("the command or its environment contains a NUL byte")]
    Nul(#[from] NulError),
}

#[derive(Clone)]
pub(super) struct Executor {
    filters: Vec<BpfProgram>,
    filter_flags: libc::c_ulong,
    pause: bool,
}

impl Executor {
    pub(super) fn new(spec: &crate::Spec) -> crate::error::Result<Self> {
        let capabilities = capabilities::granted(&spec.security, sys::may_grant)?;
        let (filters, filter_flags) = match &spec.security.seccomp_profile {
            Some(text) => profile::compile(text, &capabilities).map(|(filter, flags)| (vec![filter], flags))?,
            None if spec.security.seccomp => (seccomp::filters(&capabilities)?, 0),
            None => (Vec::new(), 0),
        };
        Ok(Self { filters, filter_flags, pause: spec.pause })
    }

    fn become_program(&self, spec: &Spec) -> io::Result<std::convert::Infallible> {
        let command = (!self.pause).then(|| Command::of(spec)).transpose().map_err(io::Error::other)?;
        // Close-on-exec is too late: `execve` itself would follow a path through one of libcontainer's open folders.
        sys::close_all_but(&[]);
        use_own_null()?;
        sys::reset_signals();
        self.filters.iter().try_for_each(|filter| sys::load_seccomp(filter, self.filter_flags))?;
        let Some(Command { program, args, env }) = command else { return processes::pause() };
        execve(&program, &args, &env).map_err(|error| {
            io::Error::other(CommandError::Unusable(program.to_string_lossy().into_owned(), error.into()))
        })
    }
}

impl workload::Executor for Executor {
    fn exec(&self, spec: &Spec) -> Result<(), ExecutorError> {
        // The start has been reported by now, so the process's own output is the only place left to explain.
        let Err(error) = self.become_program(spec);
        eprintln!("{error}");
        std::process::exit(126)
    }

    fn validate(&self, spec: &Spec) -> Result<(), ExecutorValidationError> {
        let refuse = |error: &dyn ToString| ExecutorValidationError::ArgValidationError(error.to_string());
        if !is_inside(spec) {
            return Err(refuse(&crate::Error::NotRunning));
        }
        if self.pause {
            return Ok(());
        }
        Command::of(spec).map(drop).map_err(|error| refuse(&error))
    }

    /// The environment goes straight to `execve`, in order.
    fn setup_envs(&self, _: HashMap<String, String>) -> Result<(), ExecutorSetEnvsError> {
        Ok(())
    }
}

/// For an exec, libcontainer lists the namespaces of the container's process and joins those that it finds. If that
/// process is reaped just then, the list is empty, and the command would run on the machine itself.
fn is_inside(spec: &Spec) -> bool {
    use LinuxNamespaceType::{Ipc, Mount, Network, Pid, Uts};
    let joined = spec.linux().as_ref().and_then(|linux| linux.namespaces().as_deref()).unwrap_or_default();
    [Ipc, Mount, Network, Pid, Uts].into_iter().all(|kind| joined.iter().any(|namespace| namespace.typ() == kind))
}

/// An exec without input inherits the machine's `/dev/null`, whose owner and mode it could change through `/dev/stdin`.
fn use_own_null() -> io::Result<()> {
    let is_null = |device| device == makedev(1, 3);
    if is_null(fstat(io::stdin())?.st_rdev) {
        // Where the container has removed or replaced its own, a pipe that has ended reads the same.
        let own = nix::sys::stat::stat(NULL).is_ok_and(|found| is_null(found.st_rdev)).then(|| File::open(NULL));
        match own {
            Some(Ok(null)) => dup2_stdin(null)?,
            _ => dup2_stdin(io::pipe()?.0)?,
        }
    }
    Ok(())
}

struct Command {
    program: CString,
    args: Vec<CString>,
    env: Vec<CString>,
}

impl Command {
    fn of(spec: &Spec) -> Result<Self, CommandError> {
        let process = spec.process().as_ref().ok_or(CommandError::Empty)?;
        let (args, env) = (process.args().as_deref().unwrap_or_default(), process.env().as_deref().unwrap_or_default());
        let search_path = env.iter().find_map(|entry| entry.strip_prefix("PATH=")).unwrap_or_default();
        let program = find(args.first().ok_or(CommandError::Empty)?, search_path)?;
        let c_strings = |all: &[String]| all.iter().map(|text| CString::new(&**text)).collect::<Result<Vec<_>, _>>();
        Ok(Self {
            program: CString::new(program.into_os_string().into_vec())?,
            args: c_strings(args)?,
            env: c_strings(env)?,
        })
    }
}

fn find(name: &str, search_path: &str) -> Result<PathBuf, CommandError> {
    let usable = |path: &Path| if path.is_dir() { Err(nix::Error::EISDIR) } else { access(path, AccessFlags::X_OK) };
    if name.contains('/') {
        usable(Path::new(name)).map_err(|error| CommandError::Unusable(name.to_owned(), error.into()))?;
        return Ok(name.into());
    }
    let mut candidates = search_path.split(':').map(|folder| Path::new(folder).join(name));
    candidates.find(|path| usable(path).is_ok()).ok_or_else(|| CommandError::NotInPath(name.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use workload::Executor as _;

    use super::*;

    #[test]
    fn a_command_runs_only_once_it_is_in_the_containers_namespaces() {
        for (kinds, runs) in [("ipc uts network pid mount", true), ("ipc uts network pid cgroup", false), ("", false)] {
            let namespaces: Vec<_> = kinds.split_whitespace().map(|kind| json!({"type": kind})).collect();
            let process = json!({"user": {"uid": 0, "gid": 0}, "cwd": "/", "args": ["/bin/sh"]});
            let spec = json!({"ociVersion": "1.1.0", "process": process, "linux": {"namespaces": namespaces}});
            let executor = Executor::new(&crate::Spec::default()).unwrap();
            assert_eq!(executor.validate(&serde_json::from_value(spec).unwrap()).is_ok(), runs, "{kinds}");
        }
    }
}
