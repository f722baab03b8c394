//! A long run of seeded trouble on three nodes, under load. `cargo xtask soak` runs it.
//!
//! A kill would hide what a process has leaked. So there are kills in the first third and the last sixth only, and the
//! processes are compared within the stretch between. The machines are compared across all but the first third.

mod tally;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use evenkeel_e2e::load::Load;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::Api;
use evenkeel_e2e::worker::Worker;
use evenkeel_e2e::{backend, soak, wait};
use serde_json::json;

use self::tally::Tally;
use crate::cluster::{Cluster, SHELL, same, with_nodes_and_flags};

const FLAGS: &str = "--image-keep-seconds 30 --node-grace-seconds 20 --backup-seconds 0";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
/// New connections a second.
const RATE: u32 = 100;
const WRITE_EVERY: Duration = Duration::from_millis(50);
/// A step's writes are looked for again after each of this many steps.
const LEDGERS_KEPT: usize = 10;
/// For how long the API remembers changes. Until they are forgotten, its memory tells only how fast the last steps went.
const HISTORY: Duration = Duration::from_secs(5 * 60);
/// For how long the kernel keeps a deleted pod's network, and so its link, to retry a connection that a cut left unfinished.
const RETRIES: Duration = Duration::from_secs(2 * 60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Rollout,
    Drain,
    Build,
    CutFromApi,
    Cut,
    KillProcess,
    KillSupervisor,
}

const CALM: &[Step] = &[
    Step::Rollout,
    Step::Rollout,
    Step::Rollout,
    Step::Drain,
    Step::Drain,
    Step::Build,
    Step::Build,
    Step::CutFromApi,
    Step::Cut,
];
const KILLS: &[Step] = &[Step::KillProcess, Step::KillProcess, Step::KillProcess, Step::KillSupervisor];

struct Soak<'s> {
    cluster: &'s mut Cluster,
    workers: &'s mut Vec<Worker>,
    random: fastrand::Rng,
    address: String,
    steps: Vec<Step>,
    /// Each recent step's ConfigMap, with the keys whose writes were acknowledged.
    ledgers: VecDeque<(String, Vec<usize>)>,
    writes: usize,
    answered: u32,
    /// Only a machine's total loss may fail requests.
    failed_in_cuts: u32,
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn nothing_is_lost_and_nothing_grows() -> Result<()> {
    let number = |name| Ok::<u64, anyhow::Error>(std::env::var(name).context(name)?.parse()?);
    let (sixth, seed) = (Duration::from_secs(number(soak::MINUTES)? * 10), number(soak::SEED)?);
    with_nodes_and_flags(3, FLAGS, |cluster, workers| {
        let mut soak = Soak::new(cluster, workers, seed)?;
        let (api, all) = (Api::open(&soak.cluster.platform.kubeconfig)?, [CALM, KILLS].concat());
        let mut tallies = Vec::new();
        for (steps, sixths, rest) in
            [(&all[..], 2, RETRIES), (CALM, 1, HISTORY), (CALM, 2, HISTORY), (&all, 1, RETRIES)]
        {
            let end = Instant::now() + sixth * sixths;
            while Instant::now() < end {
                let step = *soak.random.choice(steps).context("no step")?;
                soak.under_load(&api, step).with_context(|| format!("in {step:?}, after {:?}", soak.steps))?;
            }
            tallies.push(soak.at_rest(rest).inspect(|tally| eprintln!("{:?}", tally.totals()))?);
        }
        let Soak { steps, writes, answered, failed_in_cuts, .. } = &soak;
        let mut sorts = all.clone();
        sorts.dedup();
        let counts = sorts.iter().map(|sort| (sort, steps.iter().filter(|it| *it == sort).count()));
        eprintln!(
            "{:?}\n{writes} writes; {answered} answers, and {failed_in_cuts} failures in cuts",
            Vec::from_iter(counts)
        );
        let grown = tallies[2].processes_grown_since(&tallies[1]) + &tallies[3].machines_grown_since(&tallies[0]);
        ensure!(grown.is_empty(), "these grew:{grown}");
        Ok(())
    })
}

impl<'s> Soak<'s> {
    fn new(cluster: &'s mut Cluster, workers: &'s mut Vec<Worker>, seed: u64) -> Result<Self> {
        let mut web = backend::deployment("web", 4);
        web["spec"]["revisionHistoryLimit"] = json!(2);
        cluster.apply(web)?;
        cluster.apply(backend::service("web", "web"))?;
        let dockerfile = format!("FROM {SHELL}\nARG STEP\nRUN head -c 200000 /dev/urandom >/step-$STEP");
        cluster
            .build_config("app", json!({"source": {"dockerfile": dockerfile}, "strategy": {"dockerStrategy": {}}}))?;
        let address = format!("{}:80", cluster.field("service/web", ".spec.clusterIP")?);
        let (random, (steps, ledgers, writes, answered, failed_in_cuts)) =
            (fastrand::Rng::with_seed(seed), Default::default());
        // A node keeps its builder's image from its first build on.
        for node in ["node1", "node2", "node3", ""] {
            let selector = (!node.is_empty()).then(|| json!({"kubernetes.io/hostname": node}));
            cluster.run(&format!(
                "oc patch buildconfig app --type=merge -p {}",
                json!({"spec": {"nodeSelector": selector}})
            ))?;
            cluster.build("app")?;
        }
        let soak = Self { cluster, workers, random, address, steps, ledgers, writes, answered, failed_in_cuts };
        soak.settle().map(|()| soak)
    }

    fn machines(&self) -> Vec<Machine> {
        [Machine::server()].into_iter().chain(self.workers.iter().map(|worker| worker.machine.clone())).collect()
    }

