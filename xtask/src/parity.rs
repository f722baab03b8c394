//! Compares the API server's answers with recorded ones of kube-apiserver, where the checker is beside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::etcd::Etcd;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::{self, Platform};
use evenkeel_e2e::{process, sandbox};

/// Each suite, and the percentage of its answers that must agree.
pub(crate) const SUITES: &[(&str, u8)] =
    &[("create", 99), ("invalid", 99), ("apply", 99), ("patch", 99), ("table", 99), ("protocol", 99)];

pub(crate) const BACKENDS: [&str; 2] = ["file", "etcd"];

pub(crate) const PROGRAMS: &[&str] = &["setpriv", "ip", "python3", "kubectl", "etcd", "openssl", "curl"];
pub(crate) const STEP: &str = "parity-step";

pub(crate) fn checker() -> PathBuf {
    evenkeel_e2e::root().join("../shared/parity/parity")
}

/// Runs one suite against a fresh API server in a sandbox. It needs root.
pub(crate) fn step(binary: &Path, suite: &str, backend: &str) -> Result<()> {
    if !sandbox::is_inside() {
        let status = sandbox::command(crate::this_program()?).arg(STEP).arg(binary).args([suite, backend]).status()?;
        ensure!(status.success(), "the parity suite {suite} failed");
        return Ok(());
    }
    let (_, minimum) = SUITES.iter().find(|(name, _)| *name == suite).context("no such suite")?;
    platform::install(binary)?;
    let etcd = (backend == "etcd").then(|| Etcd::start(vec![Machine::server()])).transpose()?;
    let platform = Platform::up(&format!("--only api {}", etcd.as_ref().map_or("", |it| &it.flags)))?;
    let misses = sandbox::scratch("misses.jsonl")?;
    let mut check = Command::new("python3");
    check.arg("-B").arg(checker()).arg("check").arg(&platform.kubeconfig).arg("--misses").arg(&misses);
    if check.args(["--suite", suite, "--min", &minimum.to_string()]).status()?.success() {
        return Ok(());
    }
    for miss in std::fs::read_to_string(misses).unwrap_or_default().lines().take(40) {
        eprintln!("{miss:.600}");
    }
    anyhow::bail!("less than {minimum}% of the answers agree, or the checker failed\n{}", process::logs()?)
}
