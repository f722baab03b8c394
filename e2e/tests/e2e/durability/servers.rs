//! Three servers on etcd.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::etcd::Etcd;
use evenkeel_e2e::load::Load;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::{Api, Platform, evenkeel};
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::worker::{self, SERVER, Worker};
use evenkeel_e2e::{backend, registry, wait};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::clients::Clients;
use crate::cluster::{Cluster, SHELL, STAY, holds, isolated, pod, same, with_spec};

const ADDRESSES: &str = ".endpoints[*].addresses[0]";
const LEADER: &str = "-n kube-system lease/kube-controller-manager";

struct Servers {
    /// The first's supervisor is in here, and its kubeconfig.
    cluster: Cluster,
    machines: Vec<Machine>,
    others: Vec<Running>,
    flags: String,
}

pub(crate) fn join(machine: &Machine, flags: &str) -> Result<Running> {
    let token = evenkeel("token --server")?.succeeds()?;
    let line = format!("join {SERVER} --server --token {token} --node-name {} {flags}", machine.name);
    let mut running = Running::server(&machine.name, &mut machine.evenkeel(&line)?)?;
    running.prints("is ready")?;
    Ok(running)
}

impl Servers {
    fn start(etcd: &Etcd, flags: &str) -> Result<Self> {
        let cluster = Cluster { platform: Platform::up(&format!("{} {flags}", etcd.flags))? };
        let machines = vec![Machine::server(), Machine::add(2)?, Machine::add(3)?];
        let others = machines[1..].iter().map(|machine| join(machine, flags)).collect::<Result<_>>()?;
        let servers = Self { cluster, machines, others, flags: flags.into() };
        servers.await_present(None)?;
        Ok(servers)
    }

    /// `oc` on that machine, asking that server.
    fn oc(&self, place: usize, arguments: &str) -> std::process::Command {
        let machine = &self.machines[place];
        machine.command(&format!(
            "oc --kubeconfig {}/kubeconfig --request-timeout=10s {arguments}",
            machine.data.display()
        ))
    }

    /// Waits until the `kubernetes` Service has all but `absent`.
    fn await_present(&self, absent: Option<usize>) -> Result<()> {
        let present: Vec<_> = (0..3).filter(|place| Some(*place) != absent).collect();
        let expected = Vec::from_iter(present.iter().map(|place| &*self.machines[*place].address)).join(" ");
        let ask =
            |place| self.oc(place, &format!("get endpointslice kubernetes -o jsonpath={{{ADDRESSES}}}")).succeeds();
        present.iter().try_for_each(|place| wait::until("the API's endpoints", || same(ask(*place)?, &*expected)))
    }

    fn leader(&self, asked: usize) -> Result<usize> {
        wait::until("a leader", || {
            let name = self.oc(asked, &format!("get {LEADER} -o jsonpath={{.spec.holderIdentity}}")).succeeds()?;
            self.machines.iter().position(|it| it.name == name).context(name)
        })
    }

    fn supervisor(&mut self, place: usize) -> &mut Running {
        if place == 0 { &mut self.cluster.platform.supervisor } else { &mut self.others[place - 1] }
    }

    /// With no word of etcd: the data directory remembers.
    fn restart(&mut self, place: usize) -> Result<()> {
        let machine = self.machines[place].clone();
        *self.supervisor(place) =
            Running::server(&machine.name, &mut machine.evenkeel(&format!("up {}", self.flags))?)?;
        machine.await_ready()
    }

    /// Shows that the controllers, the scheduler and the worker `node4` all work.
    fn run_a_job(&self, place: usize, name: &str) -> Result<()> {
        let spec = json!({"restartPolicy": "Never", "nodeSelector": {"kubernetes.io/hostname": "node4"}});
        let template = json!({"spec": with_spec(pod("job", "true", json!({})), spec)["spec"]});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template}});
        wait::until("the Job to be taken", || self.oc(place, "apply -f -").input(&job.to_string())?.succeeds())?;
        wait::until(name, || {
            same(self.oc(place, &format!("get job {name} -o jsonpath={{.status.succeeded}}")).succeeds()?, "1")
        })
    }
}

