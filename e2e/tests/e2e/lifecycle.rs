//! The order in which a pod's containers start and stop, and what decides it.

use std::fs;

use anyhow::Result;
use evenkeel_e2e::platform::{self, evenkeel};
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{sandbox, wait};
use serde_json::{Value, json};

use crate::cluster::{Cluster, SHELL, STAY, container, holds, pod, same, with_cluster, with_evenkeel, with_spec};

/// A file of the machine in which containers write down what happens to them.
struct Diary(String);

impl Diary {
    fn new() -> Result<Self> {
        let folder = sandbox::scratch("diary")?;
        fs::create_dir(&folder)?;
        Ok(Self(folder.display().to_string()))
    }

    /// A container that notes its start and its stop signal, which it takes `linger` to obey.
    fn writer(name: &str, linger: &str, mut fields: Value) -> Value {
        fields["volumeMounts"] = json!([{"name": "diary", "mountPath": "/diary"}]);
        let stop = format!("{linger}; echo {name}-down >>/diary/log; exit 0");
        let script = format!("trap '{stop}' TERM; echo {name}-up >>/diary/log; touch /tmp/up; sleep 999 & wait");
        container(name, &script, fields)
    }

    fn pod(&self, name: &str, spec: Value) -> Value {
        with_spec(
            with_spec(pod(name, "", json!({})), spec),
            json!({"volumes": [{"name": "diary", "hostPath": {"path": self.0}}]}),
        )
    }

    fn await_text(&self, expected: &str) -> Result<()> {
        let read = || Ok::<_, std::io::Error>(fs::read_to_string(format!("{}/log", self.0))?.trim().replace('\n', " "));
        wait::until("the diary", || same(read()?, expected))
    }
}

fn sidecar(name: &str, linger: &str) -> Value {
    let probe = json!({"exec": {"command": ["test", "-e", "/tmp/up"]}, "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 99});
    Diary::writer(name, linger, json!({"restartPolicy": "Always", "startupProbe": probe}))
}

fn hook(script: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", script]}})
}

#[test]
fn sidecars_start_first_restart_alone_and_stop_last() -> Result<()> {
    with_cluster(|cluster| {
        let (diary, main) = (Diary::new()?, Diary::writer("main", "sleep 1", json!({})));
        let sidecars = [sidecar("first", "true"), sidecar("second", "sleep 0.5")];
        cluster.start(
            &diary.pod("job", json!({"restartPolicy": "Never", "initContainers": sidecars, "containers": [main]})),
        )?;
        diary.await_text("first-up second-up main-up")?;
        cluster.await_output("oc get pod job", &["3/3", "Running"])?;

        cluster.shell("job -c first", ": >/diary/log; kill 1").outcome()?;
        diary.await_text("first-down first-up")?;
        cluster.await_field("pod/job", ".status.initContainerStatuses[*].restartCount", "1 0")?;
        cluster.await_ready("job", "True")?;

        cluster.shell("job -c main", ": >/diary/log; kill 1").outcome()?;
        cluster.await_field("pod/job", ".status.phase", "Succeeded")?;
        diary.await_text("main-down second-down first-down")
    })
}

#[test]
fn hooks_gates_messages_and_deadlines_shape_a_pods_life() -> Result<()> {
    with_cluster(|cluster| {
        let never = json!({"restartPolicy": "Never"});
        cluster.apply(with_spec(pod("late", STAY, json!({})), json!({"activeDeadlineSeconds": 2})))?;
        let speakers = [
            container("file", "printf 'all done' >/dev/termination-log", json!({})),
            container("log", "printf 'it broke'; exit 1", json!({"terminationMessagePolicy": "FallbackToLogsOnError"})),
        ];
        cluster
            .apply(with_spec(with_spec(pod("words", "", json!({})), never.clone()), json!({"containers": speakers})))?;
        cluster.apply(with_spec(pod("unhooked", STAY, json!({"lifecycle": {"postStart": hook("exit 1")}})), never))?;

        let diary = Diary::new()?;
        let started = hook("until test -e /tmp/up; do sleep 0.1; done; echo hooked >>/diary/log");
        let containers = [
            Diary::writer(
                "a",
                "true",
                json!({"lifecycle": {"postStart": started, "preStop": {"sleep": {"seconds": 3}}}}),
            ),
            Diary::writer("b", "true", json!({"lifecycle": {"preStop": hook("echo warned >>/diary/log")}})),
        ];
        cluster.apply(diary.pod(
            "gated",
            json!({"containers": containers, "readinessGates": [{"conditionType": "example.com/open"}]}),
        ))?;
        diary.await_text("a-up hooked b-up")?;
        cluster.await_field(
            "pod/gated",
            r#".status.conditions[?(@.type=="Ready")].reason"#,
            "ReadinessGatesNotReady",
        )?;
        let open = json!({"status": {"conditions": [{"type": "example.com/open", "status": "True"}]}});
        cluster.run(&format!("kubectl patch pod gated --subresource=status -p {open}"))?;
        cluster.await_ready("gated", "True")?;
        cluster.run("oc delete pod gated")?;
        diary.await_text("a-up hooked b-up warned b-down a-down")?;

        cluster.await_field("pod/late", ".status['phase','reason']", "Failed DeadlineExceeded")?;
        cluster.await_field(
            "pod/words",
            ".status.containerStatuses[*].state.terminated.message",
            "all done it broke",
        )?;
        cluster.await_output("oc get events", &["FailedPostStartHook", "DeadlineExceeded"])
    })
}

#[test]
fn an_ephemeral_container_sees_its_target_and_never_restarts() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&pod("web", STAY, json!({})))?;
        cluster.await_output("oc logs web", &["listening"])?;
        for (name, flag, first) in [("near", "--target=main", "app"), ("apart", "", "cat")] {
            cluster.run(&format!(
                "kubectl debug web --profile=general --image={SHELL} -c {name} {flag} -- cat /proc/1/comm"
            ))?;
            let state = format!(r#".status.ephemeralContainerStatuses[?(@.name=="{name}")].state.terminated.reason"#);
            cluster.await_field("pod/web", &state, "Completed")?;
            same(cluster.run(&format!("oc logs web -c {name}"))?, first)?;
        }
        cluster
            .run(&format!("kubectl debug web --profile=general --image={SHELL} -c stays --target=main -- sleep 999"))?;
        cluster.await_output("oc exec web -c stays -- wget -q -O- http://127.0.0.1:8080", &["web"])?;
        same(cluster.field("pod/web", ".status.ephemeralContainerStatuses[*].restartCount")?, "0 0 0")?;
        cluster.await_ready("web", "True")?;
        cluster.run("oc delete pod web").map(drop)
    })
}

