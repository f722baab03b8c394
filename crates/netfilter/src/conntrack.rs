//! Forgetting tracked flows, so that their next packet meets the rules afresh.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};

use nix::errno::Errno;

use crate::Error;
use crate::error::tolerate;
use crate::message::{CREATE, DUMP, EXCLUSIVE, Message, field, find};
use crate::socket::Socket;

const NEW: u16 = 0x100;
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
const TUPLE_ZONE: u16 = 3;
// Within those: a protocol's number, and the attributes of an address and of a port.
const NUMBER: u16 = 1;
const SOURCE: (u16, u16) = (1, 2);
const DESTINATION: (u16, u16) = (2, 3);
const UDP: u8 = 17;
const TCP: u8 = 6;
/// The upper byte of the zones of flows that are kept for their answers only.
const LINGERING: u8 = 0x6b;
const LINGER_SECONDS: u32 = 30;

/// A tracked flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// Where the client sends to.
    pub destination: SocketAddrV4,
    /// Where its packets go after translation.
    pub translated: SocketAddrV4,
}

/// Forgets each UDP flow that `is_stale`, and says how many there were. Answers from where a flow used to go still
/// reach its client. It reads the whole table.
pub fn forget_udp(mut is_stale: impl FnMut(Flow) -> bool) -> Result<usize, Error> {
    const FILTER: u16 = 25;
    const BY_PROTOCOL: u32 = 0x8;
    let (mut socket, mut changes) = (Socket::open(libc::NETLINK_NETFILTER)?, Vec::<Vec<Message>>::new());
    let mut request = Message::new("list tracked connections", GET, DUMP, &IPV4);
    request.nest(ORIGINAL, |tuple| tuple.nest(TRANSPORT, |transport| transport.bytes(NUMBER, &[UDP])));
    socket.query(request.nest(FILTER, |filter| filter.native(1, BY_PROTOCOL).native(2, 0)), |reply| {
        let attributes = reply.get(IPV4.len()..).unwrap_or_default();
        if let Some((client, flow, seen_as)) = flow_of(attributes, UDP).filter(|(_, flow, _)| is_stale(*flow)) {
            let lingering = (flow.translated != flow.destination).then(|| lingering(client, flow, seen_as));
            changes.extend(deletion(attributes).map(|deletion| [deletion].into_iter().chain(lingering).collect()));
        }
    })?;
    for change in &changes {
        // The flow may have ended, or linger already, and a kernel may have no zones.
        let harmless = [Errno::ENOENT, Errno::EEXIST, Errno::EOPNOTSUPP];
        harmless
            .into_iter()
            .fold(socket.exchange(change, change.len() - 1, |_| {}), |outcome, errno| tolerate(errno, outcome))?;
    }
    Ok(changes.len())
}

/// Forgets each translated TCP flow that has had no answer and `is_stale`. The kernel would keep it for two minutes, and
/// meanwhile send its client's retries, and any new connection from the same port, to where it first went.
pub fn forget_unanswered(mut is_stale: impl FnMut(Flow) -> bool) -> Result<(), Error> {
    const STATUS: u16 = 3;
    const STATUS_MASK: u16 = 26;
    const ANSWERED: u32 = 0x2;
    const TRANSLATED: u32 = 0x20;
    let (mut socket, mut deletions) = (Socket::open(libc::NETLINK_NETFILTER)?, Vec::new());
    let mut request = Message::new("list tracked connections", GET, DUMP, &IPV4);
    // A kernel before 5.15 ignores the filter.
    socket.query(request.big(STATUS, TRANSLATED).big(STATUS_MASK, TRANSLATED | ANSWERED), |reply| {
        let attributes = reply.get(IPV4.len()..).unwrap_or_default();
        let status = find(attributes, &[STATUS]).and_then(|it| field(it, 0)).map_or(0, u32::from_be_bytes);
        let flow = flow_of(attributes, TCP).filter(|_| status & (TRANSLATED | ANSWERED) == TRANSLATED);
        deletions.extend(flow.filter(|(_, flow, _)| is_stale(*flow)).and_then(|_| deletion(attributes)));
    })?;
    deletions.iter().try_for_each(|message| tolerate(Errno::ENOENT, socket.execute(message)))
}

