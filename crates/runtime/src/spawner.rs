//! The runtime's handle on the process that forks shims.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::process::Stdio;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio::process::{Child, Command};

use crate::cgroup::Cgroup;
use crate::error::{Context, Result};
use crate::protocol::{self, Connection};
use crate::{shim, sys};

const OWN_BINARY: &str = "/proc/self/exe";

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
        let process = Command::new(format!("/proc/self/fd/{}", binary.as_raw_fd()))
            .arg0(shim::NAME)
            .args([containers, &cgroup.0])
            .env_clear()
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::null())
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
