//! After an upgrade the installed binary is out of date, and passes each command on to the current release.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use evenkeel_supervisor::Lock;
use evenkeel_upgrade::state::Release;

use super::shelf::{self, Record, Shelf};
use crate::Build;
use crate::data_dir::{self, DataDir};

/// Holds the digest of the release that a process was started as.
const RELEASE: &str = "EVENKEEL_RELEASE";

/// The same command line, for that release.
pub(super) fn command(shelf: &Shelf, release: &Release) -> Command {
    let (mut command, mut arguments) = (Command::new(shelf.program(release)), std::env::args_os());
    command.arg0(arguments.next().unwrap_or_default()).args(arguments).env(RELEASE, release.digest.to_string());
    command
}

/// `None` for the installed binary.
pub(super) fn own_release(shelf: &Shelf) -> Option<Release> {
    shelf.get(&std::env::var(RELEASE).ok()?.parse().ok()?)
}

/// Returns if this program is the one to run. `is_own` tells the first arguments that never concern a data directory.
pub(crate) fn pass_on(is_own: impl Fn(&str) -> bool) -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if std::env::var_os(RELEASE).is_some() || arguments.first().and_then(|it| it.to_str()).is_none_or(is_own) {
        return Ok(());
    }
    let shelf = Shelf::of(&DataDir::at(&data_dir_in(&arguments))?);
    // Root must not run what another user has put there.
    if !shelf
        .path()
        .symlink_metadata()
        .is_ok_and(|it| it.uid() == nix::unistd::geteuid().as_raw() && it.mode() & 0o077 == 0)
    {
        return Ok(());
    }
    let record = shelf.record()?;
    let Some(release) = chosen(&record, &Build::own().installed()?, &shelf::fingerprint()) else { return Ok(()) };
    Err(command(&shelf, release).exec()).with_context(|| {
        format!(
            "cannot run Evenkeel {}, which this machine was upgraded to: install that version, or a later one",
            release.version
        )
    })
}

/// For a release that has broken the API itself: the next start runs the one before. Returns that.
pub(crate) fn revert(dir: &DataDir) -> Result<Release> {
    let shelf = Shelf::of(dir);
    let record = shelf.record()?;
    let previous = record.previous.clone().with_context(|| format!("{dir} has no earlier release"))?;
    let (_lock, format) = (Lock::take(dir.path(), crate::up::LOCK_PATIENCE)?, dir.format()?);
    ensure!(
        format <= previous.data_format,
        "the data has the format {format}, which Evenkeel {} can't read: restore a backup",
        previous.version
    );
    let installed = if std::env::var_os(RELEASE).is_none() { shelf::fingerprint() } else { record.installed };
    shelf.write(&Record {
        current: Some(previous.clone()),
        previous: record.current,
        installed,
        ..Record::default()
    })?;
    Ok(previous)
}

/// A binary that has been installed since the upgrade takes over, unless it is older.
fn chosen<'r>(record: &'r Record, installed: &Release, fingerprint: &str) -> Option<&'r Release> {
    record.current.as_ref().filter(|current| record.installed == fingerprint || installed.version < current.version)
}

/// Without the usual types, which would refuse a later version's flags and keys.
fn data_dir_in(arguments: &[OsString]) -> PathBuf {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct File {
        data_dir: PathBuf,
    }
    let setting = |flag: &str, variable: &str| {
        let apart = arguments.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1].clone());
        let joined =
            || arguments.iter().find_map(|it| Some(it.to_str()?.strip_prefix(flag)?.strip_prefix('=')?.into()));
        apart.or_else(joined).or_else(|| std::env::var_os(variable)).filter(|it| !it.is_empty()).map(PathBuf::from)
    };
    let in_file = || {
        // A pipe could be read only once.
        let bytes = std::fs::read(setting("--config", "EVENKEEL_CONFIG").filter(|it| it.is_file())?).ok()?;
        crate::options::parse_file::<File>(&bytes).ok().map(|file| file.data_dir)
    };
    setting("--data-dir", "EVENKEEL_DATA_DIR").or_else(in_file).unwrap_or_else(|| data_dir::DEFAULT.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_release_runs_unless_a_binary_as_new_was_installed_since() {
        let release = |version: &str| Release::installed(version.parse().unwrap(), 1);
        let record = Record { current: Some(release("0.2.0")), installed: "same".into(), ..Record::default() };
        for (version, fingerprint, passes_on) in [
            ("0.1.0", "same", true),
            ("0.3.0", "same", true),
            ("0.1.5", "other", true),
            ("0.2.0", "other", false),
            ("0.3.0", "other", false),
        ] {
            assert_eq!(chosen(&record, &release(version), fingerprint).is_some(), passes_on, "{version} {fingerprint}");
        }
    }

    #[test]
    fn the_data_directory_is_found_among_flags_and_keys_of_any_version() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}---\r\n# a note\r\n---\r\nfuture: 1\r\ndata-dir: /b\r\n---\r\n").unwrap();
        let config = format!("--config {}", file.path().display());
        for (line, expected) in [
            ("up --future --data-dir /a", "/a"),
            (&format!("{config} --data-dir=/a down"), "/a"),
            (&format!("up {config}"), "/b"),
        ] {
            assert_eq!(
                data_dir_in(&Vec::from_iter(line.split(' ').map(OsString::from))),
                PathBuf::from(expected),
                "{line}"
            );
        }
    }
}
