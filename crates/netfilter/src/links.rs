//! Links, addresses, neighbours and routes.

use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use ipnet::Ipv4Net;
use libc::{IFA_ADDRESS, IFA_LOCAL, NDA_DST, NDA_LLADDR, RTA_DST, RTA_GATEWAY, RTA_OIF};
use libc::{IFLA_ADDRESS, IFLA_GROUP, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MTU};
use nix::errno::Errno;

use crate::error::tolerate;
use crate::message::{CREATE, DUMP, EXCLUSIVE, Message, REPLACE, field, find};
use crate::socket::Socket;
use crate::{Error, sysctl};

/// The group of every link that this crate makes. Rules match on it, and one request deletes all its links.
pub const LINK_GROUP: u32 = 0x656b;
/// Marks our routes, as `proto 107`.
const ROUTE_PROTOCOL: u8 = 107;
const INET: u8 = 2;
const VETH_PEER: u16 = 1;
const UP: u32 = 0x1;
const NO_ARP: u32 = 0x80;
/// The size of `struct ifinfomsg`.
const LINK_HEADER: usize = 16;
/// The size of `struct rtmsg`.
const ROUTE_HEADER: usize = 12;

/// Where a route leads. Links are given by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Link(u32),
    /// Through a neighbour that needs no route of its own.
    Gateway(u32, Ipv4Addr),
    Unreachable,
}

/// One end of a veth pair.
pub(crate) struct End<'a> {
    pub(crate) name: &'a str,
    pub(crate) hardware: [u8; 6],
    pub(crate) namespace: Option<BorrowedFd<'a>>,
}

/// The links and routes of the network namespace in which it was opened.
pub struct Links(Socket);

impl Links {
    pub fn open() -> Result<Self, Error> {
        Socket::open(libc::NETLINK_ROUTE).map(Self)
    }

    /// Makes, unless it exists, a link that is up and leads nowhere. Returns its index.
    ///
    /// It is a veth pair, whose other end has the suffix `-end`, because some kernels have no dummy links.
    pub fn ensure_stub(&mut self, name: &str) -> Result<u32, Error> {
        let peer = format!("{name}-end");
        let end = |name, last| End { name, hardware: [0x02, 0x65, 0x6b, 0, 1, last], namespace: None };
        tolerate(Errno::EEXIST, self.add_veth(&end(name, 0), &end(&peer, 1), 1500))?;
        for link in [&peer, name] {
            sysctl::disable_ipv6(link)?;
            self.set_flags(link, UP | NO_ARP)?;
        }
        self.index(name)
    }

    /// Gives a link a /32 address, unless it has it. Only a `selectable` one is ever chosen as a packet's source.
    pub fn ensure_address(&mut self, link: u32, address: Ipv4Addr, selectable: bool) -> Result<(), Error> {
        let scope = if selectable { libc::RT_SCOPE_UNIVERSE } else { libc::RT_SCOPE_HOST };
        let action = format!("add the address {address}");
        let mut message = Message::new(action, libc::RTM_NEWADDR, CREATE | REPLACE, &[INET, 32, 0, scope]);
        message.raw(&link.to_ne_bytes()).bytes(IFA_LOCAL, &address.octets()).bytes(IFA_ADDRESS, &address.octets());
        self.0.execute(&message)
    }

    /// Adds a route, or replaces the one to the same destination.
    pub fn set_route(&mut self, to: Ipv4Net, route: Route) -> Result<(), Error> {
        const ON_LINK: u32 = 4;
        let (scope, kind, flags) = match route {
            Route::Link(_) => (libc::RT_SCOPE_LINK, libc::RTN_UNICAST, 0),
            Route::Gateway(..) => (libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST, ON_LINK),
            Route::Unreachable => (libc::RT_SCOPE_UNIVERSE, libc::RTN_UNREACHABLE, 0),
        };
        let header = route_header(to, scope, kind);
        let mut message = Message::new(format!("add a route to {to}"), libc::RTM_NEWROUTE, CREATE | REPLACE, &header);
        message.raw(&flags.to_ne_bytes()).bytes(RTA_DST, &to.network().octets());
        match route {
            Route::Link(link) => message.native(RTA_OIF, link),
            Route::Gateway(link, gateway) => message.native(RTA_OIF, link).bytes(RTA_GATEWAY, &gateway.octets()),
            Route::Unreachable => &mut message,
        };
        self.0.execute(&message)
    }

    /// Removes our route to that destination, if there is one.
    pub fn remove_route(&mut self, to: Ipv4Net) -> Result<(), Error> {
        let header = route_header(to, libc::RT_SCOPE_NOWHERE, libc::RTN_UNSPEC);
        let mut message = Message::new(format!("remove the route to {to}"), libc::RTM_DELROUTE, 0, &header);
        message.raw(&[0; 4]).bytes(RTA_DST, &to.network().octets());
        tolerate(Errno::ESRCH, self.0.execute(&message))
    }

    /// The destinations of the routes that this crate made.
    pub fn routes(&mut self) -> Result<Vec<Ipv4Net>, Error> {
        let mut request = Message::new("list routes", libc::RTM_GETROUTE, DUMP, &[INET]);
        request.raw(&[0; ROUTE_HEADER - 1]);
        let ours = |route: &[u8]| {
            let [_, length, _, _, _, ROUTE_PROTOCOL] = field(route, 0)? else { return None };
            Ipv4Net::new(field::<4>(find(route.get(ROUTE_HEADER..)?, &[RTA_DST])?, 0)?.into(), length).ok()
        };
        let mut found = Vec::new();
        self.0.query(&request, |route| found.extend(ours(route)))?;
        Ok(found)
    }

