//! Links, addresses, neighbours and routes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use ipnet::Ipv4Net;
use libc::{IFA_ADDRESS, IFA_LOCAL, RTA_DST, RTA_GATEWAY, RTA_OIF};
use libc::{IFLA_ADDRESS, IFLA_GROUP, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MTU};
use nix::errno::Errno;

use crate::error::tolerate;
use crate::message::{CREATE, DUMP, EXCLUSIVE, Message, REPLACE, field, find, text};
use crate::socket::Socket;
use crate::{Error, sysctl};

/// The group of every link that this crate makes. Rules match on it, and one request deletes all its links.
pub const LINK_GROUP: u32 = 0x656b;
/// Marks our routes, as `proto 107`.
const ROUTE_PROTOCOL: u8 = 107;
const INET: u8 = 2;
const VETH_PEER: u16 = 1;
pub(crate) const VXLAN_LOCAL: u16 = 4;
const LOOPBACK: u32 = 0x8;
pub(crate) const UP: u32 = 0x1;
const NO_ARP: u32 = 0x80;
/// The size of `struct ifinfomsg`.
pub(crate) const LINK_HEADER: usize = 16;
/// The size of `struct rtmsg`.
pub(crate) const ROUTE_HEADER: usize = 12;

/// Where a route leads. Links are given by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Link(u32),
    /// Through a neighbour that needs no route of its own.
    Gateway(u32, Ipv4Addr),
    Unreachable,
}

/// A link as the kernel has it.
#[derive(Clone, Debug)]
pub struct Link {
    pub index: u32,
    pub alias: Option<String>,
    pub(crate) mtu: u32,
    pub(crate) is_loopback: bool,
    pub(crate) hardware: Option<[u8; 6]>,
    pub(crate) tunnel_source: Option<Ipv4Addr>,
    is_up: bool,
    group: Option<u32>,
}

impl Link {
    /// It is up, and in [`LINK_GROUP`].
    pub fn is_in_service(&self) -> bool {
        self.is_up && self.group == Some(LINK_GROUP)
    }

    fn decode(reply: &[u8]) -> Option<Self> {
        let (flags, attributes) = (u32::from_ne_bytes(field(reply, 8)?), reply.get(LINK_HEADER..)?);
        Some(Self {
            index: u32::from_ne_bytes(field(reply, 4)?),
            alias: text(attributes, &[libc::IFLA_IFALIAS]).map(Into::into),
            mtu: number(attributes, IFLA_MTU)?,
            is_loopback: flags & LOOPBACK != 0,
            hardware: find(attributes, &[IFLA_ADDRESS]).and_then(|bytes| field(bytes, 0)),
            tunnel_source: address(attributes, &[IFLA_LINKINFO, IFLA_INFO_DATA, VXLAN_LOCAL]),
            is_up: flags & UP != 0,
            group: number(attributes, IFLA_GROUP),
        })
    }
}

/// One end of a veth pair.
pub(crate) struct End<'a> {
    pub(crate) name: &'a str,
    pub(crate) hardware: [u8; 6],
    pub(crate) namespace: Option<BorrowedFd<'a>>,
}