fn add_machines(numbers: std::ops::Range<u8>) -> Result<Vec<Machine>> {
    numbers.map(Machine::add).collect()
}

/// Kills and then cuts off a member of etcd and a server. With `followers`, also those that don't lead.
fn survive_faults(followers: bool) -> Result<()> {
    let (_registry, mut etcd) = (registry::start()?, Etcd::start(add_machines(5..8)?)?);
    let (mut servers, worker) = (Servers::start(&etcd, "")?, Worker::add(4)?);
    let mut web = backend::deployment("web", 2);
    web["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "node4"});
    servers
        .cluster
        .apply(json!({"apiVersion": "v1", "kind": "List", "items": [web, backend::service("web", "web")]}))?;
    servers.cluster.run("oc rollout status deployment/web")?;
    let address = format!("{}:80", servers.cluster.field("service/web", ".spec.clusterIP")?);
    worker.machine.on(|| {
        let way_to = |it: &Machine| {
            Api::open_with(&servers.cluster.platform.kubeconfig, &format!("--server=https://{}:6443", it.address))
        };
        let ways: Vec<_> = servers.machines.iter().map(way_to).collect::<Result<_>>()?;
        let clients = Clients::new(ways.iter().map(|way| way.address).collect())?;
        clients.around(|| {
            let faults = [0, 1, 2].into_iter().take(if followers { 3 } else { 1 }).flat_map(|shift| {
                [(false, false), (false, true), (true, false), (true, true)].map(|fault| (shift, fault))
            });
            for (round, (shift, (is_server, is_cut))) in faults.enumerate() {
                let victim = (if is_server { servers.leader(0)? } else { etcd.leader()? } + shift) % 3;
                let (survivor, before) = ((victim + 1) % 3, clients.latest.load(SeqCst));
                let machine = if is_server { servers.machines[victim].clone() } else { etcd.members[victim].0.clone() };
                let load = Load::start(&servers.machines[survivor], &address, "/", 20)?;
                match (is_cut, is_server) {
                    (true, _) => machine.cut()?,
                    (false, true) => servers.supervisor(victim).kill()?,
                    (false, false) => etcd.members[victim].1.kill()?,
                }
                servers.run_a_job(survivor, &format!("during-{round}"))?;
                servers.await_present(is_server.then_some(victim))?;
                ensure!(clients.latest.load(SeqCst) > before, "no write was made");
                match (is_cut, is_server) {
                    (true, _) => machine.reconnect()?,
                    (false, true) => servers.restart(victim)?,
                    (false, false) => etcd.restart(victim)?,
                }
                servers.await_present(None)?;
                let tally = load.finish()?;
                ensure!(tally.failed() == 0 && tally.answered > 0, "round {round}: {tally:?}");
            }
            Ok(())
        })
    })
}

#[test]
fn the_loss_of_a_leading_server_or_member_loses_nothing() -> Result<()> {
    isolated(|| survive_faults(false))
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_the_loss_of_any_server_or_member_loses_nothing() -> Result<()> {
    isolated(|| survive_faults(true))
}

#[test]
fn an_image_outlives_the_server_that_took_its_push() -> Result<()> {
    isolated(|| {
        let (_registry, etcd) = (registry::start()?, Etcd::start(add_machines(5..6)?)?);
        let mut servers = Servers::start(&etcd, "")?;
        servers.cluster.serve("web", 3)?;
        servers.cluster.run("oc rollout restart deployment/web")?;
        servers.cluster.run("oc rollout status deployment/web")?;
        same(servers.cluster.field("events --field-selector reason=NotAcknowledged", ".items[*].message")?, "")?;
        wait::until("health", || evenkeel("why")?.succeeds())?;

        let (host, flags) = servers.cluster.registry_from_outside("builder")?;
        servers.cluster.await_field(
            "-n openshift-image-registry endpointslice/image-registry",
            ADDRESSES,
            "192.0.2.2",
        )?;
        words(&format!(
            "skopeo --insecure-policy copy --quiet {flags} docker://{SHELL} docker://{host}/default/kept:1"
        ))
        .succeeds()?;
        servers.supervisor(0).kill()?;
        servers.await_present(Some(0))?;
        let image = json!({"image": "image-registry.openshift-image-registry.svc:5000/default/kept:1"});
        let puller = with_spec(pod("puller", STAY, image), json!({"nodeName": "node3"}));
        servers.oc(1, "apply -f -").input(&puller.to_string())?.succeeds()?;
        wait::until("the pull", || holds(&servers.oc(1, "get pod puller").succeeds()?, &["Running"]))?;
        wait::until("the loss to show", || holds(&servers.oc(2, "get co api").succeeds()?, &["On node1"]))
    })
}

#[test]
fn servers_share_addresses_quotas_kinds_and_keys() -> Result<()> {
    isolated(|| {
        let etcd = Etcd::start(add_machines(5..6)?)?;
        let mut servers = Servers::start(&etcd, "--only api,controllers --service-range 172.30.0.0/27")?;
        let way_to = |it: &Machine| {
            Api::open_with(&servers.cluster.platform.kubeconfig, &format!("--server=https://{}:6443", it.address))
        };
        let ways: Vec<_> = servers.machines.iter().map(way_to).collect::<Result<_>>()?;
        servers.cluster.run("oc create quota few --hard=secrets=7")?;
        let race = |kind: &str, object: serde_json::Value| {
            let create = |way: &Api| {
                Vec::from_iter((0..15).filter_map(|_| {
                    way.call("POST", &format!("/api/v1/namespaces/default/{kind}"), Some(&object)).ok()
                }))
            };
            std::thread::scope(|scope| {
                Vec::from_iter(ways.iter().map(|way| scope.spawn(|| create(way))))
                    .into_iter()
                    .flat_map(|it| it.join().unwrap_or_default())
                    .collect::<Vec<_>>()
            })
        };
        let services = race("services", json!({"metadata": {"generateName": "s-"}, "spec": {"ports": [{"port": 80}]}}));
        let addresses =
            std::collections::BTreeSet::from_iter(services.iter().map(|it| it["spec"]["clusterIP"].to_string()));
        same((services.len(), addresses.len()), (28, 28))?;
        same(race("secrets", json!({"metadata": {"generateName": "s-"}, "stringData": {"a": "opal-heron"}})).len(), 7)?;

        // A leader that was paused has work waiting when it wakes.
        let paused = servers.leader(0)?;
        let (process, other) =
            (Pid::from_raw(servers.machines[paused].process("control")?.cast_signed()), (paused + 1) % 3);
        kill(process, Signal::SIGSTOP)?;
        servers.oc(other, &format!("create deployment once --image={SHELL} --replicas=5")).succeeds()?;
        wait::until("another leader", || same(servers.oc(other, "get pods -o name").succeeds()?.lines().count(), 5))?;
        kill(process, Signal::SIGCONT)?;
        servers.await_present(None)?;
        ensure!(servers.leader(paused)? != paused);
        same(servers.oc(paused, "get pods -o name").succeeds()?.lines().count(), 5)?;

        holds(&evenkeel("rotate-key")?.succeeds()?, &["number 2"])?;
        servers.supervisor(2).kill()?;
        servers.restart(2)?;
        holds(&servers.oc(2, "get secrets -o yaml").succeeds()?, &["b3BhbC1oZXJvbg=="])?;
        words("grep -rqF b3BhbC1oZXJvbg /var/lib/etcd-node5").fails()?;

        let (machine, for_server) = (Machine::add(4)?, evenkeel("token --server")?.succeeds()?);
        for (line, says) in [
            (format!("join {SERVER} --server --token {}", worker::token()?), "can't join a server"),
            (format!("join {SERVER} --token {for_server}"), "is for a server"),
            (format!("up --only api {}", etcd.flags), "holds another cluster"),
        ] {
            holds(&machine.evenkeel(&line)?.fails()?, &[says])?;
            ensure!(!machine.data.exists());
        }
        Ok(())
    })
}
