//! Connecting a pod's network namespace to the host.
//!
//! A pod gets `eth0` with a /32 address and a default route through [`GATEWAY`]. The host gets the other end of that
//! veth pair, and a /32 route. Both sides know each other's hardware address for good, so no packet waits for ARP.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;

use ipnet::Ipv4Net;
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};

use crate::links::End;
use crate::neighbours::Book;
use crate::nftables::{Action, Field, Rule};
use crate::{Error, LINK_GROUP, Links, Route, sysctl};

/// Every pod's next hop.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 1);
/// Ethernet's usual MTU, for callers that know no better.
pub const DEFAULT_MTU: u32 = 1500;
const POD_LINK: &str = "eth0";
const HOST_HARDWARE: [u8; 6] = [0x02, 0x65, 0x6b, 0, 0, 1];

/// The host's end of the link to `address`: `ek0a800005` for 10.128.0.5.
pub fn link_name(address: Ipv4Addr) -> String {
    format!("ek{:08x}", address.to_bits())
}

/// The reverse of [`link_name`].
pub fn address_of(link: &str) -> Option<Ipv4Addr> {
    u32::from_str_radix(link.strip_prefix("ek")?, 16).ok().map(Ipv4Addr::from_bits)
}

/// Brings up `lo` and `eth0` in `namespace` (an open `/proc/PID/ns/net`, or a bind mount of one) and routes `address`
/// to it. The caller owns the address: a link left by its previous holder, or by an interrupted call, is replaced.
/// After an error no link is left.
pub fn attach(namespace: impl AsFd, address: Ipv4Addr, mtu: u32) -> Result<(), Error> {
    let (namespace, name) = (namespace.as_fd(), link_name(address));
    let mut inside = links_in(namespace)?;
    let mut host = Links::open()?;
    let here = End { name: &name, hardware: HOST_HARDWARE, namespace: None };
    let there = End { name: POD_LINK, hardware: hardware(address), namespace: Some(namespace) };
    match host.add_veth(&here, &there, mtu) {
        Err(error) if error.is(Errno::EEXIST) => {
            host.remove_link(&name)?;
            host.add_veth(&here, &there, mtu)?;
        }
        other => other?,
    }
    configure(&mut host, &mut inside, &name, address).inspect_err(|_| {
        if let Err(error) = host.remove_link(&name) {
            tracing::warn!("{error}");
        }
    })
}

/// Routes `address` again after another program has interfered, with a new link if the old one is gone.
pub fn repair(namespace: impl AsFd, address: Ipv4Addr, mtu: u32) -> Result<(), Error> {
    let (mut host, name) = (Links::open()?, link_name(address));
    match host.link(&name)? {
        Some(_) => configure(&mut host, &mut links_in(namespace.as_fd())?, &name, address),
        None => attach(namespace, address, mtu),
    }
}

/// Stops routing `address`, which also stops the pod from sending. Calling it twice is harmless.
///
/// The link goes when the caller lets go of the namespace. The kernel does that in the background and in batches,
/// whereas deleting a link makes the caller wait for tens of milliseconds.
pub fn detach(address: Ipv4Addr) -> Result<(), Error> {
    Links::open()?.remove_route(address.into())
}

/// For a prerouting chain: drops what a pod sends from any address but its own.
///
/// [`attach`] also turns on reverse-path filtering, but other programs, udev among them, may reset that.
pub fn source_guard() -> Rule {
    Rule::new().is(Field::InputGroup, &LINK_GROUP.to_ne_bytes()).is(Field::ReversePath, &[0; 4]).then(Action::Drop)
}

/// Runs `work` on a thread in a new, empty network namespace, which ends with whatever `work` left open in it.
pub fn in_new_namespace<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    on_own_thread(|| {
        unshare(CloneFlags::CLONE_NEWNET).map_err(|cause| Error::new("create a network namespace", cause))?;
        Ok(work())
    })
}

/// Runs `work` on a thread in `namespace`. Sockets that it opens stay there.
pub fn in_namespace<T: Send>(namespace: BorrowedFd<'_>, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    on_own_thread(|| {
        setns(namespace, CloneFlags::CLONE_NEWNET).map_err(|cause| Error::new("enter a network namespace", cause))?;
        Ok(work())
    })
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work);
        let outcome = thread.map_err(|cause| Error::new("start a thread", cause))?.join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn links_in(namespace: BorrowedFd<'_>) -> Result<Links, Error> {
    in_namespace(namespace, Links::open)?
}

fn configure(host: &mut Links, inside: &mut Links, name: &str, address: Ipv4Addr) -> Result<(), Error> {
    sysctl::disable_ipv6(name)?;
    sysctl::set(&format!("ipv4/conf/{name}/rp_filter"), "1")?;
    host.set_up(name)?;
    inside.set_up("lo")?;
    inside.set_up(POD_LINK)?;
    let link = inside.index(POD_LINK)?;
    inside.ensure_address(link, address, true)?;
    inside.set_neighbour(Book::Arp, link, GATEWAY, HOST_HARDWARE)?;
    inside.set_route(Ipv4Net::default(), Route::Gateway(link, GATEWAY))?;
    let link = host.index(name)?;
    host.set_neighbour(Book::Arp, link, address, hardware(address))?;
    host.set_route(address.into(), Route::Link(link))
}

pub(crate) fn hardware(address: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = address.octets();
    [0x0a, 0x58, a, b, c, d]
}
