//! A host with two pods and a neighbour.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use evenkeel_netfilter::nftables::{Batch, Nftables};

use super::*;
use crate::directory::Listing;
use crate::proxy::TABLE;
use crate::proxy::flows::{SHORT_PAUSE, Sweeper};
use crate::proxy::handshakes::any_unanswered;
use crate::{check_machine, clean_up};

const A: &str = "10.128.0.2";
const B: &str = "10.128.0.3";
/// Attached like a pod, but outside the pod range.
const OUTSIDE: &str = "192.0.2.7";
const HOST: &str = "169.254.1.1";
const SERVICE: &str = "172.30.0.5:80";

struct World {
    table: Table,
    host: File,
    a: File,
    outside: File,
    _b: File,
}

fn in_world(test: impl FnOnce(&mut World) + Send) {
    let machine = |address: &'static str| {
        let namespace = in_new_namespace(this_namespace).unwrap();
        pod::attach(&namespace, address.parse().unwrap(), pod::DEFAULT_MTU).unwrap();
        in_namespace(namespace.as_fd(), || serve(address)).unwrap();
        namespace
    };
    in_new_namespace(|| {
        Links::open().unwrap().set_up("lo").unwrap();
        Wiring::open(Ranges::default()).unwrap().converge().unwrap();
        serve(HOST);
        let mut table = Table::open(Ranges::default()).unwrap();
        apply(&mut table, &Vec::new(), &Place::default());
        test(&mut World { table, host: this_namespace(), a: machine(A), _b: machine(B), outside: machine(OUTSIDE) });
    })
    .unwrap();
}

fn service(name: &str, cluster_ip: &str, endpoints: &[&str]) -> Updates {
    let ports = |port| json!([{"name": "t", "port": port}, {"name": "u", "port": port, "protocol": "UDP"}]);
    let listing = listing(json!({"clusterIP": cluster_ip, "ports": ports(80)}), &[(ports(8080), ready(endpoints))]);
    vec![(Key::new("shop", name), listing)]
}

fn web(endpoints: &[&str]) -> Updates {
    service("web", "172.30.0.5", endpoints)
}

#[test]
fn every_client_reaches_every_kind_of_endpoint() {
    in_world(|World { table, host, a, outside, .. }| {
        let cases = [
            (&*a, B, A),
            (a, A, HOST),
            (a, HOST, A),
            (a, OUTSIDE, HOST),
            (host, B, HOST),
            (host, HOST, HOST),
            (host, OUTSIDE, HOST),
            (outside, B, HOST),
        ];
        for (client, endpoint, seen_as) in cases {
            apply(table, &web(&[endpoint]), &Place::default());
            let expected = Ok(format!("{endpoint} {seen_as}"));
            assert_eq!(tcp(client, SERVICE), expected);
            assert_eq!(udp(&udp_socket(client, SERVICE)), expected);
        }
    });
}

#[test]
fn pods_keep_their_address_only_inside_the_cluster() {
    in_world(|World { a, host, .. }| {
        assert_eq!(tcp(a, "10.128.0.3:8080"), Ok(format!("{B} {A}")));
        assert_eq!(tcp(a, "192.0.2.7:8080"), Ok(format!("{OUTSIDE} {HOST}")));
        assert_eq!(tcp(host, "10.128.0.99:8080"), Err(ErrorKind::HostUnreachable));
        serve("172.30.0.10");
        assert_eq!(udp(&udp_socket(a, "172.30.0.10:8080")), Ok(format!("172.30.0.10 {A}")));
        assert_eq!(tcp(host, "172.30.0.10:8080"), Ok("172.30.0.10 172.30.0.10".into()));
    });
}

#[test]
fn connections_spread_over_endpoints_and_are_refused_without_any() {
    in_world(|World { table, host, a, .. }| {
        for endpoints in [&[A, B][..], &[A, B, OUTSIDE], &[B], &[A, OUTSIDE]] {
            apply(table, &web(endpoints), &Place::default());
            let servers = (0..100).map(|_| connect(SERVICE).unwrap().split(' ').next().unwrap().to_owned());
            assert_eq!(Vec::from_iter(servers.collect::<BTreeSet<_>>()), endpoints);
        }
        apply(table, &web(&[]), &Place::default());
        for _ in 0..20 {
            assert_eq!([tcp(a, SERVICE), tcp(host, SERVICE)], [const { Err(ErrorKind::ConnectionRefused) }; 2]);
        }
        assert_eq!(udp(&udp_socket(a, SERVICE)), Err(ErrorKind::ConnectionRefused));
    });
}

