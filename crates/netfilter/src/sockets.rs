//! All the sockets of the calling thread's network namespace, and how few of its ports a connection can be made to take.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

use crate::Error;
use crate::error::tolerate;
use crate::listeners::{BY_FAMILY, IPV4, IPV6, LISTEN, TCP};
use crate::message::{DUMP, Message, field};
use crate::socket::Socket;

const SYN_SENT: u8 = 2;
const TIME_WAIT: u8 = 6;
/// How `/proc` shows a UDP socket that has no peer.
const UNCONNECTED: &str = "07";

#[derive(Clone, Copy, Debug)]
pub struct Tcp {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    state: u8,
    retries: u8,
    /// Of a listener: the connections that wait to be accepted, and how many may.
    pub queue: (u32, u32),
}

impl Tcp {
    /// It has had to ask again for a connection.
    pub fn is_unanswered(&self) -> bool {
        self.state == SYN_SENT && self.retries > 0
    }

    pub fn is_closed(&self) -> bool {
        self.state == TIME_WAIT
    }
}

/// Cheap, unlike [`connections`].
pub fn listeners() -> Result<Vec<Tcp>, Error> {
    let mut found = Vec::new();
    list(1 << LISTEN, |socket| found.push(socket)).map(|()| found)
}

/// The kernel walks the connections of the whole machine for this, which takes milliseconds.
pub fn connections(each: impl FnMut(Tcp)) -> Result<(), Error> {
    list(!(1 << LISTEN), each)
}

/// Of TCP, with the listeners and the closed ones that still hold a port.
pub fn count() -> usize {
    counted("sockstat", "TCP:", "inuse") + counted("sockstat", "TCP:", "tw") + counted("sockstat6", "TCP6:", "inuse")
}

/// The UDP sockets that take datagrams from anybody.
pub fn udp_listeners() -> Vec<SocketAddr> {
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (address, port) = fields.get(1).filter(|_| fields.get(3) == Some(&UNCONNECTED))?.split_once(':')?;
        let word =
            |index: usize| u32::from_str_radix(address.get(index * 8..index * 8 + 8)?, 16).ok().map(u32::to_ne_bytes);
        let bytes: Vec<_> = (0..4).map_while(word).flatten().collect();
        Some(SocketAddr::new(ip(&bytes)?, u16::from_str_radix(port, 16).ok()?))
    };
    let used = [("udp", counted("sockstat", "UDP:", "inuse")), ("udp6", counted("sockstat6", "UDP6:", "inuse"))];
    let tables = used.into_iter().filter(|(_, count)| *count > 0).map(|(file, _)| read(file));
    tables.flat_map(|table| Vec::from_iter(table.lines().filter_map(parse))).collect()
}

/// Has closing `socket` leave nothing behind. The peer reads the stream's end as usual, but the port is then free at
/// once, where it would rest for a minute.
#[expect(unsafe_code, reason = "neither nix nor socket2 has TCP_LINGER2")]
pub fn free_port_on_close(socket: BorrowedFd<'_>) -> std::io::Result<()> {
    const NEVER: libc::c_int = -1;
    let (value, length) = (std::ptr::from_ref(&NEVER).cast(), libc::c_int::BITS / 8);
    // SAFETY: the descriptor is open, and the kernel only reads `length` bytes of `value`, which is that long.
    let outcome = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_LINGER2, value, length) };
    Ok(Errno::result(outcome).map(drop)?)
}

fn list(states: u32, mut each: impl FnMut(Tcp)) -> Result<(), Error> {
    let mut socket = Socket::open(libc::NETLINK_SOCK_DIAG)?;
    let mut list = |family: u8| {
        let mut request = Message::new("list TCP sockets", BY_FAMILY, DUMP, &[family, TCP, 0, 0]);
        request.raw(&states.to_ne_bytes()).raw(&[0; 48]);
        socket.query(&request, |reply| decode(reply).into_iter().for_each(&mut each))
    };
    list(IPV4)?;
    tolerate(Errno::ENOENT, list(IPV6))
}

/// A `struct inet_diag_msg`.
fn decode(reply: &[u8]) -> Option<Tcp> {
    let [family, state, _, retries] = field(reply, 0)?;
    let length = if family == IPV4 { 4 } else { 16 };
    let end = |port, at: usize| {
        Some(SocketAddr::new(ip(reply.get(at..at + length)?)?, u16::from_be_bytes(field(reply, port)?)))
    };
    let queue = (u32::from_ne_bytes(field(reply, 56)?), u32::from_ne_bytes(field(reply, 60)?));
    Some(Tcp { local: end(4, 8)?, remote: end(6, 24)?, state, retries, queue })
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let long = || Some(Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical());
    <[u8; 4]>::try_from(bytes).map(|short| Ipv4Addr::from(short).into()).ok().or_else(long)
}

fn counted(file: &str, protocol: &str, name: &str) -> usize {
    let text = read(file);
    let mut words = text.lines().find(|line| line.starts_with(protocol)).unwrap_or_default().split(' ');
    words.find(|word| *word == name).and_then(|_| words.next()?.parse().ok()).unwrap_or(0)
}

fn read(file: &str) -> String {
    fs::read_to_string(format!("/proc/thread-self/net/{file}")).unwrap_or_default()
}
