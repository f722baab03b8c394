//! Has systemd-resolved, where it runs, send the host's queries for the cluster's names to the cluster's DNS.
//!
//! The settings belong to our stub link, so resolved forgets them when that goes.

mod bus;

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::path::Path;
use std::{fs, io};

use evenkeel_cluster::Backoff;
use evenkeel_netfilter::{Links, Subject, Watcher};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use self::bus::{Bus, Interface, Refusal, Values};
use crate::dns;
use crate::proxy::STUB_LINK;

const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";
const SERVICE: &str = "org.freedesktop.resolve1";
const MANAGER: Interface = Interface("/org/freedesktop/resolve1", "org.freedesktop.resolve1.Manager");
/// Resolved hears of a new link by itself, a moment after we do.
const ATTEMPTS: u32 = 8;

/// Runs until dropped, and never fails: the cluster works without this.
pub async fn run(config: dns::Config) -> Infallible {
    let mut failures = 0;
    while Path::new(SYSTEM_BUS).exists() {
        let began = Instant::now();
        let Err(error) = follow(&config).await else { break };
        tracing::debug!("lost the system bus: {error}");
        failures = if began.elapsed() > Backoff::RETRY.limit { 0 } else { failures + 1 };
        sleep(Backoff::RETRY.delay(failures)).await;
    }
    std::future::pending().await
}

/// Sets up each resolved that appears on the bus, and each new stub link. Returns if the bus is another machine's.
async fn follow(config: &dns::Config) -> io::Result<()> {
    let stream = UnixStream::connect(SYSTEM_BUS).await?;
    // The bus names processes by its own numbers, which mean nothing in a container that was only given its socket.
    if !stream.peer_cred()?.pid().is_some_and(|bus| shares("pid", bus.cast_unsigned())) {
        return Ok(());
    }
    let is_stub = |subject: Subject<'_>| matches!(subject, Subject::Link { name: STUB_LINK, .. });
    let (mut bus, mut links) = (Bus::open(stream).await?, Watcher::links(is_stub).map_err(io::Error::other)?);
    let owners = format!("type='signal',sender='org.freedesktop.DBus',member='NameOwnerChanged',arg0='{SERVICE}'");
    bus.ask("AddMatch", &owners).await?.map_err(io::Error::other)?;
    loop {
        for attempt in 1..=ATTEMPTS {
            match set_up(&mut bus, config).await? {
                Ok(()) => break,
                Err(why) if attempt == ATTEMPTS => tracing::warn!("*.svc names won't resolve on this host: {why}"),
                Err(_) => sleep(Backoff::RECONNECT.delay(attempt)).await,
            }
        }
        tokio::select! {
            signal = bus.signal() => signal?,
            _ = links.changed() => {}
        }
    }
}

async fn set_up(bus: &mut Bus, config: &dns::Config) -> io::Result<Result<(), Refusal>> {
    let (Some(owner), Ok(link)) = (owner_here(bus).await?, Links::open().and_then(|mut it| it.index(STUB_LINK))) else {
        return Ok(Ok(()));
    };
    for (method, body) in settings(link, config.ranges.dns, &config.domain) {
        if let Err(why) = bus.call(&owner, &MANAGER, method, body).await? {
            return Ok(Err(format!("systemd-resolved refused {}: {why}", method.0)));
        }
    }
    Ok(Ok(()))
}

/// The connection of a resolved in our network namespace. In another, our link's index is some other link's.
async fn owner_here(bus: &mut Bus) -> io::Result<Option<String>> {
    let reply = bus.ask("GetNameOwner", SERVICE).await?.ok();
    let Some(owner) = reply.as_ref().and_then(|reply| reply.text()) else { return Ok(None) };
    let process = bus.ask("GetConnectionUnixProcessID", owner).await?.ok().and_then(|reply| reply.number());
    Ok(process.is_some_and(|process| shares("net", process)).then(|| owner.into()))
}

fn shares(namespace: &str, process: u32) -> bool {
    let of = |process: &str| fs::read_link(format!("/proc/{process}/ns/{namespace}")).ok();
    of(&process.to_string()).is_some_and(|theirs| Some(theirs) == of("thread-self"))
}

/// Methods, with their signatures and arguments. The server comes last, so that it is never asked for other names.
fn settings(link: u32, server: Ipv4Addr, domain: &str) -> [((&'static str, &'static str), Values); 5] {
    const IPV4: u32 = 2;
    let on_link = || Values::default().number(link);
    let for_routing_only = |name| Values::default().text(name).number(true.into());
    let address = Values::default().number(IPV4).number(4).bytes(&server.octets());
    [
        (("SetLinkDefaultRoute", "ib"), on_link().number(false.into())),
        (("SetLinkDomains", "ia(sb)"), on_link().structures([dns::SHORT_DOMAIN, domain].map(for_routing_only))),
        (("SetLinkDNSSEC", "is"), on_link().text("no")),
        (("SetLinkDNSOverTLS", "is"), on_link().text("no")),
        (("SetLinkDNS", "ia(iay)"), on_link().structures([address])),
    ]
}
