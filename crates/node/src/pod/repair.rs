//! Undoes other programs' changes to pods' links, routes and host ports.

use std::convert::Infallible;
use std::fs::File;
use std::net::Ipv4Addr;

use evenkeel_cluster::reference;
use evenkeel_netfilter::host_ports::TABLE;
use evenkeel_netfilter::{Links, Route, Subject, Watcher, pod, tunnel};
use tokio::task::spawn_blocking;

use super::host_ports;
use super::sandbox::Sandbox;
use crate::Error;
use crate::context::{Context, Shared};

pub(crate) async fn run(context: &Shared) -> Result<Infallible, Error> {
    let shared = context.clone();
    let is_held = move |address: Ipv4Addr| shared.addresses.lock().is_held(address);
    let mut table = Watcher::tables(&[TABLE])?;
    let mut links = Watcher::links(move |subject| match subject {
        Subject::Link { name, lost } => lost && pod::address_of(name).is_some_and(&is_held),
        Subject::Route(to) => to.prefix_len() == 32 && is_held(to.addr()),
        _ => false,
    })?;
    // The first round finds what was done while no node ran.
    let (mut intrusion, mut of_table) = (None, false);
    loop {
        let shared = context.clone();
        let repair = move || {
            if of_table {
                host_ports::rewrite(&shared).map(|()| vec![format!("the nftables table {TABLE}")])
            } else {
                reconnect(&shared)
            }
        };
        let culprit = intrusion.as_ref().map_or("another program".into(), evenkeel_netfilter::Intrusion::culprit);
        match spawn_blocking(repair).await? {
            Ok(repaired) if repaired.is_empty() || (of_table && intrusion.is_some_and(|it| !it.certain)) => {}
            Ok(repaired) => warn(
                context,
                evenkeel_evidence::NETWORK_RESTORED,
                format!("Restored what {culprit} had changed: {}", repaired.join(", ")),
            ),
            Err(error) => warn(context, "NetworkFailed", format!("Cannot restore pods' network: {error}")),
        }
        (intrusion, of_table) = tokio::select! {
            intrusion = table.changed() => (Some(intrusion), true),
            intrusion = links.changed() => (Some(intrusion), false),
        };
    }
}

fn warn(context: &Context, reason: &str, message: String) {
    tracing::warn!("{message}");
    if let Some(node) = context.known_node().and_then(|node| node.list().pop()) {
        context.events.warning(reference(&*node), reason, message);
    }
}

/// Connects each pod that has lost its route, as it also does with its link, and names those.
fn reconnect(context: &Context) -> Result<Vec<String>, Error> {
    let _alone = context.detaching.write();
    let folders = context.layout.pod_uids().into_iter().map(|uid| context.layout.pod(&uid));
    let pods: Vec<_> =
        folders.filter_map(|it| Some((Sandbox::find(&it)?.own_address()?, it.network_namespace()))).collect();
    if pods.is_empty() {
        return Ok(Vec::new());
    }
    let (mut links, mut repaired, mut outcome) = (Links::open()?, Vec::new(), Ok(()));
    let (routes, mtu) = (links.routes()?, tunnel::mtu(&mut links, context.config.address)?);
    for (address, pin) in
        pods.iter().filter(|(address, _)| !matches!(routes.get(&(*address).into()), Some(Route::Link(_))))
    {
        let namespace = File::open(pin).map_err(Error::file("open", pin));
        outcome = outcome.and(namespace.and_then(|namespace| Ok(pod::repair(namespace, *address, mtu)?)));
        repaired.push(format!("the route to the pod {address}"));
    }
    // A new link has lost a setting that host ports need.
    if !repaired.is_empty() {
        host_ports::reopen(context)?;
    }
    outcome.map(|()| repaired)
}
