//! The links and routes that pods and Services rest on, and the tunnel to the other nodes.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use evenkeel_netfilter::nftables::Nftables;
use evenkeel_netfilter::{Error, Links, Route, Subject, Watcher, pod, sysctl, tunnel};
use tokio::task::spawn_blocking;

use super::nodes::Mesh;
use super::{STUB_LINK, Surroundings};
use crate::Ranges;

const RETRY: Duration = Duration::from_secs(2);
const QUICK_PASS: Duration = Duration::from_millis(20);

pub(super) struct Wiring {
    ranges: Ranges,
    links: Links,
    nftables: Nftables,
    /// The stub link's alias, which a new one must have too.
    owner: Option<String>,
    /// `None` leaves the tunnel as it is.
    mesh: Option<Mesh>,
    /// The tunnel's table has yet to be written for `mesh`.
    stale: bool,
    /// The tunnel's index, or zero.
    tunnel: Arc<AtomicU32>,
}

impl Wiring {
    /// Keeps the cluster's ranges off the default route, and makes the DNS address local.
    pub(super) fn open(ranges: Ranges) -> Result<Self, Error> {
        let (mut links, nftables) = (Links::open()?, Nftables::open()?);
        let owner = links.alias(STUB_LINK)?;
        let mut wiring = Self { ranges, links, nftables, owner, mesh: None, stale: false, tunnel: Arc::default() };
        wiring.ensure_stub(&mut Vec::new())?;
        Ok(wiring)
    }

    /// Says whether that is news.
    pub(super) fn want(&mut self, mesh: Option<Mesh>) -> bool {
        let is_news = mesh.is_some() && mesh != self.mesh;
        if is_news {
            (self.mesh, self.stale) = (mesh, true);
        }
        is_news
    }

    /// Changes what isn't as wanted, and names it. Call it only once the Services' table guards the machine.
    pub(super) fn converge(&mut self) -> Result<Vec<String>, Error> {
        let mut changes = Vec::new();
        self.ensure_stub(&mut changes)?;
        if !sysctl::is_forwarding() {
            changes.push("net.ipv4.ip_forward".into());
            sysctl::enable_forwarding()?;
        }
        let Some(Mesh { own, peers }) = &self.mesh else { return Ok(changes) };
        // The port is never open without its table.
        if peers.is_empty() {
            self.tunnel.store(0, Relaxed);
            tunnel::disconnect(&mut self.links)?;
        }
        if self.stale && (!peers.is_empty() || self.nftables.has_table(tunnel::TABLE)?) {
            self.nftables.commit(tunnel::admit(peers))?;
        }
        self.stale = false;
        if !peers.is_empty() {
            self.tunnel.store(tunnel::connect(&mut self.links, *own, peers, &mut changes)?, Relaxed);
        }
        Ok(changes)
    }

    fn ensure_stub(&mut self, changes: &mut Vec<String>) -> Result<(), Error> {
        let links = &mut self.links;
        let stub = match (links.link(STUB_LINK)?, links.link(&format!("{STUB_LINK}-end"))?) {
            (Some(stub), Some(end)) if stub.is_in_service() && end.is_in_service() => stub.index,
            _ => {
                changes.push(format!("the link {STUB_LINK}"));
                let stub = links.ensure_stub(STUB_LINK)?;
                self.owner.iter().try_for_each(|owner| links.set_alias(STUB_LINK, owner))?;
                stub
            }
        };
        // The gateway is the source of the host's own connections to Services, so they work with no other address.
        let addresses = links.addresses()?;
        for (address, selectable) in [(pod::GATEWAY, true), (self.ranges.dns, false)] {
            if !addresses.contains(&(stub, address)) {
                changes.push(format!("the address {address}"));
                links.ensure_address(stub, address, selectable)?;
            }
        }
        let routes = links.routes()?;
        for (to, route) in [(self.ranges.services, Route::Link(stub)), (self.ranges.pods, Route::Unreachable)] {
            if routes.get(&to) != Some(&route) {
                changes.push(format!("the route to {to}"));
                links.set_route(to, route)?;
            }
        }
        Ok(())
    }

    /// Pods' own links and routes are the node's to watch. The tunnel follows the machine's addresses and their MTU.
    pub(super) fn watcher(&self) -> Result<Watcher, Error> {
        let (ranges, tunnel) = (self.ranges, self.tunnel.clone());
        Watcher::links(move |subject| match subject {
            Subject::Link { name, .. } => {
                name.starts_with(STUB_LINK) || (tunnel.load(Relaxed) != 0 && pod::address_of(name).is_none())
            }
            Subject::Route(to) => to.prefix_len() < 32 && ranges.contain(to.addr()),
            Subject::Neighbour(link) => link == tunnel.load(Relaxed),
            Subject::Address | Subject::Setting => true,
            Subject::Table(_) => false,
        })
    }

    /// Follows the Nodes, and undoes other programs' changes. Calls `tried` after each attempt. A failure is told and
    /// tried again, since Services work without the tunnel.
    pub(super) async fn keep(mut self, around: &Surroundings, tried: impl Fn()) -> Result<Infallible, crate::Error> {
        let (mut links, mut table) = (self.watcher()?, Watcher::tables(&[tunnel::TABLE])?);
        let (mut nodes, ranges) = (around.nodes.subscribe().watched("nodes"), self.ranges);
        let mesh = || Mesh::of(&around.nodes.list(), &around.name, &ranges);
        self.want(mesh());
        let mut intruded = false;
        loop {
            let outcome;
            let began = tokio::time::Instant::now();
            (outcome, self) = spawn_blocking(move || (self.converge(), self)).await?;
            match &outcome {
                Ok(changes) if intruded && !changes.is_empty() => {
                    around.restored(&changes.join(", "), "another program")
                }
                Ok(_) => {}
                Err(error) => around.warn("NetworkFailed", format!("Pods may not reach other nodes: {error}")),
            }
            tried();
            // Each pass reads every node's route. Where that is slow, nodes that join together share one.
            tokio::time::sleep((began.elapsed().saturating_sub(QUICK_PASS) * 4).min(RETRY)).await;
            intruded = loop {
                tokio::select! {
                    _ = nodes.batch() => if self.want(mesh()) { break false },
                    _ = links.changed() => break true,
                    intrusion = table.changed() => {
                        around.table_restored(tunnel::TABLE, &intrusion);
                        self.stale = true;
                        break true;
                    }
                    () = tokio::time::sleep(RETRY), if outcome.is_err() => break false,
                }
            };
        }
    }
}
