use std::net::Ipv4Addr;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

const DNS: Ipv4Addr = Ipv4Addr::new(172, 30, 0, 10);
const TCP: u8 = 6;
const UDP: u8 = 17;
const SCTP: u8 = 132;

fn object<T: DeserializeOwned>(value: Value) -> Arc<T> {
    Arc::new(serde_json::from_value(value).unwrap())
}

/// With a port named `web`.
fn pod(node: &str, namespace: &str, app: &str, address: &str, web: u16) -> Value {
    let metadata =
        json!({"namespace": namespace, "name": app, "uid": format!("{app}@{address}"), "labels": {"app": app}});
    let containers = json!([{"name": "main", "ports": [{"name": "web", "containerPort": web}]}]);
    json!({"metadata": metadata, "spec": {"nodeName": node, "containers": containers}, "status": {"podIP": address}})
}

fn namespace(name: &str, team: &str) -> Arc<Metadata> {
    object(json!({"metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name, "team": team}}}))
}

fn node_there() -> Arc<Node> {
    let status = json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.3"}]});
    object(json!({"metadata": {"name": "there"}, "spec": {"podCIDR": "10.128.2.0/23"}, "status": status}))
}

fn policy(namespace: &str, name: usize, spec: &Value) -> Arc<NetworkPolicy> {
    object(json!({"metadata": {"namespace": namespace, "name": name.to_string()}, "spec": spec}))
}

fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

fn named(namespace: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}})
}

const WEB: &str = "10.128.0.2";
const PLACES: [(&str, &str); 7] = [
    ("db", "10.128.2.2"),
    ("bank", "10.128.2.3"),
    ("node", "192.0.2.3"),
    ("tunnel", "10.128.2.1"),
    ("outside", "198.51.100.7"),
    ("dns", "172.30.0.10"),
    ("stale", "10.128.0.9"),
];

/// The pod `web` is here, in `shop`.
fn shop(specs: &[Value], more: Vec<Value>) -> World {
    let mut agent = pod("there", "bank", "agent", "192.0.2.3", 9100);
    agent["spec"]["hostNetwork"] = json!(true);
    let pods = [
        pod("there", "shop", "db", "10.128.2.2", 81),
        pod("there", "bank", "db", "10.128.2.3", 82),
        pod("here", "shop", "db", "10.128.0.9", 81),
        agent,
    ];
    let others = Others {
        pods: pods.into_iter().chain(more).map(object).collect(),
        namespaces: vec![namespace("bank", "b"), namespace("kube-system", "k"), namespace("shop", "a")],
        nodes: vec![node_there()],
    };
    let policies: Vec<_> = specs.iter().enumerate().map(|(name, spec)| policy("shop", name, spec)).collect();
    let local = [(WEB.parse().unwrap(), object(pod("here", "shop", "web", WEB, 80)))].into();
    World::new("here", DNS, Policies::of(&policies), local, Some(others))
}

fn judge(world: &World, direction: Direction, peer: &str, protocol: u8, port: u16) -> Verdict {
    let (own, peer) = (WEB.parse().unwrap(), peer.parse().unwrap());
    let (source, destination) = if direction == Direction::Egress { (own, peer) } else { (peer, own) };
    world.judge(Flow { source, destination, protocol, port }, direction)
}

fn passing(world: &World, direction: Direction, protocol: u8, port: u16) -> String {
    let passes = |peer| !matches!(judge(world, direction, peer, protocol, port), Verdict::DroppedBy(_));
    Vec::from_iter(PLACES.iter().filter(|place| passes(place.1)).map(|place| place.0)).join(" ")
}

#[test]
fn peers_are_whom_the_api_says() {
    let label = |key: &str, value: &str| json!([{"namespaceSelector": {"matchLabels": {key: value}}}]);
    for (peers, expected) in [
        (json!([]), "db bank node tunnel outside dns stale"),
        (json!([{"podSelector": {}}]), "db"),
        (json!([{"namespaceSelector": {}}]), "db bank node tunnel dns"),
        (json!([{"namespaceSelector": {}, "podSelector": app("db")}]), "db bank"),
        (json!([{"namespaceSelector": named("bank"), "podSelector": app("db")}]), "bank"),
        (json!([{"namespaceSelector": named("bank")}, {"podSelector": app("db")}]), "db bank node tunnel"),
        (json!([{"namespaceSelector": {}, "podSelector": app("agent")}]), "node tunnel"),
        (label("policy-group.network.openshift.io/host-network", ""), "node tunnel"),
        (label("policy-group.network.openshift.io/ingress", ""), "node tunnel"),
        (label("network.openshift.io/policy-group", "ingress"), "node tunnel"),
        (json!([{"ipBlock": {"cidr": "10.128.2.2/31"}}]), "db bank"),
        (json!([{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["192.0.0.0/2", "10.128.2.3/32", "0.0.0.0/1"]}}]), "dns"),
        (json!([{"ipBlock": {"cidr": "10.128.2.0/24", "except": ["10.128.2.2/32"]}}]), "bank tunnel"),
        (json!([{"ipBlock": {"cidr": "::/0"}}]), ""),
    ] {
        let world = shop(&[json!({"ingress": [{"from": peers}], "egress": [{"to": peers}]})], Vec::new());
        assert_eq!(Direction::BOTH.map(|direction| passing(&world, direction, TCP, 80)), [expected; 2], "{peers}");
    }
}

