//! Pods that the node runs from files.

use std::fs;

use anyhow::Result;
use evenkeel_e2e::platform::{DATA, evenkeel};
use evenkeel_e2e::process::{Process, Run, Running, words};
use evenkeel_e2e::{http, sandbox, wait};
use serde_json::json;

use crate::cluster::{Cluster, STAY, pod, same, with_evenkeel, with_spec};

fn write(name: &str, word: &str, port: u16) -> Result<()> {
    let ports = json!({"ports": [{"containerPort": 8080, "hostPort": port}]});
    Ok(fs::write(
        format!("{DATA}/manifests/{name}.json"),
        pod(name, &format!("echo {word}; {STAY}"), ports).to_string(),
    )?)
}

#[test]
fn a_static_pod_follows_its_file_and_the_api_mirrors_it() -> Result<()> {
    with_evenkeel(|cluster| {
        let identity = |cluster: &Cluster| cluster.field("pod/web-node1", ".status['startTime','containerStatuses']");
        write("web", "first", 9000)?;
        cluster.await_ready("web-node1", "True")?;
        cluster.await_output("oc logs web-node1", &["first"])?;
        same(cluster.run("oc exec web-node1 -- hostname")?, "web-node1")?;
        cluster.await_output("oc adm top pods", &["web-node1"])?;
        let mut forward = Running::start(&mut cluster.command("oc port-forward web-node1 7000:8080"))?;
        forward.prints("Forwarding")?;
        same(http::get("127.0.0.1:7000")?, "web-node1")?;
        let before = identity(cluster)?;

        let first_mirror = cluster.field("pod/web-node1", ".metadata.uid")?;
        cluster.run("oc delete pod web-node1 --wait=false")?;
        wait::until("the mirror to go", || {
            same(cluster.field("pod/web-node1", ".metadata.uid")? == first_mirror, false)
        })?;
        wait::until("a new mirror", || same(identity(cluster)?, &*before))?;
        cluster.platform.supervisor.kill()?;
        *cluster = Cluster::up()?;
        wait::until("the node", || cluster.run("oc logs web-node1"))?;
        fs::write(format!("{DATA}/manifests/web.json"), "kind: Pod\nkind: Typo")?;
        cluster
            .await_output("oc get events", &["InvalidStaticPod", "web.json is not usable", "line 2 repeats a key"])?;
        same(identity(cluster)?, before)?;

        write("web", "second", 9000)?;
        cluster.await_output("oc logs web-node1", &["second"])?;
        fs::remove_file(format!("{DATA}/manifests/web.json"))?;
        cluster.await_none("pod/web-node1")?;
        assert!(http::get("127.0.0.1:9000").is_err());
        Ok(())
    })
}

#[test]
fn static_pods_start_while_the_api_is_away_and_after_down() -> Result<()> {
    with_evenkeel(|cluster| {
        let answers =
            |port: u16, name: &str| wait::until(name, || same(http::get(&format!("127.0.0.1:{port}"))?, name));
        write("early", "", 9000)?;
        answers(9000, "early-node1")?;
        evenkeel("down")?.succeeds()?;
        *cluster = Cluster::up()?;
        answers(9000, "early-node1")?;

        let is_control = |process: &Process| {
            process.parent == cluster.platform.supervisor.id()
                && fs::read_to_string(format!("/proc/{}/cmdline", process.id))
                    .is_ok_and(|line| line.contains("control"))
        };
        let control: Vec<_> = Process::all()?.into_iter().filter(is_control).collect();
        same(control.len(), 1)?;
        words(&format!("kill -STOP {}", control[0].id)).succeeds()?;
        let started = write("late", "", 9001).and_then(|()| answers(9001, "late-node1"));
        words(&format!("kill -CONT {}", control[0].id)).succeeds()?;
        started?;
        cluster.await_ready("late-node1", "True")
    })
}

#[test]
fn a_file_that_changed_while_the_node_was_away_waits_for_its_old_pod() -> Result<()> {
    with_evenkeel(|cluster| {
        let diary = sandbox::scratch("diary")?;
        let write = |word: &str| {
            let script =
                format!("trap 'sleep 1; echo end >>/diary; exit' TERM; echo {word} >>/diary; sleep 999 & wait");
            let pod = pod("db", &script, json!({"volumeMounts": [{"name": "diary", "mountPath": "/diary"}]}));
            let volumes = json!([{"name": "diary", "hostPath": {"path": diary, "type": "FileOrCreate"}}]);
            fs::write(format!("{DATA}/manifests/db.json"), with_spec(pod, json!({"volumes": volumes})).to_string())
        };
        let reads = |text: &str| wait::until("the diary", || same(fs::read_to_string(&diary)?, text));
        write("old")?;
        reads("old\n")?;
        let supervisor = cluster.platform.supervisor.id();
        let children: Vec<_> =
            Process::all()?.into_iter().filter(|it| it.parent == supervisor).map(|it| it.id).collect();
        cluster.platform.supervisor.kill()?;
        wait::until("the node to end", || same(Process::all()?.iter().any(|it| children.contains(&it.id)), false))?;
        write("new")?;
        *cluster = Cluster::up()?;
        reads("old\nend\nnew\n")
    })
}
