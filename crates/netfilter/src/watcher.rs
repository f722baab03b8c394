//! Hearing from the kernel that another program has changed what we set up.

use std::io::{self, Read};
use std::time::Duration;

use ipnet::Ipv4Net;
use socket2::SockFilter;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, timeout_at};

use crate::Error;
use crate::links::{LINK_HEADER, ROUTE_HEADER, UP};
use crate::message::{field, find, text};
use crate::socket::{OUR_PORTS, RECEIVE_BUFFER, replies, subscribe};

/// Lets a program finish a run of changes, so that they are undone together.
const SETTLE: Duration = Duration::from_millis(20);
/// Bounds the cost of a program that never stops.
const PAUSE: Duration = Duration::from_millis(200);

/// What a notification is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<'a> {
    /// Anything in an nftables table of the `ip` family.
    Table(&'a str),
    Link {
        name: &'a str,
        /// It was deleted, or taken down.
        lost: bool,
    },
    /// A link has gained or lost an address.
    Address,
    Route(Ipv4Net),
    /// Of the link with this index.
    Neighbour(u32),
    /// A setting for all links, such as forwarding.
    Setting,
}

/// One or more changes that weren't ours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intrusion {
    /// False if notifications were lost in a flood, so that nothing of ours may have been touched.
    pub certain: bool,
    program: Option<String>,
}

impl Intrusion {
    /// `the program "nft"`, or `another program`.
    pub fn culprit(&self) -> String {
        self.program.as_ref().map_or("another program".into(), |name| format!("the program {name:?}"))
    }
}

/// Watches the network namespace in which it was opened, which takes a Tokio runtime. Open it before writing what it
/// is to guard. The kernel keeps from it whatever it can trace to this crate, so our own changes wake nobody.
pub struct Watcher {
    socket: AsyncFd<socket2::Socket>,
    concerns: Box<dyn Fn(Subject<'_>) -> bool + Send + Sync>,
    pending: Option<(Instant, Intrusion)>,
    not_before: Instant,
}

impl Watcher {
    /// Watches these tables, with their chains, rules, sets and elements.
    pub fn tables(names: &'static [&'static str]) -> Result<Self, Error> {
        let concerns = |subject: Subject<'_>| matches!(subject, Subject::Table(name) if names.contains(&name));
        Self::open(libc::NETLINK_NETFILTER, &[libc::NFNLGRP_NFTABLES.cast_unsigned()], concerns)
    }

    /// Watches the links, addresses, routes, neighbours and settings that `concerns` picks. The kernel names the author
    /// of few such changes, so look before repairing.
    pub fn links(concerns: impl Fn(Subject<'_>) -> bool + Send + Sync + 'static) -> Result<Self, Error> {
        use libc::{RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_NETCONF, RTNLGRP_IPV4_ROUTE, RTNLGRP_LINK, RTNLGRP_NEIGH};
        let groups = [RTNLGRP_LINK, RTNLGRP_NEIGH, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_NETCONF];
        Self::open(libc::NETLINK_ROUTE, &groups, concerns)
    }

    fn open(
        protocol: i32,
        groups: &[u32],
        concerns: impl Fn(Subject<'_>) -> bool + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let socket = subscribe(protocol, groups, &foreign_only()).and_then(register);
        let socket = socket.map_err(|cause| Error::new("listen for changes to the network", cause))?;
        Ok(Self { socket, concerns: Box::new(concerns), pending: None, not_before: Instant::now() })
    }

    /// Waits for a change, and returns at most five times a second. Safe to cancel, as in `select!`.
    pub async fn changed(&mut self) -> Intrusion {
        loop {
            if let Some((_, intrusion)) = self.pending.take_if(|(due, _)| *due <= Instant::now()) {
                self.not_before = Instant::now() + PAUSE;
                return intrusion;
            }
            let received = match self.pending {
                Some((due, _)) => timeout_at(due, self.receive()).await.ok(),
                None => Some(self.receive().await),
            };
            match received {
                Some(Ok(datagram)) => self.consider(&datagram),
                Some(Err(_)) => self.note(false),
                None => {}
            }
        }
    }

    async fn receive(&self) -> io::Result<Vec<u8>> {
        let read = |mut socket: &socket2::Socket| {
            let mut buffer = vec![0; RECEIVE_BUFFER];
            let length = socket.read(&mut buffer)?;
            buffer.truncate(length);
            Ok(buffer)
        };
        self.socket.async_io(tokio::io::Interest::READABLE, read).await
    }

    fn consider(&mut self, datagram: &[u8]) {
        /// Ends each nftables batch.
        const GENERATION: u16 = 0xa0f;
        const PROGRAM: u16 = 3;
        for (kind, _, body) in replies(datagram) {
            if kind != GENERATION {
                if subject(kind, body).is_some_and(&self.concerns) {
                    self.note(true);
                }
            } else if let Some((_, Intrusion { certain: true, program: program @ None })) = &mut self.pending {
                *program = body.get(4..).and_then(|rest| text(rest, &[PROGRAM])).map(Into::into);
            }
        }
    }

    fn note(&mut self, certain: bool) {
        let due = self.not_before.max(Instant::now() + SETTLE);
        self.pending.get_or_insert((due, Intrusion { certain, program: None })).1.certain |= certain;
    }
}

#[expect(unsafe_code, reason = "Tokio can't know that a descriptor stays open")]
fn register(socket: socket2::Socket) -> io::Result<AsyncFd<socket2::Socket>> {
    // SAFETY: the socket owns its descriptor, and is never replaced.
    Ok(unsafe { AsyncFd::register(socket) }?)
}

/// Drops a datagram whose first header has one of our ports. All of a datagram's messages have one author.
fn foreign_only() -> [SockFilter; 4] {
    const LOAD_HALF: u16 = 0x28;
    const JUMP_IF_EQUAL: u16 = 0x15;
    const KEEP_BYTES: u16 = 0x06;
    let upper_half_of_port = if cfg!(target_endian = "little") { 14 } else { 12 };
    [
        SockFilter::new(LOAD_HALF, 0, 0, upper_half_of_port),
        SockFilter::new(JUMP_IF_EQUAL, 0, 1, OUR_PORTS >> 16),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
    ]
}

fn subject(kind: u16, body: &[u8]) -> Option<Subject<'_>> {
    const ALL_LINKS: [u8; 4] = [0xff; 4];
    let number = |offset| field(body, offset).map(u32::from_ne_bytes);
    match kind {
        // Every kind of nftables message has the table's name as its first attribute.
        0xa00..0xb00 if body.first() == Some(&2) => text(body.get(4..)?, &[1]).map(Subject::Table),
        libc::RTM_NEWLINK | libc::RTM_DELLINK => {
            // A link is born down, with every flag marked as changed.
            let (flags, changed) = (number(8)?, number(12)?);
            let lost = kind == libc::RTM_DELLINK || (changed != u32::MAX && changed & !flags & UP != 0);
            Some(Subject::Link { name: text(body.get(LINK_HEADER..)?, &[libc::IFLA_IFNAME])?, lost })
        }
        libc::RTM_NEWADDR | libc::RTM_DELADDR => Some(Subject::Address),
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
            let address = field::<4>(find(body.get(ROUTE_HEADER..)?, &[libc::RTA_DST])?, 0)?;
            Ipv4Net::new(address.into(), *body.get(1)?).ok().map(Subject::Route)
        }
        libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => number(4).map(Subject::Neighbour),
        libc::RTM_NEWNETCONF => (find(body.get(4..)?, &[1])? == ALL_LINKS).then_some(Subject::Setting),
        _ => None,
    }
}
