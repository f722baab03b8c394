//! Traffic between nodes, and who may send it.

use std::net::SocketAddr;

use evenkeel_netfilter::tunnel::{self, Peer};
use evenkeel_netfilter::{Subject, Watcher};
use tokio::time::timeout;

use super::site::*;
use super::*;

fn assert_connected(site: &Site) {
    for (node, here, there) in [(&site.nodes[0], 0, 1), (&site.nodes[1], 1, 0)] {
        let to = format!("{}:8080", PODS[there]);
        assert_eq!(tcp(&node.pod, &to), seen(PODS[there], PODS[here]));
        assert_eq!(tcp(&node.host, &to), seen(PODS[there], GATEWAYS[here]));
    }
}

#[test]
fn pods_and_hosts_reach_remote_pods() {
    let site = Site::new();
    assert_connected(&site);
    let [first, second] = &site.nodes;
    assert_eq!(tcp(&first.pod, "192.0.2.2:8080"), seen(NODES[1], NODES[0]));
    let bound = within(&first.host, || UdpSocket::bind((NODES[0], 0)).unwrap());
    bound.connect((PODS[1], 8080)).and(bound.set_read_timeout(Some(PATIENCE))).unwrap();
    assert_eq!(udp(&bound), seen(PODS[1], GATEWAYS[0]));

    // The largest packet passes whole.
    assert!(shell(&first.pod, "ip link show eth0").contains("mtu 1350"));
    let receiver = within(&second.pod, || UdpSocket::bind((PODS[1], 9)).unwrap());
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    udp_socket(&first.pod, "10.128.2.2:9").send(&[0; 1350 - 28]).unwrap();
    assert_eq!(receiver.recv(&mut [0; 2000]).unwrap(), 1350 - 28);
    let counters = shell(&first.host, "grep ^Ip: /proc/net/snmp");
    let [names, values] = [0, 1].map(|line| counters.lines().nth(line).unwrap().split(' '));
    assert!(names.zip(values).any(|pair| pair == ("FragCreates", "0")), "{counters}");
}

#[test]
fn nodes_move_and_leave_and_a_restart_changes_nothing() {
    let mut site = Site::new();
    let [first, second] = &mut site.nodes;
    first.wiring = within(&first.host, || Wiring::open(Ranges::default()).unwrap());
    assert_eq!([first.converge(), first.join(peer(0), &[peer(1)])], [[""; 0]; 2]);

    let moved = Peer { address: Ipv4Addr::new(192, 0, 2, 22), ..peer(1) };
    shell(&second.host, "ip address flush dev eth0; ip address add 192.0.2.22/24 dev eth0");
    first.join(peer(0), &[moved]);
    second.join(moved, &[peer(0)]);
    assert_connected(&site);

    let (first, third) = (&mut site.nodes[0], Peer { pods: "10.128.4.0/23".parse().unwrap(), ..peer(1) });
    first.join(peer(0), &[third]);
    assert_eq!(tcp(&first.host, "10.128.2.2:8080"), Err(ErrorKind::HostUnreachable));
    let state = shell(&first.host, "ip neighbour show dev evenkeel-vxlan; bridge fdb show dev evenkeel-vxlan");
    assert_eq!(state.lines().count(), 2, "{state}");
    first.join(peer(0), &[]);
    let state = shell(&first.host, "ip link; nft list tables");
    assert!(!state.contains(tunnel::LINK) && !state.contains(tunnel::TABLE), "{state}");
}

#[test]
fn links_and_routes_are_put_back() {
    let mut site = Site::new();
    for damage in [
        "ip link delete evenkeel-vxlan",
        "ip link set evenkeel-vxlan down",
        "ip link delete evenkeel",
        "ip link set evenkeel-end down",
        "ip address flush dev evenkeel-vxlan",
        "ip route delete 10.128.2.0/23",
        "ip route replace 10.128.2.0/23 dev eth0",
        "ip route delete 172.30.0.0/16",
        "ip neighbour delete 10.128.2.1 dev evenkeel-vxlan",
        "bridge fdb replace 0a:58:0a:80:02:01 dev evenkeel-vxlan dst 192.0.2.9",
        "echo 0 >/proc/sys/net/ipv4/ip_forward",
    ] {
        shell(&site.nodes[0].host, damage);
        assert!(!site.nodes[0].converge().is_empty(), "{damage}");
        assert_eq!(site.nodes[0].converge(), [""; 0], "{damage}");
        assert_connected(&site);
    }
}

