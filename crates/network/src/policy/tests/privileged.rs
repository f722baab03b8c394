//! Real packets, between namespaces that are all attached to one host. Only some count as its pods.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use evenkeel_netfilter::nftables::Nftables;
use evenkeel_netfilter::pod::{GATEWAY, attach, in_namespace, in_new_namespace};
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
        socket.bind(&SocketAddrV4::new(address, 0).into()).unwrap();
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
        let choices = [json!({}), json!({"port": 80}), json!({"port": 81, "endPort": 5353}), json!({"port": "web"})];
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
        let (pods, namespaces) = (self.pods.values().cloned().collect(), self.namespaces.values().cloned().collect());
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
    for (source, protocol, socket) in sockets.iter().filter(|from| !world.side_doors().contains(&from.0)) {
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
    let wrong: Vec<_> = arrived.symmetric_difference(&expected).map(|flow| (flow, expected.contains(flow))).collect();
    assert!(wrong.is_empty(), "{context}: {wrong:?}\n{:?}", world.policies);
    dropped
}

fn on_new_host(test: impl FnOnce() + Send) {
    let prepared = || {
        let mut links = Links::open().unwrap();
        let stub = links.ensure_stub("stub").unwrap();
        links.ensure_address(stub, DNS, false).unwrap();
        links.ensure_address(stub, GATEWAY, true).unwrap();
        sysctl::enable_forwarding().unwrap();
        test();
    };
    in_new_namespace(prepared).unwrap();
}

#[test]
fn the_kernel_agrees_with_the_evaluator_through_any_changes() {
    on_new_host(|| {
        let mut all: Vec<_> = [DNS, GATEWAY].into_iter().flat_map(sockets).collect();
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
        let spec = [json!({"policyTypes": ["Ingress", "Egress"], "ingress": [{"from": [{"podSelector": app("db")}]}]})];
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
            World::new("here", DNS, policies.clone(), (0..250).map(address).zip(pods.clone()).collect(), Some(others))
        };
        assert_eq!(Plan::new(&world(5000), &Names::default()).policies.len(), 250);
        let mut table = Table::open().unwrap();
        for count in [5000, 5001, 2500] {
            table.apply(world(count), false).unwrap();
        }
        assert_eq!(table.rewrites, 1);
    });
}
