mod privileged;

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
const PLACES: [(&str, &str); 8] = [
    ("db", "10.128.2.2"),
    ("bank", "10.128.2.3"),
    ("node", "192.0.2.3"),
    ("tunnel", "10.128.2.1"),
    ("outside", "198.51.100.7"),
    ("dns", "172.30.0.10"),
    ("gateway", "169.254.1.1"),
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
        (json!([]), "db bank node tunnel outside dns gateway stale"),
        (json!([{"podSelector": {}}]), "db"),
        (json!([{"namespaceSelector": {}}]), "db bank node tunnel"),
        (json!([{"namespaceSelector": {}, "podSelector": app("db")}]), "db bank"),
        (json!([{"namespaceSelector": named("bank"), "podSelector": app("db")}]), "bank"),
        (json!([{"namespaceSelector": named("bank")}, {"podSelector": app("db")}]), "db bank node tunnel"),
        (json!([{"namespaceSelector": {}, "podSelector": app("agent")}]), "node tunnel"),
        (label("policy-group.network.openshift.io/host-network", ""), "node tunnel"),
        (label("policy-group.network.openshift.io/ingress", ""), "node tunnel"),
        (label("network.openshift.io/policy-group", "ingress"), "node tunnel"),
        (json!([{"ipBlock": {"cidr": "10.128.2.2/31"}}]), "db bank"),
        (
            json!([{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["192.0.0.0/2", "10.128.2.3/32", "0.0.0.0/5"]}}]),
            "db tunnel stale",
        ),
        (json!([{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "192.0.2.0/24"]}}]), "outside"),
        (json!([{"namespaceSelector": named("kube-system")}]), ""),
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