#[test]
fn a_grpc_probe_asks_a_real_server() -> Result<()> {
    with_cluster(|cluster| {
        let (data, url) = (sandbox::scratch("probed")?.display().to_string(), "http://192.0.2.2:7379");
        let flags = format!(
            "--listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls http://127.0.0.1:7380"
        );
        let mut server = Running::server("probed", &mut words(&format!("etcd --data-dir {data} {flags}")))?;
        for (name, service) in [("whole", ""), ("part", "unknown")] {
            let probe = json!({"grpc": {"port": 7379, "service": service}, "periodSeconds": 1, "timeoutSeconds": 30});
            let fields = json!({"readinessProbe": probe});
            cluster.apply(with_spec(pod(name, "exec sleep 999", fields), json!({"hostNetwork": true})))?;
        }
        cluster.await_ready("whole", "True")?;
        cluster.await_output(
            "oc get events --field-selector involvedObject.name=part",
            &["Unhealthy", "unknown service"],
        )?;
        cluster.await_ready("part", "False")?;
        server.kill()?;
        cluster.await_ready("whole", "False")
    })
}

#[test]
fn a_container_that_keeps_exiting_cleanly_backs_off() -> Result<()> {
    with_cluster(|cluster| {
        cluster.apply(pod("helper", "exit 0", json!({})))?;
        let status = wait::until("a back-off", || {
            let status: Value = serde_json::from_str(&cluster.field("pod/helper", ".status.containerStatuses[0]")?)?;
            same(&status["state"]["waiting"]["reason"], "CrashLoopBackOff").map(|()| status)
        })?;
        let (last, restarts) = (&status["lastState"]["terminated"], status["restartCount"].as_u64().unwrap_or(0));
        same(
            json!([last["reason"], last["exitCode"], status["started"], status["ready"]]),
            json!(["Completed", 0, false, false]),
        )?;
        assert!(restarts >= 1);
        holds(&status.to_string(), &[&format!("back-off {}s restarting", 5 << restarts)])?;
        same(cluster.field("pod/helper", ".status.phase")?, "Running")
    })
}