    fn under_load(&mut self, api: &Api, step: Step) -> Result<()> {
        let (name, is_over) = (format!("ledger-{}", self.steps.len()), AtomicBool::new(false));
        api.call("POST", MAPS, Some(&json!({"metadata": {"name": name}})))?;
        let load = Load::start(&self.machines()[self.random.usize(..3)], &self.address, "/", RATE)?;
        let write = |key: &usize| {
            sleep(WRITE_EVERY);
            api.call("PATCH", &format!("{MAPS}/{name}"), Some(&json!({"data": {key.to_string(): ""}}))).is_ok()
        };
        let (outcome, written) = std::thread::scope(|scope| {
            let writer =
                scope.spawn(|| Vec::from_iter((0..20_000).take_while(|_| !is_over.load(Relaxed)).filter(write)));
            let outcome = self.take(step).and_then(|()| self.settle());
            is_over.store(true, Relaxed);
            (outcome, writer.join())
        });
        outcome?;
        let (requests, written) = (load.finish()?, written.map_err(|_| anyhow!("the writer panicked"))?);
        ensure!(requests.failed() == 0 || step == Step::Cut, "requests failed: {requests:?}");
        ensure!(!written.is_empty() && requests.answered + requests.failed() > 0, "there was no load");
        self.answered += requests.answered;
        self.failed_in_cuts += requests.failed();
        self.writes += written.len();
        self.steps.push(step);
        self.ledgers.push_back((name, written));
        self.check_ledgers(api)
    }

    fn check_ledgers(&mut self, api: &Api) -> Result<()> {
        for (name, keys) in &self.ledgers {
            let stored = api.call("GET", &format!("{MAPS}/{name}"), None)?;
            let lost = Vec::from_iter(keys.iter().filter(|key| stored["data"][key.to_string()].is_null()));
            ensure!(lost.is_empty(), "{name} has lost {lost:?}");
        }
        let old = self.ledgers.len().saturating_sub(LEDGERS_KEPT);
        self.ledgers
            .drain(..old)
            .try_for_each(|(name, _)| api.call("DELETE", &format!("{MAPS}/{name}"), None).map(drop))
    }

    fn take(&mut self, step: Step) -> Result<()> {
        let (place, number) = (self.random.usize(..3), self.steps.len());
        let (machine, worker) = (self.machines().swap_remove(place), self.workers[place % 2].machine.clone());
        let roll = |cluster: &Cluster| cluster.run(&format!("oc set env deployment/web STEP={number}")).map(drop);
        match step {
            Step::Rollout => roll(self.cluster),
            // A node caches each different step for a week, so there are only a few.
            Step::Build => self.cluster.build(&format!("app --build-arg=STEP={}", number % 4)).map(drop),
            Step::Drain => {
                self.cluster.run(&format!("oc adm drain {} --force --delete-emptydir-data", machine.name))?;
                self.cluster.run(&format!("oc adm uncordon {}", machine.name)).map(drop)
            }
            Step::Cut | Step::CutFromApi => {
                if step == Step::Cut { worker.cut() } else { worker.cut_from_api() }?;
                // A whole cut may outlast the node's grace.
                sleep(Duration::from_secs(self.random.u64(2..if step == Step::Cut { 30 } else { 10 })));
                worker.reconnect().and_then(|()| self.await_return(&worker))
            }
            Step::KillProcess => {
                roll(self.cluster)?;
                machine.kill(["machine", "edge", "control"][self.random.usize(..if place == 0 { 3 } else { 2 })])
            }
            Step::KillSupervisor if place == 0 => {
                self.cluster.platform.supervisor.kill().and_then(|()| self.cluster.platform.resume(FLAGS))
            }
            Step::KillSupervisor => {
                self.workers[place - 1].supervisor.kill().and_then(|()| self.workers[place - 1].start(""))
            }
        }
    }

    /// Waits until the node is heard from, and routes by a change that was made after its return.
    fn await_return(&self, node: &Machine) -> Result<()> {
        let renewed = || self.cluster.field(&format!("-n kube-node-lease lease/{}", node.name), ".spec.renewTime");
        let before = renewed()?;
        wait::until("the node's lease", || same(renewed()? == before, false))?;
        self.cluster.await_field("nodes", ".items[*].spec.taints", "")?;
        self.cluster.run(&format!("oc label service/web --overwrite step={}", self.steps.len()))?;
        self.cluster.await_field(
            "endpointslices -l kubernetes.io/service-name=web",
            ".items[0].metadata.labels.step",
            &self.steps.len().to_string(),
        )?;
        self.cluster.await_output("oc get --raw /metrics", &["evenkeel_endpoint_acknowledgement_late_nodes 0"])
    }

    /// Waits until every node and pod is as it should be.
    fn settle(&self) -> Result<()> {
        self.machines().iter().try_for_each(Machine::await_ready)?;
        self.cluster.await_field("nodes", ".items[*].spec.taints", "")?;
        wait::until("the rollout", || self.cluster.run("oc rollout status deployment/web --timeout=20s"))?;
        self.cluster.await_field("pods", ".items[*].metadata.deletionTimestamp", "")
    }

    /// Measures with no pod, and without the records that are kept on purpose.
    fn at_rest(&self, rest: Duration) -> Result<Tally> {
        self.cluster.run("oc scale deployment/web --replicas=0")?;
        self.cluster.run("oc delete builds,istag --all")?;
        self.cluster.await_none("pods")?;
        self.cluster.run("oc delete --raw /api/v1/namespaces/default/events")?;
        sleep(rest);
        let tally = Tally::least(&self.machines())?;
        self.cluster.run("oc scale deployment/web --replicas=4")?;
        self.settle().map(|()| tally)
    }
}
