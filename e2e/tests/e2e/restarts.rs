//! The platform dies, and the workloads don't notice.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use evenkeel_e2e::platform::{Api, DATA, evenkeel};
use evenkeel_e2e::process::{Process, Run, words};
use evenkeel_e2e::{http, wait};
use serde_json::json;

use crate::cluster::{Cluster, STAY, holds, pod, same, with_evenkeel, with_spec};

/// The versions of the objects that any restart or loss of readiness would write to, and the containers' processes.
fn workload(cluster: &Cluster) -> Result<(String, Vec<u32>)> {
    let objects = "pods,endpoints,endpointslices,deployments -l app=web";
    let versions = cluster.field(objects, ".items[*].metadata['name','resourceVersion']")?;
    let containers = Process::all()?.into_iter().filter(|process| process.name == "app");
    Ok((versions, containers.map(|process| process.id).collect()))
}

/// Starts two pods behind a Service, and waits until nothing more is to be written about them.
fn serve(cluster: &Cluster) -> Result<String> {
    let service = cluster.serve("web", 2)?;
    let ready = ".items[*].endpoints[*].conditions.ready";
    cluster.await_field("endpointslices -l app=web", ready, "true true")?;
    cluster.await_field("endpoints/web", ".subsets[*].addresses[*].nodeName", "node1 node1")?;
    Ok(service)
}

/// Takes a pod through its whole life, which needs every part of the platform to have caught up.
fn exercise(cluster: &Cluster) -> Result<()> {
    wait::until("the API", || cluster.run("oc get --raw /readyz"))?;
    cluster.start(&pod("probe", STAY, json!({})))?;
    cluster.await_output("oc exec probe -- wget -q -O- http://web", &["web-"])?;
    cluster.run("oc delete pod probe")?;
    same(cluster.run("oc logs deployment/web")?, "listening on 8080")?;
    holds(&cluster.run("oc exec deployment/web -- hostname")?, &["web-"])
}

fn children(cluster: &Cluster) -> Result<Vec<Process>> {
    Ok(Process::all()?.into_iter().filter(|process| process.parent == cluster.platform.supervisor.id()).collect())
}

/// Kills the supervisor amid writes, and returns how many were acknowledged.
fn kill_while_writing(cluster: &mut Cluster) -> Result<usize> {
    let (api, acknowledged) = (Api::open(&cluster.platform.kubeconfig)?, AtomicUsize::new(0));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..20_000 {
                let object =
                    json!({"metadata": {"name": format!("write-{number}")}, "data": {"n": number.to_string()}});
                if api.call("POST", "/api/v1/namespaces/default/configmaps", Some(&object)).is_err() {
                    break;
                }
                acknowledged.fetch_add(1, Ordering::SeqCst);
            }
        });
        wait::until("some writes", || same(acknowledged.load(Ordering::SeqCst) >= 50, true))?;
        cluster.platform.supervisor.kill()
    })?;
    Ok(acknowledged.into_inner())
}

#[test]
fn a_killed_supervisor_loses_no_write_and_disturbs_no_pod() -> Result<()> {
    with_evenkeel(|cluster| {
        let service = serve(cluster)?;
        let (before, old_children) = (workload(cluster)?, children(cluster)?);
        let acknowledged = kill_while_writing(cluster)?;
        wait::until("the children to end with the supervisor", || {
            same(Process::all()?.iter().any(|live| old_children.iter().any(|old| old.id == live.id)), false)
        })?;
        holds(&http::get(&service)?, &["web-"])?;

        *cluster = Cluster::up()?;
        let stored = cluster.field("configmaps", ".items[*].data.n")?;
        for number in 0..acknowledged {
            ensure!(stored.split(' ').any(|found| found == number.to_string()), "write {number} is lost");
        }
        exercise(cluster)?;
        holds(&http::get(&service)?, &["web-"])?;
        same(workload(cluster)?, before)
    })
}

#[test]
fn a_killed_child_is_replaced_and_disturbs_no_pod() -> Result<()> {
    with_evenkeel(|cluster| {
        let service = serve(cluster)?;
        let (before, first_children) = (workload(cluster)?, children(cluster)?);
        same(first_children.len(), 3)?;
        for child in first_children {
            words("sh -c").arg(format!("kill -9 {}", child.id)).succeeds()?;
            wait::until(&format!("a successor to {child:?}"), || {
                let now = children(cluster)?;
                same(now.iter().filter(|process| process.id != child.id).count(), 3)
            })?;
            holds(&http::get(&service)?, &["web-"])?;
            exercise(cluster)?;
        }
        same(workload(cluster)?, before)
    })
}

#[test]
fn down_stops_the_containers_and_up_brings_them_back() -> Result<()> {
    with_evenkeel(|cluster| {
        let service = serve(cluster)?;
        evenkeel("down")?.succeeds()?;
        same(cluster.platform.supervisor.finish()?.status.code(), Some(0))?;
        same(Process::all()?.iter().filter(|process| process.name == "app").count(), 0)?;

        *cluster = Cluster::up()?;
        wait::until("the Service to answer again", || http::get(&service))?;
        cluster.await_field("pods", ".items[*].status.containerStatuses[0].restartCount", "1 1")
    })
}

#[test]
fn a_container_whose_record_is_lost_does_not_count_as_never_run() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.start(&with_spec(pod("once", STAY, json!({})), json!({"restartPolicy": "Never"})))?;
        cluster.start(&pod("always", STAY, json!({})))?;
        evenkeel("down")?.succeeds()?;
        // As a power cut leaves a file that was written just before.
        for container in std::fs::read_dir(format!("{DATA}/node/runtime/containers"))? {
            std::fs::write(container?.path().join("record.json"), "")?;
        }
        *cluster = Cluster::up()?;
        cluster.await_field("pod/once", ".status.phase", "Failed")?;
        cluster.await_field("pod/always", ".status.containerStatuses[0]['restartCount','ready']", "1 true")
    })
}

/// The shortest life of a token is ten minutes, but a new process of the node renews each at once.
#[test]
fn a_running_container_is_given_a_renewed_token() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.start(&pod("client", STAY, json!({})))?;
        let read = "oc exec client -- cat /var/run/secrets/kubernetes.io/serviceaccount/token";
        let old = cluster.run(read)?;
        cluster.platform.supervisor.kill()?;
        *cluster = Cluster::up()?;
        wait::until("another token", || same(cluster.run(read)? == old, false))?;
        for token in [old, cluster.run(read)?] {
            let ask = format!("curl -sk https://127.0.0.1:6443/api/v1/nodes --oauth2-bearer {token}");
            holds(&cluster.run(&ask)?, &["system:serviceaccount:default:default"])?;
        }
        same(cluster.field("pod/client", ".status.containerStatuses[0].restartCount")?, "0")
    })
}
