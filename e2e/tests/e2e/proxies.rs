//! Reaching a pod's ports through the API: `port-forward`, and the proxies of pods, Services and nodes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::process::{Run, Running};
use evenkeel_e2e::{http, root, wait};
use serde_json::json;

use crate::cluster::{Cluster, holds, is_against_upstream, pod, same, with_cluster};

/// Answers a request with its own head, a page, or a redirect to its query. After an upgrade it echoes.
const MIRROR: &str = r#"
    head=$(while read -r line && [ ${#line} -gt 1 ]; do echo "$line"; done)
    case $head in
      *"/go?"*) to=${head#*\?}; printf 'HTTP/1.1 302 Found\r\nLocation: %s\r\nContent-Length: 0\r\n\r\n' ${to%% *} ;;
      *[Uu]pgrade:*) printf 'HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n'; exec cat ;;
      *"/page "*) printf 'HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nContent-Length: 19\r\n\r\n<a href="/in">a</a>' ;;
      POST*) printf 'HTTP/1.0 200 OK\r\n\r\ngot '; head -c 4 ;;
      *) printf 'HTTP/1.0 200 OK\r\n\r\n%s' "$head" ;;
    esac"#;

/// The pod `web`: the test server on port 8080, the mirror on 8081, and a large file on port 9000 of loopback only.
fn start_web(cluster: &Cluster) -> Result<()> {
    let script = r#"head -c 8m /dev/zero >/tmp/large; httpd -p 127.0.0.1:9000 -h /tmp
        nc -ll -p 8081 -e sh -c "$MIRROR" & exec app"#;
    let container = json!({
        "env": [{"name": "MIRROR", "value": MIRROR}],
        "ports": [{"containerPort": 8080}],
        "readinessProbe": {"exec": {"command": ["sh", "-c", "[ $(netstat -ltn | grep -c LISTEN) = 3 ]"]}, "periodSeconds": 1},
    });
    cluster.start(&pod("web", script, container))
}

#[test]
fn each_kind_of_client_forwards_ports_to_a_pods_loopback() -> Result<()> {
    with_cluster(|cluster| {
        start_web(cluster)?;
        for client in ["oc", "env KUBECTL_PORT_FORWARD_WEBSOCKETS=false kubectl"] {
            let line = format!("{client} port-forward -v=4 --address=127.0.0.1 web 7080:8080 7000:9000 7009:9");
            let mut forward = Running::start(&mut cluster.command(&line))?;
            forward.prints("7009 -> 9")?;
            let _idle = TcpStream::connect("127.0.0.1:7000")?;
            let download = || http::text(http::send(TcpStream::connect("127.0.0.1:7000")?, "GET", "/large", "")?);
            let downloads = [(); 3].map(|()| std::thread::spawn(download));
            (0..20).try_for_each(|_| same(http::get("127.0.0.1:7080")?, "web"))?;
            for download in downloads {
                same(download.join().ok().context("a download panicked")??.len(), 8 << 20)?;
            }
            ensure!(http::get("127.0.0.1:7009").is_err());
            let said = forward.finish()?.stderr;
            holds(&said, &["error forwarding port 9", "refused"])?;
            ensure!(!said.contains("fallback"), "the client's first protocol failed:\n{said}");
        }
        let python = cluster.command("python3").arg(root().join("e2e/scripts/forward.py")).succeeds()?;
        holds(&python, &["page: web", "closed: b'' error forwarding port 9"])
    })
}

/// Sends a request's line and headers, and returns the answer's head and the connection.
fn exchange(address: SocketAddr, request: &str) -> Result<(String, BufReader<TcpStream>)> {
    let (line, rest) = request.split_once('\n').unwrap_or((request, "\r\n"));
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(wait::patience()))?;
    write!(stream, "{line} HTTP/1.1\r\nHost: localhost\r\n{rest}")?;
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head)? > 0, "the answer broke off: {head:?}");
    }
    Ok((head, stream))
}

#[test]
fn proxies_pass_requests_and_upgrades_but_no_credentials() -> Result<()> {
    with_cluster(|cluster| {
        start_web(cluster)?;
        cluster.run("kubectl expose pod web --port=80 --target-port=8081")?;
        let (pods, services) = ("/api/v1/namespaces/default/pods", "/api/v1/namespaces/default/services");
        same(cluster.run(&format!("kubectl get --raw {pods}/web/proxy"))?, "web")?;
        same(cluster.run("kubectl get --raw /api/v1/nodes/node1/proxy/healthz")?, "ok")?;
        cluster.await_output(&format!("kubectl get --raw {services}/web:80/proxy/a/?b=c"), &["GET /a/?b=c HTTP"])?;
        let token = cluster.run("kubectl create token default")?;
        cluster.run("kubectl create rolebinding edit --clusterrole=cluster-admin --serviceaccount=default:default")?;
        let as_other = format!("--token={token} --as=system:serviceaccount:default:default");
        let seen = cluster.run(&format!("kubectl get {as_other} --raw {pods}/http:web:8081/proxy/"))?.to_lowercase();
        holds(&seen, &["user-agent: kubectl"])?;
        ensure!(!seen.contains("authorization") && !seen.contains("impersonate"), "{seen}");

        let mut proxy = Running::start(&mut cluster.command("kubectl proxy --port=0"))?;
        let address = proxy.prints("\n")?.split_whitespace().last().unwrap_or_default().parse()?;
        let mirror = format!("{pods}/web:8081/proxy");
        same(
            http::text(http::send(TcpStream::connect(address)?, "POST", &format!("{mirror}/"), "1234")?)?,
            "got 1234",
        )?;
        holds(&exchange(address, &format!("GET {mirror}/go?/in"))?.0, &[&format!("Location: {mirror}/in\r")])?;
        holds(&exchange(address, &format!("GET {mirror}/go?{mirror}/in"))?.0, &[&format!("Location: {mirror}/in\r")])?;
        same(cluster.run(&format!("kubectl get --raw {mirror}/page"))?, format!("<a href=\"{mirror}/in\">a</a>"))?;
        let upgrade = format!("GET {services}/web:80/proxy/\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n");
        let ((head, mut stream), mut echo) = (exchange(address, &upgrade)?, [0; 4]);
        holds(&head, &[" 101 "])?;
        stream.get_mut().write_all(b"ping")?;
        stream.read_exact(&mut echo)?;
        same(&echo, b"ping")?;
        if !is_against_upstream() {
            holds(&exchange(address, &format!("GET {mirror}/go?http://127.0.0.1:5000/"))?.0, &[" 503 "])?;
        }
        Ok(())
    })
}
