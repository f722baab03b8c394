//! Links, routes, nftables and conntrack over netlink.
