//! Upgrades that succeed.

use anyhow::{Result, ensure};
use evenkeel_e2e::etcd::Etcd;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::{self, DATA, Platform, evenkeel};
use evenkeel_e2e::process::Process;
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::wait;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::traffic::{deploy, loses_nothing, open_stream};
use super::*;
use crate::cluster::{STAY, alone, pod, with_spec};
use crate::console::review;

#[test]
fn three_nodes_are_upgraded_under_load_and_can_go_back() -> Result<()> {
    alone();
    with_machines(3, "", |cluster, workers| {
        let (machines, next) = (machines(workers), later(1));
        deploy(cluster, &machines)?;
        let image = publish(&sound(&next))?;
        holds(&cluster.run("oc adm upgrade status")?, &["not updating"])?;
        cluster.run(&format!(r#"oc patch {VERSION} --type=merge -p {{"spec":{{"upstream":"{REPOSITORY}"}}}}"#))?;
        cluster.await_output("oc adm upgrade", &["Recommended updates", &shown(&next), &image])?;
        let supervisor = cluster.platform.supervisor.id();
        loses_nothing(cluster, &machines, || {
            cluster.run(&format!("oc adm upgrade --to {}", shown(&next)))?;
            cluster
                .await_output("oc adm upgrade status", &["Control Plane", &shown(&next), "Worker Upgrade", "node3"])?;
            holds(&cluster.outcome()?, &["PayloadLoaded"])
        })?;
        cluster.await_version(&machines, &next)?;
        holds(&evenkeel("status")?.succeeds()?, &[&format!("process {supervisor}"), &next])?;
        holds(&cluster.run("oc get machineconfigpools")?, &["master", "worker", "True"])?;
        holds(&cluster.refused("oc delete machineconfigpool worker")?, &["doesn't configure machines"])?;
        ensure!(std::fs::exists(format!("{DATA}/backups/upgrade-{OWN}-to-{next}.tar.gz"))?);

        // The installed binaries are still the old ones.
        workers[0].stop()?;
        cluster.platform.stop()?;
        cluster.platform.resume("")?;
        workers[0].start("")?;
        cluster.await_version(&machines, &next)?;
        cluster.upgrade(&cluster.field(VERSION, ".status.history[1].image")?)?;
        cluster.await_version(&machines, OWN)
    })
}

#[test]
fn one_node_is_upgraded_from_a_file_and_its_router_waits_for_its_table() -> Result<()> {
    with_machines(1, "", |cluster, _| {
        let (machines, next, archive) = ([Machine::server()], later(1), file("release.tar")?);
        deploy(cluster, &machines)?;
        let route = |number| json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": format!("r{number}")}, "spec": {"to": {"name": "web"}}});
        cluster
            .command("oc create -f -")
            .input(&String::from_iter((0..200).map(|it| route(it).to_string())))?
            .succeeds()?;
        let image = pack(&format!("{next} 2 syncs-slowly edge"), &format!("--to {archive}"))?;
        holds(
            &evenkeel(&format!("image import {archive}"))?.succeeds()?,
            &[&format!("oc adm upgrade --to-image {image}")],
        )?;
        let (mut stream, server) = (open_stream(cluster)?, Machine::server());
        let old = server.process("machine")?;
        loses_nothing(cluster, &machines, || {
            cluster.run("oc adm upgrade --to-latest")?;
            wait::until("the node's hand-over", || same(server.process("machine")? != old, true))?;
            cluster.shell("box", "touch /tmp/end").succeeds()?;
            holds(&stream.finish()?.stdout, &["whole"])?;
            holds(&cluster.outcome()?, &["PayloadLoaded"])
        })?;
        cluster.await_version(&machines, &next)?;

        // The last step has changed the format, so there is no way back but the backup.
        wait::until("the new format", || same(std::fs::read_to_string(format!("{DATA}/format"))?, "2\n"))?;
        cluster.request(&cluster.field(VERSION, ".status.history[1].image")?)?;
        holds(&cluster.outcome()?, &["ForbiddenVersion", "this machine's data has 2"])?;
        cluster.platform.stop()?;
        std::fs::remove_dir_all(format!("{DATA}/releases"))?;
        holds(&evenkeel("up")?.fails()?, &["has format 2, which is newer"])?;
        let elsewhere = format!("{DATA}-restored");
        evenkeel(&format!("restore {DATA}/backups/upgrade-{OWN}-to-{next}.tar.gz --data-dir {elsewhere}"))?
            .succeeds()?;
        let restored = Cluster {
            platform: Platform::start(
                &mut evenkeel(&format!("up --only api --data-dir {elsewhere}"))?,
                elsewhere.as_ref(),
            )?,
        };
        holds(&restored.field("-n openshift-config configmap/upgrade", ".data")?, &[r#"\"attempt\":null"#])
    })
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_three_servers_on_etcd_are_upgraded_under_load() -> Result<()> {
    alone();
    isolated(|| {
        let (_registries, etcd) = (set_up()?, Etcd::start((5..8).map(Machine::add).collect::<Result<_>>()?)?);
        let cluster = Cluster { platform: Platform::up(&etcd.flags)? };
        let machines = [Machine::server(), Machine::add(2)?, Machine::add(3)?];
        let _others =
            machines[1..].iter().map(|it| crate::durability::servers::join(it, "")).collect::<Result<Vec<_>>>()?;
        trust()?;
        deploy(&cluster, &machines)?;
        let image = publish(&sound(&later(1)))?;
        loses_nothing(&cluster, &machines, || cluster.upgrade(&image))?;
        cluster.await_version(&machines, &later(1))
    })
}

#[test]
fn a_node_that_was_away_catches_up_and_a_swapped_binary_takes_over() -> Result<()> {
    with_machines(2, "--node-grace-seconds 8 --max-pods 1", |cluster, workers| {
        cluster.start(&with_spec(pod("filler", STAY, json!({})), json!({"nodeName": "node1"})))?;
        cluster.await_field("machineconfigpool/worker", ".status.readyMachineCount", "1")?;
        workers[0].stop()?;
        cluster.upgrade(&publish(&sound(&later(1)))?)?;
        holds(&cluster.condition("Progressing")?, &[&format!("node2 has {OWN}")])?;
        workers[0].start("")?;
        cluster.await_version(&machines(workers), &later(1))?;
        cluster.outcome()?;

        // Without the API, and then forward again by hand.
        holds(&evenkeel("release revert")?.fails()?, &["is in use"])?;
        cluster.platform.stop()?;
        workers[0].stop()?;
        machines(workers).iter().try_for_each(|it| holds(&it.evenkeel("release revert")?.succeeds()?, &[OWN]))?;
        cluster.platform.resume("")?;
        workers[0].start("")?;
        cluster.await_version(&machines(workers), OWN)?;
        words(&format!("mv {}", build(&sound(&later(1)))?)).arg(platform::binary()?).succeeds()?;
        cluster.platform.stop()?;
        cluster.platform.resume("")?;
        cluster.await_output("oc adm upgrade", &[&format!("node1 has {}", later(1))])?;
        cluster.serve("between", 2)?;
        workers[0].stop()?;
        workers[0].start("")?;
        cluster.await_version(&machines(workers), &later(1))?;
        same(cluster.field(VERSION, ".spec.desiredUpdate")?, "")
    })
}

fn signal_registries(signal: Signal) -> Result<()> {
    let mut all = Process::all()?.into_iter().filter(|it| it.name == "docker-registry");
    Ok(all.try_for_each(|it| kill(Pid::from_raw(it.id.cast_signed()), signal))?)
}

#[test]
fn the_console_starts_an_upgrade_and_follows_it_through_its_own_replacement() -> Result<()> {
    with_machines(1, "", |cluster, _| {
        let (browser, next) = (cluster.administrators_browser()?, shown(&later(1)));
        publish(&sound(&later(1)))?;
        cluster.run(&format!(r#"oc patch {VERSION} --type=merge -p {{"spec":{{"upstream":"{REPOSITORY}"}}}}"#))?;
        browser.press("Upgrade")?;
        browser.shows("table", &[&next, REPOSITORY])?;
        review(&browser, "upgrade")?;
        // Otherwise it could be over before the page is looked at.
        signal_registries(Signal::SIGSTOP)?;
        browser.click("table button")?;
        browser.shows("main", &["Upgrading", "is checking the release"])?;
        review(&browser, "upgrade-running")?;
        signal_registries(Signal::SIGCONT)?;
        browser.shows(".progress", &["Running", &next])?;
        cluster.await_version(&[Machine::server()], &later(1))
    })
}
