//! Upgrades in place. Every release here is made of the example `test-release`, which is Evenkeel under another version.

mod faults;
mod refusals;
mod steady;
mod traffic;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::{self, Platform, evenkeel};
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::worker::Worker;
use evenkeel_e2e::{registry, sandbox, wait};
use serde_json::json;

use crate::cluster::{Cluster, holds, isolated, same};

const OWN: &str = env!("CARGO_PKG_VERSION");
/// Only the first machine can reach it.
const REPOSITORY: &str = "127.0.0.1:5001/evenkeel";
const VERSION: &str = "clusterversion/version";

fn file(name: &str) -> Result<String> {
    Ok(sandbox::scratch(name)?.display().to_string())
}

/// This many minor versions after the one under test.
fn later(steps: u32) -> String {
    let numbers: Vec<u32> = OWN.split('.').filter_map(|it| it.parse().ok()).collect();
    format!("{}.{}.0", numbers[0], numbers[1] + steps)
}

fn shown(version: &str) -> String {
    format!("4.21.0+evenkeel.{version}")
}

/// Makes the key `key`, and starts a registry for releases. Without symbols, the many copies of the binaries are quicker.
fn set_up() -> Result<[Running; 2]> {
    let example = platform::under_test()?.with_file_name("examples/test-release");
    words(&format!("strip -o {}", file("stripped")?)).arg(platform::binary()?).succeeds()?;
    std::fs::rename(file("stripped")?, platform::binary()?)?;
    words(&format!("strip -o {}", file("model")?)).arg(example).succeeds()?;
    evenkeel(&format!("release keygen {}", file("key")?))?.succeeds()?;
    let storage = json!({"filesystem": {"rootdirectory": file("releases")?}});
    Ok([registry::start()?, registry::start_with("127.0.0.1:5001", json!({"storage": storage}))?])
}

fn trust() -> Result<()> {
    evenkeel(&format!("release trust {}.pub", file("key")?))?.succeeds().map(drop)
}

fn with_machines(
    count: u8,
    flags: &str,
    test: impl FnOnce(&mut Cluster, &mut Vec<Worker>) -> Result<()>,
) -> Result<()> {
    isolated(|| {
        let (_registries, mut cluster) = (set_up()?, Cluster { platform: Platform::up(flags)? });
        let mut workers = (2..=count).map(Worker::add).collect::<Result<_>>()?;
        trust()?;
        test(&mut cluster, &mut workers).inspect_err(|_| eprintln!("{:?}", cluster.field(VERSION, ".status")))
    })
}

/// `line` is the version, the data format, a fault, and the process that has it.
fn build(line: &str) -> Result<String> {
    let binary = file("next")?;
    std::fs::copy(file("model")?, &binary)?;
    writeln!(std::fs::File::options().append(true).open(&binary)?, "test-release {line}")?;
    Ok(binary)
}

/// Returns the image, by its digest.
fn pack(line: &str, flags: &str) -> Result<String> {
    let said = evenkeel(&format!("release pack {} --key {} {flags}", build(line)?, file("key")?))?.succeeds()?;
    Ok(said.lines().last().context("no image")?.into())
}

fn publish(line: &str) -> Result<String> {
    pack(line, &format!("--to {REPOSITORY}:{}", line.replace(' ', "_")))
}

fn sound(version: &str) -> String {
    format!("{version} 1 none none")
}

impl Cluster {
    fn request(&self, image: &str) -> Result<()> {
        holds(&self.run(&format!("oc adm upgrade --allow-explicit-upgrade --to-image {image}"))?, &["Requested update"])
    }

    fn condition(&self, name: &str) -> Result<String> {
        self.field(VERSION, &format!(r#".status.conditions[?(@.type=="{name}")]"#))
    }

    /// Waits until the last request has been seen to, and returns what became of it.
    fn outcome(&self) -> Result<String> {
        wait::until("the upgrade to end", || {
            let version: serde_json::Value = serde_json::from_str(&self.run(&format!("oc get {VERSION} -o json"))?)?;
            let said = |name: &str| {
                version["status"]["conditions"]
                    .as_array()
                    .and_then(|all| all.iter().find(|it| it["type"] == name))
                    .cloned()
                    .unwrap_or_default()
            };
            ensure!(
                version["status"]["observedGeneration"] == version["metadata"]["generation"]
                    && said("Progressing")["status"] == "False",
                "{}",
                said("Progressing")
            );
            Ok(said("ReleaseAccepted").to_string())
        })
    }

    fn upgrade(&self, image: &str) -> Result<()> {
        self.request(image)?;
        holds(&self.outcome()?, &["PayloadLoaded"])
    }

    /// Waits until the cluster is healthy, and every process of each machine, the supervisor too, is of one binary.
    fn await_version(&self, machines: &[Machine], version: &str) -> Result<()> {
        self.await_field(VERSION, ".status.history[0]['state','version']", &format!("Completed {}", shown(version)))?;
        for machine in machines {
            wait::until(&format!("{} to run {version}", machine.name), || {
                let status = machine.evenkeel("status")?.succeeds()?;
                let supervisor = status.split(['.', ' ']).find_map(|it| it.parse().ok()).context("no supervisor")?;
                let ids = ["control", "machine", "edge"]
                    .into_iter()
                    .filter_map(|name| machine.process(name).ok())
                    .chain([supervisor]);
                ids.into_iter().try_for_each(|id| {
                    same(words(&format!("/proc/{id}/exe --version")).succeeds()?, format!("evenkeel {version}"))
                })
            })?;
            self.await_field(
                &format!("node/{}", machine.name),
                ".status.nodeInfo.containerRuntimeVersion",
                &format!("evenkeel://{version}"),
            )?;
        }
        self.await_field("clusteroperator/router", ".status.versions[0].version", &shown(version))?;
        self.await_none("-n openshift-cluster-version pods,services")?;
        wait::until("health", || {
            let report: serde_json::Value = serde_json::from_str(&evenkeel("why -o json")?.outcome()?.stdout)?;
            let mut causes = report["causes"].as_array().into_iter().flatten();
            ensure!(report["chain"].is_array() && causes.all(|it| it["object"] == VERSION), "{report:#}");
            Ok(())
        })
    }
}

fn machines(workers: &[Worker]) -> Vec<Machine> {
    [Machine::server()].into_iter().chain(workers.iter().map(|it| it.machine.clone())).collect()
}