#[test]
fn ports_are_numbers_ranges_or_the_destinations_names() {
    let tried = [(TCP, 80), (TCP, 81), (TCP, 82), (UDP, 80), (SCTP, 80), (1, 0)];
    for (ports, to_web, to_db) in [
        (json!([]), "yyyyyy", "yyyyyy"),
        (json!([{"port": 80}]), "y-----", "y-----"),
        (json!([{"port": 81, "endPort": 82}, {"protocol": "SCTP", "port": 80}]), "-yy-y-", "-yy-y-"),
        (json!([{"protocol": "UDP"}]), "---y--", "---y--"),
        (json!([{"port": "web"}]), "y-----", "-y----"),
        (json!([{"port": "web", "protocol": "UDP"}, {"port": "none"}]), "------", "------"),
    ] {
        let world = shop(&[json!({"ingress": [{"ports": ports}], "egress": [{"ports": ports}]})], Vec::new());
        let found = Direction::BOTH.map(|direction| {
            let verdicts = tried.map(|(protocol, port)| judge(&world, direction, "10.128.2.2", protocol, port));
            String::from_iter(verdicts.map(|it| if matches!(it, Verdict::AllowedBy(_)) { 'y' } else { '-' }))
        });
        assert_eq!(found, [to_db, to_web], "{ports}");
    }
}

#[test]
fn policies_add_up_and_the_verdict_names_them() {
    let key = |name: &str| Key::new("shop", name);
    let dropped = |names: &[&str]| Verdict::DroppedBy(names.iter().map(|name| key(name)).collect());
    for (specs, expected) in [
        (vec![json!({"podSelector": app("db")})], [Verdict::Open, Verdict::Open]),
        (vec![json!({}), json!({"ingress": []})], [Verdict::Open, dropped(&["0", "1"])]),
        (vec![json!({}), json!({"ingress": [{}]})], [Verdict::Open, Verdict::AllowedBy(key("1"))]),
        (vec![json!({"egress": [{}]})], [Verdict::AllowedBy(key("0")), dropped(&["0"])]),
        (vec![json!({"policyTypes": ["Egress"], "ingress": [{}]})], [dropped(&["0"]), Verdict::Open]),
    ] {
        let world = shop(&specs, Vec::new());
        assert_eq!(Direction::BOTH.map(|direction| judge(&world, direction, "10.128.2.2", TCP, 80)), expected);
        assert_eq!(judge(&world, Direction::Ingress, WEB, TCP, 80), Verdict::Open);
    }
}

#[test]
fn the_usual_ways_to_allow_dns_work() {
    let udp = |port: Value| json!([{"protocol": "UDP", "port": port}]);
    let kube_dns = json!({"matchLabels": {"k8s-app": "kube-dns"}});
    for (rule, expected) in [
        (json!({"ports": udp(json!(53))}), true),
        (json!({"ports": udp(json!(5353))}), true),
        (json!({"ports": udp(json!("dns"))}), true),
        (json!({"to": [{"namespaceSelector": named("kube-system"), "podSelector": kube_dns}]}), true),
        (json!({"to": [{"namespaceSelector": {"matchLabels": {"team": "k"}}}]}), true),
        (json!({"to": [{"namespaceSelector": {}, "podSelector": kube_dns}], "ports": udp(json!(53))}), true),
        (json!({"to": [{"namespaceSelector": named("openshift-dns")}], "ports": udp(json!(5353))}), true),
        (json!({"to": [{"ipBlock": {"cidr": "172.30.0.10/32"}}]}), true),
        (json!({"to": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}), true),
        (json!({"to": [{"ipBlock": {"cidr": "198.51.100.0/24"}}]}), false),
        (json!({"to": [{"podSelector": {}}]}), false),
        (json!({"ports": [{"port": 53}]}), false),
    ] {
        let world = shop(&[json!({"egress": [rule]})], Vec::new());
        assert_eq!(passing(&world, Direction::Egress, UDP, 53).contains("dns"), expected, "{rule}");
    }
}

