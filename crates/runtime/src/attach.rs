//! The standard streams of a container's own process, seen from outside.

use std::io;
use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::exec::Pipe;

/// Each packet of output begins with one of these.
pub(crate) const END: u8 = 0;
pub(crate) const STDOUT: u8 = 1;
pub(crate) const STDERR: u8 = 2;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct AttachOptions {
    /// Takes standard input away from the shim, so that it ends when this client drops it.
    pub takes_input: bool,
}

#[derive(Debug)]
pub struct Attachment {
    pub output: AttachedOutput,
    /// The terminal; or else standard input, if the container has one and no client has taken it.
    pub input: Option<Pipe>,
}

impl Attachment {
    pub(crate) fn new(fds: Vec<OwnedFd>) -> Result<Self> {
        let pipes: Vec<Pipe> = fds.into_iter().map(Pipe::new).collect::<io::Result<_>>().to("watch a pipe")?;
        let mut pipes = pipes.into_iter();
        Ok(Self { output: AttachedOutput(pipes.next().ok_or(Error::Protocol)?), input: pipes.next() })
    }
}

#[derive(Debug, PartialEq)]
pub enum Printed {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

#[derive(Debug)]
pub struct AttachedOutput(Pipe);

impl AttachedOutput {
    /// `None` when the container has ended. Safe to cancel.
    pub async fn next(&self) -> Result<Option<Printed>> {
        match self.0.read().await.ok_or(Error::Detached)?.split_first() {
            Some((&STDOUT, bytes)) => Ok(Some(Printed::Stdout(bytes.into()))),
            Some((&STDERR, bytes)) => Ok(Some(Printed::Stderr(bytes.into()))),
            Some((&END, _)) => Ok(None),
            _ => Err(Error::Protocol),
        }
    }
}
