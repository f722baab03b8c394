//! Mounts that outlive the process that made them.

use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::error::{Context, Result};

const TABLE: &str = "/proc/self/mountinfo";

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

/// The mount points at or below these folders, the outer ones first.
pub fn below(folders: &[&Path]) -> Result<Vec<PathBuf>> {
    // Where a folder is itself a link, what that leads to is somebody else's.
    let folders = folders.iter().filter(|folder| !folder.is_symlink());
    let folders: Vec<PathBuf> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
    let table = fs::read(TABLE).at("read", TABLE)?;
    let places = table.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(4));
    let mut found: Vec<PathBuf> =
        places.map(unescape).filter(|place| folders.iter().any(|folder| place.starts_with(folder))).collect();
    found.sort();
    Ok(found)
}

/// Detaches all that is mounted below these folders. A container can leave mounts in a volume, and whoever deletes the
/// volume must not delete what they show.
pub fn unmount_below(folders: &[&Path]) -> Result<()> {
    // Outer mounts go first, with all that they hold, and uncover any that they hid.
    below(folders)?.iter().try_for_each(|place| {
        // A copy of one of the machine's trees would take the original's mounts with it.
        let _ = mount(None::<&str>, place, None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>);
        unmount(place)
    })
}

/// The mount table writes some bytes as a backslash and three octal digits.
fn unescape(mut text: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = text {
        let code = rest.get(..3).filter(|_| *first == b'\\');
        let code = code.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(code.unwrap_or(*first));
        text = &rest[if code.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes).into()
}

/// Whether the mount that holds `file` passes new mounts on to its copies.
pub(crate) fn is_shared(file: BorrowedFd) -> bool {
    let read = |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let facts = read(&format!("/proc/self/fdinfo/{}", file.as_raw_fd()));
    let id = facts.lines().find_map(|line| line.strip_prefix("mnt_id:")).map(str::trim);
    read(TABLE).lines().any(|line| line.split(' ').next() == id && line.contains(" shared:"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn places_are_read_as_the_kernel_writes_them() {
        assert_eq!(super::unescape(br"/a\040b/\134040/c\").to_str(), Some(r"/a b/\040/c\"));
    }
}
