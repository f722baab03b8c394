//! Disk space that the store keeps for itself, so that a full disk can still be emptied through it.
//!
//! The space is allocated beyond the ends of the store's own files. A file that is deleted when the need comes would give
//! its blocks to whatever has filled the disk.

use std::fs::File;
use std::path::{Path, PathBuf};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::fstatvfs;

/// For each file. The journal is used again from its start once it has reached half of this.
const RESERVE: u64 = 8 << 20;
/// With less than this free, the disk counts as full.
const LEAST_FREE: u64 = 128 << 10;

pub(super) struct Room {
    store: File,
    journal: File,
    /// How far the store's file has been allocated.
    reserved: u64,
    store_length: u64,
    journal_length: Option<u64>,
}

pub(super) fn journal_of(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}

impl Room {
    /// The store must be open.
    pub(super) fn beside(path: &Path) -> std::io::Result<Self> {
        let open = |path: &Path| File::options().write(true).open(path);
        Ok(Self {
            store: open(path)?,
            journal: open(&journal_of(path))?,
            reserved: 0,
            store_length: 0,
            journal_length: None,
        })
    }

    /// The length of the store's file, when the reserve was last looked at.
    pub(super) fn store_bytes(&self) -> u64 {
        self.store_length
    }

    /// While there is room, it also tops the reserve up. A file system that can't allocate ahead has none.
    pub(super) fn is_used_up(&mut self) -> bool {
        let free =
            fstatvfs(&self.store).map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()));
        let length = |file: &File| file.metadata().map_or(0, |it| it.len());
        let allocate =
            |file: &File, to: u64| _ = fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, to.cast_signed());
        if free > 3 * RESERVE {
            let (store, journal) = (length(&self.store), length(&self.journal));
            self.store_length = store;
            if store + RESERVE / 2 > self.reserved {
                self.reserved = store + RESERVE;
                allocate(&self.store, self.reserved);
            }
            // Cutting a file short gives up what was allocated beyond it.
            if self.journal_length.replace(journal).is_none_or(|before| journal < before) {
                allocate(&self.journal, RESERVE);
            }
        }
        free < LEAST_FREE
    }
}