    /// Removes every link that this crate made, with its addresses, and every route.
    pub fn remove_all(&mut self) -> Result<(), Error> {
        let mut message = Message::new("delete the cluster's links", libc::RTM_DELLINK, 0, &link_header(0));
        tolerate(Errno::ENODEV, self.0.execute(message.native(IFLA_GROUP, LINK_GROUP)))?;
        self.routes()?.into_iter().try_for_each(|route| self.remove_route(route))
    }

    pub(crate) fn add_veth(&mut self, here: &End<'_>, peer: &End<'_>, mtu: u32) -> Result<(), Error> {
        let describe = |message: &mut Message, end: &End<'_>| {
            message.raw(&link_header(0)).text(IFLA_IFNAME, end.name).bytes(IFLA_ADDRESS, &end.hardware);
            // The default is a queue for each processor, and each costs time and memory.
            message.native(IFLA_MTU, mtu).native(libc::IFLA_NUM_TX_QUEUES, 1).native(libc::IFLA_NUM_RX_QUEUES, 1);
            match end.namespace {
                Some(namespace) => message.native(libc::IFLA_NET_NS_FD, namespace.as_raw_fd().cast_unsigned()),
                None => message.native(IFLA_GROUP, LINK_GROUP),
            };
        };
        let action = format!("create the veth link {}", here.name);
        let mut message = Message::new(action, libc::RTM_NEWLINK, CREATE | EXCLUSIVE, &[]);
        describe(&mut message, here);
        message.nest(IFLA_LINKINFO, |info| {
            info.text(IFLA_INFO_KIND, "veth").nest(IFLA_INFO_DATA, |data| {
                data.nest(VETH_PEER, |other| {
                    describe(other, peer);
                    other
                })
            })
        });
        self.0.execute(&message)
    }

    pub(crate) fn remove_link(&mut self, name: &str) -> Result<(), Error> {
        let mut message = Message::new(format!("delete the link {name}"), libc::RTM_DELLINK, 0, &link_header(0));
        tolerate(Errno::ENODEV, self.0.execute(message.text(IFLA_IFNAME, name)))
    }

    pub fn set_up(&mut self, name: &str) -> Result<(), Error> {
        self.set_flags(name, UP)
    }

    fn set_flags(&mut self, name: &str, flags: u32) -> Result<(), Error> {
        let mut message = Message::new(format!("bring up the link {name}"), libc::RTM_SETLINK, 0, &link_header(flags));
        self.0.execute(message.text(IFLA_IFNAME, name))
    }

    pub(crate) fn index(&mut self, name: &str) -> Result<u32, Error> {
        let mut message = Message::new(format!("find the link {name}"), libc::RTM_GETLINK, 0, &link_header(0));
        let mut index = None;
        self.0.query(message.text(IFLA_IFNAME, name), |link| index = field(link, 4).map(u32::from_ne_bytes))?;
        index.ok_or_else(|| Error::new(message.action, Errno::ENODEV))
    }

    /// A link's free-form description. `None` if it has none, or doesn't exist.
    pub fn alias(&mut self, name: &str) -> Result<Option<String>, Error> {
        let mut message = Message::new(format!("find the link {name}"), libc::RTM_GETLINK, 0, &link_header(0));
        let mut alias = None;
        let read = |link: &[u8]| {
            let text = link.get(LINK_HEADER..).and_then(|attributes| find(attributes, &[libc::IFLA_IFALIAS]));
            alias = text.map(|text| String::from_utf8_lossy(text).trim_end_matches('\0').to_owned());
        };
        tolerate(Errno::ENODEV, self.0.query(message.text(IFLA_IFNAME, name), read))?;
        Ok(alias)
    }

    /// The kernel takes up to 255 bytes.
    pub fn set_alias(&mut self, name: &str, alias: &str) -> Result<(), Error> {
        let mut message = Message::new(format!("describe the link {name}"), libc::RTM_SETLINK, 0, &link_header(0));
        self.0.execute(message.text(IFLA_IFNAME, name).bytes(libc::IFLA_IFALIAS, alias.as_bytes()))
    }

    pub(crate) fn set_neighbour(&mut self, link: u32, address: Ipv4Addr, hardware: [u8; 6]) -> Result<(), Error> {
        let action = format!("add the neighbour {address}");
        let mut message = Message::new(action, libc::RTM_NEWNEIGH, CREATE | REPLACE, &[INET, 0, 0, 0]);
        message.raw(&link.to_ne_bytes()).raw(&libc::NUD_PERMANENT.to_ne_bytes()).raw(&[0, 0]);
        self.0.execute(message.bytes(NDA_DST, &address.octets()).bytes(NDA_LLADDR, &hardware))
    }
}

/// A `struct ifinfomsg` that sets `flags` and changes no others.
fn link_header(flags: u32) -> Vec<u8> {
    [0, 0, flags, flags].into_iter().flat_map(u32::to_ne_bytes).collect()
}

/// A `struct rtmsg`, up to its flags.
fn route_header(to: Ipv4Net, scope: u8, kind: u8) -> [u8; 8] {
    [INET, to.prefix_len(), 0, 0, libc::RT_TABLE_MAIN, ROUTE_PROTOCOL, scope, kind]
}
