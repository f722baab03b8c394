//! Living beside the machine's other programs: firewalls, and systemd-resolved.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::Platform;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::worker::{SERVER, Worker};
use evenkeel_e2e::{http, registry, wait};
use serde_json::json;

use crate::cluster::{Cluster, STAY, file, holds, isolated, pod, same};
use crate::policies::{get, policy, reaches, restorations};

/// What Docker makes of the filter table, with one rule of an administrator's.
const DOCKER: &str = "*filter
:FORWARD DROP [0:0]
:DOCKER - [0:0]
:DOCKER-USER - [0:0]
-A FORWARD -j DOCKER-USER
-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -o docker0 -j DOCKER
-A FORWARD -i docker0 ! -o docker0 -j ACCEPT
-A DOCKER-USER -s 203.0.113.0/24 -m comment --comment \"keep evenkeel pods from these\" -j DROP
-A DOCKER-USER -j RETURN
COMMIT
";

fn rules() -> Result<String> {
    words("iptables-nft -S").succeeds()
}

fn restore(saved: &str) -> Result<String> {
    words("iptables-nft-restore").input(saved)?.succeeds()
}

/// Waits until our two rules are in `chain` and nowhere else, with `after` next.
fn await_way(chain: &str, after: &str) -> Result<()> {
    let ours = format!(
        "-A {chain} -s 10.128.0.0/14 -m comment --comment \"evenkeel pods from 10.128.0.0/14\" -j ACCEPT\n\
         -A {chain} -d 10.128.0.0/14 -m conntrack --ctstate RELATED,ESTABLISHED,DNAT \
         -m comment --comment \"evenkeel pods to 10.128.0.0/14\" -j ACCEPT{after}"
    );
    wait::until("our rules", || holds(&rules()?, &[&ours]).and(same(rules()?.matches("\"evenkeel").count(), 2)))
}

#[test]
fn pods_pass_dockers_firewall_which_is_left_as_it_was() -> Result<()> {
    isolated(|| {
        let (_registry, outside, cluster) = (registry::start()?, Machine::add(2)?, Cluster::up()?);
        cluster.start(&pod("web", STAY, json!({"ports": [{"containerPort": 8080, "hostPort": 8081}]})))?;
        cluster.start(&pod("client", STAY, json!({})))?;
        let web = cluster.field("pod/web", ".status.podIP")?;
        ensure!(!words("nft list tables").succeeds()?.contains("filter"), "we made iptables' table");
        outside.command("ip route add 10.128.0.0/14 via 192.0.2.2").succeeds()?;
        let routed =
            || outside.on(|| Ok(TcpStream::connect_timeout(&format!("{web}:8080").parse()?, Duration::from_secs(2))?));
        wait::until("a neighbour's connection", routed)?;

        words("iptables-nft -P FORWARD DROP").succeeds()?;
        await_way("FORWARD", "")?;
        reaches(&cluster, "client", &[(&get(&web), true)])?;
        // A rule that is added later can drop too.
        words(&format!("iptables-nft -A FORWARD -d {web} -j DROP")).succeeds()?;
        reaches(&cluster, "client", &[(&get(&web), false)])?;
        await_way("FORWARD", "")?;
        same(restorations(&cluster)?, "")?;
        for _ in 0..2 {
            restore(DOCKER)?;
            await_way("DOCKER-USER", "\n-A DOCKER-USER -j RETURN")?;
        }
        let told = "had changed: the pods' rules in iptables";
        wait::until("an event on the Node", || holds(&restorations(&cluster)?, &["the program \"iptables", told]))?;
        let _outer = outside.on(|| Ok(TcpListener::bind("192.0.2.3:7000")?))?;
        reaches(&cluster, "client", &[(&get(&web), true), ("nc 192.0.2.3 7000 -e true", true)])?;
        outside.on(|| http::get("192.0.2.2:8081"))?;
        ensure!(routed().is_err(), "a neighbour was let in without a published port");
        cluster.apply(policy("web", "web", json!({})))?;
        reaches(&cluster, "client", &[(&get(&web), false)])?;

        // Rules that have been through iptables' own hands are still known as ours.
        restore(&(words("iptables-nft-save").succeeds()? + "\n"))?;
        Machine::server().kill("machine")?;
        Machine::server().await_ready()?;
        await_way("DOCKER-USER", "\n-A DOCKER-USER -j RETURN")?;
        Machine::server().evenkeel("down")?.succeeds()?;
        let left = rules()?;
        restore(DOCKER)?;
        same(left, rules()?)
    })
}

