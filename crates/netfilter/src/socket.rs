//! A netlink socket: send requests, and wait for the kernel's verdict.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, NetlinkAddr, bind, recv, setsockopt, sockopt};
use socket2::{Domain, Protocol, SockFilter, Type};

use crate::Error;
use crate::message::{ACK, HEADER, Message, field, find};

const ERROR: u16 = 2;
const DONE: u16 = 3;
/// The kernel fills no datagram beyond 32 KiB.
pub(crate) const RECEIVE_BUFFER: usize = 64 << 10;
/// Larger batches need a larger send buffer than the default.
const SMALL_BATCH: usize = 64 << 10;

/// Our sockets' ports all have this upper half, which no port that the kernel chooses has. Notifications carry their
/// author's port. Its two bytes are equal, so it reads the same in either order.
pub(crate) const OUR_PORTS: u32 = 0x6b6b_0000;

/// It stays in the network namespace that it was opened in.
pub(crate) struct Socket {
    socket: socket2::Socket,
    sequence: u32,
}

impl Socket {
    pub(crate) fn open(protocol: i32) -> Result<Self, Error> {
        let open = || {
            let socket = unbound(protocol)?;
            take_port(&socket)?;
            socket.set_read_timeout(Some(Duration::from_secs(10)))?;
            // Errors then carry an explanation, and no copy of the request.
            enable(&socket, libc::NETLINK_CAP_ACK)?;
            enable(&socket, libc::NETLINK_EXT_ACK)?;
            std::io::Result::Ok(Self { socket, sequence: 0 })
        };
        open().map_err(|cause| Error::new("open a netlink socket", cause))
    }

    pub(crate) fn execute(&mut self, message: &Message) -> Result<(), Error> {
        self.query(message, |_| {})
    }

    /// Gives `reply` the body of each answer.
    pub(crate) fn query(&mut self, message: &Message, reply: impl FnMut(&[u8])) -> Result<(), Error> {
        self.exchange(std::slice::from_ref(message), 0, reply)
    }

    /// Sends `messages` as one datagram. Returns at the first error, or when the one at `last` is acknowledged.
    pub(crate) fn exchange(
        &mut self,
        messages: &[Message],
        last: usize,
        mut reply: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let action = messages.get(last).map_or("", |message| &message.action);
        let first = self.sequence;
        self.send(messages, last).map_err(|cause| Error::new(action, cause))?;
        let mut buffer = vec![0; RECEIVE_BUFFER];
        loop {
            let length = match self.socket.read(&mut buffer) {
                Ok(length) => length,
                // After an overflow, the first error is still in the queue.
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EINTR | libc::ENOBUFS)) => continue,
                Err(cause) => return Err(Error::new(action, cause)),
            };
            for (kind, sequence, body) in replies(&buffer[..length]) {
                // Anything else answers an earlier exchange, which timed out.
                let Some(request) = messages.get(sequence.wrapping_sub(first) as usize) else { continue };
                match (kind, field(body, 0).map_or(0, i32::from_ne_bytes)) {
                    (ERROR | DONE, 0) => return Ok(()),
                    (ERROR | DONE, code) => {
                        let error = Error::new(&request.action, Errno::from_raw(code.saturating_neg()));
                        self.discard_replies();
                        return Err(error.with_detail(explanation(body)));
                    }
                    _ => reply(body),
                }
            }
        }
    }

    /// A failed batch can overflow the queue with errors, and the kernel then drops every reply until it is emptied.
    fn discard_replies(&self) {
        while let Ok(_) | Err(Errno::ENOBUFS) = recv(self.socket.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT) {}
    }

    fn send(&mut self, messages: &[Message], last: usize) -> std::io::Result<()> {
        let mut datagram = Vec::new();
        for (index, message) in messages.iter().enumerate() {
            let flags = if index == last { ACK } else { 0 };
            message.encode(self.sequence, flags, &mut datagram).ok_or(Errno::EMSGSIZE)?;
            self.sequence = self.sequence.wrapping_add(1);
        }
        if datagram.len() > SMALL_BATCH && setsockopt(&self.socket, sockopt::SndBufForce, &datagram.len()).is_err() {
            // In a user namespace, only this is allowed.
            self.socket.set_send_buffer_size(datagram.len())?;
        }
        self.socket.send(&datagram).map(drop)
    }
}

fn unbound(protocol: i32) -> std::io::Result<socket2::Socket> {
    socket2::Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, Some(Protocol::from(protocol)))
}

fn take_port(socket: &socket2::Socket) -> nix::Result<()> {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let address = || NetlinkAddr::new(OUR_PORTS | u32::from(NEXT.fetch_add(1, Ordering::Relaxed)), 0);
    let mut attempts = (0..u16::MAX).map(|_| bind(socket.as_raw_fd(), &address()));
    attempts.find(|outcome| *outcome != Err(Errno::EADDRINUSE)).unwrap_or(Err(Errno::EADDRINUSE))
}

/// A socket that never blocks, and gets those notifications of `groups` that pass `filter`.
pub(crate) fn subscribe(protocol: i32, groups: &[u32], filter: &[SockFilter]) -> std::io::Result<socket2::Socket> {
    let socket = unbound(protocol)?;
    socket.set_nonblocking(true)?;
    socket.attach_filter(filter)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups.iter().map(|group| 1 << (group - 1)).sum()))?;
    Ok(socket)
}

/// The kind, sequence number and body of each message in a datagram.
pub(crate) fn replies(mut rest: &[u8]) -> impl Iterator<Item = (u16, u32, &[u8])> {
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
        let reply =
            (u16::from_ne_bytes(field(rest, 4)?), u32::from_ne_bytes(field(rest, 8)?), rest.get(HEADER..length)?);
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(reply)
    })
}

fn explanation(error: &[u8]) -> Option<String> {
    const TEXT: u16 = 1;
    let text = find(error.get(4 + HEADER..)?, &[TEXT])?;
    Some(String::from_utf8_lossy(text).trim_end_matches('\0').to_owned())
}

#[expect(unsafe_code, reason = "neither nix nor socket2 wraps netlink's socket options")]
fn enable(socket: &socket2::Socket, option: i32) -> nix::Result<()> {
    let on: i32 = 1;
    // SAFETY: the descriptor is open, and the pointer is to four bytes that outlive the call.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_NETLINK, option, (&raw const on).cast(), 4) };
    Errno::result(result).map(drop)
}
