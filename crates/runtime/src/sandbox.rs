//! What a group of containers shares. Bind mounts keep the namespaces alive, so no pause process is needed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, unshare};

use crate::error::{Context, Result};
use crate::folder::or_absent;
use crate::mounts;

const SHARED_MEMORY_BYTES: i64 = 64 << 20;

/// An IPC namespace, a host name and a `/dev/shm`, kept in a folder.
#[derive(Clone, Debug)]
pub struct Sandbox(PathBuf);

impl Sandbox {
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn ipc_namespace(&self) -> PathBuf {
        self.0.join("ipc")
    }

    pub fn uts_namespace(&self) -> PathBuf {
        self.0.join("uts")
    }

    pub fn shared_memory(&self) -> PathBuf {
        self.0.join("shm")
    }

    /// Creates whatever doesn't exist yet.
    pub fn ensure(&self, hostname: &str) -> Result<()> {
        mounts::ensure_tmpfs(&self.shared_memory(), 0o1777, Some(SHARED_MEMORY_BYTES))?;
        let pin = || {
            unshare(CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS).to("create namespaces")?;
            nix::unistd::sethostname(hostname).to("set the host name")?;
            for (kind, file) in [("ipc", self.ipc_namespace()), ("uts", self.uts_namespace())] {
                if !mounts::is_mounted(&file) {
                    File::create(&file).at("create", &file)?;
                    mounts::bind(&Path::new("/proc/thread-self/ns").join(kind), &file)?;
                }
            }
            Ok(())
        };
        // A thread of its own, because it never leaves the new namespaces.
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, pin).to("start a thread")?;
            thread.join().map_err(|_| io::Error::other("the thread panicked")).to("create namespaces")?
        })
    }

    pub fn remove(&self) -> Result<()> {
        [self.ipc_namespace(), self.uts_namespace(), self.shared_memory()]
            .iter()
            .try_for_each(|p| mounts::unmount(p))?;
        or_absent(crate::remove_tree(&self.0)).at("remove", &self.0)
    }
}
