//! A shim's life: start the container, then copy its output and answer requests until it ends.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use jiff::Timestamp;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::{enter, launch};
use crate::cgroup::Cgroup;
use crate::error::{Context, Error, Result};
use crate::folder::{self, Folder};
use crate::logs::LogWriter;
use crate::protocol::{self, Reply, Request};
use crate::spec::{Cause, Exit};
use crate::sys;

const MAX_CLIENTS: usize = 256;
const READ_BYTES: usize = 16 << 10;
/// More reads than the largest pipe has to give after its container's end.
const FINAL_READS: usize = 256;

pub(super) fn record_failure(folder: &Folder, error: &Error) {
    let cause = Cause::StartFailed(error.to_string());
    // If this fails too, the runtime reports the container as lost.
    let _ = folder.write(folder::EXIT, &Exit { code: 128, cause, started_at: None, finished_at: Timestamp::now() });
}

pub(super) fn run(folder: &Folder, cgroup: &Cgroup, listener: BorrowedFd) {
    match Shim::start(folder, cgroup, listener) {
        Ok(mut shim) => {
            let code = shim.serve();
            let cause = if code != 0 && cgroup.ran_out_of_memory() { Cause::OutOfMemory } else { Cause::Exited };
            let exit = Exit { code, cause, started_at: Some(shim.started_at), finished_at: Timestamp::now() };
            let _ = cgroup.destroy();
            // Frees the space first, in case it was this container that filled the disk.
            let _ = crate::remove_tree(&folder.join(super::rootfs::CHANGES));
            let _ = folder.write(folder::EXIT, &exit);
        }
        Err(error) => {
            let _ = cgroup.destroy();
            record_failure(folder, &error);
        }
    }
}

/// Becomes readable when a child has ended. The spawner has blocked the signal.
pub(super) fn child_signals() -> Result<SignalFd> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags).to("watch for children")
}

/// Waits until any of `fds` is readable or closed, and says which.
pub(super) fn readable<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: PollTimeout) -> Vec<bool> {
    let mut fds: Vec<PollFd> = fds.into_iter().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    // After an interruption nothing is ready, and the caller asks again.
    let _ = poll(&mut fds, timeout);
    fds.iter().map(|fd| fd.any().unwrap_or(true)).collect()
}

struct Client {
    socket: OwnedFd,
    follows: bool,
}

struct Shim<'a> {
    folder: &'a Folder,
    listener: BorrowedFd<'a>,
    children: SignalFd,
    process: Pid,
    started_at: Timestamp,
    outputs: Vec<(&'static str, OwnedFd)>,
    /// Held so that a container that asked for standard input doesn't see it end.
    _input: Option<OwnedFd>,
    log: LogWriter,
    clients: Vec<Client>,
}

impl<'a> Shim<'a> {
    fn start(folder: &'a Folder, cgroup: &Cgroup, listener: BorrowedFd<'a>) -> Result<Self> {
        // Standard input is the spawner's socket, and the runtime must notice when the spawner is gone.
        nix::unistd::dup2_stdin(File::open("/dev/null").at("open", "/dev/null")?).to("close standard input")?;
        sys::reap_automatically(false);
        nix::unistd::setsid().to("start a session")?;
        nix::sys::prctl::set_child_subreaper(true).to("become a subreaper")?;
        let children = child_signals()?;
        let (process, fds) = launch::launch(folder, cgroup)?;
        let started_at = Timestamp::now();
        folder.write(folder::STARTED, &started_at)?;
        fds.iter().try_for_each(protocol::set_nonblocking).to("watch the output")?;
        let mut fds = fds.into_iter();
        let outputs = ["stdout", "stderr"].into_iter().zip(fds.by_ref()).collect();
        let log = LogWriter::new(folder.clone());
        Ok(Self { folder, listener, children, process, started_at, outputs, _input: fds.next(), log, clients: vec![] })
    }

    /// Returns the container's exit code.
    fn serve(&mut self) -> i32 {
        loop {
            let fixed = [self.children.as_fd()].into_iter().chain(self.outputs.iter().map(|(_, fd)| fd.as_fd()));
            let clients = self.clients.iter().map(|client| client.socket.as_fd());
            let listener = (self.clients.len() < MAX_CLIENTS).then_some(self.listener);
            let ready = readable(fixed.chain(clients).chain(listener), PollTimeout::NONE);
            let mut ready = ready.into_iter().skip(1 + self.outputs.len());

            self.copy_output();
            let _ = self.children.read_signal();
            if let Some((_, code)) = std::iter::from_fn(sys::reap).find(|(pid, _)| *pid == self.process) {
                (0..FINAL_READS).take_while(|_| self.copy_output()).for_each(drop);
                return code;
            }
            let mut clients = std::mem::take(&mut self.clients);
            clients.retain_mut(|client| ready.next() != Some(true) || self.answer(client));
            if ready.next() == Some(true) {
                clients.extend(protocol::accept(self.listener).map(|socket| Client { socket, follows: false }));
            }
            self.clients = clients;
        }
    }

    /// Reads each stream once, and says whether there was anything.
    fn copy_output(&mut self) -> bool {
        let (mut buffer, mut copied) = ([0; READ_BYTES], false);
        self.outputs.retain(|(stream, fd)| match nix::unistd::read(fd, &mut buffer) {
            Ok(length @ 1..) => {
                self.log.write(stream, &buffer[..length], Timestamp::now());
                copied = true;
                true
            }
            outcome => matches!(outcome, Err(nix::Error::EAGAIN | nix::Error::EINTR)),
        });
        for client in self.clients.iter().filter(|client| copied && client.follows) {
            // A client whose socket is full has enough reminders already.
            let _ = protocol::send(&client.socket, &Reply::Output, &[]);
        }
        copied
    }

    /// Says whether to keep the client.
    fn answer(&self, client: &mut Client) -> bool {
        let socket = client.socket.as_fd();
        let outcome = match protocol::receive(socket) {
            Ok(None) => return false,
            Ok(Some((Request::Watch, _))) => Ok(()),
            Ok(Some((Request::Follow, _))) => {
                client.follows = true;
                Ok(())
            }
            Ok(Some((Request::Signal(signal), _))) => sys::kill(self.process, signal).to("signal the container"),
            Ok(Some((Request::Exec(options), _))) => {
                match sys::fork(&[socket], || enter::run(self.folder, &options, socket)).to("fork") {
                    Ok(_) => return false,
                    Err(error) => Err(error),
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
            Err(_) => Err(Error::Protocol),
        };
        let reply = outcome.map_or_else(|error| Reply::Failed(error.to_string()), |()| Reply::Running);
        protocol::send(socket, &reply, &[]).is_ok()
    }
}
