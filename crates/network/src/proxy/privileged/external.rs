//! Node ports, external addresses, policies, affinity and UDP, across two nodes.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::site::*;
use super::*;

const CLUSTER_IP: &str = "172.30.0.5:80";
const NODE_PORTS: [&str; 2] = ["192.0.2.1:30080", "192.0.2.2:30080"];

/// A Service on TCP and UDP. An endpoint is on the node whose pod or own address it is.
fn web(mut spec: Value, endpoints: &[&str]) -> Updates {
    let ports = |port| json!([{"name": "t", "port": port, "nodePort": 30080}, {"name": "u", "port": port, "nodePort": 30080, "protocol": "UDP"}]);
    (spec["clusterIP"], spec["ports"]) = ("172.30.0.5".into(), ports(80));
    let endpoint = |address: &&str| json!({"addresses": [address], "nodeName": NODES[usize::from([PODS[1], NODES[1]].contains(address))]});
    vec![(Key::new("shop", "web"), listing(spec, &[(ports(8080), endpoints.iter().map(endpoint).collect())]))]
}

fn both(from: &File, to: &str) -> Result<String, ErrorKind> {
    let answer = tcp(from, to);
    assert_eq!(udp(&udp_socket(from, to)), answer, "to {to}");
    answer
}

fn server(from: &File, to: &str) -> String {
    tcp(from, to).unwrap().split(' ').next().unwrap().into()
}

#[test]
fn every_frontend_leads_every_client_to_every_kind_of_endpoint() {
    let mut site = Site::new();
    shell(&site.stranger, "ip route add 198.51.100.0/24 via 192.0.2.1");
    for node in &site.nodes {
        shell(&node.host, "ip route add default via 192.0.2.9");
    }
    for endpoint in [PODS, NODES].concat() {
        site.apply(&web(json!({"externalIPs": ["198.51.100.1", NODES[0], NODES[1]]}), &[endpoint]));
        let frontends = [NODE_PORTS[0], NODE_PORTS[1], "198.51.100.1:80", "192.0.2.1:80", "192.0.2.2:80", CLUSTER_IP];
        let insiders = [&site.nodes[0].pod, &site.nodes[0].host].map(|client| (client, &frontends[..]));
        for (index, (client, frontends)) in insiders.into_iter().chain([(&site.stranger, &frontends[..5])]).enumerate()
        {
            for frontend in frontends {
                let answer = both(client, frontend);
                assert!(
                    answer.as_ref().is_ok_and(|it| it.starts_with(endpoint)),
                    "{index} {frontend} {endpoint}: {answer:?}"
                );
            }
        }
    }
    site.apply(&web(json!({"externalIPs": ["198.51.100.1"]}), &[]));
    for (client, frontend) in
        [(&site.stranger, NODE_PORTS[0]), (&site.stranger, "198.51.100.1:80"), (&site.nodes[1].pod, "198.51.100.1:80")]
    {
        assert_eq!(both(client, frontend), Err(ErrorKind::ConnectionRefused));
    }
    site.apply(&web(json!({}), &[PODS[0]]));
    assert_eq!(tcp(&site.nodes[0].host, "127.0.0.1:30080"), Err(ErrorKind::ConnectionRefused));
}

#[test]
fn local_policies_keep_traffic_on_the_node_and_the_clients_address() {
    let mut site = Site::new();
    site.apply(&web(json!({"externalTrafficPolicy": "Local", "externalIPs": NODES}), &[PODS[1]]));
    for (with, without) in [(NODE_PORTS[1], NODE_PORTS[0]), ("192.0.2.2:80", "192.0.2.1:80")] {
        assert_eq!(both(&site.stranger, with), seen(PODS[1], STRANGER));
        assert_eq!(both(&site.stranger, without), Err(ErrorKind::ConnectionRefused));
        assert_eq!(both(&site.nodes[0].pod, without), seen(PODS[1], PODS[0]));
        assert_eq!(both(&site.nodes[0].host, without), seen(PODS[1], GATEWAYS[0]));
    }
    site.apply(&web(json!({"internalTrafficPolicy": "Local"}), &[PODS[1]]));
    assert_eq!(both(&site.nodes[0].pod, CLUSTER_IP), Err(ErrorKind::ConnectionRefused));
    assert_eq!(server(&site.nodes[1].host, CLUSTER_IP), PODS[1]);
    assert_eq!(both(&site.stranger, NODE_PORTS[0]), seen(PODS[1], GATEWAYS[0]));
}