#[test]
fn only_other_programs_wake_a_watcher() {
    let mut site = Site::new();
    let (node, runtime) =
        (&mut site.nodes[0], tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let [mut table, mut routes] = within(&node.host, || {
        let _entered = runtime.enter();
        [Watcher::tables(&[tunnel::TABLE]), Watcher::links(|it| matches!(it, Subject::Route(_)))].map(Result::unwrap)
    });
    let hears =
        |watcher: &mut Watcher, patience| runtime.block_on(async { timeout(patience, watcher.changed()).await.ok() });
    node.join(peer(0), &[Peer { pods: "10.128.4.0/23".parse().unwrap(), ..peer(1) }]);
    shell(&node.host, "nft add table ip other; nft add table inet evenkeel-tunnel");
    assert_eq!([&mut table, &mut routes].map(|it| hears(it, Duration::from_millis(100))), [None, None]);
    for damage in [
        "delete element ip evenkeel-tunnel nodes { 192.0.2.2 }",
        "insert rule ip evenkeel-tunnel input drop",
        "flush ruleset",
    ] {
        shell(&node.host, &format!("nft '{damage}'"));
        assert_eq!(hears(&mut table, PATIENCE).unwrap().culprit(), r#"the program "nft""#);
    }
    shell(&node.host, "ip route delete 10.128.4.0/23");
    assert!(hears(&mut routes, PATIENCE).is_some());
}

#[test]
fn the_tunnel_follows_the_nodes_own_link() {
    let mut site = Site::new();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (change, expected) in [
        ("ip address flush dev eth0", "mtu 1450"),
        ("ip address add 192.0.2.1/24 dev eth0", "local 192.0.2.1"),
        ("ip link set eth0 mtu 1300", "mtu 1250"),
    ] {
        let node = &mut site.nodes[0];
        let mut watcher = within(&node.host, || {
            let _entered = runtime.enter();
            node.wiring.watcher().unwrap()
        });
        shell(&node.host, change);
        runtime.block_on(async { timeout(PATIENCE, watcher.changed()).await }).expect(change);
        node.converge();
        let link = shell(&node.host, "ip -details link show evenkeel-vxlan");
        assert!(link.contains(expected), "{change}: {link}");
    }
    assert_connected(&site);
}

/// A VXLAN datagram for the node `to`, with UDP inside from the other node's pod to port 9 of its own.
fn forgery(to: usize, text: u8) -> Vec<u8> {
    let octets = |address: &str| address.parse::<Ipv4Addr>().unwrap().octets();
    let mut ip = [&[0x45, 0, 0, 29, 0, 0, 0, 0, 64, 17, 0, 0][..], &octets(PODS[1 - to]), &octets(PODS[to])].concat();
    let sum: u32 = ip.as_chunks().0.iter().map(|pair| u32::from(u16::from_be_bytes(*pair))).sum();
    ip[10..12].copy_from_slice(&(!((sum & 0xffff) + (sum >> 16))).to_be_bytes()[2..]);
    let frame = [&[0x0a, 0x58][..], &octets(GATEWAYS[to]), &[0x0a, 0x58], &octets(GATEWAYS[1 - to]), &[8, 0]].concat();
    [&[8, 0, 0, 0, 0, 0x65, 0x6b, 0][..], &frame, &ip, &[0, 9, 0, 9, 0, 9, 0, 0, text]].concat()
}

#[test]
fn only_nodes_send_into_the_tunnel() {
    let mut site = Site::new();
    shell(&site.nodes[1].host, "ip address add 192.0.2.12/24 dev eth0");
    shell(&site.stranger, "ip route add 172.30.0.0/16 via 192.0.2.1");
    let victims = [0, 1].map(|index| within(&site.nodes[index].pod, || UdpSocket::bind((PODS[index], 9)).unwrap()));
    for target in [NODES[0], NODES[1], GATEWAYS[0], GATEWAYS[1], "192.0.2.12"] {
        let spec = json!({"type": "NodePort", "clusterIP": "172.30.0.5", "ports": [{"port": 80, "nodePort": 30080, "protocol": "UDP"}]});
        let slice = (json!([{"port": tunnel::PORT, "protocol": "UDP"}]), ready(&[target]));
        site.apply(&vec![(Key::new("shop", "web"), listing(spec, &[slice]))]);
        let ways = [&format!("{target}:4789"), "172.30.0.5:80", "192.0.2.1:30080", "192.0.2.2:30080"];
        for (sender, way) in [&site.nodes[0].pod, &site.stranger].into_iter().flat_map(|it| ways.map(|way| (it, way))) {
            let (socket, way) =
                (within(sender, || UdpSocket::bind("0.0.0.0:0").unwrap()), way.parse::<SocketAddr>().unwrap());
            // The stranger has no route to some.
            let _ = [0, 1].map(|to| socket.send_to(&forgery(to, b'x'), way));
        }
    }
    // The same datagram does pass from a node, and is the first to arrive.
    for (to, victim) in victims.iter().enumerate() {
        udp_socket(&site.nodes[1 - to].host, &format!("{}:4789", NODES[to])).send(&forgery(to, b'n')).unwrap();
        let mut text = [0];
        victim.set_read_timeout(Some(PATIENCE)).and_then(|()| victim.recv(&mut text)).unwrap();
        assert_eq!(text, *b"n");
    }
}
