//! Pods that go wrong, and what the user is told.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use anyhow::Result;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::{http, wait};
use serde_json::json;

use crate::cluster::{STAY, holds, pod, same, with_cluster, with_evenkeel};

const STATUS: &str = ".status.containerStatuses[0]";

#[test]
fn a_crashing_container_backs_off_and_keeps_its_last_log() -> Result<()> {
    with_cluster(|cluster| {
        cluster.apply(pod("crash", "echo last words; exit 7", json!({})))?;
        cluster.await_output("oc get pod crash", &["0/1", "CrashLoopBackOff"])?;
        same(cluster.field("pod/crash", &format!("{STATUS}.lastState.terminated.exitCode"))?, "7")?;
        same(cluster.run("oc logs crash --previous")?, "last words")?;
        cluster.await_output("oc describe pod crash", &["BackOff", "Exit Code:    7"])
    })
}

#[test]
fn a_failed_pull_backs_off_with_its_reason_until_the_image_is_corrected() -> Result<()> {
    with_cluster(|cluster| {
        cluster.run("oc run typo --image=127.0.0.1:5000/app:missing")?;
        cluster.run("oc run unreachable --image=127.0.0.1:5999/app:1")?;
        for (name, reason) in [("typo", ["app:missing", "not found"]), ("unreachable", ["5999", "refused"])] {
            cluster.await_output(&format!("oc get pod {name}"), &["ImagePullBackOff"])?;
            holds(&cluster.field(&format!("pod/{name}"), &format!("{STATUS}.state.waiting.message"))?, &reason)?;
            cluster.await_output(&format!("oc get events --field-selector involvedObject.name={name}"), &reason)?;
        }
        cluster.run("oc set image pod/typo typo=127.0.0.1:5000/app:1")?;
        cluster.await_ready("typo", "True")
    })
}

#[test]
fn a_failed_liveness_probe_restarts_the_container() -> Result<()> {
    with_cluster(|cluster| {
        let check = json!({"command": ["test", "!", "-e", "/tmp/stuck"]});
        let probe = json!({"exec": check, "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 2});
        cluster.start(&pod(
            "live",
            &format!("cat /proc/sys/kernel/random/uuid; {STAY}"),
            json!({"livenessProbe": probe}),
        ))?;
        cluster.await_output("oc logs live", &["listening"])?;
        let first_log = cluster.run("oc logs live")?;

        // The restart may cut this command short.
        cluster.shell("live", "touch /tmp/stuck").outcome()?;
        cluster.await_field("pod/live", &format!("{STATUS}.restartCount"), "1")?;
        cluster.await_ready("live", "True")?;
        cluster.await_output("oc get events", &["Unhealthy", "Liveness probe failed", "Killing"])?;
        same(cluster.run("oc logs live --previous")?, first_log.as_str())?;
        assert_ne!(cluster.run("oc logs live")?, first_log);
        Ok(())
    })
}

#[test]
fn a_failed_readiness_probe_empties_the_endpoints() -> Result<()> {
    with_cluster(|cluster| {
        let probe = json!({"httpGet": {"port": 80, "path": "/ok"}, "periodSeconds": 1, "timeoutSeconds": 60});
        let script = format!("echo ok >/tmp/ok; httpd -h /tmp; {STAY}");
        cluster.start(&pod("web", &script, json!({"readinessProbe": probe})))?;
        cluster.run("oc expose pod web --port=8080")?;
        let service = format!("{}:8080", cluster.field("service/web", ".spec.clusterIP")?);
        let (address, endpoints) = (cluster.field("pod/web", ".status.podIP")?, ".subsets[*].addresses[*].ip");
        cluster.await_field("endpoints/web", endpoints, &address)?;
        wait::until("an answer", || http::get(&service))?;

        cluster.run("oc exec web -- rm /tmp/ok")?;
        cluster.await_field("endpoints/web", endpoints, "")?;
        cluster.await_output("oc get events", &["Readiness probe failed", "404"])?;
        wait::until("a refusal", || holds(&format!("{:?}", http::get(&service)), &["refused"]))?;

        cluster.shell("web", "echo ok >/tmp/ok").succeeds()?;
        cluster.await_field("endpoints/web", endpoints, &address)?;
        wait::until("an answer again", || http::get(&service))?;
        same(cluster.field("pod/web", &format!("{STATUS}.restartCount"))?, "0")
    })
}

#[test]
fn a_container_over_its_memory_limit_is_killed() -> Result<()> {
    with_cluster(|cluster| {
        // The buffer is finite, so a limit that isn't enforced fails the test and not the machine.
        let script = "exec dd if=/dev/zero of=/dev/null bs=200M count=1";
        for (name, limit, phase, ending) in
            [("tight", "32Mi", "Failed", "OOMKilled 137"), ("roomy", "400Mi", "Succeeded", "Completed 0")]
        {
            let mut hungry = pod(name, script, json!({"resources": {"limits": {"memory": limit}}}));
            hungry["spec"]["restartPolicy"] = json!("Never");
            cluster.apply(hungry)?;
            let object = format!("pod/{name}");
            cluster.await_field(&object, ".status.phase", phase)?;
            same(cluster.field(&object, &format!("{STATUS}.state.terminated['reason','exitCode']"))?, ending)?;
        }
        Ok(())
    })
}

#[test]
fn a_pod_that_fits_no_node_says_why_and_starts_once_it_does() -> Result<()> {
    with_cluster(|cluster| {
        cluster.apply(pod("huge", STAY, json!({"resources": {"requests": {"cpu": "10000"}}})))?;
        cluster.await_output("oc describe pod huge", &["Pending", "FailedScheduling", "Insufficient cpu"])?;

        let mut choosy = pod("choosy", STAY, json!({}));
        choosy["spec"]["nodeSelector"] = json!({"disk": "fast"});
        cluster.apply(choosy)?;
        cluster.await_output("oc describe pod choosy", &["FailedScheduling", "selector"])?;
        cluster.run("oc label node node1 disk=fast")?;
        cluster.await_ready("choosy", "True")
    })
}

#[test]
fn a_plain_text_404_reads_as_no_such_image() -> Result<()> {
    with_evenkeel(|cluster| {
        let server = TcpListener::bind("127.0.0.1:5404")?;
        std::thread::spawn(move || {
            for mut client in server.incoming().flatten() {
                BufReader::new(&client)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .for_each(drop);
                let _ =
                    write!(client, "HTTP/1.0 404 Not Found\r\nContent-Type: text/plain\r\n\r\n404 page not found\n");
            }
        });
        cluster.run("oc run console --image=127.0.0.1:5404/openshift/console:v3.11")?;
        let cause = ["this registry has no such image: 127.0.0.1:5404/openshift/console:v3.11"];
        cluster.await_output("oc get events", &cause)?;
        wait::until("the status", || {
            holds(&cluster.field("pod/console", &format!("{STATUS}.state.waiting.message"))?, &cause)
        })
    })
}
