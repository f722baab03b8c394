//! The addresses that a client may be led to, by a name, a redirect or a token service.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Anywhere,
    /// Not link-local addresses, and loopback only for a registry that is plainly named as being there.
    Vouched,
    /// The same, but such a registry must also be in the policy.
    Listed,
}

/// What kind of address this is, if it leads to the machine itself or to its link.
pub(crate) fn nearness(address: IpAddr) -> Option<Near> {
    match address.to_canonical() {
        address if address.is_loopback() || address.is_unspecified() => Some(Near::Loopback),
        IpAddr::V4(address) => address.is_link_local().then_some(Near::LinkLocal),
        IpAddr::V6(address) => address.is_unicast_link_local().then_some(Near::LinkLocal),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Near {
    Loopback,
    LinkLocal,
}

/// Whether the host is on loopback by its spelling alone.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_near_address_is_known() {
        let cases = [
            ("127.9.9.9", Some(Near::Loopback)),
            ("0.0.0.0", Some(Near::Loopback)),
            ("::", Some(Near::Loopback)),
            ("::ffff:127.0.0.1", Some(Near::Loopback)),
            ("169.254.7.7", Some(Near::LinkLocal)),
            ("::ffff:169.254.7.7", Some(Near::LinkLocal)),
            ("fe80::7", Some(Near::LinkLocal)),
            ("192.0.2.7", None),
        ];
        for (address, expected) in cases {
            assert_eq!(nearness(address.parse().unwrap()), expected, "{address}");
        }
    }
}
