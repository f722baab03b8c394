//! Who owns a path as a container sees it, whether or not that is still running.

use std::fs::{File, Metadata};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use crate::Spec;

/// `path` or, if that is absent, the nearest folder above it. The container's own changes to its image aren't seen.
pub(crate) fn nearest(spec: &Spec, path: &Path) -> Option<(PathBuf, Metadata)> {
    let path = Path::new("/").join(&spec.working_dir).join(path);
    path.ancestors().find_map(|place| Some((place.to_owned(), find(spec, place)?)))
}

fn find(spec: &Spec, path: &Path) -> Option<Metadata> {
    let mounts = spec.mounts.iter().filter(|mount| path.starts_with(&mount.target));
    if let Some(mount) = mounts.max_by_key(|mount| mount.target.components().count()) {
        let within = mount.sub_path.clone().unwrap_or_default().join(path.strip_prefix(&mount.target).ok()?);
        return if within.as_os_str().is_empty() {
            mount.source.metadata().ok()
        } else {
            below(&mount.source, &within)
        };
    }
    // A layer marks what it removes with a device.
    spec.layers.iter().rev().find_map(|layer| below(layer, path)).filter(|found| !found.file_type().is_char_device())
}

/// The kernel keeps links and `..` from leading out of `root`.
fn below(root: &Path, path: &Path) -> Option<Metadata> {
    let links = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(links);
    let root = root.is_dir().then(|| File::open(root).ok())??;
    File::from(openat2(&root, path, how).ok()?).metadata().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::Mount;

    #[test]
    fn the_nearest_thing_is_found_and_nothing_outside() {
        let dir = tempfile::tempdir().unwrap();
        let at = |path: &str| dir.path().join(path);
        ["low/var/cache", "high/app", "volume/kept", "outside/secret"]
            .iter()
            .for_each(|it| fs::create_dir_all(at(it)).unwrap());
        symlink(at("outside"), at("high/link")).unwrap();
        let mounts = vec![Mount { source: at("volume"), target: "/app/data".into(), ..Mount::default() }];
        let spec = Spec { layers: vec![at("low"), at("high")], working_dir: "/app".into(), mounts, ..Spec::default() };
        for (path, expected) in [
            ("/var/cache/nginx/temp", "/var/cache"),
            ("log.txt", "/app"),
            ("data/new", "/app/data"),
            ("data/kept/new", "/app/data/kept"),
            ("/link/secret", "/"),
            ("/../outside/secret", "/.."),
        ] {
            assert_eq!(nearest(&spec, Path::new(path)).unwrap().0, Path::new(expected), "{path}");
        }
    }
}
