//! Where the kernel really sends each Service's address, whatever the proxy believes.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use evenkeel_netfilter::Error;
use evenkeel_netfilter::nftables::{Element, Nftables, Value};

use super::lanes::{Lane, Shelf};
use super::{STAND_IN, TABLE};

/// The endpoints of each address and port, over all protocols. One without endpoints is absent.
pub fn read_back() -> Result<BTreeMap<SocketAddrV4, Vec<SocketAddrV4>>, Error> {
    let (mut nftables, mut found) = (Nftables::open()?, BTreeMap::<_, Vec<_>>::new());
    for lane in Lane::ALL.into_iter().filter(|lane| !lane.is_node_port) {
        for table in [TABLE, STAND_IN] {
            for (frontend, endpoint) in nftables.mapped(table, &lane.set(Shelf::Endpoints))?.iter().filter_map(slot) {
                found.entry(frontend).or_default().push(endpoint);
            }
        }
    }
    for endpoints in found.values_mut() {
        endpoints.sort_unstable();
        endpoints.dedup();
    }
    Ok(found)
}

fn slot(element: &Element) -> Option<(SocketAddrV4, SocketAddrV4)> {
    let socket = |ip: [u8; 4], [high, low, ..]: [u8; 4]| SocketAddrV4::new(ip.into(), u16::from_be_bytes([high, low]));
    let (&[ip, _, port, _], Value::Data(to)) = (&element.key[..], &element.value) else { return None };
    Some((socket(ip, port), socket(*to.first()?, *to.get(1)?)))
}