#[test]
fn a_stop_goes_on_across_a_restart_and_down_stops_in_order() -> Result<()> {
    with_evenkeel(|cluster| {
        let (diary, warned) = (Diary::new()?, json!({"lifecycle": {"preStop": hook("echo warned >>/diary/log")}}));
        let linger = "echo signalled >>/diary/log; until test -e /diary/go; do sleep 0.1; done";
        let slow = Diary::writer("slow", linger, warned.clone());
        cluster.start(&diary.pod("slow", json!({"containers": [slow], "terminationGracePeriodSeconds": 600})))?;
        diary.await_text("slow-up")?;
        cluster.run("oc delete pod slow --wait=false")?;
        diary.await_text("slow-up warned signalled")?;
        cluster.platform.supervisor.kill()?;
        *cluster = Cluster::up()?;

        let spec = json!({
            "shareProcessNamespace": true,
            "initContainers": [sidecar("side", "true")],
            "containers": [Diary::writer("main", "sleep 0.5", warned)],
        });
        cluster.start(&diary.pod("pair", spec))?;
        diary.await_text("slow-up warned signalled side-up main-up")?;
        cluster.shell("pair -c main", ": >/diary/log; touch /diary/go").succeeds()?;
        cluster.await_none("pod/slow")?;
        evenkeel("down")?.succeeds()?;
        diary.await_text("slow-down warned main-down side-down")
    })
}

#[test]
fn down_delivers_an_http_hook_from_any_network() -> Result<()> {
    with_evenkeel(|cluster| {
        let (diary, listen) =
            (Diary::new()?, "trap 'echo down >>/diary/log; exit' TERM; httpd -f -p 8080 -h /tmp & wait");
        let page = "printf '#!/bin/sh\\necho warned >>/diary/log; echo; echo ok' >/tmp/cgi-bin/stop";
        let fields = json!({
            "ports": [{"name": "web", "containerPort": 8080}],
            "readinessProbe": {"tcpSocket": {"port": "web"}},
            "lifecycle": {"preStop": {"httpGet": {"port": "web", "path": "/cgi-bin/stop"}}},
            "volumeMounts": [{"name": "diary", "mountPath": "/diary"}],
        });
        let script = format!("mkdir /tmp/cgi-bin; {page}; chmod +x /tmp/cgi-bin/stop; {listen}");
        cluster.start(&diary.pod("web", json!({"containers": [container("main", &script, fields)]})))?;
        words("unshare --net").arg(platform::binary()?).arg("down").succeeds()?;
        diary.await_text("warned down")
    })
}

#[test]
fn a_post_start_hook_that_was_cut_short_runs_again() -> Result<()> {
    with_evenkeel(|cluster| {
        let (diary, up) = (Diary::new()?, "until test -e /tmp/up; do sleep 0.1; done");
        let slow = format!(
            "{up}; echo begun >>/diary/log; until test -e /diary/go; do sleep 0.1; done; echo done >>/diary/log"
        );
        let hooked =
            |name, script: &str| Diary::writer(name, "true", json!({"lifecycle": {"postStart": hook(script)}}));
        let containers = [
            hooked("a", &format!("{up}; echo quick >>/diary/log")),
            hooked("b", &slow),
            Diary::writer("c", "true", json!({})),
        ];
        cluster.apply(diary.pod("web", json!({"containers": containers})))?;
        diary.await_text("a-up quick b-up begun")?;
        cluster.platform.supervisor.kill()?;
        *cluster = Cluster::up()?;
        diary.await_text("a-up quick b-up begun begun")?;
        cluster.await_ready("web", "False")?;
        fs::write(format!("{}/go", diary.0), "")?;
        diary.await_text("a-up quick b-up begun begun done c-up")?;
        cluster.await_ready("web", "True")?;
        same(cluster.field("pod/web", ".status.containerStatuses[*].restartCount")?, "0 0 0")
    })
}
