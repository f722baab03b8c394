//! Replaces all of a volume's files in one step, in the layout that programs watch for:
//!
//! ```text
//! ..VERSION/name     the file
//! ..data             a link to ..VERSION
//! name               a link to ..data/name
//! ```

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::Path;

use jiff::Timestamp;

use super::project::Files;
use crate::Error;
use crate::layout::{create_folder, names_in, remove_folder, write_file};

const DATA: &str = "..data";
const NEXT_DATA: &str = "..data_tmp";

pub(super) fn write(volume: &Path, files: &Files, group: Option<u32>) -> Result<(), Error> {
    let hand_over = |path: &Path, owner| chown(path, owner, group).map_err(Error::file("hand over", path));
    let make_folder = |path: &Path| create_folder(path, 0o755).and_then(|()| hand_over(path, None));
    make_folder(volume)?;
    // After a restart of the node the files are usually right already, and a swap would make programs reload.
    if !holds(&volume.join(DATA), files) {
        let version = format!("..{}", Timestamp::now().as_nanosecond());
        make_folder(&volume.join(&version))?;
        for (path, file) in files {
            path.ancestors().skip(1).try_for_each(|parent| make_folder(&volume.join(&version).join(parent)))?;
            let path = volume.join(&version).join(path);
            write_file(&path, &file.content, file.mode)?;
            hand_over(&path, file.owner)?;
        }
        let next = volume.join(NEXT_DATA);
        let _ = fs::remove_file(&next);
        symlink(&version, &next)
            .and_then(|()| fs::rename(&next, volume.join(DATA)))
            .map_err(Error::file("update", volume))?;
    }
    tidy(volume, files)
}

fn holds(data: &Path, files: &Files) -> bool {
    fn count(path: &Path) -> usize {
        if path.is_dir() { names_in(path).iter().map(|name| count(&path.join(name))).sum() } else { 1 }
    }
    count(data) == files.len()
        && files.iter().all(|(path, file)| fs::read(data.join(path)).is_ok_and(|content| content == file.content))
}

/// Makes the links match the files, and drops old versions. Anything else is another mount's place, and stays.
fn tidy(volume: &Path, files: &Files) -> Result<(), Error> {
    let current = fs::read_link(volume.join(DATA)).map_err(Error::file("read", volume))?;
    let mut wanted: BTreeSet<&str> = files.keys().filter_map(|path| path.iter().next()?.to_str()).collect();
    for name in names_in(volume) {
        let path = volume.join(&name);
        if name == DATA || current == Path::new(&name) || wanted.remove(&*name) {
            continue;
        }
        if path.is_symlink() {
            fs::remove_file(&path).map_err(Error::file("remove", &path))?;
        } else if name.starts_with("..") {
            remove_folder(&path)?;
        }
    }
    let link = |name| symlink(Path::new(DATA).join(name), volume.join(name)).map_err(Error::file("update", volume));
    wanted.into_iter().try_for_each(link)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::super::project::File;
    use super::*;

    fn files(all: &[(&str, &str)]) -> Files {
        all.iter()
            .map(|(path, text)| (path.into(), File { content: (*text).into(), mode: 0o440, owner: None }))
            .collect()
    }

    #[test]
    fn an_update_swaps_everything_and_a_repeat_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let volume = dir.path();
        write(volume, &files(&[("old", "1"), ("deep/er/file", "2")]), None).unwrap();
        fs::create_dir(volume.join("mount-point")).unwrap();

        let next = files(&[("deep/er/file", "3"), ("new", "4")]);
        write(volume, &next, None).unwrap();
        assert_eq!(fs::read_to_string(volume.join("deep/er/file")).unwrap(), "3");
        assert_eq!(fs::metadata(volume.join("new")).unwrap().mode() & 0o777, 0o440);
        let version = fs::read_link(volume.join(DATA)).unwrap();
        let names: BTreeSet<String> = names_in(volume).into_iter().collect();
        assert_eq!(names, [version.to_str().unwrap(), DATA, "deep", "mount-point", "new"].map(String::from).into());

        write(volume, &next, None).unwrap();
        assert_eq!(fs::read_link(volume.join(DATA)).unwrap(), version);
        write(volume, &files(&[]), None).unwrap();
        assert_eq!(names_in(volume).len(), 3);
    }
}
