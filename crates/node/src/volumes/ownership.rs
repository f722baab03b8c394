//! `fsGroup` for a volume that holds data already. Another pod may be changing it meanwhile.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

/// Each level holds two descriptors and a stack frame.
const MAX_DEPTH: usize = 256;
const FOR_FILES: u32 = 0o660;
const FOR_FOLDERS: u32 = 0o2770;

/// Gives the group all that is in the folder, to read and write.
pub(super) fn hand_over(folder: &Path, group: u32, only_if_top_differs: bool) -> io::Result<()> {
    let top = folder.metadata()?;
    if only_if_top_differs && top.gid() == group && top.mode() & FOR_FOLDERS == FOR_FOLDERS {
        return Ok(());
    }
    visit(&folder.canonicalize()?, group, 0)
}

/// Works through a descriptor, so that no link, even one that appears just now, leads out of the volume.
fn visit(path: &Path, group: u32, depth: usize) -> io::Result<()> {
    let held = match File::options().read(true).custom_flags((OFlag::O_PATH | OFlag::O_NOFOLLOW).bits()).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        held => held?,
    };
    let (found, path) = (held.metadata()?, PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd())));
    if found.is_symlink() {
        return Ok(());
    } else if depth > MAX_DEPTH {
        return Err(io::Error::other(format!("its folders are more than {MAX_DEPTH} deep")));
    } else if found.is_dir() {
        fs::read_dir(&path)?.try_for_each(|entry| visit(&entry?.path(), group, depth + 1))?;
    }
    // A folder comes after its contents, so a top that is right means that all is.
    let mode = found.mode() | if found.is_dir() { FOR_FOLDERS } else { FOR_FILES };
    if (found.gid(), found.mode()) != (group, mode) {
        chown(&path, None, Some(group))?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_but_what_links_lead_to_is_handed_over() {
        let scratch = tempfile::tempdir().unwrap();
        let [volume, inside, outside] = ["volume", "volume/a/file", "outside"].map(|name| scratch.path().join(name));
        fs::create_dir_all(volume.join("a")).unwrap();
        std::os::unix::fs::symlink(&outside, volume.join("link")).unwrap();
        let reset = || [&inside, &outside].map(|file| crate::layout::write_file(file, b"", 0o600).unwrap());
        let modes = || [&inside, &outside].map(|file| file.metadata().unwrap().mode() & 0o777);
        let group = volume.metadata().unwrap().gid();
        reset();
        hand_over(&volume, group, true).unwrap();
        assert_eq!(modes(), [0o660, 0o600]);
        reset();
        hand_over(&volume, group, true).unwrap();
        assert_eq!(modes(), [0o600, 0o600]);
    }
}
