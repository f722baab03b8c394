//! Removing or measuring a folder whose contents a container chose.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A folder below this depth is moved to the top, and emptied from there.
const MAX_DEPTH: usize = 32;

/// Removes a folder with all that it holds, follows no link, and fails at a mount below it. `fs::remove_dir_all` takes
/// a stack frame and a descriptor for each level, and a container can nest folders until either runs out.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let mut removal = Removal { top: Held::open(path)?, moved: 0 };
    loop {
        let before = removal.moved;
        removal.empty(&removal.top.path(), 0)?;
        if removal.moved == before {
            return fs::remove_dir(path);
        }
    }
}

/// Says whether it was. The kernel refuses a mount point as busy, a bind mount too, before it looks inside.
fn remove_if_empty(folder: &Path) -> io::Result<bool> {
    match fs::remove_dir(folder) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTEMPTY | libc::EEXIST)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// What a folder takes of its file system.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Space {
    pub bytes: i64,
    pub inodes: i64,
}

impl Space {
    /// Stands for folders that lie too deep to be measured, so that nothing can be hidden in them.
    const UNKNOWN: Self = Self { bytes: 1 << 50, inodes: 1 << 40 };
    const MAX_DEPTH: usize = 256;

    /// Follows no link and enters no mount. What vanishes meanwhile counts for nothing.
    pub fn of(path: &Path) -> Self {
        path.symlink_metadata().map(|top| Self::below(path, top.dev(), 0)).unwrap_or_default()
    }

    fn below(path: &Path, device: u64, depth: usize) -> Self {
        let Ok(folder) = Held::open(path) else { return Self::default() };
        let measure = |entry: fs::DirEntry| {
            let found = entry.metadata().ok().filter(|found| found.dev() == device)?;
            // Each name of a file bears its part.
            let names = if found.is_dir() { 1 } else { found.nlink().max(1) };
            let own = Self { bytes: (found.blocks().saturating_mul(512) / names).try_into().ok()?, inodes: 1 };
            Some(match found.is_dir() {
                false => own,
                true if depth == Self::MAX_DEPTH => Self::UNKNOWN,
                true => [own, Self::below(&entry.path(), device, depth + 1)].into_iter().sum(),
            })
        };
        fs::read_dir(folder.path()).into_iter().flatten().flatten().filter_map(measure).sum()
    }
}

impl std::iter::Sum for Space {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            bytes: sum.bytes.saturating_add(part.bytes),
            inodes: sum.inodes.saturating_add(part.inodes),
        })
    }
}

/// An open folder, with a path that stays short and can't be made to lead elsewhere.
struct Held(File);

impl Held {
    fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path).map(Self)
    }

    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

struct Removal {
    top: Held,
    moved: u64,
}

impl Removal {
    fn empty(&mut self, folder: &Path, depth: usize) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            // One that vanishes must not pass for the whole tree being gone.
            crate::folder::or_absent(self.remove(&entry?, depth))?;
        }
        Ok(())
    }

    fn remove(&mut self, entry: &fs::DirEntry, depth: usize) -> io::Result<()> {
        let path = entry.path();
        if !entry.file_type()?.is_dir() {
            fs::remove_file(path)
        } else if remove_if_empty(&path)? {
            Ok(())
        } else if depth == MAX_DEPTH {
            fs::rename(path, self.free_place())
        } else {
            let held = Held::open(&path)?;
            self.empty(&held.path(), depth + 1)?;
            fs::remove_dir(path)
        }
    }

    fn free_place(&mut self) -> PathBuf {
        loop {
            self.moved += 1;
            let place = self.top.path().join(self.moved.to_string());
            if place.symlink_metadata().is_err() {
                return place;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_counts_once_and_only_for_what_it_stores() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().join("top");
        fs::create_dir_all(top.join("inner")).unwrap();
        let noise: Vec<u8> = (0..1_u32 << 18).flat_map(|at| at.wrapping_mul(2_654_435_761).to_le_bytes()).collect();
        for file in [top.join("inner/data"), scratch.path().join("outside")] {
            fs::write(file, &noise).unwrap();
        }
        fs::hard_link(top.join("inner/data"), top.join("again")).unwrap();
        std::os::unix::fs::symlink(scratch.path(), top.join("link")).unwrap();
        File::create(top.join("sparse")).unwrap().set_len(1 << 30).unwrap();
        let space = Space::of(&top);
        assert!((1 << 19..3 << 19).contains(&space.bytes) && space.inodes == 5, "{space:?}");
    }

    #[test]
    fn any_depth_goes_on_a_small_stack_and_links_are_not_followed() {
        let scratch = tempfile::tempdir().unwrap();
        let (top, kept) = (scratch.path().join("top"), scratch.path().join("kept"));
        fs::create_dir(&top).unwrap();
        fs::create_dir_all(kept.join("inside")).unwrap();
        let mut here = Held::open(&top).unwrap();
        for _ in 0..3000 {
            std::os::unix::fs::symlink(&kept, here.path().join("2")).unwrap();
            fs::create_dir(here.path().join("1")).unwrap();
            here = Held::open(&here.path().join("1")).unwrap();
        }
        assert!(Space::of(&top).bytes >= Space::UNKNOWN.bytes);
        let removal = std::thread::Builder::new().stack_size(256 << 10).spawn(move || remove_tree(&top));
        removal.unwrap().join().unwrap().unwrap();
        assert!(!scratch.path().join("top").exists() && kept.join("inside").exists());
    }
}
