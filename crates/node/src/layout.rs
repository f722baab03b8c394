//! Where the node keeps what.
//!
//! ```text
//! images/       the image store
//! builds/       what builds share: their base images, and the layers of their steps
//! registry-policy.json  the last that the API gave
//! runtime/      containers, with their logs
//! range         the pods' address range, for while the API is away
//! seccomp/      the administrator's seccomp profiles
//! pods/UID/     emptyDir volumes, termination messages, hosts and resolv.conf
//! volumes/NAME/ the data of persistent volumes
//! made/NAME     an empty file for each of those, so that a lost one is never taken for a new one
//! memory/UID/   on a tmpfs: namespaces, the address and all other volumes
//! ```
//!
//! Every mount is below `memory`, so one unmount removes them all, and no Secret volume reaches the disk.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use evenkeel_runtime::{Sandbox, mounts};

use crate::Error;
use crate::volumes::local::LocalVolume;

pub(crate) struct Layout(PathBuf);

impl Layout {
    pub(crate) fn new(dir: &Path) -> Result<Self, Error> {
        std::path::absolute(dir).map(Self).map_err(Error::file("find", dir))
    }

    pub(crate) fn create(&self) -> Result<(), Error> {
        create_folder(&self.0, 0o700)?;
        Ok(mounts::ensure_tmpfs(&self.memory(), 0o700, None)?)
    }

    pub(crate) fn runtime(&self) -> PathBuf {
        self.0.join("runtime")
    }

    pub(crate) fn pods(&self) -> PathBuf {
        self.0.join("pods")
    }

    pub(crate) fn range(&self) -> PathBuf {
        self.0.join("range")
    }

    pub(crate) fn registry_policy(&self) -> PathBuf {
        self.0.join("registry-policy.json")
    }

    pub(crate) fn build_cache(&self) -> PathBuf {
        self.0.join("builds")
    }

    pub(crate) fn seccomp_profiles(&self) -> PathBuf {
        self.0.join("seccomp")
    }

    pub(crate) fn memory(&self) -> PathBuf {
        self.0.join("memory")
    }

    pub(crate) fn volume(&self, name: &str) -> LocalVolume {
        LocalVolume { folder: self.0.join("volumes").join(name), record: self.0.join("made").join(name) }
    }

    pub(crate) fn pod(&self, uid: &str) -> PodFolders {
        PodFolders { disk: self.pods().join(uid), memory: self.memory().join(uid) }
    }

    /// The pods that have left anything here.
    pub(crate) fn pod_uids(&self) -> BTreeSet<String> {
        [self.pods(), self.memory()].iter().flat_map(|folder| names_in(folder)).collect()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PodFolders {
    pub(crate) disk: PathBuf,
    pub(crate) memory: PathBuf,
}

impl PodFolders {
    pub(crate) fn shared(&self) -> Sandbox {
        Sandbox::at(self.memory.join("shared"))
    }

    pub(crate) fn network_namespace(&self) -> PathBuf {
        self.memory.join("net")
    }

    /// On disk, like the next two: a container can write to them, and would fill the tmpfs that all pods share.
    pub(crate) fn hosts(&self) -> PathBuf {
        self.disk.join("hosts")
    }

    pub(crate) fn hostname(&self) -> PathBuf {
        self.disk.join("hostname")
    }

    /// For a build.
    pub(crate) fn registry_policy(&self) -> PathBuf {
        self.disk.join("registry-policy.json")
    }

    pub(crate) fn resolv_conf(&self) -> PathBuf {
        self.disk.join("resolv.conf")
    }

    pub(crate) fn volumes(&self, on_disk: bool) -> PathBuf {
        if on_disk { &self.disk } else { &self.memory }.join("volumes")
    }

    /// Two attempts of a container are kept at a time, so two files do.
    pub(crate) fn termination_message(&self, container: &str, attempt: i32) -> PathBuf {
        self.disk.join(format!("termination-{container}.{}", attempt % 2))
    }
}

/// The names in a folder; none if it can't be read.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect()
}

/// Creates a folder with exactly this mode, whatever the umask.
pub(crate) fn create_folder(path: &Path, mode: u32) -> Result<(), Error> {
    let created = fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)));
    created.map_err(Error::file("create", path))
}

/// Writes a file with exactly this mode, whatever the umask.
pub(crate) fn write_file(path: &Path, content: &[u8], mode: u32) -> Result<(), Error> {
    let written = fs::write(path, content).and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)));
    written.map_err(Error::file("write", path))
}

pub(crate) fn remove_folder(path: &Path) -> Result<(), Error> {
    match evenkeel_runtime::remove_tree(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(Error::file("remove", path)),
    }
}
