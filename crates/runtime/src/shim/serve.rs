//! A shim's life: start the container, then copy its output and answer requests until it ends.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use jiff::Timestamp;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{AddressFamily, SockFlag, SockType};
use nix::unistd::Pid;

use super::audience::Audience;
use super::{enter, launch};
use crate::attach::{AttachOptions, STDERR, STDOUT};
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
    ready(fds.into_iter().map(for_reading).collect(), timeout)
}

fn for_reading(fd: BorrowedFd<'_>) -> PollFd<'_> {
    PollFd::new(fd, PollFlags::POLLIN)
}

fn ready(mut fds: Vec<PollFd>, timeout: PollTimeout) -> Vec<bool> {
    // After an interruption nothing is ready, and the caller asks again.
    let _ = poll(&mut fds, timeout);
    fds.iter().map(|fd| fd.any().unwrap_or(true)).collect()
}

fn lend_socket(client: BorrowedFd) -> Result<()> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let lent = nix::sys::socket::socket(AddressFamily::Inet, SockType::Stream, flags, None).to("create a socket")?;
    protocol::send(client, &Reply::Socket, &[lent.as_fd()]).to("hand over a socket")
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
    outputs: Vec<(u8, OwnedFd)>,
    /// The terminal, or standard input if the container asked for it. While this is held, that doesn't end.
    input: Option<OwnedFd>,
    audience: Audience,
    log: LogWriter,
    clients: Vec<Client>,
}

impl<'a> Shim<'a> {
    fn start(folder: &'a Folder, cgroup: &Cgroup, listener: BorrowedFd<'a>) -> Result<Self> {
        // Standard input is the spawner's socket, and the runtime must notice when the spawner is gone.
        nix::unistd::dup2_stdin(File::open("/dev/null").at("open", "/dev/null")?).to("close standard input")?;
        sys::reap_automatically(false);
        nix::unistd::setsid().to("start a session")?;
        // Whoever inherits a keyring may read its keys, as any user. The container and its execs share this new one.
        sys::leave_session_keyring().to("create a session keyring")?;
        nix::sys::prctl::set_child_subreaper(true).to("become a subreaper")?;
        let children = child_signals()?;
        let (process, fds) = launch::launch(folder, cgroup)?;
        let started_at = Timestamp::now();
        folder.write(folder::STARTED, &started_at)?;
        fds.iter().try_for_each(protocol::set_nonblocking).to("watch the output")?;
        let terminal =
            if let [terminal] = &fds[..] { Some(terminal.try_clone().to("keep the terminal")?) } else { None };
        let mut fds = fds.into_iter();
        let outputs = [STDOUT, STDERR].into_iter().zip(fds.by_ref()).collect();
        let (input, audience, log) = (terminal.or(fds.next()), Audience::default(), LogWriter::new(folder.clone()));
        Ok(Self { folder, listener, children, process, started_at, outputs, input, audience, log, clients: vec![] })
    }

    /// Returns the container's exit code.
    fn serve(&mut self) -> i32 {
        loop {
            let clients = self.clients.iter().map(|client| client.socket.as_fd());
            let listener = (self.clients.len() < MAX_CLIENTS).then_some(self.listener);
            let mut fds: Vec<_> = clients.chain(listener).map(for_reading).collect();
            let (asking, obstacle) = (fds.len(), self.audience.obstacle());
            let (may_copy, timeout) = obstacle.as_ref().map_or((true, PollTimeout::NONE), |it| (false, it.1));
            let outputs = self.outputs.iter().map(|(_, fd)| fd.as_fd()).filter(|_| may_copy);
            fds.extend(outputs.chain([self.children.as_fd()]).map(for_reading).chain(obstacle.map(|it| it.0)));
            let mut ready = ready(fds, timeout).into_iter().take(asking);

            if may_copy {
                self.copy_output();
            }
            let _ = self.children.read_signal();
            if let Some((_, code)) = std::iter::from_fn(sys::reap).find(|(pid, _)| *pid == self.process) {
                self.audience.make_room();
                (0..FINAL_READS).take_while(|_| self.copy_output()).for_each(drop);
                self.audience.end();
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
                self.log.write(
                    if *stream == STDERR { "stderr" } else { "stdout" },
                    &buffer[..length],
                    Timestamp::now(),
                );
                self.audience.tell(*stream, &buffer[..length]);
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

    fn attach(&mut self, socket: BorrowedFd, options: AttachOptions) -> Result<()> {
        let output = self.audience.add()?;
        let fds: Vec<_> = [&output].into_iter().chain(&self.input).map(AsFd::as_fd).collect();
        protocol::send(socket, &Reply::Attached, &fds).to("hand over the streams")?;
        self.input.take_if(|_| options.takes_input);
        Ok(())
    }

    /// Says whether to keep the client.
    fn answer(&mut self, client: &mut Client) -> bool {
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
            Ok(Some((Request::Attach(options), _))) => match self.attach(socket, options) {
                Ok(()) => return false,
                Err(error) => Err(error),
            },
            Ok(Some((Request::Socket, _))) => match lend_socket(socket) {
                Ok(()) => return false,
                Err(error) => Err(error),
            },
            Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
            Err(_) => Err(Error::Protocol),
        };
        let reply = outcome.map_or_else(|error| Reply::Failed(error.to_string()), |()| Reply::Running);
        protocol::send(socket, &reply, &[]).is_ok()
    }
}