#[test]
fn a_balancer_admits_only_its_sources() {
    let mut site = Site::new();
    for (ranges, admitted) in [
        (json!(["192.0.2.8/30", "203.0.113.0/24"]), true),
        (json!(["192.0.2.0/29", "203.0.113.0/24"]), false),
        (json!(["0.0.0.0/0"]), true),
        (json!(["::/0"]), false),
        (json!([]), true),
    ] {
        let mut updates = web(json!({"loadBalancerSourceRanges": ranges}), &[PODS[0]]);
        let status = serde_json::from_value(json!({"loadBalancer": {"ingress": [{"ip": NODES[0]}]}})).unwrap();
        Arc::make_mut(updates[0].1.service.as_mut().unwrap()).status = status;
        site.apply(&updates);
        let patience = if admitted { PATIENCE } else { Duration::from_millis(100) };
        let outcome = within(&site.stranger, || TcpStream::connect_timeout(&"192.0.2.1:80".parse().unwrap(), patience));
        assert_eq!(outcome.err().map(|it| it.kind()), (!admitted).then_some(ErrorKind::TimedOut), "{ranges}");
        assert_eq!(server(&site.stranger, NODE_PORTS[0]), PODS[0]);
        shell(&site.nodes[0].host, "nft list ruleset");
    }
}

#[test]
fn a_contested_address_goes_to_its_balancer_and_then_to_the_oldest() {
    let mut site = Site::new();
    let claimant = |name: &str, year: u32, spec: Value, ingress: Value, endpoint| {
        let (_, mut listing) = web(spec, &[endpoint]).remove(0);
        let service = Arc::make_mut(listing.service.as_mut().unwrap());
        service.metadata.creation_timestamp = serde_json::from_value(json!(format!("{year}-01-01T00:00:00Z"))).unwrap();
        service.status = serde_json::from_value(json!({"loadBalancer": {"ingress": ingress}})).unwrap();
        vec![(Key::new("shop", name), listing)]
    };
    let servers =
        |site: &Site| [&site.stranger, &site.nodes[0].pod, &site.nodes[1].pod].map(|it| server(it, "192.0.2.1:80"));
    let local = json!({"externalIPs": [NODES[0]], "externalTrafficPolicy": "Local"});
    site.apply(&claimant("a", 2002, local, json!([]), PODS[0]));
    site.apply(&claimant("b", 2001, json!({"externalIPs": [NODES[0]]}), json!([]), PODS[1]));
    assert_eq!(servers(&site), [PODS[1]; 3]);
    site.apply(&claimant("c", 2003, json!({}), json!([{"ip": NODES[0]}]), NODES[1]));
    assert_eq!(servers(&site), [NODES[1]; 3]);
    site.apply(&["b", "c"].map(|name| (Key::new("shop", name), Default::default())).into());
    assert_eq!(servers(&site), [PODS[0]; 3]);
}

#[test]
fn the_host_resets_no_connection_over_an_answer_that_it_cannot_translate() {
    let mut site = Site::new();
    let listener = within(&site.nodes[1].pod, || TcpListener::bind((PODS[1], 7)).unwrap());
    let mut updates = web(json!({}), &[PODS[1]]);
    Arc::make_mut(updates[0].1.slices.get_mut("0").unwrap()).ports.as_mut().unwrap()[0].port = Some(7);
    site.apply(&updates);
    // Older kernels also find a late segment invalid. Every kernel does so with one of a forgotten connection.
    let forgetful = "echo 0 >nf_conntrack_tcp_loose; echo 1 >nf_conntrack_tcp_timeout_established";
    shell(&site.nodes[0].host, &format!("cd /proc/sys/net/netfilter; {forgetful}"));
    let _client = within(&site.stranger, || TcpStream::connect(NODE_PORTS[0]).unwrap());
    let (mut stream, _) = listener.accept().unwrap();
    thread::sleep(Duration::from_millis(1100));
    stream.set_read_timeout(Some(Duration::from_millis(100))).and_then(|()| stream.write_all(b"!")).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_client_sticks_to_an_endpoint_until_that_is_withdrawn_or_time_is_up() {
    let (mut site, all) = (Site::new(), [PODS, NODES].concat());
    let sticky = |seconds: u32| json!({"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": seconds}}});
    let only_server = |site: &Site| {
        let servers = (0..10).flat_map(|_| [CLUSTER_IP, NODE_PORTS[0]]).map(|to| server(&site.nodes[0].pod, to));
        let mut servers: BTreeSet<_> = servers.collect();
        assert_eq!(servers.len(), 1, "{servers:?}");
        servers.pop_first().unwrap()
    };
    site.apply(&web(sticky(600), &all));
    let first = only_server(&site);
    for _ in 0..5 {
        site.nodes[0].table.distrust();
        site.apply(&Vec::new());
        assert_eq!(only_server(&site), first, "after a restart");
    }
    site.apply(&web(sticky(600), &all.iter().copied().filter(|it| *it != first).collect::<Vec<_>>()));
    let second = only_server(&site);
    assert_ne!(second, first);
    site.apply(&web(sticky(600), &all));
    assert_eq!(only_server(&site), second);

    site.apply(&web(sticky(1), &all));
    server(&site.stranger, NODE_PORTS[1]);
    thread::sleep(Duration::from_millis(1100));
    let remembered = |node: &Machine| shell(&node.host, "nft list set ip evenkeel stuck");
    assert!(!remembered(&site.nodes[1]).contains(STRANGER) && remembered(&site.nodes[0]).contains(PODS[0]));

    site.apply(&web(json!({}), &all));
    assert_eq!(BTreeSet::from_iter((0..100).map(|_| server(&site.nodes[0].pod, CLUSTER_IP))).len(), 4);
    assert!(!shell(&site.nodes[0].host, "nft list ruleset").contains("chain sticky"));
}

