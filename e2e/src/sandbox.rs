//! The way into the throwaway machine that the script `e2e/sandbox` makes.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

/// The address of the machine inside.
pub const ADDRESS: &str = "192.0.2.2";

const VARIABLE: &str = "E2E_SANDBOX";

/// A command that runs `program` in a new sandbox. It needs root.
///
/// The sandbox is removed when the thread that spawned it ends, however that happens: it is told by a signal, and has
/// a process group of its own so that what kills the caller doesn't kill the clean-up.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "TERM", "bash"]).arg(crate::root().join("e2e/sandbox")).arg(program);
    command.env("PATH", crate::path()).stdin(Stdio::null()).process_group(0);
    command
}

pub fn is_inside() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// A path in the scratch folder. It fails outside a sandbox, so nothing that needs one starts on the real machine.
pub fn scratch(name: &str) -> Result<PathBuf> {
    Ok(PathBuf::from(std::env::var_os(VARIABLE).context("this runs only in a sandbox")?).join(name))
}
