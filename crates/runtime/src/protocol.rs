//! What the runtime and a shim say to each other: one JSON message a packet, with descriptors beside it.
//!
//! A shim may be older than the runtime that adopts it. So a request is never changed, only added, and a shim
//! answers one that it doesn't know with [`Reply::Failed`].

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::attach::AttachOptions;
use crate::exec::ExecOptions;
use crate::sys;

pub(crate) const VERSION: u32 = 1;

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum Request {
    /// Answered with [`Reply::Running`]. The connection closes once the exit is on record.
    Watch,
    /// Like `Watch`, with a [`Reply::Output`] whenever the log has grown.
    Follow,
    /// Answered with [`Reply::Running`].
    Signal(i32),
    /// Answered with [`Reply::Entered`], then [`Reply::Finished`]. Hanging up kills the process.
    Exec(ExecOptions),
    /// Answered with [`Reply::Attached`].
    Attach(AttachOptions),
    /// Answered with [`Reply::Socket`].
    Socket,
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum Reply {
    Running,
    Output,
    /// Comes with the terminal, or with standard output, error and (if asked for) input.
    Entered,
    /// Comes with a socket for the output, then the terminal or standard input if there is one.
    Attached,
    /// Comes with a new IPv4 TCP socket of the shim's network namespace.
    Socket,
    Finished(i32),
    Failed(String),
}

#[derive(Deserialize, Serialize)]
struct Envelope<T> {
    version: u32,
    message: T,
}

/// A message and the descriptors that came with it; `None` once the peer has hung up.
pub(crate) type Received<T> = Option<(T, Vec<OwnedFd>)>;

pub(crate) fn send(socket: impl AsFd, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
    let bytes = serde_json::to_vec(&Envelope { version: VERSION, message })?;
    let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&fds)];
    let control = if fds.is_empty() { &[][..] } else { &rights };
    socket::sendmsg::<()>(socket.as_fd().as_raw_fd(), &[IoSlice::new(&bytes)], control, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

pub(crate) fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<Received<T>> {
    let length = match socket::recv(socket.as_fd().as_raw_fd(), &mut [], MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC) {
        Ok(0) | Err(nix::Error::ECONNRESET) => return Ok(None),
        length => length?,
    };
    let mut bytes = vec![0; length];
    let fds = receive_descriptors(socket, &mut bytes)?;
    let envelope: Envelope<T> = serde_json::from_slice(&bytes)?;
    Ok(Some((envelope.message, fds)))
}

pub(crate) fn receive_descriptors(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<Vec<OwnedFd>> {
    let (mut space, mut parts) = (nix::cmsg_space!([RawFd; 3]), [IoSliceMut::new(bytes)]);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let packet = socket::recvmsg::<()>(socket.as_fd().as_raw_fd(), &mut parts, Some(&mut space), flags)?;
    let rights = packet.cmsgs()?.flat_map(|control| match control {
        ControlMessageOwned::ScmRights(fds) => fds,
        _ => Vec::new(),
    });
    rights.map(sys::new_descriptor).collect()
}

pub(crate) fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?)
}

fn new_socket() -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)
}

pub(crate) fn listen(path: &Path) -> io::Result<OwnedFd> {
    let listener = new_socket()?;
    socket::bind(listener.as_raw_fd(), &UnixAddr::new(path)?)?;
    socket::listen(&listener, Backlog::new(128)?)?;
    Ok(listener)
}

pub(crate) fn accept(listener: impl AsFd) -> io::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    Ok(socket::accept4(listener, flags)?)
}

pub(crate) fn set_nonblocking(fd: impl AsFd) -> io::Result<()> {
    nix::fcntl::fcntl(fd, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))?;
    Ok(())
}

/// The runtime's end of a socket.
#[derive(Debug)]
pub(crate) struct Connection(AsyncFd<OwnedFd>);

impl Connection {
    pub(crate) fn new(socket: OwnedFd) -> io::Result<Self> {
        sys::watch(socket).map(Self)
    }

    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let socket = new_socket()?;
        socket::connect(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
        Self::new(socket)
    }

    pub(crate) async fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.0.async_io(Interest::WRITABLE, |socket| send(socket, message, fds)).await
    }

    pub(crate) async fn receive(&self) -> io::Result<Received<Reply>> {
        self.0.async_io(Interest::READABLE, |socket| receive(socket)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shims of earlier releases read these bytes.
    #[test]
    fn requests_keep_their_encoding() {
        let exec = ExecOptions { command: vec!["sh".into()], stdin: true, terminal: false };
        for (request, expected) in [
            (Request::Watch, r#""Watch""#),
            (Request::Follow, r#""Follow""#),
            (Request::Socket, r#""Socket""#),
            (Request::Signal(15), r#"{"Signal":15}"#),
            (Request::Attach(AttachOptions { takes_input: true }), r#"{"Attach":{"takes_input":true}}"#),
            (Request::Exec(exec), r#"{"Exec":{"command":["sh"],"stdin":true,"terminal":false}}"#),
        ] {
            let (ours, theirs) = pair().unwrap();
            send(&ours, &request, &[]).unwrap();
            let mut bytes = [0; 200];
            let length = nix::unistd::read(&theirs, &mut bytes).unwrap();
            assert_eq!(String::from_utf8_lossy(&bytes[..length]), format!(r#"{{"version":1,"message":{expected}}}"#));
        }
    }

    #[test]
    fn descriptors_travel_and_a_hang_up_is_seen() {
        let (ours, theirs) = pair().unwrap();
        send(&ours, &Reply::Entered, &[ours.as_fd()]).unwrap();
        let (reply, fds) = receive::<Reply>(&theirs).unwrap().unwrap();
        assert_eq!((reply, fds.len()), (Reply::Entered, 1));
        drop((ours, fds));
        assert!(receive::<Reply>(&theirs).unwrap().is_none());
    }
}
