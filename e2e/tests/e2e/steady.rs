//! No request is lost in a rollout, a deletion, a drain or a crash of the platform.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::load::Load;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Run, Running};
use evenkeel_e2e::worker::Worker;
use evenkeel_e2e::{backend, http, relay, wait};

use crate::cluster::{Cluster, holds, same, with_evenkeel, with_nodes, with_nodes_and_flags};

/// New connections a second, from each node.
const RATE: u32 = 310;
/// In each direction.
const DELAY: Duration = Duration::from_millis(300);

/// The Deployment and Service `web`, and the machines that ask it.
struct Trial<'t> {
    cluster: &'t mut Cluster,
    workers: &'t mut Vec<Worker>,
    address: String,
    version: u32,
}

impl<'t> Trial<'t> {
    fn new(cluster: &'t mut Cluster, workers: &'t mut Vec<Worker>, replicas: u32) -> Result<Self> {
        cluster.apply(backend::service("web", "web"))?;
        cluster.apply(backend::deployment("web", replicas))?;
        cluster.run("oc rollout status deployment/web")?;
        let address = format!("{}:80", cluster.field("service/web", ".spec.clusterIP")?);
        Ok(Self { cluster, workers, address, version: 0 })
    }

    fn machines(&self) -> Vec<Machine> {
        [Machine::server()].into_iter().chain(self.workers.iter().map(|worker| worker.machine.clone())).collect()
    }

    fn load(&self) -> Result<Vec<Load>> {
        self.machines().iter().map(|machine| Load::start(machine, &self.address, "/", RATE)).collect()
    }

    /// Does `step` under load, `times` times, and fails if any request did.
    fn loses_nothing(&mut self, times: u32, what: &str, mut step: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let loads = self.load()?;
        (0..times).try_for_each(|_| step(self))?;
        self.await_old_pods()?;
        loads.iter().for_each(Load::stop);
        for (load, machine) in loads.into_iter().zip(self.machines()) {
            let tally = load.finish()?;
            eprintln!("{times} {what}, from {}: {tally:.1?}", machine.name);
            ensure!(tally.failed() == 0 && tally.answered > 0, "in {times} {what}, from {}: {tally:?}", machine.name);
        }
        Ok(())
    }

    fn await_old_pods(&self) -> Result<()> {
        self.cluster.await_field("pods", ".items[*].metadata.deletionTimestamp", "")
    }

    fn begin_rollout(&mut self) -> Result<()> {
        self.version += 1;
        self.cluster.run(&format!("oc set env deployment/web VERSION={}", self.version)).map(drop)
    }

    fn await_rollout(&self) -> Result<()> {
        wait::until("the rollout", || self.cluster.run("oc rollout status deployment/web --timeout=20s")).map(drop)
    }

    fn roll_out(&mut self) -> Result<()> {
        self.begin_rollout()?;
        self.await_rollout()
    }

    fn delete_a_pod(&mut self) -> Result<()> {
        let oldest = self.cluster.field("pods --sort-by=.metadata.creationTimestamp", ".items[0].metadata.name")?;
        self.cluster.run(&format!("oc delete pod {oldest}"))?;
        self.cluster.await_field("deployment/web", ".status.availableReplicas", "3")
    }

    fn drain(&mut self) -> Result<()> {
        let node = self.cluster.field("pods", ".items[*].spec.nodeName")?;
        self.cluster.run(&format!("oc adm drain {node}"))?;
        let now_on = self.cluster.field("pods", ".items[*].spec.nodeName")?;
        ensure!(now_on != node && !now_on.contains(' '), "after draining {node}, pods are on {now_on}");
        self.cluster.run(&format!("oc adm uncordon {node}")).map(drop)
    }

    /// Each child dies in the middle of a rollout. Each supervisor takes its children with it, and is started again.
    fn kill_every_process(&mut self) -> Result<()> {
        let machines = self.machines();
        let children = machines.iter().flat_map(|machine| [(machine, "machine"), (machine, "edge")]);
        for (machine, process) in children.chain([(&machines[0], "control")]) {
            self.begin_rollout()?;
            machine.kill(process)?;
            machine.await_ready()?;
            self.await_rollout()?;
        }
        self.await_old_pods()?;
        self.cluster.platform.supervisor.kill()?;
        self.cluster.platform.resume("")?;
        for worker in self.workers.iter_mut() {
            worker.supervisor.kill()?;
            worker.start("")?;
            worker.await_ready()?;
        }
        self.roll_out()
    }

