//! The data directory. `docs/running.md` lists what it holds.

use std::fmt;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use evenkeel_supervisor::Lock;

use crate::build::{Build, OLDEST_FORMAT};
use crate::files::{create_private, read_json, remove, write_json, write_private};
use crate::plan::Fixed;

pub(crate) const DEFAULT: &str = "/var/lib/evenkeel";
const FORMAT_FILE: &str = "format";
const FIXED_FILE: &str = "cluster.json";
/// Belongs to the file system, when the directory is a disk of its own.
const LOST_AND_FOUND: &str = "lost+found";
/// What a first start leaves if it is interrupted before it has written the format.
const HARMLESS: [&str; 3] = [LOST_AND_FOUND, Lock::FILE, "format.new"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Nothing,
    Empty,
    Cluster,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct DataDir(PathBuf);

impl fmt::Display for DataDir {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(out)
    }
}

impl DataDir {
    /// Resolves links, so that a directory has one name, before and after it exists.
    pub(crate) fn at(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path).with_context(|| format!("{path:?} can't be a data directory"))?;
        let resolve = |known: &Path| {
            let rest = absolute.strip_prefix(known).ok()?;
            Some(known.canonicalize().ok()?.components().chain(rest.components()).collect())
        };
        Ok(Self(absolute.ancestors().find_map(resolve).unwrap_or_else(|| absolute.clone())))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    pub(crate) fn pki(&self) -> PathBuf {
        self.0.join("pki")
    }

    /// Only a node that has joined has this file.
    pub(crate) fn membership(&self) -> PathBuf {
        self.pki().join("membership.json")
    }

    /// This file appears when the server says that the node was removed.
    pub(crate) fn removed(&self) -> PathBuf {
        self.0.join("removed")
    }

    /// The only folder that the control process can reach.
    pub(crate) fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    /// Where the store is, and the keys to it.
    pub(crate) fn storage(&self) -> PathBuf {
        self.pki().join("store.json")
    }

    /// The servers that this node last knew of.
    pub(crate) fn servers(&self) -> PathBuf {
        self.0.join("servers.json")
    }

    /// The only folder that the edge process can reach.
    pub(crate) fn edge(&self) -> PathBuf {
        self.0.join("edge")
    }

    /// Where the administrator puts static pods.
    pub(crate) fn manifests(&self) -> PathBuf {
        self.0.join("manifests")
    }

    pub(crate) fn releases(&self) -> PathBuf {
        self.0.join("releases")
    }

    pub(crate) fn node(&self) -> PathBuf {
        self.0.join("node")
    }

    /// Refuses a directory that isn't ours to write to. Changes nothing.
    pub(crate) fn inspect(&self) -> Result<Found> {
        let names = match self.names() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("cannot read {self}: use sudo, or another --data-dir")
            }
            outcome => outcome.with_context(|| format!("cannot read {self}"))?,
        };
        if names.iter().all(|name| HARMLESS.iter().any(|harmless| name == harmless)) {
            return Ok(Found::Empty);
        }
        // Anybody might have a file called `format`, and `reset` deletes what this accepts.
        let familiar = names.iter().any(|name| name == Lock::FILE || name == FIXED_FILE);
        match (self.format().ok(), Build::own().data_format) {
            (Some(format), newest) if familiar && (OLDEST_FORMAT..=newest).contains(&format) => Ok(Found::Cluster),
            (Some(newer), newest) if newer > newest => {
                bail!(
                    "{self} has format {newer}, which is newer than this Evenkeel reads ({newest}): use a later version"
                )
            }
            _ => bail!("{self} is not empty, and is not an Evenkeel data directory: choose another --data-dir"),
        }
    }

    /// Writes what every data directory has. The caller holds the lock.
    pub(crate) fn prepare(&self, fixed: &Fixed) -> Result<()> {
        if self.inspect()? != Found::Cluster {
            write_private(&self.0.join(FORMAT_FILE), &format!("{}\n", Build::own().data_format))?;
        }
        write_json(&self.0.join(FIXED_FILE), fixed)?;
        create_private(&self.store())?;
        create_private(&self.pki())
    }

    pub(crate) fn format(&self) -> Result<u64> {
        fs::read_to_string(self.0.join(FORMAT_FILE))?
            .trim()
            .parse()
            .with_context(|| format!("the format of {self} is damaged"))
    }

    pub(crate) fn set_format(&self, format: u64) -> Result<()> {
        write_private(&self.0.join(FORMAT_FILE), &format!("{format}\n"))
    }

    /// From then on no earlier version opens the directory.
    pub(crate) fn raise_format(&self, format: u64) -> Result<()> {
        if self.format()? < format { self.set_format(format) } else { Ok(()) }
    }

    pub(crate) fn fixed(&self) -> Result<Option<Fixed>> {
        read_json(&self.0.join(FIXED_FILE))
    }

    /// Deletes what the directory holds. The format and the lock go last, so an interrupted run can be repeated.
    pub(crate) fn clear(&self) -> Result<()> {
        let mut names = self.names().with_context(|| format!("cannot read {self}"))?;
        names.retain(|name| name != LOST_AND_FOUND);
        names.sort_by_key(|name| (name == Lock::FILE, name == FORMAT_FILE));
        names.iter().try_for_each(|name| remove(&self.0.join(name)))
    }

    fn names(&self) -> io::Result<Vec<std::ffi::OsString>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name())).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_our_own_directories_are_accepted() {
        let cases: [(&[(&str, &str)], &str); 7] = [
            (&[], "Empty"),
            (&[("lost+found", ""), ("lock", "")], "Empty"),
            (&[("format", "1\n"), ("lock", "")], "Cluster"),
            (&[("format", "2\n")], "has format 2, which is newer"),
            (&[("thesis.tex", "")], "not an Evenkeel data directory"),
            (&[("format", "1"), ("thesis.tex", "")], "not an Evenkeel data directory"),
            (&[("format", "A4"), ("lock", "")], "not an Evenkeel data directory"),
        ];
        for (files, expected) in cases {
            let folder = tempfile::tempdir().unwrap();
            files.iter().for_each(|(name, content)| fs::write(folder.path().join(name), content).unwrap());
            let found = DataDir::at(folder.path()).unwrap().inspect();
            let shown = found.map_or_else(|error| error.to_string(), |found| format!("{found:?}"));
            assert!(shown.contains(expected), "{files:?}: {shown}");
        }
    }

    #[test]
    fn a_directory_is_made_private_remembered_and_cleared() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(folder.path(), folder.path().join("link")).unwrap();
        let dir = DataDir::at(&folder.path().join("link/data")).unwrap();
        assert_eq!(dir.path(), folder.path().canonicalize().unwrap().join("data"));
        assert_eq!(dir.inspect().unwrap(), Found::Nothing);

        let range = |text: &str| text.parse().unwrap();
        let fixed = Fixed { pod_range: range("10.0.0.0/16"), service_range: range("10.1.0.0/16"), node_name: None };
        create_private(dir.path()).unwrap();
        dir.prepare(&fixed).unwrap();
        assert_eq!((dir.inspect().unwrap(), dir.fixed().unwrap()), (Found::Cluster, Some(fixed)));
        for path in [dir.0.clone(), dir.store(), dir.pki(), dir.0.join(FIXED_FILE)] {
            assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }

        std::os::unix::fs::symlink(folder.path(), dir.store().join("outside")).unwrap();
        dir.clear().unwrap();
        assert!(dir.names().unwrap().is_empty() && folder.path().join("link").exists());
    }
}
