//! Load through a Route, a Service, the DNS and the API, all at once.

use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::load::{Connections, Load};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::Api;
use evenkeel_e2e::process::{Run, Running};
use evenkeel_e2e::{backend, http, wait};
use serde_json::json;

use crate::cluster::{Cluster, STAY, pod, same, with_spec};

const HOST: &str = "web-default.apps.localhost";
const RATE: u32 = 20;
const MAPS: &str = "/api/v1/namespaces/writes/configmaps";
const QUERY: &[u8] = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x03web\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01";
/// Over HTTP/1.1, with new and kept connections, and no second try.
const FROM_A_POD: &str = r#"cd /var/run/secrets/kubernetes.io/serviceaccount
trust=https://kubernetes.default.svc/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication
while sleep 0.2; do
  curl -sSf --http1.1 -m 30 --cacert ca.crt -H "Authorization: Bearer $(cat token)" -o /dev/null $trust -o /dev/null $trust -o /dev/null web && echo ok
done"#;

/// An application on every machine, which no drain could move, and a client beside it.
pub(super) fn deploy(cluster: &Cluster, machines: &[Machine]) -> Result<()> {
    cluster.apply(backend::keeping_alive("web", machines.len().try_into()?, 5))?;
    cluster.apply(backend::service("web", "web"))?;
    let reader = "--role=extension-apiserver-authentication-reader --serviceaccount=default:default";
    for line in [
        "expose service web",
        "create pdb web --selector=app=web --max-unavailable=0",
        "create namespace writes",
        "rollout status deployment/web",
        &format!("-n kube-system create rolebinding reader {reader}"),
    ] {
        cluster.run(&format!("oc {line}"))?;
    }
    machines.iter().try_for_each(|machine| {
        let client = pod(&format!("on-{}", machine.name), FROM_A_POD, json!({"image": "127.0.0.1:5000/curl:1"}));
        cluster.start(&with_spec(client, json!({"nodeName": machine.name})))
    })?;
    cluster.start(&pod("box", STAY, json!({})))?;
    wait::until("the Route", || cluster.command(&format!("curl -sf http://{HOST}")).succeeds()).map(drop)
}

fn resolve(_: u32) -> Result<()> {
    let (socket, mut answer) = (UdpSocket::bind("0.0.0.0:0")?, [0; 512]);
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    socket.send_to(QUERY, "172.30.0.10:53")?;
    socket.recv(&mut answer)?;
    same((answer[3] & 0xf, answer[7]), (0, 1))
}

/// Fails if, during `work`, any request failed, any write was lost, or any container was restarted.
pub(super) fn loses_nothing(cluster: &Cluster, machines: &[Machine], work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (api, containers) = (Api::open(&cluster.platform.kubeconfig)?, || {
        cluster.field("pods", ".items[*].status.containerStatuses[*]['containerID','restartCount']")
    });
    let (before, service, proxy) =
        (containers()?, format!("{}:80", cluster.field("service/web", ".spec.clusterIP")?), api.address);
    api.call("DELETE", MAPS, None)?;
    let write = move |number| {
        http::send(
            TcpStream::connect(proxy)?,
            "POST",
            MAPS,
            &json!({"metadata": {"name": format!("write-{number}")}}).to_string(),
        )
        .map(drop)
    };
    let mut loads = vec![
        ("API", Load::repeat(&machines[0], RATE, || write)?),
        ("Route", Load::through_route(&machines[0], HOST, Connections::Both, 2 * RATE)?),
    ];
    for machine in machines {
        loads.extend([
            ("Service", Load::start(machine, &service, "/", RATE)?),
            ("DNS", Load::repeat(machine, RATE, || resolve)?),
        ]);
    }
    let began = std::time::Instant::now();
    work()?;
    eprintln!("That took {:.1?}.", began.elapsed());
    loads.iter().for_each(|(_, load)| load.stop());
    for (name, load) in loads {
        let tally = load.finish()?;
        eprintln!("{name}: {tally:?}");
        ensure!(tally.failed() == 0 && tally.answered > 0, "{name}: {tally:?}");
        if name == "API" {
            same(
                api.call("GET", MAPS, None)?.to_string().matches(r#""name":"write-"#).count(),
                usize::try_from(tally.answered)?,
            )?;
        }
    }
    for machine in machines {
        let log = cluster.run(&format!("oc logs on-{}", machine.name))?;
        ensure!(
            !log.is_empty() && log.lines().all(|line| line == "ok"),
            "{:?}",
            Vec::from_iter(log.lines().filter(|it| *it != "ok"))
        );
    }
    same(containers()?, before)
}

/// An `exec` that says when it has been cut.
pub(super) fn open_stream(cluster: &Cluster) -> Result<Running> {
    let mut stream =
        Running::start(&mut cluster.shell("box", "echo open; until [ -e /tmp/end ]; do sleep 0.1; done; echo whole"))?;
    stream.prints("open").map(|_| stream)
}
