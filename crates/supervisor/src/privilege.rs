//! What a child arranges while it is still root.

use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;
use std::{fs, io};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::error::{Context, Error};

/// Every machine has it, and it holds only other programs' state, which the child is better off not seeing.
const MOUNT_POINT: &str = "/var/lib";

/// Gives `folder` to the user `id`, and returns a path by which that user reaches it, however private the folders
/// above it are. Only this process sees the path. Call it before any thread starts.
pub fn expose_folder(folder: &Path, id: u32) -> Result<&'static Path, Error> {
    hand_over(folder, id).to(format!("give {} to the user {id}", folder.display()))?;
    let path = match bind_privately(folder) {
        Ok(()) => MOUNT_POINT,
        // Root in an unprivileged container may not mount, but may confine itself.
        Err(_) => nix::unistd::chroot(folder).map(|()| "/").to(format!("enter {}", folder.display()))?,
    };
    std::env::set_current_dir("/").to("leave the working directory")?;
    Ok(Path::new(path))
}

/// Gives `folder` to the user `id`. The files too: a restored copy belongs to root.
pub fn hand_over(folder: &Path, id: u32) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let (path, found) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
        // A folder that is the user's already isn't entered: it may be large, and the user could change it meanwhile.
        if found.is_dir() && found.uid() != id { hand_over(&path, id) } else { lchown(path, Some(id), Some(id)) }?;
    }
    std::os::unix::fs::chown(folder, Some(id), Some(id))
}

fn bind_privately(folder: &Path) -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    // As a slave, this namespace lets go of whatever the machine unmounts.
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)?;
    mount(Some(folder), MOUNT_POINT, None::<&str>, MsFlags::MS_BIND, None::<&str>)
}

/// The usual soft limit, 1,024, is less than a busy server needs.
pub fn raise_file_limit() -> Result<(), Error> {
    let raised =
        getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    raised.to("raise the limit on open files")
}
