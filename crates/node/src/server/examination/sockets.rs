//! What pods listen on, and where their source ports have gone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use evenkeel_evidence::examination::{Destination, Listener, Sight, Sockets};
use evenkeel_netfilter::{Error, sockets, sysctl};

use crate::layout::PodFolders;
use crate::reach::Network;

/// Listing a pod's connections is costly. Beyond this many pods, it is done only for one that may be short of ports.
const MOST_LISTED: usize = 24;
const MOST_LISTENERS: usize = 256;
const MOST_UNANSWERED: usize = 8;

/// Blocks.
pub(super) fn of_all(pods: Vec<(String, PodFolders)>) -> BTreeMap<String, Sight> {
    let mut listed = 0;
    let look = |(uid, folders)| {
        let sight = match Network::of_pod(&folders)?.enter(|| here(&mut listed)).ok()? {
            Ok(sockets) => Sight::Sockets(sockets),
            Err(error) => Sight::Unanswered(error.to_string()),
        };
        Some((uid, sight))
    };
    pods.into_iter().filter_map(look).collect()
}

fn here(listed: &mut usize) -> Result<Sockets, Error> {
    let (tcp, port_range) = (sockets::listeners()?, sysctl::source_ports());
    let listener =
        |at: SocketAddr, is_udp, full_with| Listener { address: at.ip(), port: at.port(), is_udp, full_with };
    let tcp_listeners = tcp.iter().map(|it| listener(it.local, false, (it.queue.0 > it.queue.1).then_some(it.queue.0)));
    let udp_listeners = sockets::udp_listeners().into_iter().map(|at| listener(at, true, None));
    let listeners = tcp_listeners.chain(udp_listeners).take(MOST_LISTENERS).collect();
    let (ports, connections) = (port_range.0..=port_range.1, sockets::count().saturating_sub(tcp.len()));
    let (mut destinations, mut unanswered) = (BTreeMap::new(), BTreeSet::new());
    if connections > 0 && (*listed < MOST_LISTED || connections > ports.len() / 2) {
        *listed += 1;
        sockets::connections(|it| {
            if ports.contains(&it.local.port()) {
                let to =
                    destinations.entry(it.remote).or_insert(Destination { address: it.remote, ports: 0, closed: 0 });
                (to.ports, to.closed) = (to.ports + 1, to.closed + u32::from(it.is_closed()));
            }
            unanswered.extend(it.is_unanswered().then_some(it.remote));
        })?;
    }
    let busiest = destinations.into_values().max_by_key(|it| it.ports);
    Ok(Sockets { listeners, port_range, busiest, unanswered: unanswered.into_iter().take(MOST_UNANSWERED).collect() })
}
