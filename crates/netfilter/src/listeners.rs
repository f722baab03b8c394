//! What the TCP sockets of a network namespace are doing, from the kernel's socket diagnostics.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::errno::Errno;

use crate::error::tolerate;
use crate::message::{DUMP, Message, field, find};
use crate::socket::Socket;
use crate::{Error, pod};

pub(crate) const BY_FAMILY: u16 = 20;
pub(crate) const IPV4: u8 = 2;
pub(crate) const IPV6: u8 = 10;
pub(crate) const TCP: u8 = 6;
const ESTABLISHED: u8 = 1;
const SYN_RECEIVED: u8 = 3;
/// The client has finished sending, and may still await its answer.
const CLOSE_WAIT: u8 = 8;
pub(crate) const LISTEN: u8 = 10;
/// The attribute that holds a `struct tcp_info`.
const INFO: u16 = 2;
/// The size of a `struct inet_diag_msg`.
const FIXED: usize = 72;

/// Something that came in at a port, and isn't over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inbound {
    Handshake,
    Unaccepted,
    Unread,
    Open {
        /// No other socket ever has it.
        cookie: u64,
        /// The kernel keeps no socket's age, only how long it has been silent in each direction.
        at_least_as_old_as: Duration,
    },
}

/// Looks into one network namespace, from any thread.
pub struct Listeners(Socket);

impl Listeners {
    /// `None` is the caller's own namespace.
    pub fn open(namespace: Option<BorrowedFd<'_>>) -> Result<Self, Error> {
        let open = || Socket::open(libc::NETLINK_SOCK_DIAG).map(Self);
        namespace.map_or_else(open, |namespace| pod::in_namespace(namespace, open)?)
    }

    pub fn inbound(&mut self, ports: &BTreeSet<u16>) -> Result<Vec<Inbound>, Error> {
        let mut found = Vec::new();
        let mut list = |family: u8| {
            let states =
                [ESTABLISHED, SYN_RECEIVED, CLOSE_WAIT, LISTEN].iter().map(|state| 1_u32 << state).sum::<u32>();
            let head = [family, TCP, 1 << (INFO - 1), 0];
            let mut request = Message::new("list TCP sockets", BY_FAMILY, DUMP, &head);
            request.raw(&states.to_ne_bytes()).raw(&[0; 48]);
            self.0.query(&request, |reply| found.extend(inbound(reply, ports)))
        };
        list(IPV4)?;
        // A listener on `::` takes IPv4 too. The kernel may have no IPv6.
        tolerate(Errno::ENOENT, list(IPV6))?;
        Ok(found)
    }
}

fn inbound(reply: &[u8], ports: &BTreeSet<u16>) -> Option<Inbound> {
    let ([_, state], port) = (field(reply, 0)?, u16::from_be_bytes(field(reply, 4)?));
    let queued = u32::from_ne_bytes(field(reply, 56)?);
    match state {
        _ if !ports.contains(&port) => None,
        LISTEN => (queued > 0).then_some(Inbound::Unaccepted),
        SYN_RECEIVED => Some(Inbound::Handshake),
        // The end of the client's stream counts as a byte.
        _ if queued > u32::from(state == CLOSE_WAIT) => Some(Inbound::Unread),
        _ => {
            let info = find(reply.get(FIXED..)?, &[INFO]).unwrap_or_default();
            let [sent, received] = [44, 52].map(|offset| field(info, offset).map_or(0, u32::from_ne_bytes));
            let at_least_as_old_as = Duration::from_millis(sent.max(received).into());
            Some(Inbound::Open { cookie: u64::from_ne_bytes(field(reply, 44)?), at_least_as_old_as })
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_is_followed_from_its_queue_to_its_end() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, mut listeners) = (listener.local_addr().unwrap(), Listeners::open(None).unwrap());
        let mut settles = |expected: fn(&[Inbound]) -> bool| {
            let pause = || std::thread::sleep(Duration::from_millis(5));
            let mut looks = std::iter::repeat_with(|| listeners.inbound(&[address.port()].into()).unwrap());
            assert!(looks.by_ref().take(5000).inspect(|_| pause()).any(|it| expected(&it)), "{:?}", looks.next());
        };
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(b"x").unwrap();
        settles(|found| found.contains(&Inbound::Unaccepted));
        let (mut served, _) = listener.accept().unwrap();
        settles(|found| found == [Inbound::Unread]);
        served.read_exact(&mut [0]).unwrap();
        settles(|found| matches!(found, [Inbound::Open { at_least_as_old_as: age, .. }] if age.as_millis() >= 50));
        drop(served);
        settles(<[_]>::is_empty);
    }
}
