//! Running a release's binary where it can do no harm.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use evenkeel_supervisor::{Lock, remote};
use evenkeel_upgrade::release::Manifest;
use nix::sched::{CloneFlags, unshare};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::OWN_PROGRAM;
use crate::block_on;
use crate::data_dir::DataDir;
use crate::files;

const ANSWER_TIME: Duration = Duration::from_secs(20);
const DATA_TIME: Duration = Duration::from_secs(600);
const OPENING_TIME: Duration = Duration::from_secs(150);

/// Without this process's variables, one of which could lead it to the cluster's etcd.
fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .arg0("evenkeel")
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("EVENKEEL_")));
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

fn complaint(said: &[u8], status: std::process::ExitStatus) -> String {
    let line = String::from_utf8_lossy(said)
        .lines()
        .last()
        .map(|it| it.trim_start_matches("evenkeel: ").chars().take(500).collect());
    line.unwrap_or_else(|| format!("it ended with {status}"))
}

async fn output(command: &mut Command, patience: Duration) -> Result<Vec<u8>> {
    let ended = timeout(patience, command.output())
        .await
        .ok()
        .with_context(|| format!("it did not end within {patience:?}"))??;
    ensure!(ended.status.success(), complaint(&ended.stderr, ended.status));
    Ok(ended.stdout)
}

pub(crate) async fn describe(program: &Path) -> Result<Manifest> {
    let text =
        output(command(program).args(["release", "describe"]), ANSWER_TIME).await.context("it can't be run here")?;
    serde_json::from_slice(&text).context("it is no Evenkeel that can be a release")
}

/// A command of this version, on that directory and file.
pub(super) async fn own(name: &str, dir: &DataDir, file: &Path) -> Result<()> {
    output(command(OWN_PROGRAM.as_ref()).arg(name).arg("--data-dir").arg(dir.path()).arg(file), DATA_TIME)
        .await
        .map(drop)
}

/// Also ends one that was left running by a supervisor that was killed.
pub(super) fn remove_copy(copy: &DataDir) -> Result<()> {
    if copy.path().exists() {
        remote::stop(copy.path())?;
        drop(Lock::wait(copy.path(), ANSWER_TIME)?);
    }
    files::remove(copy.path())
}

/// Has `program` serve the API from a copy of the data, which this version must be able to read afterwards. Returns how
/// long that took to start.
pub(super) fn rehearse(program: &Path, backup: &Path, copy: &DataDir) -> Result<Duration> {
    let rehearsal = || {
        // From there it reaches no node, webhook or registry.
        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
        block_on(async {
            own("restore", copy, backup).await.context("cannot copy the data")?;
            let opening = open(program, copy).await.context("it can't open a copy of the data")?;
            own("backup", copy, &copy.path().join("after"))
                .await
                .context("this version can't read the data after it")?;
            Ok(opening)
        })
    };
    remove_copy(copy)?;
    let outcome =
        std::thread::scope(|scope| scope.spawn(rehearsal).join()).unwrap_or_else(|_| bail!("the check met a bug"));
    outcome.and_then(|opening| remove_copy(copy).map(|()| opening)).inspect_err(|_| drop(remove_copy(copy)))
}

async fn open(program: &Path, copy: &DataDir) -> Result<Duration> {
    let (began, mut up) = (Instant::now(), command(program));
    up.args(["up", "--only", "api", "--api-port", "0", "--backup-seconds", "0", "--data-dir"]).arg(copy.path());
    let mut running = std::pin::pin!(output(&mut up, OPENING_TIME));
    let opened = async {
        while !copy.kubeconfig().exists() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        outcome = &mut running => outcome.and_then(|_| bail!("it stopped by itself"))?,
        () = opened => {}
    }
    let opening = began.elapsed();
    remote::stop(copy.path())?;
    running.await.map(|_| opening)
}
