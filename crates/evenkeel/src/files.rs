//! Reading, writing and removing private files, with errors that name them.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};

pub(crate) fn create_private(path: &Path) -> Result<()> {
    // Folders above it are not ours to make private.
    let parents = path.parent().map_or(Ok(()), fs::create_dir_all);
    let created = parents.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(path));
    created.with_context(|| format!("cannot create {}", path.display()))
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = read_if_present(path)?.map(|text| serde_json::from_str(&text)).transpose();
    parsed.with_context(|| format!("{} is damaged", path.display()))
}

/// Leaves a file alone that says the same, so that a full disk is no obstacle.
pub(crate) fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value)?;
    if fs::read_to_string(path).is_ok_and(|known| known == text) { Ok(()) } else { write_private(path, &text) }
}

/// Replaces a file in one step, durably. Only its owner can read it.
pub(crate) fn write_private(path: &Path, content: &str) -> Result<()> {
    let draft = path.with_added_extension("new");
    remove(&draft)?;
    let write = || -> io::Result<()> {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(content.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file or a whole folder, if it is there. A folder that is a mount point is only emptied.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = fs::symlink_metadata(path)
        .and_then(|found| if found.is_dir() { evenkeel_runtime::remove_tree(path) } else { fs::remove_file(path) });
    let is_empty = || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::ResourceBusy && is_empty() => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove {}{}", path.display(), mount_within(path))),
    }
}

/// Completes a complaint about `folder`, since the kernel says only "busy".
fn mount_within(folder: &Path) -> String {
    let places = evenkeel_runtime::mounts::below(&[folder]).unwrap_or_default();
    let place = places.iter().find(|place| *place != folder);
    place.map(|place| format!(" until {} is unmounted", place.display())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_that_is_in_the_way_is_named() {
        assert_eq!(mount_within(tempfile::tempdir().unwrap().path()), "");
        let said = mount_within(Path::new("/"));
        let place = said.strip_prefix(" until ").and_then(|rest| rest.strip_suffix(" is unmounted")).unwrap();
        assert!(place != "/" && fs::read_to_string("/proc/self/mounts").unwrap().contains(&format!(" {place} ")));
    }
}
