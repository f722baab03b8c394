//! Mounts that outlive the process that made them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::error::{Context, Result};

/// Whether another file system is mounted at `path`.
pub fn is_mounted(path: &Path) -> bool {
    let device = |path: &Path| fs::symlink_metadata(path).map(|found| found.dev()).ok();
    device(path).is_some_and(|own| Some(own) != path.parent().and_then(device))
}

/// Makes `path` a folder in memory, unless it already is one.
pub fn ensure_tmpfs(path: &Path, mode: u32, size_bytes: Option<i64>) -> Result<()> {
    fs::create_dir_all(path).at("create", path)?;
    if is_mounted(path) {
        return Ok(());
    }
    let size = size_bytes.map(|bytes| format!(",size={bytes}")).unwrap_or_default();
    let options = format!("mode={mode:o}{size}");
    mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(&*options)).at("mount", path)
}

/// Detaches what is mounted at `path`, with all below it. Does nothing if nothing is.
pub fn unmount(path: &Path) -> Result<()> {
    match umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
        Err(nix::Error::EINVAL | nix::Error::ENOENT) => Ok(()),
        Err(nix::Error::EPERM) if !is_mounted(path) => Ok(()),
        outcome => outcome.at("unmount", path),
    }
}

/// Shows `source` at `target`, which must exist.
pub fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>).at("mount", target)
}
