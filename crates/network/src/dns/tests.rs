//! The server's answers, with another on loopback standing in for the host's name server.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use evenkeel_cluster::{Key, routes};
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::RecordType::{self, A, AAAA, AXFR, CNAME, PTR, SRV, TXT};
use serde_json::json;
use tempfile::NamedTempFile;

use super::Config;
use super::forward::Servers;
use super::resolver::Resolver;
use super::transport::{Transport, serve};
use crate::directory::{Listing, Updates};
use crate::fixtures::{listing, ready};

fn services() -> Updates {
    let ports = |port| json!([{"name": "http", "port": port}]);
    let members = json!([
        {"addresses": ["10.128.0.2"], "hostname": "db-0"},
        {"addresses": ["10.128.0.3"]},
        {"addresses": ["10.128.0.4"], "hostname": "db-2", "conditions": {"ready": false}},
    ]);
    let many: Vec<String> = (1..=100).map(|host| format!("10.129.0.{host}")).collect();
    let many = ready(&Vec::from_iter(many.iter().map(String::as_str)));
    let headless = |endpoints| listing(json!({"clusterIP": "None", "ports": ports(80)}), &[(ports(8080), endpoints)]);
    let alias = |target| listing(json!({"type": "ExternalName", "externalName": target}), &[]);
    let all = [
        ("web", listing(json!({"clusterIP": "172.30.0.5", "ports": ports(80)}), &[])),
        ("db", headless(members)),
        ("empty", headless(json!([]))),
        ("many", headless(many)),
        ("inner", alias("web.shop.svc.cluster.local")),
        ("outer", alias("web.shop.svc.example.")),
        ("circle", alias("circle.shop.svc.cluster.local")),
    ];
    all.into_iter().map(|(name, listing)| (Key::new("shop", name), listing)).collect()
}

fn resolver(domain: &str, resolv_conf: &NamedTempFile, port: u16) -> Arc<Resolver> {
    let config = Config { domain: domain.into(), resolv_conf: resolv_conf.path().into(), ..Config::default() };
    let resolver = Resolver::new(&config, Servers::listed_in(&config).on_port(port)).unwrap();
    resolver.update(&services());
    Arc::new(resolver)
}

/// A resolver that forwards to a server for the domain `example`. That one has nowhere to forward to.
fn start() -> (Arc<Resolver>, [NamedTempFile; 2]) {
    let bind = |_| {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let address: SocketAddr = tcp.local_addr().unwrap();
        Some((UdpSocket::bind(address).ok()?, tcp, address.port()))
    };
    let (udp, tcp, port) = (0..100).find_map(bind).unwrap();
    let files = [NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap()];
    std::fs::write(&files[0], "nameserver 127.0.0.1").unwrap();
    tokio::spawn(serve(resolver("example", &files[1], port), udp, tcp));
    (resolver("cluster.local", &files[0], port), files)
}

fn query(name: &str, kind: RecordType) -> Vec<u8> {
    let mut query = Message::query();
    query.metadata.id = 600;
    query.add_query(Query::query(super::records::absolute(name).unwrap(), kind)).to_vec().unwrap()
}

const CLIENT: std::net::IpAddr = std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

async fn ask(resolver: &Resolver, name: &str, kind: RecordType, transport: Transport) -> Message {
    let bytes = resolver.answer(&query(name, kind), CLIENT, transport).await.unwrap();
    assert!(transport == Transport::Tcp || bytes.len() <= 512);
    let answer = Message::from_vec(&bytes).unwrap();
    assert_eq!(answer.id, 600);
    answer
}

fn summary(answer: &Message) -> String {
    let data: Vec<String> = answer.answers.iter().map(|record| record.data.to_string()).collect();
    match (answer.response_code, answer.authorities.first().map(|record| record.record_type())) {
        (ResponseCode::NoError, None) => data.join(", ").replace(".shop.svc.cluster.local.", "~"),
        (ResponseCode::NoError, Some(RecordType::SOA)) if data.is_empty() => "no data".into(),
        (ResponseCode::NXDomain, Some(RecordType::SOA)) => "no name".into(),
        other => format!("{other:?}"),
    }
}

