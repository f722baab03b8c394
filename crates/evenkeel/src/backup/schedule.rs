//! Backups that a server makes by itself. Each is a run of `evenkeel backup`, so that the supervisor stays small.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evenkeel_supervisor::Courier;
use jiff::Timestamp;

use crate::data_dir::DataDir;
use crate::files;
use crate::one_line;
use crate::options::Options;

const DAY: u32 = 86_400;
/// After a start, and between two looks at whether one is due.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const PREFIX: &str = "backup-";
const SUFFIX: &str = ".tar.gz";

struct Schedule {
    dir: DataDir,
    folder: PathBuf,
    period: Duration,
    keep: usize,
    with_registry: bool,
}

pub(crate) fn folder(dir: &DataDir, options: &Options) -> PathBuf {
    options.backup_dir.clone().unwrap_or_else(|| dir.path().join("backups"))
}

/// The control process is told of a failure, or null, for its ClusterOperator.
pub(crate) fn start(dir: &DataDir, options: &Options, courier: Courier) -> Result<()> {
    let schedule = Schedule {
        dir: dir.clone(),
        folder: folder(dir, options),
        period: Duration::from_secs(options.backup_seconds.unwrap_or(DAY).into()),
        keep: options.backup_keep.map_or(7, |keep| keep.get().into()),
        with_registry: options.backup_registry.unwrap_or(false),
    };
    if schedule.period.is_zero() {
        return Ok(());
    }
    let run = move || {
        loop {
            std::thread::sleep(schedule.period.min(LONGEST_PAUSE));
            let failure =
                schedule.make_if_due().err().map(|error| format!("the scheduled backup failed: {}", one_line(&error)));
            failure.iter().for_each(|failure| tracing::error!("{failure}"));
            courier.notify(crate::process::CONTROL, failure.into());
        }
    };
    std::thread::Builder::new().name("backups".into()).spawn(run).map(drop).context("cannot start a thread")
}

/// Oldest first. They go by their numbers, since the clock may have been set back.
fn made(folder: &Path) -> Result<Vec<(u64, PathBuf)>> {
    let number = |name: &str| {
        name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.split_once('-').filter(|it| it.0.len() == 6)?.0.parse().ok()
    };
    let mut all: Vec<_> = fs::read_dir(folder)?
        .flatten()
        .filter_map(|entry| Some((number(entry.file_name().to_str()?)?, entry.path())))
        .collect();
    all.sort();
    Ok(all)
}

impl Schedule {
    /// An old one goes only once a new one is whole.
    fn make_if_due(&self) -> Result<()> {
        files::create_private(&self.folder)?;
        let (all, age) = (made(&self.folder)?, |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok());
        if all.last().and_then(|last| age(&last.1)).is_some_and(|age| age < self.period) {
            return Ok(());
        }
        let drafts = fs::read_dir(&self.folder)?
            .flatten()
            .filter(|it| it.file_name().to_string_lossy().starts_with(super::DRAFT));
        drafts
            .filter(|it| age(&it.path()).is_none_or(|age| age > LONGEST_PAUSE))
            .try_for_each(|it| files::remove(&it.path()))?;
        let name = format!(
            "{PREFIX}{:06}-{}{SUFFIX}",
            all.last().map_or(1, |last| last.0 + 1),
            Timestamp::now().strftime("%Y%m%dT%H%M%SZ")
        );
        let mut backup = Command::new(crate::upgrade::OWN_PROGRAM);
        backup
            .arg0("evenkeel")
            .arg("backup")
            .arg("--data-dir")
            .arg(self.dir.path())
            .args(self.with_registry.then_some("--registry"));
        let outcome = backup.arg("--").arg(self.folder.join(name)).stdin(Stdio::null()).output()?;
        ensure!(
            outcome.status.success(),
            "{}",
            String::from_utf8_lossy(&outcome.stderr).trim().trim_start_matches("evenkeel: ")
        );
        made(&self.folder)?.iter().rev().skip(self.keep).try_for_each(|(_, path)| files::remove(path))
    }
}
