//! Releases that pass the first checks and then fail, and machines that die on the way.

use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::platform::{Api, evenkeel};
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;

use super::traffic::{deploy, loses_nothing};
use super::*;

fn is_rolled_back(cluster: &Cluster, image: &str, cause: &str) -> Result<()> {
    cluster.request(image)?;
    holds(&cluster.outcome()?, &["RolledBack", cause])?;
    same(cluster.field(VERSION, ".status.history[0:2].state")?, "Completed Partial")?;
    holds(&evenkeel(&format!("why {VERSION} -o json"))?.outcome()?.stdout, &["upgrade-rolled-back", cause])
}

fn roll_back(faults: &[(&str, &str)]) -> Result<()> {
    with_machines(2, "", |cluster, workers| {
        let machines = machines(workers);
        deploy(cluster, &machines)?;
        for (fault, cause) in faults {
            let image = publish(&format!("{} 1 {fault}", later(1)))?;
            loses_nothing(cluster, &machines, || is_rolled_back(cluster, &image, cause))?;
            cluster.await_version(&machines, OWN)?;
        }
        is_rolled_back(cluster, &publish(&format!("{} 1 drops-services machine", later(1)))?, "no answer")?;
        cluster.await_version(&machines, OWN)
    })
}

#[test]
fn a_release_that_exits_hangs_or_breaks_services_is_rolled_back() -> Result<()> {
    roll_back(&[
        ("exits edge", "its edge process failed: it ended with exit status: 1"),
        ("hangs control", "its control process failed: it was not ready"),
    ])
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_a_fault_in_any_process_is_rolled_back() -> Result<()> {
    roll_back(&[
        ("exits control", "its control"),
        ("exits machine", "its machine"),
        ("hangs machine", "its machine"),
        ("hangs edge", "its edge"),
    ])
}

/// Waits for the stored state to be in `phase`, with this many machines done. A step that is missed is just as good.
fn await_step(api: &Api, steps: &[(&str, u64)]) -> Result<()> {
    wait::every(Duration::from_millis(10), &format!("{:?}", steps[0]), || {
        let map = api.call("GET", "/api/v1/namespaces/openshift-config/configmaps/upgrade", None)?;
        let state: serde_json::Value = serde_json::from_str(map["data"]["state.json"].as_str().unwrap_or_default())?;
        let (attempt, is_over) = (&state["attempt"], state["granted"].is_object() || state["setback"].is_object());
        ensure!(
            is_over || steps.iter().any(|(phase, done)| attempt["phase"] == *phase && attempt["done"] == *done),
            "{state}"
        );
        Ok(())
    })
}

#[test]
fn a_kill_at_each_step_ends_on_one_version() -> Result<()> {
    const STEPS: [(&str, u64); 6] =
        [("Examining", 0), ("Preparing", 0), ("Switching", 0), ("Switching", 1), ("Finishing", 0), ("Finishing", 1)];
    with_machines(2, "", |cluster, workers| {
        let (image, api) = (publish(&sound(&later(1)))?, Api::open(&cluster.platform.kubeconfig)?);
        cluster.serve("web", 2)?;
        cluster.await_field("machineconfigpool/worker", ".status.readyMachineCount", "1")?;
        cluster.request(&image)?;
        for place in 0..STEPS.len() {
            await_step(&api, &STEPS[place..])?;
            if place % 2 == 0 {
                cluster.platform.supervisor.kill()?;
                cluster.platform.resume("")?;
            } else {
                workers[0].supervisor.kill()?;
                workers[0].start("")?;
            }
        }
        let outcome = cluster.outcome()?;
        eprintln!("{outcome}");
        cluster.await_version(
            &machines(workers),
            &if outcome.contains("PayloadLoaded") { later(1) } else { OWN.into() },
        )?;
        same(cluster.field("pods", ".items[*].status.containerStatuses[*].restartCount")?, "0 0")
    })
}

/// It is started again each time, as a service manager would.
#[test]
fn a_release_whose_supervisor_dies_is_given_up() -> Result<()> {
    with_machines(1, "", |cluster, _| {
        cluster.request(&publish(&format!("{} 1 exits supervisor", later(1)))?)?;
        wait::until("the release to be given up", || {
            if cluster.platform.supervisor.has_ended()? {
                cluster.platform.resume("")?;
            }
            holds(&cluster.condition("ReleaseAccepted")?, &["RolledBack", "has stopped each time"])
        })?;
        cluster.await_version(&[Machine::server()], OWN)
    })
}
