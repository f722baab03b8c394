//! IP addresses and their ranges.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Answer, Library, read_texts};
use crate::budget::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Val::{self, Bool, Cidr, Int, Ip, Str};

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        "ip: string > IP",
        "cidr: string > CIDR",
        "isIP isCIDR ip.isCanonical: string > bool",
        ".family: IP > int",
        ".isUnspecified .isLoopback .isLinkLocalMulticast .isLinkLocalUnicast .isGlobalUnicast: IP > bool",
        ".containsIP: CIDR IP > bool; CIDR string > bool",
        ".containsCIDR: CIDR CIDR > bool; CIDR string > bool",
        ".ip: CIDR > IP",
        ".masked: CIDR > CIDR",
        ".prefixLength: CIDR > int",
    ],
    call,
};

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    read_texts(arguments, meter)?;
    Ok(Some(match (name, arguments) {
        ("ip", [Str(text)]) => Ip(address(text)?),
        ("cidr", [Str(text)]) => Cidr(range(text)?),
        ("isIP", [Str(text)]) => Bool(address(text).is_ok()),
        ("isCIDR", [Str(text)]) => Bool(range(text).is_ok()),
        ("ip.isCanonical", [Str(text)]) => Bool(address(text)?.to_string() == **text),
        (".family", [Ip(ip)]) => Int(if ip.is_ipv4() { 4 } else { 6 }),
        (".isUnspecified", [Ip(ip)]) => Bool(ip.is_unspecified()),
        (".isLoopback", [Ip(ip)]) => Bool(ip.is_loopback()),
        (".isLinkLocalMulticast", [Ip(IpAddr::V4(ip))]) => Bool(ip.octets()[..3] == [224, 0, 0]),
        (".isLinkLocalMulticast", [Ip(IpAddr::V6(ip))]) => Bool(ip.segments()[0] & 0xff0f == 0xff02),
        (".isLinkLocalUnicast", [Ip(ip)]) => Bool(is_link_local(ip)),
        (".isGlobalUnicast", [Ip(ip)]) => {
            let is_broadcast = matches!(ip, IpAddr::V4(ip) if ip.is_broadcast());
            Bool(!(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local(ip) || is_broadcast))
        }
        (".containsIP", [Cidr(cidr), Ip(ip)]) => Bool(cidr.contains(ip)),
        (".containsIP", [Cidr(cidr), Str(text)]) => Bool(cidr.contains(&address(text)?)),
        (".containsCIDR", [Cidr(cidr), Cidr(other)]) => Bool(cidr.contains(other)),
        (".containsCIDR", [Cidr(cidr), Str(text)]) => Bool(cidr.contains(&range(text)?)),
        (".ip", [Cidr(cidr)]) => Ip(cidr.addr()),
        (".masked", [Cidr(cidr)]) => Cidr(cidr.trunc()),
        (".prefixLength", [Cidr(cidr)]) => Int(cidr.prefix_len().into()),
        _ => return Ok(None),
    }))
}

fn is_link_local(ip: &IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// Zones, leading zeros and IPv4 within IPv6 are refused, since programs disagree on what they mean.
fn address(text: &str) -> Outcome<IpAddr> {
    let parsed = text.parse().ok().filter(|ip: &IpAddr| ip.to_canonical() == *ip);
    parsed.ok_or_else(|| EvalError::malformed(text, "an IP address"))
}

fn range(text: &str) -> Outcome<IpNet> {
    let parsed = text.split_once('/').and_then(|(ip, length)| {
        let length = length.parse().ok().filter(|parsed: &u8| parsed.to_string() == length)?;
        IpNet::new(address(ip).ok()?, length).ok()
    });
    parsed.ok_or_else(|| EvalError::malformed(text, "an address range, such as 10.0.0.0/8"))
}