/// The links and routes of the network namespace in which it was opened.
pub struct Links(pub(crate) Socket);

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
            let mut message = Message::new(format!("group the link {link}"), libc::RTM_SETLINK, 0, &link_header(0));
            self.0.execute(message.text(IFLA_IFNAME, link).native(IFLA_GROUP, LINK_GROUP))?;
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

    /// The routes that this crate made.
    pub fn routes(&mut self) -> Result<BTreeMap<Ipv4Net, Route>, Error> {
        let mut request = Message::new("list routes", libc::RTM_GETROUTE, DUMP, &[INET]);
        request.raw(&[0; ROUTE_HEADER - 1]);
        let ours = |route: &[u8]| {
            let [_, length, _, _, _, ROUTE_PROTOCOL] = field(route, 0)? else { return None };
            let attributes = route.get(ROUTE_HEADER..)?;
            let route = match (number(attributes, RTA_OIF), address(attributes, &[RTA_GATEWAY])) {
                (Some(link), Some(gateway)) => Route::Gateway(link, gateway),
                (Some(link), None) => Route::Link(link),
                (None, _) => Route::Unreachable,
            };
            Some((Ipv4Net::new(address(attributes, &[RTA_DST])?, length).ok()?, route))
        };
        let mut found = BTreeMap::new();
        self.0.query(&request, |route| found.extend(ours(route)))?;
        Ok(found)
    }

    /// Removes every link that this crate made, with its addresses, and every route.
    pub fn remove_all(&mut self) -> Result<(), Error> {
        let mut message = Message::new("delete the cluster's links", libc::RTM_DELLINK, 0, &link_header(0));
        tolerate(Errno::ENODEV, self.0.execute(message.native(IFLA_GROUP, LINK_GROUP)))?;
        self.routes()?.into_keys().try_for_each(|route| self.remove_route(route))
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

    pub fn index(&mut self, name: &str) -> Result<u32, Error> {
        Ok(self.link(name)?.ok_or_else(|| Error::new(format!("find the link {name}"), Errno::ENODEV))?.index)
    }

    pub fn link(&mut self, name: &str) -> Result<Option<Link>, Error> {
        let mut message = Message::new(format!("find the link {name}"), libc::RTM_GETLINK, 0, &link_header(0));
        self.describe(message.text(IFLA_IFNAME, name))
    }

    pub(crate) fn link_at(&mut self, index: u32) -> Result<Option<Link>, Error> {
        let header = [0, index, 0, 0].map(u32::to_ne_bytes);
        self.describe(&Message::new(format!("find link {index}"), libc::RTM_GETLINK, 0, header.as_flattened()))
    }

    fn describe(&mut self, request: &Message) -> Result<Option<Link>, Error> {
        let mut link = None;
        tolerate(Errno::ENODEV, self.0.query(request, |reply| link = Link::decode(reply)))?;
        Ok(link)
    }

    /// Every address, with its link's index.
    pub fn addresses(&mut self) -> Result<Vec<(u32, Ipv4Addr)>, Error> {
        let request = Message::new("list addresses", libc::RTM_GETADDR, DUMP, &[INET, 0, 0, 0, 0, 0, 0, 0]);
        let decode =
            |reply: &[u8]| Some((u32::from_ne_bytes(field(reply, 4)?), address(reply.get(8..)?, &[IFA_LOCAL])?));
        let mut found = Vec::new();
        self.0.query(&request, |reply| found.extend(decode(reply)))?;
        Ok(found)
    }

    /// A link's free-form description. `None` if it has none, or doesn't exist.
    pub fn alias(&mut self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.link(name)?.and_then(|link| link.alias))
    }

    /// The kernel takes up to 255 bytes.
    pub fn set_alias(&mut self, name: &str, alias: &str) -> Result<(), Error> {
        let mut message = Message::new(format!("describe the link {name}"), libc::RTM_SETLINK, 0, &link_header(0));
        self.0.execute(message.text(IFLA_IFNAME, name).bytes(libc::IFLA_IFALIAS, alias.as_bytes()))
    }
}

/// A `struct ifinfomsg` that sets `flags` and changes no others.
pub(crate) fn link_header(flags: u32) -> Vec<u8> {
    [0, 0, flags, flags].into_iter().flat_map(u32::to_ne_bytes).collect()
}

/// A `struct rtmsg`, up to its flags.
fn route_header(to: Ipv4Net, scope: u8, kind: u8) -> [u8; 8] {
    [INET, to.prefix_len(), 0, 0, libc::RT_TABLE_MAIN, ROUTE_PROTOCOL, scope, kind]
}

fn number(attributes: &[u8], kind: u16) -> Option<u32> {
    field(find(attributes, &[kind])?, 0).map(u32::from_ne_bytes)
}

fn address(attributes: &[u8], path: &[u16]) -> Option<Ipv4Addr> {
    field::<4>(find(attributes, path)?, 0).map(Into::into)
}
