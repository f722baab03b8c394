use std::sync::Arc;

use serde_json::{Value, from_value, json};

use super::*;
use crate::fixtures::{listing, ready};

fn place() -> Place {
    Place {
        name: "here".into(),
        zone: Some("east".into()),
        own_addresses: [Ipv4Addr::new(192, 0, 2, 1)].into(),
        other_addresses: [Ipv4Addr::new(192, 0, 2, 2)].into(),
        reserved_ports: [(6443, "the API")].into(),
        ..Place::default()
    }
}

fn lines(listing: &Listing) -> Vec<String> {
    let line = |(from, to): (Frontend, Target)| {
        let inside = if from.clients == Clients::Inside { " inside" } else { "" };
        let sources = to.sources.map(|it| format!(" from {it:?}")).unwrap_or_default();
        format!("{:?} {}{inside} {:?}{sources}", from.protocol, from.address, to.endpoints)
    };
    plan(&Key::default(), listing, &place()).into_iter().map(line).collect()
}

/// A Service on port 80 with these further fields. Each endpoint is a node, a zone, and whether it is ready.
fn spread(mut spec: Value, endpoints: &[(&str, &str, bool)]) -> Listing {
    spec["clusterIP"] = "172.30.0.5".into();
    spec.as_object_mut().unwrap().entry("ports").or_insert(json!([{"port": 80}]));
    let endpoint = |(index, (node, zone, ready)): (u8, &(&str, &str, bool))| {
        let conditions = json!({"ready": ready, "serving": true, "terminating": !ready});
        json!({"addresses": [format!("10.0.0.{index}")], "nodeName": node, "zone": zone, "conditions": conditions})
    };
    listing(spec, &[(json!([{"port": 80}]), (1..).zip(endpoints).map(endpoint).collect())])
}

#[test]
fn policies_and_preferences_pick_endpoints() {
    let (here, near, far) = (("here", "east", true), ("near", "east", true), ("far", "west", true));
    let (leaving, local) = (("here", "east", false), json!({"internalTrafficPolicy": "Local"}));
    let prefer = |what: &str| json!({"trafficDistribution": what});
    let cases = [
        (local.clone(), vec![here, near], Some("[10.0.0.1:80]")),
        (local.clone(), vec![leaving, near], Some("[10.0.0.1:80]")),
        (local, vec![near], None),
        (prefer("PreferSameNode"), vec![here, near, far], Some("[10.0.0.1:80]")),
        (prefer("PreferSameNode"), vec![leaving, near, far], Some("[10.0.0.2:80]")),
        (prefer("PreferClose"), vec![here, near, far], Some("[10.0.0.1:80, 10.0.0.2:80]")),
        (prefer("PreferSameZone"), vec![leaving, far], Some("[10.0.0.2:80]")),
    ];
    for (spec, endpoints, expected) in cases {
        let expected = Vec::from_iter(expected.map(|to| format!("Tcp 172.30.0.5:80 {to}")));
        assert_eq!(lines(&spread(spec.clone(), &endpoints)), expected, "{spec} {endpoints:?}");
    }
}

#[test]
fn a_balancer_is_served_where_it_was_granted_and_from_its_sources() {
    let spec = json!({
        "externalTrafficPolicy": "Local",
        "healthCheckNodePort": 31000,
        "loadBalancerSourceRanges": [" 198.51.100.0/24", "198.51.100.7/32", "::/0"],
        "ports": [{"port": 80, "nodePort": 30080}],
    });
    let mut listing = spread(spec, &[("far", "", true)]);
    let ingress = json!([
        {"ip": "192.0.2.1", "ports": [{"port": 80, "protocol": "TCP"}]},
        {"ip": "192.0.2.2"},
        {"ip": "192.0.2.3", "ipMode": "Proxy"},
        {"ip": "192.0.2.4", "ports": [{"port": 80, "protocol": "TCP", "error": "PortInUse"}]},
    ]);
    Arc::make_mut(listing.service.as_mut().unwrap()).status =
        from_value(json!({"loadBalancer": {"ingress": ingress}})).unwrap();
    let expected = [
        "Tcp 0.0.0.0:30080 inside [10.0.0.1:80]",
        "Tcp 0.0.0.0:30080 []",
        "Tcp 172.30.0.5:80 [10.0.0.1:80]",
        "Tcp 192.0.2.1:80 inside [10.0.0.1:80] from [198.51.100.0/24]",
        "Tcp 192.0.2.1:80 [] from [198.51.100.0/24]",
        "Tcp 192.0.2.2:80 inside [10.0.0.1:80] from [198.51.100.0/24]",
    ];
    assert_eq!(lines(&listing), expected);
    assert_eq!(health_check(&listing, &place()), Some((31000, 0)));
}

