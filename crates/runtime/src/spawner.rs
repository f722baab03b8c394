//! The runtime's handle on the process that forks shims.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio::process::{Child, Command};

use crate::cgroup::Cgroup;
use crate::error::{Context, Result};
use crate::protocol::{self, Connection};
use crate::{shim, sys};

const OWN_BINARY: &str = "/proc/self/exe";
const EXIT_TIME: Duration = Duration::from_secs(5);

/// The process ends when this is dropped, or when its owner dies. The shims carry on.
#[derive(Debug)]
pub(crate) struct Spawner {
    connection: Connection,
    _process: Child,
}

impl Spawner {
    pub(crate) fn start(containers: &Path, cgroup: &Cgroup) -> Result<Self> {
        let binary = protected_binary().to("make a read-only copy of this program")?;
        let (ours, theirs) = protocol::pair().to("create a socket")?;
        let presence = File::open(containers).and_then(|it| it.lock_shared().map(|()| it)).at("lock", containers)?;
        let process = Command::new(format!("/proc/self/fd/{}", binary.as_raw_fd()))
            .arg0(shim::NAME)
            .args([containers, &cgroup.0])
            .env_clear()
            .current_dir("/")
            .stdin(theirs)
            .stdout(presence)
            .stderr(Stdio::null())
            .spawn()
            .to("start the shims' spawner")?;
        Ok(Self { connection: Connection::new(ours).to("create a socket")?, _process: process })
    }

    /// Has a shim forked that starts the container `id` and then serves `listener`.
    pub(crate) async fn spawn(&self, id: &str, listener: BorrowedFd<'_>) -> Result<()> {
        self.connection.send(&id, &[listener]).await.to("reach the shims' spawner")
    }
}

/// A spawner outlives its owner for a moment, in which it may still create cgroups and shims. For as long as it lives,
/// its standard output holds a lock on the folder. Returns whether they are all gone.
pub(crate) async fn wait_until_gone(containers: &Path) -> bool {
    let (Ok(folder), started) = (File::open(containers), Instant::now()) else { return true };
    while folder.try_lock().is_err() {
        if started.elapsed() > EXIT_TIME {
            return false;
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    true
}

/// A process on its way into a container is visible there, and with it its `/proc/PID/exe`. That must not be a way
/// to write to the platform's binary. A read-only mount shares the binary's pages; the sealed copy is for when the
/// file can't be mounted any more.
fn protected_binary() -> io::Result<OwnedFd> {
    sys::read_only_view(Path::new(OWN_BINARY)).or_else(|_| {
        let mut copy = File::from(memfd_create(shim::NAME, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        io::copy(&mut File::open(OWN_BINARY)?, &mut copy)?;
        let seals = SealFlag::F_SEAL_SEAL | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_WRITE;
        fcntl(&copy, FcntlArg::F_ADD_SEALS(seals))?;
        Ok(copy.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_wait_lasts_until_the_lock_is_released() {
        let dir = tempfile::tempdir().unwrap();
        let presence = File::open(dir.path()).unwrap();
        presence.lock_shared().unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(20), wait_until_gone(dir.path())).await.is_err());
        drop(presence);
        assert!(wait_until_gone(dir.path()).await);
    }
}
