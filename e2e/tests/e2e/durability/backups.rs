//! `backup` and `restore`.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Result, ensure};
use evenkeel_e2e::etcd::Etcd;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::{Api, DATA, Platform, evenkeel};
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::worker::Worker;
use evenkeel_e2e::{http, sandbox, wait};
use serde_json::{Value, json};

use super::{MAPS, map, revision, stored};
use crate::cluster::{Cluster, SHELL, holds, isolated, same, with_evenkeel};

const IMAGE: &str = "image-registry.openshift-image-registry.svc:5000/default/kept:1";

/// By their collections and keys.
fn objects_in(backup: &str) -> Result<BTreeMap<(String, String), Value>> {
    let lines = words(&format!("tar -xOf {backup} --wildcards objects/*")).succeeds()?;
    lines
        .lines()
        .skip(1)
        .map(|line| Ok(serde_json::from_str(line).map(|(collection, key, object)| ((collection, key), object))?))
        .collect()
}

/// A writer makes objects one after the other meanwhile.
fn back_up_under_load(api: &Api, file: &str) -> Result<()> {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let steps = (0..20_000).take_while(|_| !is_done.load(SeqCst));
        scope.spawn(|| {
            steps.map(|step| api.call("POST", MAPS, Some(&map(&format!("step-{step:05}"), step)))).all(|it| it.is_ok())
        });
        let made = wait::until("some load", || api.call("GET", &format!("{MAPS}/step-00050"), None))
            .and_then(|_| evenkeel(&format!("backup {file} --registry"))?.succeeds());
        is_done.store(true, SeqCst);
        made.map(drop)
    })
}

/// Restores, and holds a backup of the result against the original.
fn restore(machine: &Machine, file: &str, flags: &str) -> Result<()> {
    machine.evenkeel(&format!("restore {file} {flags}"))?.succeeds()?;
    machine.evenkeel(&format!("backup {file}.again"))?.succeeds()?;
    ensure!(objects_in(file)? == objects_in(&format!("{file}.again"))?, "the objects differ");
    Ok(())
}