#[test]
fn a_udp_client_follows_the_endpoints() {
    in_world(|World { table, a, .. }| {
        let socket = udp_socket(a, SERVICE);
        for (endpoints, expected) in [(&[][..], None), (&[B], Some(B)), (&[HOST], Some(HOST)), (&[], None)] {
            apply(table, &web(endpoints), &Place::default());
            assert_eq!(udp(&socket), expected.map(|it| format!("{it} {A}")).ok_or(ErrorKind::ConnectionRefused));
        }
    });
}

/// Applies the change, and says whether a sweep was then due. If so, it has run.
fn sweep(sweeper: &mut Sweeper, table: &mut Table, endpoints: &[&str]) -> bool {
    let [_, tcp] = table.apply(&web(endpoints), &Place::default()).unwrap();
    sweeper.add(tcp);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    sweeper.is_busy().then(|| runtime.block_on(sweeper.step())).is_some()
}

/// A client that keeps trying.
fn unanswered_client(from: &File) -> socket2::Socket {
    let socket =
        site::within(from, || socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)).unwrap();
    let service = SERVICE.parse::<std::net::SocketAddr>().unwrap().into();
    assert_eq!(socket.connect_timeout(&service, Duration::from_millis(100)).unwrap_err().kind(), ErrorKind::TimedOut);
    socket
}

#[test]
fn a_tcp_client_that_was_never_answered_moves_at_its_next_try() {
    for is_table_replaced in [false, true] {
        in_world(|World { table, a, _b: b, .. }| {
            site::shell(b, "ip route flush table main");
            apply(table, &web(&[B]), &Place::default());
            let socket = unanswered_client(a);
            let mut sweeper = Sweeper::of_tcp(Ranges::default(), Duration::ZERO).unwrap();
            if is_table_replaced {
                table.distrust();
                assert!(sweep(&mut sweeper, table, &[B]));
            }
            assert!(sweep(&mut sweeper, table, &[HOST]));
            socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
            assert_eq!(io::read_to_string(socket).unwrap(), format!("{HOST} {A}"));
        });
    }
}

#[test]
fn only_a_connection_without_an_answer_is_listed() {
    let is_listed = || any_unanswered(&mut Nftables::open().unwrap()).unwrap();
    in_world(|World { table, host, a, outside, _b: b }| {
        for endpoint in [A, HOST, OUTSIDE] {
            let closed = [(json!([{"port": 9}]), ready(&[endpoint]))];
            let closed = listing(json!({"clusterIP": "172.30.0.6", "ports": [{"port": 80}]}), &closed);
            apply(table, &[web(&[endpoint]), vec![(Key::new("shop", "closed"), closed)]].concat(), &Place::default());
            for client in [&*a, host] {
                tcp(client, SERVICE).unwrap();
                assert_eq!(tcp(client, "172.30.0.6:80"), Err(ErrorKind::ConnectionRefused));
                assert!(!is_listed(), "{endpoint}");
            }
        }
        site::shell(b, "ip route flush table main");
        for client in [&*a, host, outside] {
            table.distrust();
            apply(table, &web(&[B]), &Place::default());
            assert!(!is_listed());
            unanswered_client(client);
            assert!(is_listed());
        }
    });
}

#[test]
fn the_sweeper_rests_until_an_endpoint_that_owes_an_answer_is_withdrawn() {
    in_world(|World { table, a, _b: b, .. }| {
        site::shell(b, "ip route flush table main");
        apply(table, &web(&[B]), &Place::default());
        unanswered_client(a);
        let mut sweeper = Sweeper::of_tcp(Ranges::default(), Duration::from_secs(3600)).unwrap();
        for (endpoints, sweeps) in [(&[B, HOST, A][..], true), (&[B, HOST], false), (&[HOST], true), (&[A], false)] {
            assert_eq!(sweep(&mut sweeper, table, endpoints), sweeps, "{endpoints:?}");
        }
    });
}

#[test]
fn the_sweeper_takes_no_long_rest_while_every_connection_is_answered() {
    in_world(|World { table, a, .. }| {
        let mut sweeper = Sweeper::of_tcp(Ranges::default(), Duration::from_secs(3600)).unwrap();
        assert!(sweep(&mut sweeper, table, &[B]));
        tcp(a, SERVICE).unwrap();
        thread::sleep(SHORT_PAUSE);
        assert!(sweep(&mut sweeper, table, &[HOST]));
    });
}

