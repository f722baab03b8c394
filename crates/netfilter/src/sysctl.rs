//! Settings under `/proc/sys/net`.

use std::{fs, io};

use crate::Error;

/// Lets the machine forward IPv4 packets between its links.
pub fn enable_forwarding() -> Result<(), Error> {
    set("ipv4/ip_forward", "1")
}

/// Whether [`enable_forwarding`] is in force.
pub fn is_forwarding() -> bool {
    fs::read_to_string("/proc/sys/net/ipv4/ip_forward").is_ok_and(|now| now.trim() == "1")
}

/// How many connections the kernel tracks in the caller's network namespace, and how many it can.
pub fn tracked_connections() -> Option<(u64, u64)> {
    let number =
        |name| fs::read_to_string(format!("/proc/sys/net/netfilter/nf_conntrack_{name}")).ok()?.trim().parse().ok();
    Some((number("count")?, number("max")?))
}

/// The first and the last port that connections from the caller's network namespace get.
pub fn source_ports() -> (u16, u16) {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut ends = text.split_whitespace().filter_map(|port| port.parse().ok());
    ends.next().zip(ends.next()).unwrap_or((1, u16::MAX))
}

/// Writes only where the value differs, so a read-only `/proc/sys` that is already right is no obstacle.
pub(crate) fn set(name: &str, value: &str) -> Result<(), Error> {
    let path = format!("/proc/sys/net/{name}");
    if fs::read_to_string(&path).is_ok_and(|now| now.trim() == value) {
        return Ok(());
    }
    fs::write(&path, value).map_err(|cause| Error::new(format!("write {value} to {path}"), cause))
}

/// Our rules cover IPv4 only, so our links must carry nothing else.
pub(crate) fn disable_ipv6(link: &str) -> Result<(), Error> {
    let name = format!("ipv6/conf/{link}/disable_ipv6");
    match fs::metadata(format!("/proc/sys/net/{name}")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        _ => set(&name, "1"),
    }
}
