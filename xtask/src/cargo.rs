//! Building with Cargo.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The flags that build only what the end-to-end tests need.
pub(crate) const E2E: &[&str] = &["--bin", "evenkeel", "--example", "test-release", "--test", "e2e"];

/// The flags that build the optimized binary.
pub(crate) const RELEASE: &[&str] = &["--release", "--bin", "evenkeel"];

/// A program that a build made.
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    /// The name of its target.
    name: String,
    /// The folder of its package.
    pub(crate) folder: PathBuf,
    pub(crate) is_test: bool,
}

/// A Cargo command on the whole workspace. Naming fewer packages would change the dependencies' features, and so build
/// them a second time.
pub(crate) fn command(verb: &str) -> Command {
    let mut command = plain();
    command.args([verb, "--workspace"]);
    command
}

pub(crate) fn plain() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(evenkeel_e2e::root());
    // `cargo run` describes xtask in these. Build scripts that watch them would run again in a plain `cargo build`.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn build(flags: &[&str]) -> Result<Vec<Executable>> {
    let mut build = command("build");
    let output = build.args(flags).arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(executable).collect())
}

/// The `evenkeel` binary among what was built.
pub(crate) fn platform(built: &[Executable]) -> Result<PathBuf> {
    let found = built.iter().find(|executable| executable.name == "evenkeel" && !executable.is_test);
    Ok(found.context("the build made no evenkeel binary")?.path.clone())
}

pub(crate) fn e2e_tests(built: &[Executable]) -> Result<PathBuf> {
    let found = built.iter().find(|executable| executable.is_test && executable.folder.ends_with("e2e"));
    Ok(found.context("the build made no end-to-end tests")?.path.clone())
}

fn executable(message: &str) -> Option<Executable> {
    let message: Value = serde_json::from_str(message).ok()?;
    Some(Executable {
        path: message["executable"].as_str()?.into(),
        name: message["target"]["name"].as_str()?.into(),
        folder: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
        is_test: message["profile"]["test"].as_bool()?,
    })
}