#[tokio::test]
async fn only_the_routers_service_answers_for_the_routes_domain() {
    let (resolver, _files) = start();
    let claiming = |address: &str, domains: &str| {
        let mut listing = listing(json!({"clusterIP": address}), &[]);
        let service = Arc::make_mut(listing.service.as_mut().unwrap());
        service.metadata.annotations = Some([(routes::DOMAINS.into(), domains.into())].into());
        listing
    };
    let own = (routes::service(), claiming("172.30.0.8", "apps.localhost,local"));
    resolver.update(&vec![own, (Key::new("shop", "rival"), claiming("172.30.0.9", "svc.example"))]);
    for (name, kind, expected) in [
        ("web-shop.apps.localhost", A, "172.30.0.8"),
        ("a.b.Apps.localhost", A, "172.30.0.8"),
        ("web-shop.apps.localhost", AAAA, "no data"),
        ("none.shop.svc.cluster.local", A, "no name"),
        ("web.shop.svc.example", A, "172.30.0.5"),
    ] {
        assert_eq!(summary(&ask(&resolver, name, kind, Transport::Tcp).await), expected, "{name}");
    }
}

#[tokio::test]
async fn answers_follow_the_specification() {
    let cases = [
        ("web~", A, "172.30.0.5"),
        ("WEB.Shop.svc.CLUSTER.local", A, "172.30.0.5"),
        ("web~", AAAA, "no data"),
        ("web.shop.svc", A, "172.30.0.5"),
        ("web.shop.svc", AAAA, "no data"),
        ("db-0.db.shop.SVC", A, "10.128.0.2"),
        ("none.shop.svc", A, "no name"),
        ("_http._tcp.web~", SRV, "0 100 80 web~"),
        ("_http._udp.web~", SRV, "no name"),
        ("_tcp.web~", SRV, "no data"),
        ("5.0.30.172.in-addr.arpa", PTR, "web~"),
        ("6.0.30.172.in-addr.arpa", PTR, "no name"),
        ("db~", A, "10.128.0.2, 10.128.0.3"),
        ("db-0.db~", A, "10.128.0.2"),
        ("10-128-0-3.db~", A, "10.128.0.3"),
        ("db-2.db~", A, "no name"),
        ("_http._tcp.db~", SRV, "0 100 8080 db-0.db~, 0 100 8080 10-128-0-3.db~"),
        ("2.0.128.10.in-addr.arpa", PTR, "db-0.db~"),
        ("empty~", A, "no name"),
        ("we~", A, "no name"),
        ("shop.svc.cluster.local", A, "no data"),
        ("example.com.svc.cluster.local", A, "no name"),
        ("10-128-0-9.shop.pod.cluster.local", A, "10.128.0.9"),
        ("x.shop.pod.cluster.local", A, "no name"),
        ("dns-version.cluster.local", TXT, "1.1.0"),
        ("inner~", A, "web~, 172.30.0.5"),
        ("inner~", CNAME, "web~"),
        ("outer~", A, "web.shop.svc.example., 172.30.0.5"),
        ("circle~", A, "(ServFail, None)"),
        ("cluster.local", AXFR, "(Refused, None)"),
        ("web.shop.svc.example", A, "172.30.0.5"),
        ("absent.example", A, "no name"),
        ("elsewhere.test", A, "(ServFail, None)"),
    ];
    let (resolver, _files) = start();
    for (name, kind, expected) in cases {
        for transport in [Transport::Udp, Transport::Tcp] {
            let answer = ask(&resolver, &name.replace('~', ".shop.svc.cluster.local"), kind, transport).await;
            assert_eq!(summary(&answer), expected, "{name} {kind} over {transport:?}");
        }
    }
}

#[tokio::test]
async fn a_long_answer_is_cut_over_udp_and_whole_over_tcp() {
    let (resolver, _files) = start();
    for (name, kind) in [("many.shop.svc.cluster.local", A), ("_http._tcp.many.shop.svc.example", SRV)] {
        let (cut, whole) =
            (ask(&resolver, name, kind, Transport::Udp).await, ask(&resolver, name, kind, Transport::Tcp).await);
        assert!(cut.truncation && !cut.answers.is_empty());
        assert_eq!((whole.truncation, whole.answers.len()), (false, 100));
    }
}

