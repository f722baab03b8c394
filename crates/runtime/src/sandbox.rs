//! What a group of containers shares. Bind mounts keep the namespaces alive, so no pause process is needed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, setns, unshare};

use crate::error::{Context, Result};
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
        on_own_thread(pin)
    }

    /// Writes a file below `/proc/sys`, in this IPC namespace and the given network namespace. The caller answers for
    /// it being a setting of one of those, and not of the whole machine.
    pub fn set_sysctl(&self, network: &Path, file: &Path, value: &str) -> Result<()> {
        on_own_thread(|| {
            for namespace in [network, &self.ipc_namespace()] {
                setns(File::open(namespace).at("open", namespace)?, CloneFlags::empty()).at("enter", namespace)?;
            }
            let path = Path::new("/proc/sys").join(file);
            std::fs::write(&path, value).at("write", &path)
        })
    }
}

/// For work that never leaves the namespaces that it enters.
fn on_own_thread(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work).to("start a thread")?;
        thread.join().map_err(|_| io::Error::other("the thread panicked")).to("work in a namespace")?
    })
}
