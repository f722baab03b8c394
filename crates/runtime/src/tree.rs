//! Removing a folder whose contents a container chose.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// A folder below this depth is moved to the top, and emptied from there.
const MAX_DEPTH: usize = 32;

/// Removes a folder with all that it holds, and follows no link. `fs::remove_dir_all` takes a stack frame and a
/// descriptor for each level, and a container can nest folders until either runs out.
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
        let removal = std::thread::Builder::new().stack_size(256 << 10).spawn(move || remove_tree(&top));
        removal.unwrap().join().unwrap().unwrap();
        assert!(!scratch.path().join("top").exists() && kept.join("inside").exists());
    }
}