#[test]
fn a_reused_address_survives_its_old_owners_deletion() {
    in_world(|World { table, host, .. }| {
        apply(table, &web(&[A]), &Place::default());
        apply(table, &service("next", "172.30.0.5", &[B]), &Place::default());
        apply(table, &vec![(Key::new("shop", "web"), Listing::default())], &Place::default());
        assert_eq!(tcp(host, SERVICE), Ok(format!("{B} {HOST}")));
    });
}

#[test]
fn a_growing_service_has_its_draw_and_leaves_few_behind() {
    in_world(|World { table, host, .. }| {
        let addresses = Vec::from_iter((1..=100).map(|number| format!("10.128.1.{number}")));
        let addresses = Vec::from_iter(addresses.iter().map(String::as_str));
        apply(table, &service("still", "172.30.0.6", &addresses[..20]), &Place::default());
        for count in 1..=addresses.len() {
            table.apply(&web(&addresses[..count]), &Place::default()).unwrap();
            let chain = site::shell(host, &format!("nft list chain ip {TABLE} addresses"));
            let draws = |count: usize| chain.matches(&format!("random mod {count} offset")).count();
            assert_eq!([draws(count), draws(20)], [1, 1], "{chain}");
            assert!(chain.matches("random mod").count() <= 44, "{chain}");
        }
    });
}

#[test]
fn a_deleted_table_comes_back_with_the_next_change() {
    in_world(|World { table, host, .. }| {
        apply(table, &web(&[A]), &Place::default());
        let mut batch = Batch::new(TABLE);
        batch.delete_table();
        Nftables::open().unwrap().commit(batch).unwrap();
        apply(table, &service("other", "172.30.0.6", &[B]), &Place::default());
        assert_eq!(tcp(host, SERVICE), Ok(format!("{A} {HOST}")));
    });
}

#[test]
fn no_connection_fails_across_changes_and_restarts() {
    in_world(|World { table, a, .. }| {
        // Each change to a UDP port reads the whole connection table, which would leave time for few rounds.
        let tcp_only = |endpoints| {
            let spec = json!({"clusterIP": "172.30.0.5", "ports": [{"port": 80}]});
            vec![(Key::new("shop", "web"), listing(spec, &[(json!([{"port": 8080}]), ready(endpoints))]))]
        };
        apply(table, &tcp_only(&[B]), &Place::default());
        let done = AtomicBool::new(false);
        let load = || {
            let attempts = (0..20_000).take_while(|count| *count < 10 || !done.load(Ordering::Relaxed));
            attempts.filter_map(|_| connect(SERVICE).err()).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let failures = scope.spawn(|| in_namespace(a.as_fd(), load).unwrap());
            Wiring::open(Ranges::default()).unwrap().converge().unwrap();
            *table = Table::open(Ranges::default()).unwrap();
            // A swap that skipped its waits would get through many rounds in this time, and be caught.
            let start = Instant::now();
            let rounds = [&[B, HOST][..], &[B]].into_iter().cycle();
            for endpoints in rounds.take_while(|_| start.elapsed() < Duration::from_secs(2)) {
                apply(table, &tcp_only(endpoints), &Place::default());
                // Changes alone are much quicker, and race with more connections.
                for endpoints in [&[B][..], &[HOST, B, A], &[HOST]].repeat(20) {
                    apply(table, &tcp_only(endpoints), &Place::default());
                }
                table.distrust();
                table.apply(&Vec::new(), &Place::default()).unwrap();
            }
            done.store(true, Ordering::Relaxed);
            let failures = failures.join().unwrap();
            assert!(failures.is_empty(), "{failures:?}");
        });
    });
}

#[test]
fn checking_and_cleaning_up_leave_nothing() {
    in_world(|_| {
        clean_up().unwrap();
        clean_up().unwrap();
        assert!(check_machine().is_empty());
        let links = fs::read_to_string("/proc/thread-self/net/dev").unwrap();
        assert!(!links.contains("evenkeel") && !links.contains("ek0a"), "{links}");
        assert_eq!(fs::read_to_string("/proc/thread-self/net/route").unwrap().lines().skip(1).count(), 0);
        assert!(!Nftables::open().unwrap().has_table(TABLE).unwrap());
    });
}
