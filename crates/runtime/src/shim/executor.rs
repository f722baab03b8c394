//! The last step inside a container: from libcontainer's process to the user's program.

use std::collections::HashMap;
use std::ffi::{CString, NulError};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use libcontainer::oci_spec::runtime::Spec;
use libcontainer::workload::{self, ExecutorError, ExecutorSetEnvsError, ExecutorValidationError};
use nix::unistd::{AccessFlags, access, execve};
use seccompiler::BpfProgram;

use super::{capabilities, processes, profile, seccomp};
use crate::sys;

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
    pause: bool,
}

impl Executor {
    pub(super) fn new(spec: &crate::Spec) -> crate::error::Result<Self> {
        let capabilities = capabilities::granted(&spec.security, sys::may_grant)?;
        let filters = match &spec.security.seccomp_profile {
            Some(text) => vec![profile::compile(text, &capabilities)?],
            None if spec.security.seccomp => seccomp::filters(&capabilities)?,
            None => Vec::new(),
        };
        Ok(Self { filters, pause: spec.pause })
    }

    fn become_program(&self, spec: &Spec) -> io::Result<std::convert::Infallible> {
        let command = (!self.pause).then(|| Command::of(spec)).transpose().map_err(io::Error::other)?;
        sys::reset_signals();
        self.filters.iter().try_for_each(|filter| sys::load_seccomp(filter))?;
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
        if self.pause {
            return Ok(());
        }
        Command::of(spec).map(drop).map_err(|error| ExecutorValidationError::ArgValidationError(error.to_string()))
    }

    /// The environment goes straight to `execve`, in order.
    fn setup_envs(&self, _: HashMap<String, String>) -> Result<(), ExecutorSetEnvsError> {
        Ok(())
    }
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