#[test]
fn what_is_asked_in_vain_is_named() {
    let addresses = ["192.0.2.2", "172.30.0.1", "198.51.100.1", "2001:db8::1"];
    let listing = spread(json!({"externalIPs": addresses, "ports": [{"port": 6443}]}), &[]);
    let expected = [
        "Not implemented, and so without effect: IPv6",
        "192.0.2.2:6443 is not served: on a node's address, that port is kept for the API",
        "172.30.0.1:6443 is not served: the address is one of the cluster's own",
    ];
    assert_eq!(Vec::from_iter(complaints(&listing, &place()).into_iter().map(|it| it.1)), expected);
    assert_eq!(lines(&listing), ["Tcp 198.51.100.1:6443 []"]);
}

#[test]
fn external_addresses_take_neither_node_ports_nor_the_api() {
    let mut place = place();
    let api = listing(json!({"ports": [{"port": 443}]}), &[(json!([{"port": 7443}]), ready(&["192.0.2.7"]))]);
    let news = [("shop", api.clone()), ("default", api.clone()), ("default", api), ("default", Listing::default())]
        .map(|(namespace, listing)| place.learn_api(&vec![(Key::new(namespace, "kubernetes"), listing)]));
    assert_eq!(news, [false, true, false, false]);
    for (address, port, is_served) in [
        ("192.0.2.1", 30080, false),
        ("192.0.2.2", 32767, false),
        ("198.51.100.1", 30080, true),
        ("192.0.2.7", 7443, false),
        ("192.0.2.7", 80, true),
        ("255.255.255.255", 67, false),
        ("239.1.1.1", 80, false),
    ] {
        let listing = spread(json!({"externalIPs": [address], "ports": [{"port": port}]}), &[]);
        let outcome = (plan(&Key::default(), &listing, &place).len(), complaints(&listing, &place).len());
        assert_eq!(outcome, if is_served { (1, 0) } else { (0, 1) }, "{address}:{port}");
    }
}

#[test]
fn a_huge_service_is_cut_down_and_told() {
    let ports: Value = (1..=100).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    let addresses = |first: u32, count| Vec::from_iter((first..first + count).map(|it| Ipv4Addr::from(it).to_string()));
    let endpoints: Value = addresses(0x0a80_0000, 50).iter().map(|it| json!({"addresses": [it]})).collect();
    for (external, affinity, slots, uses) in [
        (1, "ClientIP", 10_000, None),
        (98, "None", 247_500, Some("25 of its endpoints")),
        (1000, "ClientIP", 24_900, Some("248 of its external addresses and 1 of its endpoints")),
    ] {
        let external = addresses(0xc612_0000, external);
        let spec =
            json!({"clusterIP": "172.30.0.5", "ports": ports, "externalIPs": external, "sessionAffinity": affinity});
        let listing = listing(spec, &[(ports.clone(), endpoints.clone())]);
        let plan = plan(&Key::default(), &listing, &place());
        assert_eq!(plan.values().map(|it| it.endpoints.len()).sum::<usize>(), slots);
        let told = complaints(&listing, &place()).pop();
        assert_eq!(told.as_ref().and_then(|(_, message)| message.split("uses only ").nth(1)), uses);
    }
}

#[test]
fn ports_are_matched_by_name_within_each_slice() {
    let ports =
        json!([{"name": "web", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "x", "port": 1}]);
    let slices = [
        (
            json!([{"name": "web", "port": 8080}, {"name": "dns", "port": 5353, "protocol": "UDP"}]),
            ready(&["10.0.0.2"]),
        ),
        (json!([{"name": "web", "port": 8080}]), ready(&["10.0.0.2", "not an address"])),
        (json!([{"name": "web", "port": 9090}, {"name": "x", "port": 70000}]), ready(&["10.0.0.1"])),
    ];
    let expected = ["Udp 172.30.0.5:53 [10.0.0.2:5353]", "Tcp 172.30.0.5:80 [10.0.0.1:9090, 10.0.0.2:8080]"];
    assert_eq!(lines(&listing(json!({"clusterIP": "172.30.0.5", "ports": ports}), &slices)), expected);
    assert!(lines(&listing(json!({"clusterIP": "None", "ports": ports}), &slices)).is_empty());
}

#[test]
fn terminating_endpoints_serve_only_when_no_other_can() {
    let draining = json!({"ready": false, "serving": true, "terminating": true});
    let stopped = json!({"ready": false, "serving": false, "terminating": true});
    let cases = [
        ([json!({"ready": true}), json!({})], Some("[10.0.0.1:80, 10.0.0.2:80]")),
        ([json!({"ready": true}), draining.clone()], Some("[10.0.0.1:80]")),
        ([json!({"ready": false}), draining], Some("[10.0.0.2:80]")),
        ([json!({"ready": false}), stopped], None),
    ];
    for ([first, second], expected) in cases {
        let endpoints = json!([{"addresses": ["10.0.0.1"], "conditions": first}, {"addresses": ["10.0.0.2"], "conditions": second}]);
        let spec = json!({"clusterIP": "172.30.0.5", "ports": [{"port": 80}]});
        let expected = Vec::from_iter(expected.map(|to| format!("Tcp 172.30.0.5:80 {to}")));
        assert_eq!(lines(&listing(spec, &[(json!([{"name": "", "port": 80}]), endpoints)])), expected);
    }
}
