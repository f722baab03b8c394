//! Becoming root for the steps that need it. Builds never do, so the checkout stays its owner's.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use anyhow::{Result, ensure};

/// The way to root on this machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Root {
    Already,
    Sudo,
}

impl Root {
    /// May ask for a password.
    pub(crate) fn find() -> Result<Self> {
        if std::fs::metadata("/proc/self")?.uid() == 0 {
            return Ok(Self::Already);
        }
        let allowed = Command::new("sudo").arg("true").status().is_ok_and(|status| status.success());
        ensure!(allowed, "root is needed, and sudo is missing or refused");
        Ok(Self::Sudo)
    }

    /// Runs `program` as root, with the installed tools on its `PATH`.
    pub(crate) fn command(self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(if self == Self::Sudo { "sudo" } else { "env" });
        if self == Self::Sudo {
            command.arg("env");
            // sudo drops the environment. Others can read a command line, so only settings go on it.
            let is_setting = |name: &str| name.starts_with("EVENKEEL_") && !name.contains("TOKEN");
            let kept = std::env::vars().filter(|(name, _)| is_setting(name) || name.starts_with("RUST_"));
            command.args(kept.map(|(name, value)| format!("{name}={value}")));
        }
        command.arg(format!("PATH={}", evenkeel_e2e::path())).arg(program);
        command
    }

    /// Root in a container often can't make namespaces.
    pub(crate) fn check_namespaces(self) -> Result<()> {
        let output = self.command("unshare").args(["--net", "--mount", "--pid", "--fork", "true"]).output()?;
        ensure!(
            output.status.success(),
            "root can't make namespaces: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }
}
