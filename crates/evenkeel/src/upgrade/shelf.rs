//! The releases on this machine's disk, and the record of which one it runs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evenkeel_images::Digest;
use evenkeel_upgrade::release::Signed;
use evenkeel_upgrade::state::{IMPORTED, Outcome, Release};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::OWN_PROGRAM;
use crate::data_dir::DataDir;
use crate::files::{self, read_json, write_json};

pub(super) const PROGRAM: &str = "evenkeel";
pub(super) const SIGNED: &str = "signed.json";
const RELEASE: &str = "release.json";
const DRAFT: &str = ".draft-";
const DRAFT_LIFE: Duration = Duration::from_secs(3600);
/// Beside the binaries: for the backup, and the copy of the data.
const SPARE_BYTES: u64 = 64 << 20;

/// Each release has a folder, named by its digest.
#[derive(Clone)]
pub(crate) struct Shelf(PathBuf);

pub(crate) struct Draft(TempDir);

/// Every version reads this, also an old binary that only passes on to the current release.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Record {
    /// What a start runs. `None` means the installed binary.
    pub(super) current: Option<Release>,
    pub(super) previous: Option<Release>,
    /// The cluster has yet to complete the upgrade to `current`.
    pub(super) is_provisional: bool,
    /// The [`fingerprint`] that the installed binary had when it last ran by itself.
    pub(super) installed: String,
    /// The last attempt, with how often this machine has begun to switch in it.
    pub(super) switches: (String, u32),
    pub(super) failure: Option<(String, Outcome)>,
}

/// Tells whether the running binary has been replaced, without reading it.
pub(super) fn fingerprint() -> String {
    fs::metadata(OWN_PROGRAM).map(|it| format!("{} {}.{}", it.len(), it.mtime(), it.mtime_nsec())).unwrap_or_default()
}

impl Draft {
    pub(crate) fn program(&self) -> PathBuf {
        self.0.path().join(PROGRAM)
    }
}

impl Shelf {
    pub(crate) fn of(dir: &DataDir) -> Self {
        Self(dir.releases())
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn program(&self, release: &Release) -> PathBuf {
        self.0.join(release.digest.hex()).join(PROGRAM)
    }

    pub(super) fn get(&self, digest: &Digest) -> Option<Release> {
        read_json(&self.0.join(digest.hex()).join(RELEASE)).ok()?
    }

    pub(super) fn signed(&self, digest: &Digest) -> Option<Signed> {
        read_json(&self.0.join(digest.hex()).join(SIGNED)).ok()?
    }

    fn folders(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(&self.0).into_iter().flatten().flatten()
    }

    pub(super) fn all(&self) -> Vec<Release> {
        let whole = self.folders().filter(|it| !it.file_name().to_string_lossy().starts_with(DRAFT));
        let mut all: Vec<Release> = whole.filter_map(|it| read_json(&it.path().join(RELEASE)).ok()?).collect();
        all.sort_by(|a, b| a.digest.hex().cmp(b.digest.hex()));
        all
    }

    pub(super) fn record(&self) -> Result<Record> {
        Ok(read_json(&self.0.join("record.json"))?.unwrap_or_default())
    }

    pub(super) fn write(&self, record: &Record) -> Result<()> {
        files::create_private(&self.0).and_then(|()| write_json(&self.0.join("record.json"), record))
    }

    /// For a binary of `size`: there must be room for it, its layer, this one's copy, and the canary's image.
    pub(crate) fn draft(&self, size: u64) -> Result<Draft> {
        files::create_private(&self.0)?;
        let needed =
            size.saturating_add(fs::metadata(OWN_PROGRAM)?.len()).saturating_mul(2).saturating_add(SPARE_BYTES);
        let disk = nix::sys::statvfs::statvfs(&self.0)?;
        let free = disk.blocks_available().saturating_mul(disk.fragment_size());
        ensure!(
            free >= needed,
            "it needs {} MiB of disk space in {}, and {} MiB are free",
            needed >> 20,
            self.0.display(),
            free >> 20
        );
        Ok(Draft(tempfile::Builder::new().prefix(DRAFT).tempdir_in(&self.0)?))
    }

    pub(crate) fn keep(&self, draft: Draft, release: &Release, signed: Option<&Signed>) -> Result<()> {
        signed.map(|signed| write_json(&draft.0.path().join(SIGNED), signed)).transpose()?;
        write_json(&draft.0.path().join(RELEASE), release)?;
        let folder = self.0.join(release.digest.hex());
        // File by file, since a start may need the one that is there.
        files::create_private(&folder)?;
        for name in [PROGRAM, SIGNED, RELEASE].into_iter().filter(|name| draft.0.path().join(name).exists()) {
            fs::rename(draft.0.path().join(name), folder.join(name))?;
        }
        Ok([&folder, &self.0].into_iter().try_for_each(|it| fs::File::open(it)?.sync_all())?)
    }

    /// Of the running binary, to go back to when that is gone.
    pub(super) fn keep_copy(&self, own: &Release) -> Result<()> {
        let draft = self.draft(0)?;
        fs::copy(OWN_PROGRAM, draft.program())
            .and_then(|_| fs::File::open(draft.program())?.sync_all())
            .context("cannot copy this program")?;
        self.keep(draft, own, None)
    }

    /// Keeps what is in use, and the imports that may yet be.
    pub(super) fn prune(&self, own: &Release, previous: Option<&Release>) -> Result<()> {
        let is_kept = |it: &Release| {
            it.is(own)
                || previous.is_some_and(|previous| it.is(previous))
                || (it.repository == IMPORTED && it.version >= own.version)
        };
        let unused = self.all().into_iter().filter(|it| !is_kept(it)).map(|it| self.0.join(it.digest.hex()));
        let is_old = |entry: &fs::DirEntry| {
            entry.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok()).is_none_or(|age| age > DRAFT_LIFE)
        };
        let abandoned = self.folders().filter(|it| it.file_name().to_string_lossy().starts_with(DRAFT) && is_old(it));
        unused.chain(abandoned.map(|it| it.path())).try_for_each(|folder| files::remove(&folder))
    }
}
