//! Power cuts, damage, and a disk that fills.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::{Api, DATA, Platform, evenkeel};
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{http, sandbox, wait};

use super::{MAPS, map, stored};
use crate::cluster::{APP, Cluster, holds, isolated, same};

const WRITERS: usize = 8;
const MOST_WRITES: usize = 5000;

/// Each writer counts one object up and makes new ones, in turns, until the server is killed.
fn survive_kills(rounds: u64) -> Result<()> {
    let (mut platform, mut acknowledged, mut seed) = (Platform::up("--only api")?, BTreeMap::new(), 9_u64);
    let api = Api::open(&platform.kubeconfig)?;
    (0..WRITERS).try_for_each(|writer| api.call("POST", MAPS, Some(&map(&format!("count-{writer}"), 0))).map(drop))?;
    for round in 0..rounds {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let write = |writer: usize| {
            let one = |step: usize| {
                let (value, counter) = (format!("{round:04}-{step:06}"), format!("count-{writer}"));
                let (method, path, name) = if step.is_multiple_of(8) {
                    ("POST", MAPS.into(), format!("new-{writer}-{value}"))
                } else {
                    ("PUT", format!("{MAPS}/{counter}"), counter)
                };
                api.call(method, &path, Some(&map(&name, &value))).ok().map(|_| (name, value))
            };
            Vec::from_iter((0..MOST_WRITES).map_while(one))
        };
        std::thread::scope(|scope| {
            let writers: Vec<_> = (0..WRITERS).map(|writer| scope.spawn(move || write(writer))).collect();
            std::thread::sleep(Duration::from_millis(50 + (seed >> 33) % 250));
            let killed = platform.supervisor.kill();
            acknowledged.extend(writers.into_iter().flat_map(|it| it.join().unwrap_or_default()));
            killed
        })?;
        platform.resume("--only api")?;
        let found = wait::until("the list", || stored(&api))?;
        // A later write may have been made without its answer.
        let lost = acknowledged.iter().find(|(name, value)| found.get(*name).is_none_or(|found| found < *value));
        ensure!(lost.is_none(), "round {round} lost {lost:?}");
    }
    ensure!(acknowledged.len() > 2 * WRITERS, "hardly anything was written");
    eprintln!("{rounds} kills, and none of {} objects was lost or set back", acknowledged.len());
    Ok(())
}

