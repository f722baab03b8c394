//! One platform to a data directory.

use std::fs::{File, TryLockError};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Context, Error};
use crate::remote;

const RETRY_EVERY: Duration = Duration::from_millis(5);

/// The lock of a data directory. The supervisor's children share it, so it is free once the last of them is gone.
#[derive(Debug)]
pub struct Lock {
    file: File,
    dir: PathBuf,
}

impl Lock {
    /// Its name in the directory.
    pub const FILE: &str = "lock";

    /// Fails at once if a supervisor answers. Otherwise it waits, since the holders may be on their way out.
    pub fn take(dir: &Path, patience: Duration) -> Result<Self, Error> {
        match Self::wait(dir, Duration::ZERO) {
            Err(Error::Locked(_)) => match remote::status(dir) {
                Ok(Some(status)) => Err(Error::Running { dir: dir.into(), pid: status.pid }),
                _ => Self::wait(dir, patience),
            },
            outcome => outcome,
        }
    }

    /// Waits for the lock, whoever holds it.
    pub fn wait(dir: &Path, patience: Duration) -> Result<Self, Error> {
        let (path, started) = (dir.join(Self::FILE), Instant::now());
        let action = format!("lock {}", path.display());
        let file = File::options().create(true).append(true).mode(0o600).open(&path).to(&action)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self { file, dir: dir.into() }),
                Err(TryLockError::Error(cause)) => return Err(cause).to(action),
                Err(TryLockError::WouldBlock) if started.elapsed() >= patience => {
                    return Err(Error::Locked(dir.into()));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(RETRY_EVERY),
            }
        }
    }

    pub(crate) fn inherited(dir: PathBuf, file: OwnedFd) -> Self {
        Self { file: file.into(), dir }
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
