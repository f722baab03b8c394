//! A short-lived container inside another, whose root is root only in a user namespace. Builds run their steps so.
//!
//! Its mounts and its other namespaces are made first, and so belong to the machine's root: the nest's root has no
//! power over them. It stays in its maker's cgroup.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Gid, Pid, Uid, pivot_root, setgroups, setresgid, setresuid};
use serde::{Deserialize, Serialize};

use super::{account, capabilities, oci, rootfs, seccomp};
use crate::error::{Context, Result};
use crate::spec::{Security, User};
use crate::{cgroup, sys};

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// Type, place and options.
const FILE_SYSTEMS: [(&str, &str, &str); 5] = [
    ("proc", "/proc", ""),
    ("sysfs", "/sys", ""),
    ("tmpfs", "/dev", "mode=755,size=64k"),
    ("devpts", "/dev/pts", "newinstance,ptmxmode=0666,mode=0620"),
    ("tmpfs", "/dev/shm", "mode=1777,size=64m"),
];
/// Beyond the usual ones. Installing packages needs them.
const CAPABILITIES: [&str; 2] = ["SETFCAP", "SYS_CHROOT"];
const SETUP_FAILED: i32 = 125;

#[derive(Debug, Serialize, Deserialize)]
pub struct Nest {
    /// Lowest first.
    pub layers: Vec<PathBuf>,
    /// What it writes over them goes here, in a form that can be a layer itself.
    pub changes: PathBuf,
    /// An empty folder on the same file system.
    pub scratch: PathBuf,
    /// Gives it `/proc`, `/sys` and `/dev`.
    pub has_system: bool,
    /// Each a source and a target, shown read-only. One is left out if either is absent.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// A namespace to join. Without one, it has its maker's network.
    pub network: Option<PathBuf>,
    /// The machine's IDs that are its own from 0 up: the first, and how many.
    pub ids: (u32, u32),
}

/// A command to run in a nest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    /// As an image writes it: `USER` or `USER:GROUP`, each a name or a number.
    pub user: String,
    pub working_dir: PathBuf,
}

impl Nest {
    /// Runs `inside` as the nest's first process and its root, and returns its exit code.
    ///
    /// The caller must be root, have no thread, and end afterwards: it can start no other process.
    pub fn run(&self, inside: impl FnOnce() -> i32) -> Result<i32> {
        if let Some(network) = &self.network {
            setns(File::open(network).at("open", network)?, CloneFlags::CLONE_NEWNET).at("enter", network)?;
        }
        unshare(CloneFlags::CLONE_NEWPID).to("create a process namespace")?;
        let (ours, theirs) = UnixStream::pair().to("create a socket")?;
        let child = || {
            let report = |error| {
                eprintln!("{error}");
                SETUP_FAILED
            };
            std::process::exit(self.mount_root().and_then(|()| confine(&theirs)).map_or_else(report, |()| inside()))
        };
        let child = sys::fork(&[theirs.as_fd()], child).to("fork")?;
        drop(theirs);
        // A child that fails before it asks says why.
        if (&ours).read_exact(&mut [0]).is_ok() {
            self.map_ids(child)?;
            (&ours).write_all(&[0]).to("release the step")?;
        }
        match waitpid(child, None).to("wait for the step")? {
            WaitStatus::Exited(_, code) => Ok(code),
            WaitStatus::Signaled(_, signal, _) => Ok(128 + signal as i32),
            _ => Ok(SETUP_FAILED),
        }
    }

    fn map_ids(&self, child: Pid) -> Result<()> {
        for file in ["uid_map", "gid_map"].map(|name| format!("/proc/{child}/{name}")) {
            fs::write(&file, format!("0 {} {}", self.ids.0, self.ids.1)).at("write", &file)?;
        }
        Ok(())
    }

