//! The measurements of traffic: what a rollout loses, and how soon routing follows a pod.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use evenkeel_e2e::load::Load;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::{backend, wait};
use serde_json::{Value, json};

use super::round::{DEPLOYMENTS, PODS, Round, SERVICES, SETTLING, count, is_gone, is_ready};
use super::table::{self, Measure};

const REPLICAS: u32 = 3;
const ROLLOUTS: usize = 5;
/// New connections a second.
const RATE: u32 = 500;
const GATE: &str = "example.com/open";
const FLIPS: usize = 400;
const FLIPPING: Duration = Duration::from_secs(30);
const MANY_SERVICES: usize = 5000;

impl Round {
    /// Returns its address.
    pub(super) fn expose(&self, name: &str, app: &str) -> Result<SocketAddr> {
        let service = self.api.call("POST", SERVICES, Some(&backend::service(name, app)))?;
        Ok(format!("{}:80", service["spec"]["clusterIP"].as_str().context("no cluster IP")?).parse()?)
    }

    pub(super) fn rollouts(&mut self) -> Result<()> {
        self.roll("plain", Value::Null, [&table::LOST, &table::ROLLOUT])?;
        self.roll(
            "sleepy",
            json!({"preStop": {"sleep": {"seconds": 3}}}),
            [&table::LOST_ASLEEP, &table::ROLLOUT_ASLEEP],
        )
    }

    fn roll(&mut self, app: &str, lifecycle: Value, [lost, time]: [&Measure; 2]) -> Result<()> {
        let (address, mut deployment) = (self.expose(app, app)?, backend::deployment(app, REPLICAS));
        deployment["spec"]["template"]["spec"]["containers"][0]["lifecycle"] = lifecycle;
        let (mut events, replicas, path) =
            (self.api.watch(PODS)?, REPLICAS.try_into()?, format!("{DEPLOYMENTS}/{app}"));
        self.api.call("POST", DEPLOYMENTS, Some(&deployment))?;
        count(&mut events, app, replicas, is_ready)?;
        await_routing(&Machine::server(), address, true)?;

        let (load, mut times) = (Load::start(&Machine::server(), &address.to_string(), "/", RATE)?, Vec::new());
        for version in 0..ROLLOUTS {
            let change = json!({"spec": {"template": {"metadata": {"annotations": {"version": version.to_string()}}}}});
            let began = Instant::now();
            self.api.call("PATCH", &path, Some(&change))?;
            count(&mut events, app, replicas, is_gone)?;
            times.push(began.elapsed().as_secs_f64());
        }
        let tally = load.finish()?;
        ensure!(tally.answered > 0, "no request was answered: {tally:?}");
        self.note(lost, tally.failed().into());
        self.note(time, table::median(times).context("no rollout was timed")?);
        self.api.call("DELETE", &path, None)?;
        count(&mut events, app, replicas, is_gone)
    }

    pub(super) fn routing(&mut self) -> Result<()> {
        let workers = self.subject.add_workers()?;
        let machines: Vec<_> =
            [Machine::server()].into_iter().chain(workers.iter().map(|it| it.machine.clone())).collect();
        let mut pod = super::round::template("gated");
        pod["metadata"]["name"] = json!("gated");
        pod["spec"]["readinessGates"] = json!([{"conditionType": GATE}]);
        pod["spec"]["nodeName"] = json!(machines.last().map(|machine| &machine.name));
        self.api.call("POST", PODS, Some(&pod))?;
        let address = self.expose("gated", "gated")?;
        self.flip(&machines, address, true)?;

        let mut worst = Vec::new();
        for (services, measure) in [(10, &table::ROUTING), (MANY_SERVICES, &table::ROUTING_MANY)] {
            self.fill_up(&machines, services)?;
            let (began, mut times) = (Instant::now(), Vec::new());
            while times.len() < FLIPS && began.elapsed() < FLIPPING {
                for ready in [false, true] {
                    times.push(self.flip(&machines, address, ready)?.as_secs_f64() * 1000.0);
                }
            }
            times.sort_by(f64::total_cmp);
            worst.push(*times.get(times.len() * 99 / 100).context("no flip was timed")?);
            eprintln!("  {} flips, with a median of {:.1} ms", times.len(), times[times.len() / 2]);
            self.note(measure, worst[worst.len() - 1]);
        }
        self.note(&table::ROUTING_GROWTH, worst[1] / worst[0]);
        Ok(())
    }

    /// Adds Services for the first pod until the namespace has `wanted`, and waits until the nodes route them.
    fn fill_up(&self, machines: &[Machine], wanted: usize) -> Result<()> {
        let present = self.api.call("GET", SERVICES, None)?["items"].as_array().map_or(0, Vec::len);
        let addresses: BTreeSet<_> =
            (present..wanted).map(|number| self.expose(&format!("filler-{number}"), "first")).collect::<Result<_>>()?;
        for address in addresses {
            machines.iter().try_for_each(|machine| await_routing(machine, address, true))?;
        }
        std::thread::sleep(SETTLING);
        Ok(())
    }

    /// The time from asking for the pod's readiness to change until the last machine's connections show it.
    fn flip(&self, machines: &[Machine], address: SocketAddr, ready: bool) -> Result<Duration> {
        let condition = json!({"type": GATE, "status": if ready { "True" } else { "False" }});
        // Whatever else the last flip set off is over by then.
        std::thread::sleep(Duration::from_millis(20));
        let began = Instant::now();
        self.api.call(
            "PATCH",
            &format!("{PODS}/gated/status"),
            Some(&json!({"status": {"conditions": [condition]}})),
        )?;
        std::thread::scope(|scope| {
            let waits: Vec<_> =
                machines.iter().map(|it| scope.spawn(move || await_routing(it, address, ready))).collect();
            waits.into_iter().try_for_each(|wait| wait.join().map_err(|_| anyhow!("a wait panicked"))?)
        })?;
        Ok(began.elapsed())
    }
}

/// Waits until a connection is accepted, or else until one is refused.
fn await_routing(machine: &Machine, address: SocketAddr, accepted: bool) -> Result<()> {
    machine.on(|| {
        wait::every(Duration::from_millis(1), "the node's rules", || {
            let outcome =
                TcpStream::connect_timeout(&address, Duration::from_millis(20)).map(drop).map_err(|it| it.kind());
            ensure!(outcome == if accepted { Ok(()) } else { Err(ErrorKind::ConnectionRefused) }, "{outcome:?}");
            Ok(())
        })
    })
}
