//! One client asks each listener for more than the processes' memory can hold. Others must still be served.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{root, wait};
use nix::sys::resource::{Resource, getrlimit};
use serde_json::json;

use crate::cluster::{Cluster, alone, holds, same, with_evenkeel};

/// Each process, with the MiB that it may use.
const CAPS: [(&str, u64); 3] = [("control", 500), ("machine", 100), ("edge", 400)];
/// Users have a room of their own, which comes on top of what the heap has kept from the strangers'.
const USERS_ROOM: u64 = 600;
const DNS: &str = "172.30.0.10:53";
const CONSOLE: &str = "webconsole.openshift-web-console.svc";
const REGISTRY: &str = "image-registry.openshift-image-registry.svc";

/// Moves a process to a cgroup of its own with this cap, where the kernel kills it if it takes more.
fn cap(name: &str, mebibytes: u64) -> Result<()> {
    let first = Path::new("/sys/fs/cgroup/memory");
    let (parent, file) =
        if first.exists() { (first, "memory.limit_in_bytes") } else { (Path::new("/sys/fs/cgroup"), "memory.max") };
    let group = parent.join(format!("capped-{name}"));
    fs::create_dir_all(&group)?;
    fs::write(group.join(file), (mebibytes << 20).to_string())?;
    Ok(fs::write(group.join("cgroup.procs"), Machine::server().process(name)?.to_string())?)
}

fn flood(arguments: &str) -> Result<Running> {
    let mut flood =
        Running::start(words("python3").arg(root().join("e2e/scripts/flood.py")).args(arguments.split(' ')))?;
    flood.prints("held").map(|_| flood)
}

fn ask_dns() -> Result<()> {
    let query = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x0akubernetes\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01";
    let (mut stream, mut answer) = (TcpStream::connect(DNS)?, [0; 10]);
    stream.write_all(&[&u16::try_from(query.len())?.to_be_bytes()[..], query].concat())?;
    stream.read_exact(&mut answer)?;
    same(answer[9], 1)?;
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    socket.send_to(query, DNS)?;
    socket.recv(&mut answer)?;
    same(answer[7], 1)
}

/// Returns a Service's health check port, and the token of a user who may read the ConfigMap `large`.
fn set_up(cluster: &Cluster) -> Result<(String, String)> {
    cluster.serve("web", 1)?;
    cluster.run("oc expose service web")?;
    cluster.run(r#"oc patch service web -p {"spec":{"type":"LoadBalancer","externalTrafficPolicy":"Local"}}"#)?;
    let large = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": {"a": "x".repeat(900_000)}});
    cluster.command("oc create -f -").input(&large.to_string())?.succeeds()?;
    cluster.run("oc create rolebinding ada --clusterrole=view --user=ada")?;
    Ok((cluster.field("service/web", ".spec.healthCheckNodePort")?, cluster.person("ada", "")?.run("oc whoami -t")?))
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_no_listener_is_overrun_by_one_client() -> Result<()> {
    alone();
    with_evenkeel(|cluster| {
        let (health, token) = set_up(cluster)?;
        // The sandbox's name server. It answers nothing, so that forwarded queries pile up.
        let _silent = UdpSocket::bind("127.0.0.1:53")?;
        let all_serve = || {
            holds(&cluster.run("curl -sSf -m 20 http://web-default.apps.localhost")?, &["web-"])?;
            holds(&cluster.run(&format!("curl -sSf -m 20 http://127.0.0.1:{health}"))?, &["localEndpoints"])?;
            holds(
                &cluster.run("curl -sSfk -m 20 https://console-openshift-web-console.apps.localhost/healthz")?,
                &["ok"],
            )?;
            same(cluster.run("oc exec deployment/web -- echo here")?, "here")?;
            ask_dns()
        };
        wait::until("everything to answer", all_serve)?;
        let ids = || CAPS.iter().map(|(name, _)| Machine::server().process(name)).collect::<Result<Vec<_>>>();
        let before = ids()?;
        CAPS.iter().try_for_each(|(name, mebibytes)| cap(name, *mebibytes))?;
        let (maps, name) = ("/api/v1/namespaces/default/configmaps", "x".repeat(12_000));
        let files = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.1)?;
        // The flood, the process that takes it, and the most descriptors that it may have once all have come.
        for (arguments, process, most) in [
            ("silent 127.0.0.1:6443 6000".to_owned(), 0, 3400),
            ("head 127.0.0.1:6443 3000 350000".into(), 0, 700),
            (format!("head {CONSOLE}@127.0.0.1:6443 3000 350000"), 0, 700),
            (format!("head {REGISTRY}@127.0.0.1:6443 3000 350000"), 0, 700),
            (format!("unread 127.0.0.1:6443 30 {maps}/{name}"), 0, usize::MAX),
            (format!("unread 127.0.0.1:6443 4 {maps}/large {token}"), 0, usize::MAX),
            ("silent 127.0.0.1:10250 3000".into(), 1, 1300),
            (format!("silent 127.0.0.1:{health} 1000"), 1, 300),
            (format!("silent 127.0.0.1:80 {}", (files - 100).min(22_000)), 2, (files / 2).min(20_200)),
            (format!("silent {DNS} 1000"), 2, 400),
            ("head web-default.apps.localhost@127.0.0.1:443 3000 30000".into(), 2, usize::MAX),
            (format!("queries {DNS} 500000"), 2, 400),
        ] {
            if arguments.ends_with(&token) {
                cap(CAPS[0].0, CAPS[0].1 + USERS_ROOM)?;
            }
            let (mut flood, what) = (flood(&arguments)?, &arguments[..arguments.len().min(40)]);
            // Those that have lost their place take a moment to close, but much less than any time limit.
            let count = |_| {
                std::thread::sleep(Duration::from_millis(100));
                fs::read_dir(format!("/proc/{}/fd", before[process])).map_or(usize::MAX, Iterator::count)
            };
            let descriptors = (0..10).map(count).min().unwrap_or(usize::MAX);
            ensure!(descriptors <= most, "{descriptors} descriptors during {what}");
            all_serve().map_err(|error| error.context(format!("during {what}")))?;
            // The room was full, or the time is up.
            match arguments.split(' ').next() {
                Some("queries") => {}
                Some("silent") => _ = flood.prints("all closed")?,
                _ => _ = flood.prints("one closed")?,
            }
            ensure!(ids()? == before, "a process ended during {what}");
            let status = fs::read_to_string(format!("/proc/{}/status", before[process]))?;
            eprintln!("{what}: {descriptors} descriptors, {:?}", status.lines().find(|it| it.starts_with("VmHWM")));
        }
        Ok(())
    })
}
