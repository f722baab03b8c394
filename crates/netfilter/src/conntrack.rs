//! Forgetting tracked flows, so that their next packet meets the rules afresh.

use std::net::SocketAddrV4;

use nix::errno::Errno;

use crate::Error;
use crate::error::tolerate;
use crate::message::{DUMP, Message, field, find};
use crate::socket::Socket;

const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const STATISTICS: u16 = 0x105;
/// A `struct nfgenmsg` for IPv4.
const IPV4: [u8; 4] = [2, 0, 0, 0];
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const ID: u16 = 12;
const ZONE: u16 = 18;
// Within a tuple.
const ADDRESSES: u16 = 1;
const TRANSPORT: u16 = 2;
const UDP: u8 = 17;

/// A tracked UDP flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// Where the client sends to.
    pub destination: SocketAddrV4,
    /// Where its packets go after translation.
    pub translated: SocketAddrV4,
}

/// Forgets each UDP flow that `is_stale`, and says how many there were. It reads the whole table.
pub fn forget_udp(mut is_stale: impl FnMut(Flow) -> bool) -> Result<usize, Error> {
    let (mut socket, mut deletions) = (Socket::open(libc::NETLINK_NETFILTER)?, Vec::new());
    socket.query(&Message::new("list tracked connections", GET, DUMP, &IPV4), |reply| {
        let attributes = reply.get(IPV4.len()..).unwrap_or_default();
        if udp_flow(attributes).is_some_and(&mut is_stale) {
            deletions.extend(deletion(attributes));
        }
    })?;
    deletions.iter().try_for_each(|message| tolerate(Errno::ENOENT, socket.execute(message)))?;
    Ok(deletions.len())
}

fn udp_flow(attributes: &[u8]) -> Option<Flow> {
    const NUMBER: u16 = 1;
    const SOURCE: (u16, u16) = (1, 2);
    const DESTINATION: (u16, u16) = (2, 3);
    let end = |tuple, (address, port)| {
        let address = field::<4>(find(attributes, &[tuple, ADDRESSES, address])?, 0)?;
        let port = field(find(attributes, &[tuple, TRANSPORT, port])?, 0)?;
        Some(SocketAddrV4::new(address.into(), u16::from_be_bytes(port)))
    };
    let [UDP] = find(attributes, &[ORIGINAL, TRANSPORT, NUMBER])? else { return None };
    Some(Flow { destination: end(ORIGINAL, DESTINATION)?, translated: end(REPLY, SOURCE)? })
}

/// Always names a tuple: a deletion without one empties the table.
fn deletion(attributes: &[u8]) -> Option<Message> {
    let tuple = find(attributes, &[ORIGINAL])?;
    let mut message = Message::new("forget a tracked connection", DELETE, 0, &IPV4);
    message.nest(ORIGINAL, |nest| nest.raw(tuple));
    for kind in [ID, ZONE] {
        if let Some(value) = find(attributes, &[kind]) {
            message.bytes(kind, value);
        }
    }
    Some(message)
}

/// Fails if the kernel doesn't offer connection tracking over netlink.
pub fn probe() -> Result<(), Error> {
    Socket::open(libc::NETLINK_NETFILTER)?.execute(&Message::new("count tracked connections", STATISTICS, 0, &IPV4))
}