    fn mount_root(&self) -> Result<()> {
        unshare(CloneFlags::CLONE_NEWNS).to("create a mount namespace")?;
        rootfs::propagate(Path::new("/"), MsFlags::MS_PRIVATE)?;
        std::env::set_current_dir(&self.scratch).at("enter", &self.scratch)?;
        symlink(&self.changes, rootfs::CHANGES).at("link to", &self.changes)?;
        // Without these two, a renamed folder or a changed mode would only point into a lower layer.
        rootfs::mount_overlay(&self.layers, ",redirect_dir=off,metacopy=off", MsFlags::MS_NODEV)
            .at("mount an overlay in", &self.scratch)?;
        let copy =
            |source: &Path, target: &Path| Ok((sys::read_only_view(source).at("mount", source)?, target.to_owned()));
        let system = DEVICES.into_iter().chain([cgroup::ROOT]).map(Path::new).filter(|_| self.has_system);
        let all = system.map(|it| (it, it)).chain(self.mounts.iter().map(|(source, target)| (&**source, &**target)));
        let copies = all.filter(|it| it.0.exists()).map(|(source, target)| copy(source, target));
        let copies: Vec<(OwnedFd, PathBuf)> = copies.collect::<Result<_>>()?;
        // From here on, no link in the image can lead outside it.
        std::env::set_current_dir("root").to("enter the new root")?;
        pivot_root(".", ".").and_then(|()| umount2(".", MntFlags::MNT_DETACH)).to("change the root")?;
        std::env::set_current_dir("/").to("enter the new root")?;
        if self.has_system {
            mount_system()?;
        }
        for (tree, target) in copies.iter().filter(|(_, target)| target.symlink_metadata().is_ok()) {
            sys::attach_mounts(tree.as_fd(), target).at("mount", target)?;
        }
        oci::MASKED.iter().map(Path::new).filter(|it| self.has_system && it.exists()).try_for_each(mask)
    }
}

fn mount_system() -> Result<()> {
    for (kind, place, options) in FILE_SYSTEMS {
        let flags = if kind == "sysfs" { MsFlags::MS_RDONLY } else { MsFlags::empty() };
        fs::create_dir_all(place).at("create", place)?;
        mount(Some(kind), place, Some(kind), flags | MsFlags::MS_NOSUID, Some(options)).at("mount", place)?;
    }
    DEVICES.into_iter().try_for_each(|device| File::create(device).map(drop).at("create", device))?;
    LINKS.into_iter().try_for_each(|(link, target)| symlink(target, link).at("create", link))
}

fn mask(path: &Path) -> Result<()> {
    match path.is_dir() {
        true => mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::MS_RDONLY, None::<&str>).at("mask", path),
        false => crate::mounts::bind(Path::new("/dev/null"), path),
    }
}

/// Enters a user namespace, whose IDs the parent maps, and becomes its root.
fn confine(mut parent: &UnixStream) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWUSER).to("create a user namespace (see the sysctl user.max_user_namespaces)")?;
    parent.write_all(&[0]).and_then(|()| parent.read_exact(&mut [0])).to("have the user IDs mapped")?;
    take_ids(0, 0, &[])?;
    let security = Security { add_capabilities: CAPABILITIES.map(String::from).into(), ..Security::default() };
    let granted = capabilities::granted(&security, sys::may_grant)?;
    capabilities::numbers_besides(&granted).try_for_each(sys::give_up).to("give up capabilities")?;
    seccomp::filters(&granted)?.iter().try_for_each(|it| sys::load_seccomp(it, 0)).to("load the system call filter")
}

fn take_ids(uid: u32, gid: u32, groups: &[u32]) -> Result<()> {
    let (uid, gid, groups) =
        (Uid::from_raw(uid), Gid::from_raw(gid), Vec::from_iter(groups.iter().copied().map(Gid::from_raw)));
    setgroups(&groups)
        .and_then(|()| setresgid(gid, gid, gid))
        .and_then(|()| setresuid(uid, uid, uid))
        .to("change the user")
}

fn resolve(written: &str) -> Result<account::Account> {
    let (user, group) = written.split_once(':').map_or((written, None), |(user, group)| (user, Some(group.into())));
    let user = User { user: user.into(), group, ..User::default() };
    account::resolve(&user, &rootfs::read_table("/etc/passwd"), &rootfs::read_table("/etc/group"))
}

/// Inside a nest: the user and group IDs of `USER` or `USER:GROUP`.
pub fn ids_of(user: &str) -> Result<(u32, u32)> {
    resolve(user).map(|account| (account.uid, account.gid))
}

impl Program {
    /// Inside a nest: replaces this process. A name without a slash is looked for in the program's own `PATH`.
    pub fn take_over(&self) -> Result<Infallible> {
        let (account, folder) = (resolve(&self.user)?, Path::new("/").join(&self.working_dir));
        fs::create_dir_all(&folder).at("create", &folder)?;
        take_ids(account.uid, account.gid, &account.groups)?;
        let (name, arguments) =
            self.command.split_first().ok_or(io::ErrorKind::InvalidInput).to("run an empty command")?;
        let mut command = std::process::Command::new(name);
        command
            .args(arguments)
            .current_dir(folder)
            .env_clear()
            .env("PATH", oci::DEFAULT_PATH)
            .env("HOME", account.home);
        sys::reset_signals();
        Err(command.envs(self.env.iter().cloned()).exec()).at("run", name)
    }
}
