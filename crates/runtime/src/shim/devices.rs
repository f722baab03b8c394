//! The machine's devices, for a container that may have them.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor};
use serde_json::{Value, json};

use crate::folder::entries;
use crate::spec::Mount;

const DEV: &str = "/dev";
/// What libcontainer makes for every container, and won't find in place.
const OWN: [&str; 17] = [
    "console", "core", "fd", "full", "kcore", "mqueue", "null", "ptmx", "pts", "random", "shm", "stderr", "stdin",
    "stdout", "tty", "urandom", "zero",
];

/// The entries of a folder that stands for `/dev`, less the container's own and those that a mount covers.
fn spare(folder: &Path, mounts: &[Mount]) -> Vec<(PathBuf, PathBuf)> {
    let place = |path: PathBuf| {
        let name = path.file_name().filter(|name| !OWN.iter().any(|own| name == own))?;
        let place = Path::new(DEV).join(name);
        mounts.iter().all(|mount| mount.target != place).then_some((path, place))
    };
    entries(folder).unwrap_or_default().into_iter().filter_map(place).collect()
}

/// The machine's devices as they are now, in the form of an OCI configuration.
pub(super) fn of_machine(mounts: &[Mount]) -> Vec<Value> {
    let mut pending: Vec<PathBuf> = spare(Path::new(DEV), mounts).into_iter().map(|(path, _)| path).collect();
    let (mut devices, home) = (Vec::new(), Path::new(DEV).metadata().map(|found| found.dev()).ok());
    while let Some(path) = pending.pop() {
        match path.symlink_metadata() {
            _ if mounts.iter().any(|mount| mount.target == path) => {}
            Ok(found) if found.is_dir() && Some(found.dev()) == home => {
                pending.extend(entries(&path).unwrap_or_default())
            }
            found => devices.extend(found.ok().and_then(|found| describe(&path, &found))),
        }
    }
    devices
}

fn describe(path: &Path, found: &Metadata) -> Option<Value> {
    let kind = found.file_type();
    let kind = kind.is_char_device().then_some("c").or(kind.is_block_device().then_some("b"))?;
    Some(json!({
        "path": path.to_str()?,
        "type": kind,
        "major": major(found.rdev()),
        "minor": minor(found.rdev()),
        "fileMode": found.mode() & 0o777,
        "uid": found.uid(),
        "gid": found.gid(),
    }))
}

/// Turns a mount at `/dev` into one for each of its entries. libcontainer fills `/dev` after it has mounted the
/// volumes, and would write into the machine's own.
pub(super) fn spread(mounts: &mut Vec<Mount>) {
    let wholes: Vec<Mount> = mounts.extract_if(.., |mount| mount.target == Path::new(DEV)).collect();
    for whole in wholes {
        let parts = spare(&whole.source, mounts).into_iter().filter(|(source, _)| source.exists());
        mounts.extend(parts.map(|(source, target)| Mount { source, target, ..whole.clone() }));
    }
}
