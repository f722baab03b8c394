//! Whether this machine can run containers.

use std::fs;
use std::path::Path;

use crate::{cgroup, sys};

/// Something that containers need. Its text is one line that ends with the remedy.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Missing {
    #[error("running containers needs root: use sudo, or run only the API with --only api")]
    Root,
    #[error("running containers needs CAP_SYS_ADMIN: inside a container, start that container privileged")]
    AdminCapability,
    #[error("the kernel is too old to run containers: use Linux 5.12 or later")]
    Kernel,
    #[error("the kernel has no overlay file system: run `modprobe overlay`")]
    Overlay,
    #[error(
        "the {0} cgroup controller is not available under /sys/fs/cgroup: mount it, or boot with cgroup_enable={0}"
    )]
    Controller(&'static str),
}

/// Lists what is missing. Changes nothing.
pub fn check_machine() -> Vec<Missing> {
    const CAP_SYS_ADMIN: usize = 21;
    let root = nix::unistd::geteuid().is_root();
    let checks = [
        (root, Missing::Root),
        (!root || sys::may_grant(CAP_SYS_ADMIN), Missing::AdminCapability),
        (sys::has_mount_setattr(), Missing::Kernel),
        (has_overlay(), Missing::Overlay),
    ];
    let failed = checks.into_iter().filter(|(present, _)| !present).map(|(_, missing)| missing);
    failed.chain(cgroup::missing_controllers().into_iter().map(Missing::Controller)).collect()
}

/// A module that is installed counts: the kernel loads it at the first mount.
fn has_overlay() -> bool {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let release = read(Path::new("/proc/sys/kernel/osrelease"));
    read(Path::new("/proc/filesystems")).lines().any(|line| line.ends_with("\toverlay"))
        || Path::new("/lib/modules").join(release.trim()).join("kernel/fs/overlayfs").exists()
}

/// Whether the kernel enforces AppArmor profiles.
pub fn has_app_armor() -> bool {
    fs::read_to_string("/sys/module/apparmor/parameters/enabled").is_ok_and(|answer| answer.starts_with('Y'))
}