#[test]
fn a_udp_client_moves_at_once_and_still_gets_the_old_endpoints_answer() {
    let mut site = Site::new();
    let slow = within(&site.nodes[1].pod, || UdpSocket::bind((PODS[1], 7)).unwrap());
    slow.set_read_timeout(Some(PATIENCE)).unwrap();
    let external = json!({"externalIPs": [NODES[0]]});
    let mut before = web(external.clone(), &[PODS[1]]);
    Arc::make_mut(before[0].1.slices.get_mut("0").unwrap()).ports.as_mut().unwrap()[1].port = Some(7);
    let clients = [
        (&site.nodes[0].pod, CLUSTER_IP),
        (&site.nodes[0].host, CLUSTER_IP),
        (&site.stranger, NODE_PORTS[0]),
        (&site.stranger, "192.0.2.1:80"),
    ];
    for client in clients.map(|(from, to)| udp_socket(from, to)) {
        site.apply(&vec![(Key::new("shop", "web"), Default::default())]);
        udp(&client).unwrap_err();
        client.take_error().unwrap();
        site.apply(&before);
        client.send(b"?").unwrap();
        let (_, asker) = slow.recv_from(&mut [0]).unwrap();

        site.apply(&web(external.clone(), &[PODS[0]]));
        assert!(udp(&client).unwrap().starts_with(PODS[0]));
        slow.send_to(b"late", asker).unwrap();
        assert_eq!(client.recv(&mut [0; 8]).unwrap(), 4);
    }
}

#[test]
fn any_sequence_of_changes_leaves_what_a_fresh_start_would() {
    let mut site = Site::new();
    let (node, mut seed) = (&mut site.nodes[0], 5_u64);
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % limit
    };
    let handle = |node: &Machine| shell(&node.host, "nft --handle list table ip evenkeel | sed -n 1p");
    let first = handle(node);
    for _ in 0..300 {
        let (number, pick) = (below(4), |names: [&'static str; 2], which: usize| names[which]);
        let spec = json!({
            "clusterIP": format!("172.30.1.{number}"),
            "ports": [{"port": 80, "nodePort": 30000 + below(5), "protocol": pick(["TCP", "SCTP"], below(2))}],
            "externalIPs": [NODES[below(2)]],
            "sessionAffinity": pick(["None", "ClientIP"], below(2)),
            "externalTrafficPolicy": pick(["Cluster", "Local"], below(2)),
        });
        let endpoints = (0..below(20))
            .map(|_| json!({"addresses": [format!("10.128.9.{}", below(30))], "nodeName": NODES[below(2)]}));
        let slice = (json!([{"port": 80}, {"port": 80, "protocol": "SCTP"}]), endpoints.collect());
        node.apply(&vec![(Key::new("shop", number.to_string()), listing(spec, &[slice]))]);
    }
    let none = (0..4).map(|number| (Key::new("shop", number.to_string()), Default::default())).collect();
    node.apply(&none);
    // The endpoints' addresses go with a later change.
    thread::sleep(Duration::from_millis(1100));
    node.apply(&none);
    assert_eq!(handle(node), first, "the kernel refused a change");
    let left = shell(&node.host, "nft list table ip evenkeel");
    assert!(!left.contains("elements") && !left.contains("chain sticky"), "{left}");
}
