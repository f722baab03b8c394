//! A command running inside a container, seen from outside.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::error::{Context, Error, Result};
use crate::protocol::{Connection, Reply};
use crate::sys;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct ExecOptions {
    pub command: Vec<String>,
    pub stdin: bool,
    pub terminal: bool,
}

/// The parts of a running command. With a terminal, `stdin` and `stdout` are that terminal, and there is no `stderr`.
#[derive(Debug)]
pub struct Exec {
    pub stdin: Option<Pipe>,
    pub stdout: Pipe,
    pub stderr: Option<Pipe>,
    pub process: Process,
}

impl Exec {
    pub(crate) fn new(connection: Connection, fds: Vec<OwnedFd>, terminal: bool) -> Result<Self> {
        let pipes: Vec<Pipe> = fds.into_iter().map(Pipe::new).collect::<io::Result<_>>().to("watch a pipe")?;
        let mut pipes = pipes.into_iter();
        let (stdout, stderr) = (pipes.next().ok_or(Error::Protocol)?, pipes.next());
        let stdin = if terminal { Some(stdout.clone()) } else { pipes.next() };
        Ok(Self { stdin, stdout, stderr, process: Process(connection) })
    }
}

/// Dropping this kills the command if it still runs.
#[derive(Debug)]
pub struct Process(Connection);

impl Process {
    /// The exit status, or 128 plus the signal. Safe to cancel.
    pub async fn wait(&self) -> Result<i32> {
        match self.0.receive().await.to("wait for the command")? {
            Some((Reply::Finished(code), _)) => Ok(code),
            _ => Err(Error::Protocol),
        }
    }
}

/// Our end of a pipe or terminal. It closes when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Pipe(Arc<AsyncFd<OwnedFd>>);

impl Pipe {
    pub(crate) fn new(fd: OwnedFd) -> io::Result<Self> {
        Ok(Self(Arc::new(sys::watch(fd)?)))
    }

    /// The next bytes, or `None` at the end. Safe to cancel.
    pub async fn read(&self) -> Option<Vec<u8>> {
        let read = |fd: &OwnedFd| {
            let mut bytes = vec![0; 32 << 10];
            let length = nix::unistd::read(fd, &mut bytes)?;
            bytes.truncate(length);
            Ok(bytes)
        };
        // A terminal reports its end as an error.
        self.0.async_io(Interest::READABLE, read).await.ok().filter(|bytes| !bytes.is_empty())
    }

    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut ready = self.0.writable().await?;
            // A terminal that has hung up stays both "ready" and full.
            if ready.ready().is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Ok(written) = ready.try_io(|fd| Ok(nix::unistd::write(fd, bytes)?)) {
                bytes = &bytes[written?..];
            }
        }
        Ok(())
    }

    /// Fails unless this is a terminal.
    pub fn resize(&self, columns: u16, rows: u16) -> io::Result<()> {
        sys::resize_terminal(self.0.as_fd(), columns, rows)
    }
}