#[test]
fn kills_under_load_lose_no_acknowledged_write() -> Result<()> {
    isolated(|| survive_kills(12))
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_two_hundred_kills_lose_no_acknowledged_write() -> Result<()> {
    isolated(|| survive_kills(200))
}

/// A kill leaves what the kernel has yet to write, so it can't show this.
#[test]
fn a_write_is_acknowledged_and_seen_only_after_its_sync() -> Result<()> {
    isolated(|| {
        let platform = Platform::up("--only api")?;
        let (api, process) = (Api::open(&platform.kubeconfig)?, Machine::server().process("control")?);
        let trace = format!("strace -f -p {process} -e trace=fsync,fdatasync -e inject=fsync,fdatasync:error=EIO");
        let mut tracer = Running::server("strace", &mut words(&trace))?;
        tracer.prints("attached")?;
        let refusal =
            api.call("POST", MAPS, Some(&map("unsynced", 1))).err().map(|it| it.to_string()).unwrap_or_default();
        holds(&refusal, &["could not be made durable"])?;
        ensure!(!stored(&api)?.contains_key("unsynced"));
        tracer.stop()?;
        api.call("POST", MAPS, Some(&map("synced", 1))).map(drop)
    })
}

#[test]
fn damage_is_named_and_never_taken_for_a_new_cluster() -> Result<()> {
    isolated(|| {
        let mut cluster = Cluster { platform: Platform::up("--only api")? };
        cluster.run("oc create configmap hit --from-literal=a=plain-heron")?;
        cluster.run("oc create secret generic kept --from-literal=a=opal-heron")?;
        holds(&evenkeel("rotate-key")?.succeeds()?, &["number 2"])?;
        cluster.platform.stop()?;
        words(&format!("grep -rqF b3BhbC1oZXJvbg {DATA}")).fails()?;
        let (file, start) = (format!("{DATA}/store/cluster.db"), || evenkeel("up --only api")?.fails());
        let mut bytes = fs::read(&file)?;
        for (content, says) in [
            (&bytes[..bytes.len() / 2], "damaged"),
            (&[], "missing or empty"),
            (b"something else".repeat(400).as_slice(), "damaged"),
        ] {
            fs::write(&file, content)?;
            holds(&start()?, &[says, "evenkeel restore"])?;
            same(fs::read(&file)?, content)?;
        }
        fs::remove_file(&file)?;
        holds(&start()?, &["missing or empty"])?;

        while let Some(at) = bytes.windows(11).position(|it| it == b"plain-heron") {
            bytes[at] = b'P';
        }
        fs::write(&file, bytes)?;
        holds(&start()?, &[r#"configmaps "default/hit""#, "--set-aside-damaged"])?;
        cluster.platform.resume("--only api --set-aside-damaged")?;
        same(cluster.field("secret/kept", ".data.a")?, "b3BhbC1oZXJvbg==")?;
        words(&format!("grep -rqF Plain-heron {DATA}/store/damaged")).succeeds().map(drop)
    })
}

#[test]
fn a_full_disk_refuses_writes_and_loses_neither_pods_nor_imported_images() -> Result<()> {
    isolated(|| {
        let (archive, registry) =
            (sandbox::scratch("app.tar")?.display().to_string(), evenkeel_e2e::registry::start()?);
        words(&format!("skopeo --insecure-policy copy --src-tls-verify=false docker://{APP} docker-archive:{archive}:images.example/app:1")).succeeds()?;
        drop(registry);
        let flags = "--eviction-hard nodefs.available<20Mi --pressure-seconds 1";
        fs::create_dir_all(DATA)?;
        words(&format!("mount -t tmpfs -o size=160m,mode=700 small {DATA}")).succeeds()?;
        let mut cluster = Cluster { platform: Platform::up(flags)? };
        evenkeel(&format!("image import {archive}"))?.succeeds()?;
        cluster.run("oc create deployment web --image=images.example/app:1")?;
        cluster.run("oc expose deployment web --port=80 --target-port=8080")?;
        let address = format!("{}:80", cluster.field("service/web", ".spec.clusterIP")?);
        let pod = wait::until("the Service", || http::get(&address))?;
        (0..20).try_for_each(|number| cluster.run(&format!("oc create configmap old-{number}")).map(drop))?;

        let fill = || words(&format!("dd if=/dev/zero of={DATA}/filler bs=64k oflag=append conv=notrunc")).fails();
        fill()?;
        cluster.await_output("oc describe node node1", &["node.kubernetes.io/disk-pressure"])?;
        fill()?;
        holds(&cluster.refused("oc create configmap new")?, &["disk is full"])?;
        (0..20).try_for_each(|number| cluster.run(&format!("oc delete configmap old-{number}")).map(drop))?;
        cluster.await_output("oc get co api", &["disk is full"])?;
        holds(&evenkeel("why")?.outcome()?.stdout, &["store-failing", "disk is full"])?;
        holds(&evenkeel("status")?.outcome()?.stdout, &["The store takes no writes"])?;
        same(http::get(&address)?, &*pod)?;

        fs::remove_file(format!("{DATA}/filler"))?;
        cluster.run("oc create configmap new")?;
        cluster.run("oc rollout restart deployment/web")?;
        cluster.run("oc rollout status deployment/web")?;
        cluster.platform.stop()?;
        cluster.platform.resume(flags)?;
        same(cluster.run("oc get configmaps -o name")?.matches("old-").count(), 0)
    })
}