#[test]
fn a_contested_address_has_no_rights_until_one_pod_has_ended() {
    let (spec, mut rival) =
        ([json!({"ingress": [{"from": [{"podSelector": {}}]}]})], pod("there", "bank", "x", "10.128.2.2", 1));
    assert_eq!(passing(&shop(&spec, vec![rival.clone()]), Direction::Ingress, TCP, 80), "");
    rival["status"]["phase"] = json!("Failed");
    assert_eq!(passing(&shop(&spec, vec![rival]), Direction::Ingress, TCP, 80), "db");
}

#[test]
fn only_selectors_and_named_egress_ports_need_other_pods() {
    for (spec, expected) in [
        (json!({"policyTypes": ["Ingress", "Egress"]}), false),
        (json!({"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}], "ports": [{"port": "web"}]}]}), false),
        (json!({"egress": [{"ports": [{"port": "web"}]}]}), true),
        (json!({"ingress": [{"from": [{"podSelector": {}}]}]}), true),
        (json!({"egress": [{"to": [{"namespaceSelector": {}}]}]}), true),
    ] {
        assert_eq!(Policies::of(&[policy("shop", 0, &spec)]).name_others(), expected, "{spec}");
    }
}

/// Real packets, between namespaces that are all attached to one host. Only some count as its pods.
mod privileged {
    use std::collections::BTreeSet;
    use std::fs::File;
    use std::net::UdpSocket;
    use std::os::fd::AsFd;
    use std::time::{Duration, Instant};

    use evenkeel_netfilter::nftables::Nftables;
    use evenkeel_netfilter::pod::{attach, in_namespace, in_new_namespace};
    use evenkeel_netfilter::{Links, sysctl};
    use fastrand::Rng;
    use socket2::{Domain, Socket, Type};

    use super::*;
    use crate::policy::layout::{Names, Plan};

    const HERE: [&str; 3] = ["10.128.0.2", "10.128.0.3", "10.128.0.4"];
    const THERE: [&str; 2] = ["10.128.2.2", "10.128.2.3"];
    const NO_PODS: [&str; 2] = ["192.0.2.3", "198.51.100.7"];
    const PORTS: [u16; 4] = [53, 80, 81, 82];

    /// Raw sockets, which need no listener and no SCTP in the kernel. Nothing answers, so each packet is judged.
    fn sockets(address: Ipv4Addr) -> Vec<(Ipv4Addr, u8, UdpSocket)> {
        let open = |protocol: u8| {
            let socket = Socket::new(Domain::IPV4, Type::RAW, Some(i32::from(protocol).into())).unwrap();
            socket.set_nonblocking(true).unwrap();
            (address, protocol, socket.into())
        };
        [TCP, UDP, SCTP].map(open).into()
    }

    fn connect(address: &str) -> File {
        let namespace = in_new_namespace(|| File::open("/proc/thread-self/ns/net").unwrap()).unwrap();
        attach(&namespace, address.parse().unwrap(), 1500).unwrap();
        namespace
    }

    fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
        choices[rng.usize(..choices.len())].clone()
    }

    fn some(rng: &mut Rng, make: impl Fn(&mut Rng) -> Value) -> Value {
        (0..rng.u8(..3)).map(|_| make(rng)).collect()
    }

    fn any_selector(rng: &mut Rng, key: &str) -> Value {
        let (value, operator) = (pick(rng, &["a", "b"]), pick(rng, &["In", "NotIn"]));
        pick(rng, &[json!({}), json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]})])
    }

    fn any_rule(rng: &mut Rng, side: &str) -> Value {
        let peer = |rng: &mut Rng| match rng.u8(..4) {
            0 => json!({"podSelector": any_selector(rng, "app")}),
            1 => json!({"namespaceSelector": any_selector(rng, "team")}),
            2 => json!({"namespaceSelector": any_selector(rng, "team"), "podSelector": any_selector(rng, "app")}),
            _ => {
                let except = some(rng, |rng| json!(pick(rng, &["10.128.0.3/32", "10.128.2.0/24", "10.128.0.0/30"])));
                json!({"ipBlock": {"cidr": pick(rng, &["0.0.0.0/0", "10.128.0.0/14"]), "except": except}})
            }
        };
        let port = |rng: &mut Rng| {
            let choices =
                [json!({}), json!({"port": 80}), json!({"port": 81, "endPort": 5353}), json!({"port": "web"})];
            let mut port = pick(rng, &choices);
            port["protocol"] = json!(pick(rng, &["TCP", "TCP", "UDP", "SCTP"]));
            port
        };
        json!({side: some(rng, peer), "ports": some(rng, port)})
    }

    #[derive(Default)]
    struct Scene {
        policies: BTreeMap<usize, Arc<NetworkPolicy>>,
        parsed: Policies,
        pods: BTreeMap<&'static str, Arc<Member>>,
        namespaces: BTreeMap<&'static str, Arc<Metadata>>,
    }

    impl Scene {
        fn change(&mut self, rng: &mut Rng) {
            let (space, value, slot) = (pick(rng, &["bank", "shop"]), pick(rng, &["a", "b"]), rng.usize(..5));
            let address = pick(rng, &[&HERE[..], &THERE].concat());
            let choice = rng.u8(..12);
            match choice {
                0 => drop(self.policies.remove(&slot)),
                1 => drop(self.pods.remove(address)),
                2..4 => drop(self.namespaces.insert(space, namespace(space, value))),
                4..9 => {
                    let node = if HERE.contains(&address) { "here" } else { "there" };
                    self.pods.insert(address, object(pod(node, space, value, address, rng.u16(80..83))));
                }
                _ => {
                    let spec = json!({
                        "podSelector": any_selector(rng, "app"),
                        "policyTypes": some(rng, |rng| json!(pick(rng, &["Ingress", "Egress"]))),
                        "ingress": some(rng, |rng| any_rule(rng, "from")),
                        "egress": some(rng, |rng| any_rule(rng, "to")),
                    });
                    self.policies.insert(slot, policy(space, slot, &spec));
                }
            }
            if !(1..9).contains(&choice) {
                self.parsed = Policies::of(&Vec::from_iter(self.policies.values().cloned()));
            }
        }

        fn world(&self) -> World {
            let local = HERE.iter().filter_map(|it| Some((it.parse().unwrap(), self.pods.get(it)?.clone())));
            let (pods, namespaces) =
                (self.pods.values().cloned().collect(), self.namespaces.values().cloned().collect());
            World::new(
                "here",
                DNS,
                self.parsed.clone(),
                local.collect(),
                Some(Others { pods, namespaces, nodes: vec![node_there()] }),
            )
        }
    }

    /// Sends every flow, and checks that exactly those arrive which `world` lets pass. Returns how many it drops.
    fn compare(world: &World, sockets: &[(Ipv4Addr, u8, UdpSocket)], context: &str) -> usize {
        let (mut expected, mut arrived, mut dropped) = (BTreeSet::new(), BTreeSet::new(), 0);
        for (source, protocol, socket) in sockets.iter().filter(|from| from.0 != DNS) {
            let destinations = sockets.iter().filter(|to| to.1 == *protocol && to.0 != *source);
            for (destination, port) in destinations.flat_map(|to| PORTS.map(|port| (to.0, port))) {
                socket.send_to(&[[255, 255], port.to_be_bytes()].concat(), (destination, 0)).unwrap();
                let flow = Flow { source: *source, destination, protocol: *protocol, port };
                if Direction::BOTH.iter().any(|it| matches!(world.judge(flow, *it), Verdict::DroppedBy(_))) {
                    dropped += 1;
                } else {
                    expected.insert(flow);
                }
            }
        }
        let (deadline, mut packet) = (Instant::now() + Duration::from_secs(10), [0; 24]);
        while !arrived.is_superset(&expected) && Instant::now() < deadline {
            for &(destination, protocol, ref socket) in sockets {
                while socket.recv(&mut packet).is_ok() {
                    let source = Ipv4Addr::new(packet[12], packet[13], packet[14], packet[15]);
                    arrived.insert(Flow {
                        source,
                        destination,
                        protocol,
                        port: u16::from_be_bytes([packet[22], packet[23]]),
                    });
                }
            }
        }
        let wrong: Vec<_> =
            arrived.symmetric_difference(&expected).map(|flow| (flow, expected.contains(flow))).collect();
        assert!(wrong.is_empty(), "{context}: {wrong:?}\n{:?}", world.policies);
        dropped
    }

    fn on_new_host(test: impl FnOnce() + Send) {
        let prepared = || {
            let mut links = Links::open().unwrap();
            let stub = links.ensure_stub("stub").unwrap();
            links.ensure_address(stub, DNS, false).unwrap();
            sysctl::enable_forwarding().unwrap();
            test();
        };
        in_new_namespace(prepared).unwrap();
    }

    #[test]
    fn the_kernel_agrees_with_the_evaluator_through_any_changes() {
        on_new_host(|| {
            let mut all = sockets(DNS);
            for address in [&HERE[..], &THERE, &NO_PODS].concat() {
                all.extend(in_namespace(connect(address).as_fd(), || sockets(address.parse().unwrap())).unwrap());
            }
            let mut dropped = 0;
            for seed in 0..8 {
                // A new table takes over from the last seed's, as after a restart.
                let (mut rng, mut scene, mut table) = (Rng::with_seed(seed), Scene::default(), Table::open().unwrap());
                for step in 0..40 {
                    (0..rng.u8(1..4)).for_each(|_| scene.change(&mut rng));
                    let rewrites = table.rewrites + usize::from(!table.is_written());
                    table.apply(scene.world(), false).unwrap();
                    assert!(table.rewrites <= rewrites, "seed {seed}, step {step}: the kernel refused a change");
                    dropped += compare(&scene.world(), &all, &format!("seed {seed}, step {step}"));
                    assert_eq!(Nftables::open().unwrap().has_table(TABLE).unwrap(), !scene.policies.is_empty());
                }
            }
            assert!(dropped > 10_000, "only {dropped} flows were dropped");
        });
    }

    #[test]
    fn replies_pass_but_not_for_an_addresss_next_holder() {
        on_new_host(|| {
            let bind =
                |address| in_namespace(connect(address).as_fd(), || UdpSocket::bind((address, 80)).unwrap()).unwrap();
            let (web, db, mut table) = (bind(WEB), bind(THERE[0]), Table::open().unwrap());
            let send =
                |from: &UdpSocket, to: &UdpSocket, word: u8| from.send_to(&[word], to.local_addr().unwrap()).unwrap();
            let receive = |socket: &UdpSocket| {
                let mut word = [0];
                socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
                socket.recv(&mut word).map(|_| word[0]).unwrap()
            };
            let spec =
                [json!({"policyTypes": ["Ingress", "Egress"], "ingress": [{"from": [{"podSelector": app("db")}]}]})];
            table.apply(shop(&spec, Vec::new()), false).unwrap();
            send(&web, &db, 1);
            send(&db, &web, 2);
            assert_eq!(receive(&web), 2);
            send(&web, &db, 3);
            assert_eq!(receive(&db), 3);

            table.apply(shop(&spec, vec![pod("there", "bank", "next", THERE[0], 80)]), false).unwrap();
            send(&db, &web, 4);
            table.apply(shop(&spec, Vec::new()), true).unwrap();
            send(&db, &web, 5);
            assert_eq!(receive(&web), 5);
        });
    }

    #[test]
    fn hundreds_of_policies_and_thousands_of_pods_fit() {
        on_new_host(|| {
            let address = |index: u32| Ipv4Addr::from_bits(0x0a80_0002 + index);
            let member = |index: u32| {
                let node = if index < 250 { "here" } else { "there" };
                object(pod(node, "shop", &format!("a{}", index % 300), &address(index).to_string(), 80))
            };
            let except: Vec<_> = (0..200).map(|index| format!("198.51.{index}.0/25")).collect();
            let spec = |index: usize| {
                let block =
                    json!({"ipBlock": {"cidr": "198.51.0.0/16", "except": except[..if index == 0 { 200 } else { 1 }]}});
                let from = json!([{"podSelector": app(&format!("a{}", index + 1))}, block]);
                json!({"podSelector": app(&format!("a{index}")), "ingress": [{"from": from, "ports": [{"port": "web"}]}]})
            };
            let policies = Policies::of(&Vec::from_iter((0..300).map(|index| policy("shop", index, &spec(index)))));
            let pods: Vec<Arc<Member>> = (0..5001).map(member).collect();
            let world = |count: usize| {
                let others = Others { pods: pods[..count].into(), ..Others::default() };
                World::new(
                    "here",
                    DNS,
                    policies.clone(),
                    (0..250).map(address).zip(pods.clone()).collect(),
                    Some(others),
                )
            };
            assert_eq!(Plan::new(&world(5000), &Names::default()).policies.len(), 250);
            let mut table = Table::open().unwrap();
            for count in [5000, 5001, 2500] {
                table.apply(world(count), false).unwrap();
            }
            assert_eq!(table.rewrites, 1);
        });
    }
}
