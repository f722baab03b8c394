//! The folder of a persistent volume of the default class.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use evenkeel_runtime::mounts;

use super::host::Unusable;
use crate::Error;
use crate::fault::Fault;
use crate::layout::{create_folder, remove_folder, write_file};

pub(crate) struct LocalVolume {
    pub(crate) folder: PathBuf,
    /// Says that the folder has been made. It isn't beside the folder, which may be on a disk that fails to mount.
    pub(crate) record: PathBuf,
}

impl LocalVolume {
    /// Returns the folder, and makes it if the volume is new. Any user can write to it, but only through a mount: the
    /// node's own folder is closed.
    pub(super) fn open(self) -> Result<PathBuf, Fault> {
        let Self { folder, record } = self;
        if record.try_exists().map_err(Error::file("find", &record))? {
            // A database would take an empty folder for its first start.
            return if folder.is_dir() { Ok(folder) } else { Err(Fault::Unusable(Unusable::Vanished(folder))) };
        }
        if !folder.exists() {
            create_folder(&folder, 0o777)?;
        }
        // What a database syncs inside it is no safer than the folder's own entry.
        sync(&folder)?;
        record.parent().map_or(Ok(()), |records| create_folder(records, 0o700))?;
        write_file(&record, b"", 0o600)?;
        sync(&record)?;
        Ok(folder)
    }

    /// A container may have left mounts in the folder, and what they show isn't the volume's.
    pub(super) fn erase(&self) -> Result<(), Error> {
        mounts::unmount_below(&[&self.folder])?;
        remove_folder(&self.folder)?;
        match fs::remove_file(&self.record) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(Error::file("remove", &self.record)),
        }
    }
}

/// With the entries that lead to it from the node's folder.
fn sync(path: &Path) -> Result<(), Error> {
    path.ancestors().take(3).try_for_each(|path| File::open(path)?.sync_all()).map_err(Error::file("sync", path))
}

#[cfg(test)]
mod tests {
    use crate::layout::Layout;

    #[test]
    fn a_folder_is_made_once_in_a_volumes_life() {
        let scratch = tempfile::tempdir().unwrap();
        let layout = Layout::new(scratch.path()).unwrap();
        let folder = layout.volume("a").open().unwrap();
        std::fs::remove_dir_all(folder.parent().unwrap()).unwrap();
        assert!(layout.volume("a").open().unwrap_err().to_string().contains("is missing") && !folder.exists());
        layout.volume("a").erase().unwrap();
        assert!(layout.volume("a").open().unwrap().is_dir());
    }
}

#[cfg(test)]
mod privileged {
    use super::*;

    #[test]
    fn what_is_mounted_in_a_volume_outlives_it() {
        let scratch = tempfile::tempdir().unwrap();
        let [folder, place, other, link, record] =
            ["volume", "volume/place", "other", "link", "record"].map(|name| scratch.path().join(name));
        [&place, &other].map(fs::create_dir_all).into_iter().for_each(Result::unwrap);
        fs::write(other.join("data"), "kept").unwrap();
        mounts::bind(&other, &place).unwrap();

        // Neither a removal that meets the mount, nor one that is sent there by a link, touches it.
        std::os::unix::fs::symlink(&place, &link).unwrap();
        assert!(remove_folder(&folder).is_err());
        assert!(LocalVolume { folder: link, record: record.clone() }.erase().is_err());
        assert!(place.join("data").exists());

        LocalVolume { folder: folder.clone(), record }.erase().unwrap();
        assert!(!folder.exists() && other.join("data").exists());
    }
}