#[test]
fn a_backup_under_load_restores_on_a_fresh_machine_and_into_etcd() -> Result<()> {
    with_evenkeel(|cluster| {
        let (host, flags) = cluster.registry_from_outside("builder")?;
        words(&format!(
            "skopeo --insecure-policy copy --quiet {flags} docker://{SHELL} docker://{host}/default/kept:1"
        ))
        .succeeds()?;
        cluster.run(&format!("oc create deployment web --image={IMAGE}"))?;
        cluster.run("oc expose deployment web --port=80 --target-port=8080")?;
        let (file, address) = (
            sandbox::scratch("all.tar.gz")?.display().to_string(),
            format!("{}:80", cluster.field("service/web", ".spec.clusterIP")?),
        );
        wait::until("the Service", || http::get(&address))?;
        let (api, token) = (Api::open(&cluster.platform.kubeconfig)?, cluster.run("oc create token default")?);
        back_up_under_load(&api, &file)?;
        let last = revision(&api.call("POST", MAPS, Some(&map("afterwards", 1)))?);
        holds(&evenkeel(&format!("restore {file} --force"))?.fails()?, &["is running"])?;
        evenkeel("reset --yes")?.succeeds()?;

        // Another machine, with another address.
        let mut machine = Machine::server();
        machine.renumber("192.0.2.50")?;
        restore(&machine, &file, "")?;
        cluster.platform.resume("")?;
        let steps: Vec<_> = wait::until("the list", || stored(&api))?
            .into_keys()
            .filter(|name| name.starts_with("step-") || name == "afterwards")
            .collect();
        ensure!(
            steps.len() > 50 && steps.iter().enumerate().all(|(place, name)| *name == format!("step-{place:05}")),
            "{steps:?}"
        );
        let resumed = http::text(http::send(
            std::net::TcpStream::connect(api.address)?,
            "GET",
            &format!("{MAPS}?watch=1&resourceVersion={last}"),
            "",
        )?)?;
        holds(&resumed, &["Expired"])?;
        ensure!(revision(&api.call("GET", &format!("{MAPS}/step-00000"), None)?) > last);
        wait::until("the Service", || http::get(&address))?;
        cluster.run(&format!("oc whoami --kubeconfig=/dev/null --server=https://127.0.0.1:6443 --insecure-skip-tls-verify --token={token}"))?;

        // The same cluster grows, and its pods and its worker go on.
        machine.renumber(sandbox::ADDRESS)?;
        cluster.await_field("endpointslice/kubernetes", ".endpoints[*].addresses[0]", sandbox::ADDRESS)?;
        let (_worker, etcd) = (Worker::add(4)?, Etcd::start(vec![Machine::add(5)?])?);
        holds(&evenkeel("token --server")?.fails()?, &["--etcd"])?;
        let pod = wait::until("the Service", || http::get(&address))?;
        cluster.platform.stop()?;
        holds(&evenkeel(&format!("up {}", etcd.flags))?.fails()?, &["evenkeel restore"])?;
        evenkeel(&format!("backup {file}"))?.succeeds()?;
        restore(&machine, &file, &format!("--force {}", etcd.flags))?;
        cluster.platform.resume("")?;
        let _second = super::servers::join(&Machine::add(2)?, "")?;
        same(http::get(&address)?, &*pod)?;
        for node in ["node2", "node4"] {
            cluster
                .run(&format!(r#"oc run on-{node} --image={IMAGE} --overrides={{"spec":{{"nodeName":"{node}"}}}}"#))?;
            cluster.await_ready(&format!("on-{node}"), "True")?;
        }
        Ok(())
    })
}

#[test]
fn backups_come_by_themselves_and_a_restore_destroys_nothing() -> Result<()> {
    isolated(|| {
        let mut cluster = Cluster { platform: Platform::up("--only api --backup-seconds 1 --backup-keep 2")? };
        let made = || {
            Ok::<_, anyhow::Error>(Vec::from_iter(
                words(&format!("ls {DATA}/backups")).succeeds()?.lines().map(|name| format!("{DATA}/backups/{name}")),
            ))
        };
        let copy = sandbox::scratch("copy")?.display().to_string();
        wait::until("the oldest to go", || match &made()?[..] {
            [older, newer] if !older.contains("000001") => Ok(fs::copy(newer, &copy)?),
            other => anyhow::bail!("{other:?}"),
        })?;
        cluster.platform.stop()?;
        cluster.platform.resume("--only api")?;
        cluster.run("oc create configmap later")?;
        cluster.platform.stop()?;

        let (whole, bad) = (fs::read(&copy)?, sandbox::scratch("bad")?.display().to_string());
        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 1;
        for content in [&altered, &whole[..whole.len() - 9], b"", b"text"] {
            fs::write(&bad, content)?;
            holds(&evenkeel(&format!("restore {bad} --force"))?.fails()?, &[&bad, "damaged"])?;
        }
        holds(&evenkeel(&format!("restore {copy}"))?.fails()?, &["already", "--force"])?;
        ensure!(!fs::exists(format!("{DATA}/replaced"))?);

        let etcd = Etcd::start(vec![Machine::server()])?;
        for (flags, has_later) in [(&*etcd.flags, true), (&*etcd.flags, false), ("", false)] {
            let said = evenkeel(&format!("restore {copy} --force {flags}"))?.succeeds()?;
            let kept = said
                .lines()
                .find_map(|line| line.split_once("is kept in "))
                .map_or("", |it| it.1.trim_end_matches('.'));
            evenkeel(&format!("backup {bad} --data-dir {kept}"))?.succeeds()?;
            same(objects_in(&bad)?.contains_key(&("configmaps".into(), "default/later".into())), has_later)?;
        }
        let elsewhere = format!("restore {copy} --data-dir {DATA}-other {}", etcd.flags);
        holds(&evenkeel(&elsewhere)?.fails()?, &["in that etcd already"])?;
        holds(&evenkeel(&format!("{elsewhere} --force"))?.succeeds()?, &["/evenkeel-replaced/"])
    })
}

#[test]
fn a_mistake_with_etcd_costs_no_cluster() -> Result<()> {
    isolated(|| {
        let (mut cluster, mut etcd) =
            (Cluster { platform: Platform::up("--only api")? }, Etcd::start(vec![Machine::server()])?);
        let [small, large] =
            [sandbox::scratch("small")?, sandbox::scratch("large")?].map(|it| it.display().to_string());
        evenkeel(&format!("backup {small}"))?.succeeds()?;
        let container = json!({"name": "a", "image": "a", "args": ["a".repeat(2 << 20)]});
        let template = json!({"metadata": {"name": "huge"}, "template": {"spec": {"containers": [container]}}});
        Api::open(&cluster.platform.kubeconfig)?.call(
            "POST",
            "/api/v1/namespaces/default/podtemplates",
            Some(&template),
        )?;
        cluster.platform.stop()?;
        evenkeel(&format!("backup {large}"))?.succeeds()?;
        let restore = |file: &str| evenkeel(&format!("restore {file} --force {}", etcd.flags));
        holds(&restore(&large)?.fails()?, &["default/huge", "--max-request-bytes"])?;
        ensure!(!fs::exists(format!("{DATA}/replaced"))?);

        restore(&small)?.succeeds()?;
        cluster.platform.resume("--only api --api-names api.example.org")?;
        cluster.run("oc get namespaces --tls-server-name=api.example.org")?;
        holds(&restore(&format!("{small} --data-dir {DATA}-other"))?.fails()?, &["stop every server"])?;
        cluster.platform.stop()?;

        // A wrong address isn't remembered, and the right one is waited for.
        evenkeel("up --only api --etcd https://192.0.2.2:1")?.fails()?;
        etcd.members[0].1.kill()?;
        let mut server = Running::server("up", &mut evenkeel("up --only api")?)?;
        server.prints("waiting, since etcd can't be reached")?;
        etcd.restart(0)?;
        server.prints("is ready").map(drop)
    })
}