/// Forgets every flow that has one of `addresses` at either end. It reads the whole table.
pub fn forget_all_of(addresses: &BTreeSet<Ipv4Addr>) -> Result<(), Error> {
    let (mut socket, mut deletions) = (Socket::open(libc::NETLINK_NETFILTER)?, Vec::new());
    socket.query(&Message::new("list tracked connections", GET, DUMP, &IPV4), |reply| {
        let attributes = reply.get(IPV4.len()..).unwrap_or_default();
        let sender = |tuple| field::<4>(find(attributes, &[tuple, ADDRESSES, SOURCE.0])?, 0);
        if [ORIGINAL, REPLY].into_iter().filter_map(sender).any(|sender| addresses.contains(&sender.into())) {
            deletions.extend(deletion(attributes));
        }
    })?;
    deletions.iter().try_for_each(|message| tolerate(Errno::ENOENT, socket.execute(message)))
}

/// A flow, between its client's own address and the one that the other side sees.
fn flow_of(attributes: &[u8], protocol: u8) -> Option<(SocketAddrV4, Flow, SocketAddrV4)> {
    let end = |tuple, (address, port)| {
        let address = field::<4>(find(attributes, &[tuple, ADDRESSES, address])?, 0)?;
        let port = field(find(attributes, &[tuple, TRANSPORT, port])?, 0)?;
        Some(SocketAddrV4::new(address.into(), u16::from_be_bytes(port)))
    };
    find(attributes, &[ORIGINAL, TRANSPORT, NUMBER]).filter(|number| *number == [protocol])?;
    if let Some([LINGERING, _]) = find(attributes, &[ORIGINAL, TUPLE_ZONE]) {
        return None;
    }
    let flow = Flow { destination: end(ORIGINAL, DESTINATION)?, translated: end(REPLY, SOURCE)? };
    Some((end(ORIGINAL, SOURCE)?, flow, end(REPLY, DESTINATION)?))
}

/// The same flow with its client's direction in a zone that no packet is in. So it translates the answers that are still
/// to come, while the client's next packet starts a new flow.
fn lingering(client: SocketAddrV4, flow: Flow, seen_as: SocketAddrV4) -> Message {
    const SOURCE_NAT: u16 = 6;
    const TIMEOUT: u16 = 7;
    const DESTINATION_NAT: u16 = 13;
    fn tuple(message: &mut Message, from: SocketAddrV4, to: SocketAddrV4) -> &mut Message {
        message.nest(ADDRESSES, |it| it.bytes(SOURCE.0, &from.ip().octets()).bytes(DESTINATION.0, &to.ip().octets()));
        message.nest(TRANSPORT, |it| {
            it.bytes(NUMBER, &[UDP])
                .bytes(SOURCE.1, &from.port().to_be_bytes())
                .bytes(DESTINATION.1, &to.port().to_be_bytes())
        })
    }
    // One client may have left several endpoints lately.
    let zone = [LINGERING, flow.translated.ip().octets()[3]];
    let mut message = Message::new("keep a flow for its answers", NEW, CREATE | EXCLUSIVE, &IPV4);
    message.nest(ORIGINAL, |it| tuple(it, client, flow.destination).bytes(TUPLE_ZONE, &zone));
    message.nest(REPLY, |it| tuple(it, flow.destination, client)).big(TIMEOUT, LINGER_SECONDS);
    for (kind, to) in [(DESTINATION_NAT, flow.translated), (SOURCE_NAT, seen_as)] {
        // The first address, and the first port.
        message
            .nest(kind, |range| range.bytes(1, &to.ip().octets()).nest(3, |it| it.bytes(1, &to.port().to_be_bytes())));
    }
    message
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
