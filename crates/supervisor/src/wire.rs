//! What a supervisor and its child say to each other: one JSON value a packet, on the child's standard input.
//!
//! During an upgrade the two are of different versions, so a message may gain only fields that have a default.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_PACKET: usize = 64 << 10;
const MAX_DESCRIPTORS: usize = 32;

/// The supervisor's first message, after which each is an [`Order`]. With it come the lock, and then the sockets.
#[derive(Serialize, Deserialize)]
pub(crate) struct Welcome<T> {
    pub(crate) supervisor: u32,
    pub(crate) orders: T,
    pub(crate) sockets: Vec<String>,
    pub(crate) last_failure: Option<String>,
    pub(crate) notice: Option<serde_json::Value>,
    pub(crate) is_successor: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Order<T> {
    New(T),
    /// From [`Courier::notify`](crate::Courier::notify).
    Notice(serde_json::Value),
    /// The predecessor has made way.
    Turn,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Report {
    Alive { ready: bool },
    Failed { cause: String },
    Log { part: String, text: String },
    Note(serde_json::Value),
    AwaitsTurn,
    Released,
}

pub(crate) fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?)
}

/// Leaves `/dev/null` in its place, for the programs that this one runs.
pub(crate) fn take_standard_input() -> io::Result<OwnedFd> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket)
}

/// Never blocks.
pub(crate) fn send(to: &OwnedFd, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let raw: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let (bytes, rights) = (serde_json::to_vec(message)?, [ControlMessage::ScmRights(&raw)]);
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    socket::sendmsg::<()>(to.as_raw_fd(), &[IoSlice::new(&bytes)], &rights, flags, None)?;
    Ok(())
}

/// Never blocks. `None` means that the other side has hung up.
pub(crate) fn receive<T: DeserializeOwned>(from: &OwnedFd) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let (mut bytes, mut control) = (vec![0; MAX_PACKET], nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]));
    let (mut parts, flags) = ([IoSliceMut::new(&mut bytes)], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC);
    let packet = socket::recvmsg::<()>(from.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
    let mut descriptors = Vec::new();
    for message in packet.cmsgs()? {
        if let ControlMessageOwned::ScmRights(raw) = message {
            #[expect(unsafe_code, reason = "the kernel passes descriptors as bare numbers")]
            // SAFETY: the kernel has just opened each of them for this process, and nothing else knows of them.
            descriptors.extend(raw.into_iter().map(|number| unsafe { OwnedFd::from_raw_fd(number) }));
        }
    }
    match packet.bytes {
        0 => Ok(None),
        length => Ok(Some((serde_json::from_slice(&bytes[..length])?, descriptors))),
    }
}