    /// With a `tenths` of 10: 20 rollouts of each size, 20 deletions and 10 drains.
    fn everything(&mut self, tenths: u32) -> Result<()> {
        self.loses_nothing(2 * tenths, "rollouts of 3 replicas", Self::roll_out)?;
        self.loses_nothing(2 * tenths, "deletions among 3", Self::delete_a_pod)?;
        self.cluster.run("oc scale deployment/web --replicas=1")?;
        self.cluster.await_field("deployment/web", ".status.replicas", "1")?;
        self.loses_nothing(2 * tenths, "rollouts of 1 replica", Self::roll_out)?;
        self.cluster.run("oc create poddisruptionbudget web --selector=app=web --min-available=1")?;
        self.loses_nothing(tenths, "drains", Self::drain)?;
        self.loses_nothing(1, "kill of each process", Self::kill_every_process)
    }
}

fn with_one_node_far_away(tenths: u32) -> Result<()> {
    with_nodes(2, |cluster, workers| {
        let far = Machine::add(3)?;
        relay::start(far.on(|| Ok(TcpListener::bind("127.0.0.9:6443")?))?, "192.0.2.2:6443".parse()?, DELAY);
        workers.push(Worker::join(far, "https://127.0.0.9:6443", "")?);
        cluster.await_field("nodes", ".items[*].spec.taints", "")?;
        Trial::new(cluster, workers, 3)?.everything(tenths)
    })
}

