//! A running `evenkeel up`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::process::Running;
use crate::{sandbox, wait};

/// The default data directory. In a sandbox, `/var/lib` is private and starts empty.
pub const DATA: &str = "/var/lib/evenkeel";

/// Copies the binary into the sandbox, where any user can run it and a build can't replace it.
pub fn install(built: &Path) -> Result<()> {
    ensure!(built.is_file(), "{} isn't built; `cargo xtask test` builds it", built.display());
    std::fs::copy(built, binary()?)?;
    Ok(())
}

/// Where [`install`] puts the binary.
pub fn binary() -> Result<PathBuf> {
    sandbox::scratch("evenkeel")
}

/// The installed binary, with arguments that spaces separate.
pub fn evenkeel(arguments: &str) -> Result<Command> {
    let mut command = Command::new(binary()?);
    command.args(arguments.split_whitespace());
    Ok(command)
}

pub struct Platform {
    pub supervisor: Running,
    pub kubeconfig: PathBuf,
}

impl Platform {
    /// Runs `evenkeel up` with these flags on the default data directory.
    pub fn up(flags: &str) -> Result<Self> {
        Self::start(&mut evenkeel(&format!("up {flags}"))?, Path::new(DATA))
    }

    /// Runs a command that ends in `up` on `data`. Returns once there is a kubeconfig, which for a new data directory
    /// means that the API is ready.
    pub fn start(command: &mut Command, data: &Path) -> Result<Self> {
        let mut supervisor = Running::server("evenkeel", command)?;
        let kubeconfig = data.join("kubeconfig");
        wait::every(Duration::from_millis(2), "the kubeconfig", || {
            ensure!(kubeconfig.exists() || supervisor.has_ended()?, "{} is missing", kubeconfig.display());
            Ok(())
        })?;
        ensure!(!supervisor.has_ended()?, "`evenkeel up` ended:\n{}", supervisor.stdout()?);
        Ok(Self { supervisor, kubeconfig })
    }
}
