//! The standard streams of a new process: pipes, or a terminal of the container's own.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::net::UnixListener;

use libcontainer::container::builder::ContainerBuilder;
use nix::fcntl::OFlag;

use crate::error::{Context, Error, Result};
use crate::folder::Folder;
use crate::{protocol, sys};

const CONSOLE: &str = "console.sock";

/// Either kind belongs to the process's user, who could otherwise not open `/dev/stdout`.
pub(super) enum Stdio {
    Pipes(Vec<OwnedFd>),
    /// libcontainer sends the terminal to this socket.
    Terminal {
        console: UnixListener,
        uid: u32,
    },
}

impl Stdio {
    pub(super) fn connect(
        builder: ContainerBuilder,
        folder: &Folder,
        terminal: bool,
        stdin: bool,
        uid: u32,
    ) -> Result<(Self, ContainerBuilder)> {
        if terminal {
            let console =
                folder.with_short_path(CONSOLE, |path| UnixListener::bind(path)).at("listen in", &folder.0)?;
            return Ok((Self::Terminal { console, uid }, builder.with_console_socket(Some(folder.join(CONSOLE)))));
        }
        let pipe = || {
            let (read, write) = nix::unistd::pipe2(OFlag::O_CLOEXEC).to("create a pipe")?;
            fchown(&read, Some(uid), None).to("hand over a pipe").map(|()| (read, write))
        };
        let (output, error) = (pipe()?, pipe()?);
        let mut builder = builder.with_stdout(output.1).with_stderr(error.1);
        let mut ends = vec![output.0, error.0];
        if stdin {
            let input = pipe()?;
            builder = builder.with_stdin(input.0);
            ends.push(input.1);
        }
        Ok((Self::Pipes(ends), builder))
    }

    /// Our ends, once the process exists: the terminal, or output, error and input.
    pub(super) fn into_ends(self) -> Result<Vec<OwnedFd>> {
        match self {
            Self::Pipes(ends) => Ok(ends),
            Self::Terminal { console, uid } => {
                let (stream, _) = console.accept().to("receive the terminal")?;
                let ends = protocol::receive_descriptors(stream, &mut [0; 64]).to("receive the terminal")?;
                let peer = sys::terminal_peer(ends.first().ok_or(Error::Protocol)?.as_fd());
                peer.and_then(|peer| fchown(peer, Some(uid), None)).to("hand over the terminal")?;
                Ok(ends)
            }
        }
    }
}