#[tokio::test]
async fn a_deleted_service_takes_its_names_along() {
    let (resolver, _files) = start();
    resolver.update(&vec![(Key::new("shop", "web"), Listing::default())]);
    for (name, kind) in [("web.shop.svc.cluster.local", A), ("5.0.30.172.in-addr.arpa", PTR)] {
        assert_eq!(summary(&ask(&resolver, name, kind, Transport::Udp).await), "no name");
    }
}

#[tokio::test]
async fn only_a_change_to_a_record_calls_for_saving() {
    let (resolver, _files) = start();
    let ports = json!([{"name": "http", "port": 80}]);
    let with =
        |address, endpoints| listing(json!({"clusterIP": address, "ports": ports}), &[(ports.clone(), endpoints)]);
    for (step, (listing, expected)) in [
        (with("172.30.0.5", ready(&["10.128.0.7"])), false),
        (with("172.30.0.6", ready(&["10.128.0.7"])), true),
        (with("None", ready(&["10.128.0.7"])), true),
        (with("None", ready(&["10.128.0.7"])), false),
        (with("None", ready(&["10.128.0.7", "10.128.0.8"])), true),
        (Listing::default(), true),
        (Listing::default(), false),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(resolver.update(&vec![(Key::new("shop", "web"), listing)]), expected, "step {step}");
    }
}

fn unloaded() -> Resolver {
    let config = Config { resolv_conf: "/dev/null".into(), ..Config::default() };
    Resolver::new(&config, Servers::listed_in(&config)).unwrap()
}

#[tokio::test]
async fn saved_names_answer_alike_until_the_api_does() {
    let (earlier, later, file) = (unloaded(), unloaded(), NamedTempFile::new().unwrap());
    earlier.update(&services());
    earlier.save(file.path()).unwrap();
    later.recall(file.path()).unwrap();
    let answer = async |resolver: &Resolver, name: &str| {
        summary(&ask(resolver, &name.replace('~', ".shop.svc.cluster.local"), RecordType::ANY, Transport::Tcp).await)
    };
    for name in
        ["web~", "_http._tcp.db~", "db-0.db~", "many~", "inner~", "none~", "5.0.30.172.in-addr.arpa", "cluster.local"]
    {
        assert_eq!(answer(&later, name).await, answer(&earlier, name).await, "{name}");
    }
    later.update(&vec![(Key::new("shop", "web"), listing(json!({"clusterIP": "172.30.0.6"}), &[]))]);
    assert_eq!([answer(&later, "web~").await, answer(&later, "db~").await], ["172.30.0.6", "no name"]);
}

#[test]
fn saved_names_that_were_cut_short_are_refused() {
    let (resolver, file) = (unloaded(), NamedTempFile::new().unwrap());
    resolver.update(&services()[..1].to_vec());
    resolver.save(file.path()).unwrap();
    let whole = std::fs::read(&file).unwrap();
    for length in 0..whole.len() {
        std::fs::write(&file, &whole[..length]).unwrap();
        assert!(resolver.recall(file.path()).is_err(), "{length} bytes");
    }
}

#[tokio::test]
async fn damaged_queries_get_an_error_and_responses_get_nothing() {
    let ((resolver, _files), good) = (start(), query("web.shop.svc.cluster.local", A));
    for length in 0..good.len() {
        let answer = resolver.answer(&good[..length], CLIENT, Transport::Udp).await;
        let code = answer.map(|bytes| Message::from_vec(&bytes).unwrap().response_code);
        assert_eq!(code, (length >= 12).then_some(ResponseCode::FormErr), "{length} bytes");
    }
    let response = resolver.answer(&good, CLIENT, Transport::Udp).await.unwrap();
    assert_eq!(resolver.answer(&response, CLIENT, Transport::Udp).await, None);
}

#[tokio::test]
async fn only_pods_and_this_machine_are_served() {
    let (resolver, _files) = start();
    for (client, served) in [("10.131.0.1", true), ("172.30.0.10", true), ("192.0.2.1", false), ("2001:db8::1", false)]
    {
        assert_eq!(resolver.serves(client.parse().unwrap()), served, "{client}");
    }
}