#[test]
fn no_request_fails_on_three_nodes() -> Result<()> {
    with_nodes(3, |cluster, workers| Trial::new(cluster, workers, 3)?.everything(1))
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_no_request_fails_on_three_nodes() -> Result<()> {
    with_nodes(3, |cluster, workers| Trial::new(cluster, workers, 3)?.everything(10))
}

#[test]
fn no_request_fails_with_one_node_far_away() -> Result<()> {
    with_one_node_far_away(1)
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_no_request_fails_with_one_node_far_away() -> Result<()> {
    with_one_node_far_away(10)
}

#[test]
fn without_acknowledgements_requests_do_fail() -> Result<()> {
    with_nodes_and_flags(3, "--acknowledge-seconds 0", |cluster, workers| {
        let mut trial = Trial::new(cluster, workers, 3)?;
        for node in trial.machines() {
            wait::until("the Service", || node.on(|| http::get(&trial.address)))?;
        }
        let loads = trial.load()?;
        while !loads.iter().any(Load::has_failures) {
            ensure!(trial.version < 20, "20 rollouts failed no request, so the other tests prove nothing");
            trial.roll_out()?;
        }
        Ok(())
    })
}

#[test]
fn a_node_that_is_cut_off_holds_a_pod_up_only_for_the_bound_and_is_named() -> Result<()> {
    with_nodes_and_flags(2, "--acknowledge-seconds 2 --node-grace-seconds 3600", |cluster, workers| {
        cluster.run("oc adm cordon node2")?;
        let trial = Trial::new(cluster, workers, 2)?;
        let (cluster, worker) = (&*trial.cluster, &trial.workers[0]);
        worker.cut_from_api()?;
        let old = cluster.field("pods", ".items[0].metadata.name")?;
        cluster.run(&format!("oc delete pod {old}"))?;
        let told = ["Stopping the pod", "Counting the pod"]
            .map(|what| format!("{what} without waiting longer, although there was no confirmation from node2"));
        cluster.await_output("oc get events --field-selector=reason=NotAcknowledged", &[&told[0], &told[1]])?;
        cluster.await_field("deployment/web", ".status.availableReplicas", "2")?;
        cluster.await_output("oc get --raw /metrics", &["evenkeel_endpoint_acknowledgement_late_nodes 1\n"])?;

        worker.reconnect()?;
        cluster.await_output("oc get --raw /metrics", &["evenkeel_endpoint_acknowledgement_late_nodes 0\n"])?;
        (0..20).try_for_each(|_| worker.on(|| http::get(&trial.address)).map(drop))?;
        let metrics = cluster.run("oc get --raw /metrics")?;
        let within = |limit: &str| -> Result<u32> {
            let name = format!("evenkeel_endpoint_acknowledgement_seconds_bucket{{le=\"{limit}\"}} ");
            Ok(metrics.lines().find_map(|line| line.strip_prefix(&name)).context(name.clone())?.parse()?)
        };
        ensure!(within("+Inf")? > within("1")?, "the time for which the node was cut off isn't counted");
        Ok(())
    })
}

#[test]
fn a_replica_with_nowhere_to_go_stays_and_the_reason_is_given() -> Result<()> {
    with_evenkeel(|cluster| {
        let mut none = Vec::new();
        let mut trial = Trial::new(cluster, &mut none, 1)?;
        let first = trial.cluster.field("pods", ".items[*].metadata.name")?;
        trial.cluster.run("oc create poddisruptionbudget web --selector=app=web --min-available=1")?;
        trial.loses_nothing(1, "drain", |Trial { cluster, .. }| {
            let mut drain = Running::server("drain", &mut cluster.command("oc adm drain node1"))?;
            holds(
                &drain.prints("disruption budget")?,
                &["until it is replaced", "stays", "nowhere to go", "unschedulable"],
            )?;
            drain.kill()?;
            same(cluster.field("deployment/web", ".spec.replicas}/{.status.availableReplicas")?, "1/1")?;
            cluster.run("oc adm uncordon node1")?;
            cluster.await_field("pods", ".items[*].metadata.name", &first)?;
            wait::until("the request to lapse", || {
                same(cluster.run("oc get pods -o yaml")?.contains("Replaced"), false)
            })
        })
    })
}

/// The kernel sends a new connection to wherever an unanswered one from the same port went.
#[test]
fn a_port_whose_last_connection_was_never_answered_is_served_after_a_rollout() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        cluster.run("oc adm cordon node1")?;
        let mut trial = Trial::new(cluster, workers, 4)?;
        let (url, ports) = (format!("http://{}", trial.address), 20_000..20_020);
        let curl = |port: u16, seconds: f32| format!("curl -sSf --local-port {port} --max-time {seconds} {url}");
        trial.workers[0].cut()?;
        for port in ports.clone() {
            holds(&trial.cluster.refused(&curl(port, 0.1))?, &["curl: (28)"])?;
        }
        // Only older ones are promised. A node may look once more after the pods' start, and then rests as long again.
        std::thread::sleep(Duration::from_secs(4));
        trial.workers[0].reconnect()?;
        trial.roll_out()?;
        trial.await_old_pods()?;
        ports.into_iter().try_for_each(|port| trial.cluster.run(&curl(port, 10.0)).map(drop))
    })
}

/// The kernel also remembers a connection whose close went unanswered, for longer than its client does.
#[test]
fn a_port_whose_last_connection_lost_its_pod_in_a_partition_is_served_again() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        cluster.run("oc adm cordon node1")?;
        let mut trial = Trial::new(cluster, workers, 1)?;
        // It tries to close for 25 s, and not for 100.
        std::fs::write("/proc/sys/net/ipv4/tcp_orphan_retries", "6")?;
        let connection = TcpStream::connect(&trial.address)?;
        let port = connection.local_addr()?.port();
        // The pod's node hears nothing of the close until the pod has gone.
        let rules = "table ip deaf {
            chain through { type filter hook forward priority 0; tcp dport 8080 drop; tcp sport 8080 drop; }
        }\n";
        trial.workers[0].command("nft -f -").input(rules)?.succeeds()?;
        drop(connection);
        trial.roll_out()?;
        trial.await_old_pods()?;
        trial.workers[0].command("nft delete table ip deaf").succeeds()?;
        wait::until("the client to give up", || same(trial.cluster.run(&format!("ss -Htn sport = :{port}"))?, ""))?;
        trial.cluster.run(&format!("curl -sSf --local-port {port} --max-time 10 http://{}", trial.address)).map(drop)
    })
}