#[test]
fn up_and_join_name_the_remedy_for_other_firewalls() -> Result<()> {
    isolated(|| {
        for line in ["iptables-legacy -A FORWARD -j REJECT", "iptables-nft -P FORWARD DROP"] {
            words(line).succeeds()?;
        }
        let mut platform = Platform::up("")?;
        let said = platform.supervisor.prints("is ready")?;
        holds(&said, &["legacy iptables drops", "iptables-legacy -I FORWARD -s 10.128.0.0/14"])?;
        ensure!(!said.contains("firewall chain"), "{said}");
        for remedy in said.split('`').filter(|part| part.starts_with("iptables-legacy -I")) {
            words(remedy).succeeds()?;
        }
        platform.stop()?;
        platform.resume("")?;
        same(platform.supervisor.stdout()?.matches("legacy iptables drops").count(), 1)?;

        let machine = Machine::add(2)?;
        let tables = "table inet firewalld { chain filter_FORWARD { type filter hook forward priority 10; reject; }; }
            table inet last { chain taking { type filter hook input priority 0; meta l4proto tcp accept; counter drop; }; }
            table inet own { chain passing { type filter hook forward priority 0; policy drop; }; }\n";
        machine.command("nft -f -").input(tables)?.succeeds()?;
        for line in ["-N ufw-before-input", "-A INPUT -j ACCEPT", "-P INPUT DROP"] {
            machine.command(&format!("iptables-nft {line}")).succeeds()?;
        }
        let said = Worker::join(machine, SERVER, "")?.supervisor.prints("is ready")?;
        holds(&said, &["firewall-cmd --permanent", "ufw allow from 10.128.0.0/14", "UDP 4789"])?;
        holds(&said, &["`inet own passing`", "`inet last taking`"])?;
        same(said.matches("firewall chain").count(), 2)
    })
}

/// A program of the systemd-resolved that `cargo xtask test` has unpacked.
fn unpacked(program: &str) -> Command {
    let script =
        r#"LD_LIBRARY_PATH=$(echo "$0"/usr/lib/*/systemd) PATH=$0/usr/bin:$0/lib/systemd:$0/usr/lib/systemd exec "$@""#;
    let mut command = words("sh -c");
    command.arg(script).arg(evenkeel_e2e::tools().join("resolved")).args(program.split_whitespace());
    command
}

/// A system bus in the sandbox's own `/run`, and the account that resolved runs as.
fn system_bus() -> Result<Running> {
    let accounts = fs::read_to_string("/etc/passwd")? + "systemd-resolve:x:990:990::/:/bin/false\n";
    words(&format!("mount --bind {} /etc/passwd", file("passwd", &accounts)?)).succeeds()?;
    let config = r#"<busconfig><type>system</type><listen>unix:path=/run/dbus/system_bus_socket</listen><policy context="default">
        <allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"#;
    fs::create_dir_all("/run/dbus")?;
    fs::create_dir_all("/run/systemd")?;
    let line = format!("dbus-daemon --nofork --print-address --config-file {}", file("bus.conf", config)?);
    let mut bus = Running::server("bus", &mut words(&line))?;
    bus.prints("unix:path")?;
    Ok(bus)
}

#[test]
fn the_host_resolves_services_through_systemd_resolved() -> Result<()> {
    isolated(|| {
        let (_bus, start) = (system_bus()?, || Running::server("resolved", &mut unpacked("systemd-resolved")));
        let (mut resolved, cluster) = (start()?, Cluster::up()?);
        let resolves = |name: &str| {
            let line = format!("busybox nslookup -type=a {name} 127.0.0.53");
            wait::until(name, || holds(&words(&line).succeeds()?, &["172.30.0.1"]))
        };
        resolves("kubernetes.default.svc")?;
        resolves("kubernetes.default.svc.cluster.local")?;
        same(unpacked("resolvectl default-route evenkeel").succeeds()?.rsplit(' ').next(), Some("no"))?;
        let domains = || unpacked("resolvectl domain").succeeds();
        holds(&domains()?, &["(evenkeel): ~svc ~cluster.local"])?;

        resolved.stop()?;
        fs::remove_dir_all("/run/systemd/resolve")?;
        let _resolved = start()?;
        resolves("kubernetes.default.svc")?;

        words("ip link delete evenkeel").succeeds()?;
        wait::until("the new link's domains", || holds(&domains()?, &["(evenkeel): ~svc ~cluster.local"]))?;

        // A node in another network namespace sees the same bus. Its stub link's index is that of `decoy` here.
        let machine = Machine::add(2)?;
        machine.command("ip link add evenkeel index 77 type veth peer name evenkeel-end").succeeds()?;
        words("ip link add decoy index 77 type veth peer name decoy-end").succeeds()?;
        let _worker = Worker::join(machine, SERVER, "")?;
        cluster.await_field("nodes", ".items[*].spec.taints", "")?;
        Machine::server().evenkeel("down")?.succeeds()?;
        wait::until("resolved to forget", || same(domains()?.contains("svc"), false))?;
        holds(&domains()?, &["Link 77 (decoy)"])
    })
}
