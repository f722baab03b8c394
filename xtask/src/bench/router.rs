//! The router beside HAProxy: the same pod, certificate, headers and cores, in turns.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Process, Run, Running, words};
use evenkeel_e2e::visitor::Visitor;
use evenkeel_e2e::{backend, platform, sandbox, wait};
use serde_json::json;

use super::round::{DEPLOYMENTS, PODS, Round, SERVICES, Subject, count, is_gone, is_ready};
use super::table::{self, RIVAL};

pub(super) const PROGRAMS: &[&str] = &["haproxy", "wrk"];
const ROUTES: &str = "/apis/route.openshift.io/v1/namespaces/default/routes";
const HOST: &str = "routed-default.apps.localhost";
const TURNS: usize = 3;
const SECONDS: u32 = 5;
const CONNECTIONS: u32 = 64;

struct Proxy {
    /// Goes before the names of its figures.
    prefix: &'static str,
    process: u32,
    ports: [u16; 2],
}

impl Round {
    pub(super) fn router(&mut self) -> Result<()> {
        if matches!(self.subject, Subject::Upstream) {
            return Ok(());
        }
        // As many as the router has threads. The load and the pod get the rest.
        let all = std::thread::available_parallelism()?.get();
        ensure!(all >= 2, "the router's benchmark needs two cores");
        let threads = (all / 2).min(4);
        let (own, others) = (format!("0-{}", threads - 1), format!("{threads}-{}", all - 1));

        let pod = self.deploy()?;
        let haproxy = start_haproxy(&pod, threads)?;
        let proxies = [
            Proxy { prefix: "", process: Machine::server().process("edge")?, ports: [80, 443] },
            Proxy { prefix: RIVAL, process: haproxy.id(), ports: [8080, 8443] },
        ];
        pin(find(|process| process.name == "web")?.id, &others)?;
        for proxy in &proxies {
            pin(proxy.process, &own)?;
            let mut visitor = Visitor::new(([127, 0, 0, 1], proxy.ports[0]).into(), HOST);
            wait::until("the proxy", || visitor.ask("", false))?;
        }
        for (is_secure, measures) in [(false, table::ROUTER_PLAIN), (true, table::ROUTER_TLS)] {
            let turn = |_| proxies.iter().map(|proxy| proxy.load(is_secure, &others)).collect::<Result<Vec<_>>>();
            let turns = (0..TURNS).map(turn).collect::<Result<Vec<_>>>()?;
            for (which, proxy) in proxies.iter().enumerate() {
                for (what, measure) in measures.iter().enumerate() {
                    let figure = table::median(turns.iter().map(|turn| turn[which][what]).collect());
                    self.note_as(format!("{}{}", proxy.prefix, measure.name), figure.context("no turn was taken")?);
                }
            }
        }
        pin(proxies[0].process, &format!("0-{}", all - 1))?;
        let mut events = self.api.watch(PODS)?;
        self.api.call("DELETE", &format!("{ROUTES}/routed"), None)?;
        self.api.call("DELETE", &format!("{DEPLOYMENTS}/routed"), None)?;
        count(&mut events, "routed", 1, is_gone)
    }

    /// Returns the pod's address.
    fn deploy(&self) -> Result<String> {
        let (mut events, tls) = (self.api.watch(PODS)?, json!({"insecureEdgeTerminationPolicy": "Allow"}));
        let route = json!({"metadata": {"name": "routed"}, "spec": {"to": {"name": "routed"}, "tls": tls}});
        self.api.call("POST", SERVICES, Some(&backend::service("routed", "routed")))?;
        self.api.call("POST", ROUTES, Some(&route))?;
        self.api.call("POST", DEPLOYMENTS, Some(&backend::keeping_alive("routed", 1, 0)))?;
        count(&mut events, "routed", 1, is_ready)?;
        let pods = self.api.call("GET", &format!("{PODS}?labelSelector=app%3Drouted"), None)?;
        Ok(pods["items"][0]["status"]["podIP"].as_str().context("the pod has no address")?.into())
    }
}

impl Proxy {
    /// Requests a second, and the proxy's microseconds of processor time for each.
    fn load(&self, is_secure: bool, cores: &str) -> Result<[f64; 2]> {
        let url =
            format!("{}://127.0.0.1:{}/", if is_secure { "https" } else { "http" }, self.ports[usize::from(is_secure)]);
        let ticks = || find(|process| process.id == self.process).map(|process| process.ticks);
        let mut wrk = words(&format!("taskset -c {cores} wrk -t 1 -c {CONNECTIONS} -d {SECONDS}s {url} -H"));
        let before = ticks()?;
        let report = wrk.arg(format!("Host: {HOST}")).succeeds()?;
        let used = ticks()?.saturating_sub(before) as f64 * 10_000.0;
        ensure!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "some requests failed:\n{report}");
        let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:")).context("wrk gave no rate")?;
        let (requests, _) = report.lines().find_map(|line| line.split_once(" requests in ")).context("no count")?;
        Ok([rate.trim().parse()?, used / requests.trim().parse::<f64>()?])
    }
}

fn find(is_it: impl Fn(&Process) -> bool) -> Result<Process> {
    Process::all()?.into_iter().find(is_it).context("a process of the benchmark is gone")
}

fn pin(process: u32, cores: &str) -> Result<()> {
    words(&format!("taskset --all-tasks --pid --cpu-list {cores} {process}")).succeeds().map(drop)
}

/// It does what the router does for a Route without annotations, and no more: no log, and no health checks.
fn start_haproxy(pod: &str, threads: usize) -> Result<Running> {
    let (keys, config) = (sandbox::scratch("haproxy.pem")?, sandbox::scratch("haproxy.cfg")?);
    let mut extract = words("oc extract secret/router-certs-default -n openshift-ingress --to=- --kubeconfig");
    std::fs::write(&keys, extract.arg(Path::new(platform::DATA).join("kubeconfig")).succeeds()? + "\n")?;
    let keys = keys.display();
    let text = format!(
        "global
  nbthread {threads}
  maxconn 1000
defaults
  mode http
  timeout connect 5s
  timeout client 30s
  timeout server 30s
  timeout http-request 10s
frontend public
  bind 127.0.0.1:8080
  bind 127.0.0.1:8443 ssl crt {keys} alpn h2,http/1.1
  use_backend routed if {{ req.hdr(host) -i {HOST} }}
backend routed
  balance random
  http-reuse always
  option forwardfor
  http-request add-header X-Forwarded-Host %[req.hdr(host)]
  http-request add-header X-Forwarded-Port %[dst_port]
  http-request add-header X-Forwarded-Proto %[ssl_fc,iif(https,http)]
  http-request add-header Forwarded for=%[src];host=%[req.hdr(host)];proto=%[ssl_fc,iif(https,http)]
  cookie 0123456789abcdef0123456789abcdef insert indirect nocache httponly
  server pod {pod}:8080 cookie fedcba9876543210fedcba9876543210
"
    );
    std::fs::write(&config, text)?;
    Running::server("haproxy", words("haproxy -db -f").arg(config))
}
