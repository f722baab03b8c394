//! Services and DNS, from pods and from the host.

use std::io::ErrorKind;
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::json;

use crate::cluster::{STAY, holds, pod, same, with_cluster, with_evenkeel};

#[test]
fn a_pod_calls_a_service_by_name_its_own_too() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.serve("web", 1)?;
        let server = cluster.field("pods -l app=web", ".items[0].metadata.name")?;
        cluster.start(&pod("client", STAY, json!({})))?;
        for caller in ["client", &server] {
            for name in ["web", "web.default", "web.default.svc", "web.default.svc.cluster.local"] {
                let call = format!("wget -q -O- http://{name}");
                same(wait::until("the name to resolve", || cluster.shell(caller, &call).succeeds())?, server.as_str())?;
            }
        }
        let address = cluster.field(&format!("pod/{server}"), ".status.podIP")?;
        same(cluster.shell("client", &format!("wget -q -O- http://{address}:8080")).succeeds()?, server.as_str())?;
        holds(&cluster.shell("client", "nslookup none.default.svc.cluster.local || true").succeeds()?, &["NXDOMAIN"])
    })
}

#[test]
fn other_names_go_to_the_hosts_resolver() -> Result<()> {
    with_evenkeel(|cluster| {
        // The sandbox's resolv.conf names this address. It answers every question with the same A record.
        let resolver = UdpSocket::bind("127.0.0.1:53")?;
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, asker)) = resolver.recv_from(&mut query) {
                let name_end = query[12..length].iter().position(|byte| *byte == 0).unwrap_or_default();
                let header = [0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0];
                let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, 77];
                let _ = resolver.send_to(&[&query[..2], &header, &query[12..name_end + 17], &record].concat(), asker);
            }
        });
        cluster.start(&pod("client", STAY, json!({})))?;
        cluster.await_output("oc exec client -- nslookup -type=a shop.example.", &["172.30.0.10", "192.0.2.77"])
    })
}

#[test]
fn a_service_carries_udp() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&pod("echo", STAY, json!({})))?;
        cluster.run("oc expose pod echo --protocol=UDP --port=7 --target-port=8080")?;
        let socket = UdpSocket::bind("0.0.0.0:0")?;
        socket.connect(format!("{}:7", cluster.field("service/echo", ".spec.clusterIP")?))?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        let answered_by = |name: &str| {
            wait::until("an answer over UDP", || {
                let mut answer = [0; 64];
                socket.send(b"?")?;
                let length = socket.recv(&mut answer)?;
                same(str::from_utf8(&answer[..length])?, name)
            })
        };
        answered_by("echo")?;

        // The same socket, and so the same tracked connection, follows the Service to another pod.
        cluster.start(&pod("successor", STAY, json!({})))?;
        cluster.run("oc set selector service echo app=successor")?;
        answered_by("successor")?;

        let address = cluster.field("service/echo", ".spec.clusterIP")?;
        for caller in ["echo", "successor"] {
            same(cluster.run(&format!("oc exec {caller} -- app {address} 7"))?, "successor")?;
        }
        Ok(())
    })
}

#[test]
fn a_service_without_endpoints_refuses_rather_than_hangs() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&pod("client", STAY, json!({})))?;
        cluster.run("oc create service clusterip empty --tcp=80")?;
        let address = cluster.field("service/empty", ".spec.clusterIP")?;
        let from_host = TcpStream::connect_timeout(&format!("{address}:80").parse()?, wait::patience());
        same(from_host.err().map(|error| error.kind()), Some(ErrorKind::ConnectionRefused))?;
        holds(&cluster.shell("client", &format!("wget -q -O- http://{address}")).fails()?, &["Connection refused"])
    })
}
