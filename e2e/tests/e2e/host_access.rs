//! Pods that reach beyond their own confinement, or narrow it.

use std::fs;
use std::net::UdpSocket;
use std::time::Duration;

use anyhow::Result;
use evenkeel_e2e::platform::{self, evenkeel};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{http, sandbox, wait};
use serde_json::{Value, json};

use crate::cluster::{
    Cluster, STAY, container, holds, is_against_upstream, pod, same, with_cluster, with_evenkeel, with_spec,
};

const NODE: &str = "192.0.2.2";
const NAMESPACES: &str = "for kind in net uts ipc pid; do readlink /proc/self/ns/$kind; done";

fn on_host(script: &str) -> Result<String> {
    words("sh -c").arg(script).succeeds()
}

#[test]
fn a_pod_joins_the_hosts_namespaces() -> Result<()> {
    with_cluster(|cluster| {
        let aliases = json!([{"ip": "192.0.2.9", "hostnames": ["far"]}]);
        let spec = json!({"hostNetwork": true, "hostPID": true, "hostIPC": true, "hostAliases": aliases});
        let probe = json!({"readinessProbe": {"tcpSocket": {"port": 8080}}});
        cluster.start(&with_spec(pod("agent", &format!("sleep 4321 & {STAY}"), probe), spec))?;
        let shell = |script: &str| cluster.shell("agent", script).succeeds();
        same(shell(NAMESPACES)?, on_host(NAMESPACES)?)?;
        same(cluster.field("pod/agent", ".status.podIP")?, NODE)?;
        same(http::get("127.0.0.1:8080")?, "node1")?;
        holds(
            &shell("cat /etc/hosts /etc/resolv.conf")?,
            &["(host network)", "192.0.2.9\tfar", "nameserver 127.0.0.1"],
        )?;
        same(shell("stat -c %d /dev/shm")?, on_host("stat -c %d /dev/shm")?)?;

        // No process namespace ends with this container, yet nothing of it may stay.
        let sleepers = "cat /proc/[0-9]*/cmdline 2>/dev/null | tr -d '\\0' | grep -c 'sleep432[1]' || true";
        same(on_host(sleepers)?, "1")?;
        cluster.run("oc delete pod agent")?;
        same(on_host(sleepers)?, "0")
    })
}

#[test]
fn a_privileged_container_has_the_machine_and_mounts_travel_as_asked() -> Result<()> {
    with_cluster(|cluster| {
        let shared = sandbox::scratch("shared")?.display().to_string();
        on_host(&format!(
            "mkdir -p {shared} && cd {shared} && mkdir early inward outward && mount -t tmpfs none early"
        ))?;
        let mounts = json!([
            {"name": "shared", "mountPath": "/none", "readOnly": true},
            {"name": "shared", "mountPath": "/deep", "readOnly": true, "recursiveReadOnly": "IfPossible"},
            {"name": "shared", "mountPath": "/inward", "mountPropagation": "HostToContainer"},
            {"name": "shared", "mountPath": "/both", "mountPropagation": "Bidirectional"},
            {"name": "work", "mountPath": "/work", "mountPropagation": "Bidirectional"},
        ]);
        let volumes = json!([{"name": "shared", "hostPath": {"path": shared}}, {"name": "work", "emptyDir": {}}]);
        let fields = json!({"securityContext": {"privileged": true}, "volumeMounts": mounts});
        cluster.start(&with_spec(pod("root", STAY, fields), json!({"volumes": volumes})))?;
        let shell = |script: &str| cluster.shell("root", script);

        let capabilities = "grep CapEff /proc/self/status";
        same(shell(capabilities).succeeds()?, on_host(capabilities)?)?;
        let disks = "find /dev -type b | sort";
        same(shell(disks).succeeds()?, on_host(disks)?)?;
        // Major number 120 has no driver, and only a device that is allowed gets as far as that answer.
        holds(&shell("mknod /dev/local c 120 0; cat /dev/local").fails()?, &["No such device"])?;
        same(
            shell("awk '$5 ~ \"^/proc/\" || $5 == \"/sys\" { print $5, substr($6, 1, 2) }' /proc/self/mountinfo")
                .succeeds()?,
            "/sys rw",
        )?;

        // Upstream's pause container has mounted this file system first, read-only.
        if !is_against_upstream() {
            shell("echo 1400 >/sys/class/net/eth0/mtu").succeeds()?;
        }

        shell("touch /none/early/file").succeeds()?;
        // Older releases of containerd can't do this, and their nodes say so.
        if !is_against_upstream()
            || cluster
                .field("node/node1", ".status.runtimeHandlers[*].features.recursiveReadOnlyMounts")?
                .contains("true")
        {
            holds(&shell("touch /deep/early/file").fails()?, &["Read-only"])?;
            same(
                cluster.field("pod/root", ".status.containerStatuses[0].volumeMounts[:2].recursiveReadOnly")?,
                "Disabled Enabled",
            )?;
        }
        on_host(&format!("mount -t tmpfs none {shared}/inward && touch {shared}/inward/file"))?;
        same(shell("echo /*/inward/file").succeeds()?, "/both/inward/file /inward/inward/file")?;
        let (mount, listing) = ("mount -t tmpfs none $place && touch $place/file", format!("ls {shared}/outward"));
        shell(&format!("place=/inward/outward; {mount} && umount $place && {mount}")).succeeds()?;
        same(on_host(&listing)?, "")?;
        shell(&format!("place=/both/outward; {mount}")).succeeds()?;
        same(on_host(&listing)?, "file")?;

        // Deleting a volume must not delete what was mounted into it. Upstream never finishes deleting such a pod.
        if is_against_upstream() {
            return Ok(());
        }
        shell("mkdir /work/lent && mount --bind /both/early /work/lent").succeeds()?;
        cluster.run("oc delete pod root")?;
        same(on_host(&format!("ls {shared}/early"))?, "file")
    })
}

#[test]
fn containers_share_their_processes_and_a_pause_process_reaps() -> Result<()> {
    with_cluster(|cluster| {
        let containers =
            [container("main", STAY, json!({})), container("other", "trap exit TERM; sleep 999 & wait", json!({}))];
        cluster.start(&with_spec(
            pod("pair", "", json!({})),
            json!({"shareProcessNamespace": true, "containers": containers}),
        ))?;
        let shell = |script: &str| cluster.shell("pair -c other", script).succeeds();
        same(shell("tr -d '\\0' </proc/1/cmdline | sed 's|.*/||'")?, "pause")?;
        let orphan = shell("sleep 998 >/dev/null 2>&1 & echo $!")?;
        same(shell(&format!("grep PPid /proc/{orphan}/status; kill {orphan}"))?, "PPid:\t1")?;
        wait::until("the orphan to be reaped", || shell(&format!("test ! -e /proc/{orphan}")))?;

        wait::until("the other container's process", || shell("kill $(pidof app)"))?;
        cluster.await_field("pod/pair", ".status.containerStatuses[*].restartCount", "1 0")?;
        wait::until("its successor", || shell("pidof app"))?;
        cluster.run("oc delete pod pair")?;
        wait::until("the pause process to end", || {
            same(on_host("cat /proc/[0-9]*/comm | grep -cx pause || true")?, "0")
        })
    })
}

#[test]
fn safe_sysctls_are_set_and_others_refused() -> Result<()> {
    with_cluster(|cluster| {
        let tuned = |name: &str, all: Value| {
            with_spec(pod(name, STAY, json!({})), json!({"securityContext": {"sysctls": all}}))
        };
        let read = "echo $(cat /proc/sys/kernel/shm_rmid_forced /proc/sys/net/ipv4/ip_local_port_range)";
        let before = on_host(read)?;
        cluster.apply(tuned("unsafe", json!([{"name": "kernel.msgmax", "value": "9000"}])))?;
        let range = json!({"name": "net.ipv4.ip_local_port_range", "value": "20000 30000"});
        cluster.start(&tuned("safe", json!([{"name": "kernel.shm_rmid_forced", "value": "1"}, range])))?;
        same((cluster.shell("safe", read).succeeds()?, on_host(read)?), ("1 20000 30000".to_owned(), before))?;
        cluster.await_field("pod/unsafe", ".status['phase','reason']", "Failed SysctlForbidden")?;

        let class = |name: &str| json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": name});
        for name in ["kata", "runc"] {
            cluster.apply(class(name))?;
            cluster.apply(with_spec(pod(name, STAY, json!({})), json!({"runtimeClassName": name})))?;
        }
        cluster.await_ready("runc", "True")?;
        cluster.await_output("oc get events --field-selector reason=FailedCreatePodSandBox", &["\"kata\""])
    })
}

#[test]
fn a_seccomp_profile_holds_for_every_process_and_is_never_skipped() -> Result<()> {
    with_evenkeel(|cluster| {
        let filtered =
            |profile: Value| json!({"securityContext": {"seccompProfile": profile, "readOnlyRootFilesystem": true}});
        let own = filtered(json!({"type": "Localhost", "localhostProfile": "team/strict.json"}));
        cluster.apply(pod("own", &format!("mkdir /dev/shm/new; {STAY}"), own))?;
        cluster.await_output("oc describe pod own", &["CreateContainerError", "team/strict.json"])?;
        let rule = json!({"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28});
        let folder = format!("{}/node/seccomp/team", platform::DATA);
        fs::create_dir_all(&folder)?;
        fs::write(
            format!("{folder}/strict.json"),
            json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}).to_string(),
        )?;
        cluster.await_output("oc logs own", &["No space left"])?;
        holds(&cluster.shell("own", "mkdir /dev/shm/new").fails()?, &["No space left"])?;

        cluster.start(&pod("default", STAY, filtered(json!({"type": "RuntimeDefault"}))))?;
        holds(&cluster.shell("default", "unshare -U true").fails()?, &["not permitted"])?;
        holds(&cluster.shell("default", "touch /tmp/new").fails()?, &["Read-only"])?;
        holds(&cluster.shell("default", "echo 1 >/proc/sys/kernel/shm_rmid_forced").fails()?, &["Read-only"])?;
        same(cluster.shell("default", "cat /proc/interrupts; ls /sys/firmware").succeeds()?, "")
    })
}

/// Makes a machine next door, and returns how to run a command there.
fn neighbour() -> Result<&'static str> {
    on_host(
        "ip netns add next && ip link set nowhere netns next && \
         nsenter --net=/run/netns/next sh -c 'ip address add 192.0.2.1/24 dev nowhere && ip link set nowhere up'",
    )?;
    Ok("nsenter --net=/run/netns/next")
}

fn publish(cluster: &Cluster, name: &str) -> Result<()> {
    let ports = json!([
        {"containerPort": 8080, "hostPort": 9000},
        {"containerPort": 8080, "hostPort": 9000, "protocol": "UDP"},
        {"containerPort": 8080, "hostPort": 9001, "hostIP": "127.0.0.1"},
    ]);
    cluster.start(&pod(name, STAY, json!({"ports": ports, "readinessProbe": {"tcpSocket": {"port": 8080}}})))
}

#[test]
fn host_ports_answer_from_everywhere_and_follow_their_pod() -> Result<()> {
    with_cluster(|cluster| {
        let (outside, url) = (neighbour()?, format!("http://{NODE}:9000"));
        let client = UdpSocket::bind("0.0.0.0:0")?;
        client.set_read_timeout(Some(Duration::from_millis(200)))?;
        let ask = || -> Result<String> {
            let mut answer = [0; 64];
            client.send_to(b"?", (NODE, 9000))?;
            let length = client.recv(&mut answer)?;
            Ok(String::from_utf8_lossy(&answer[..length]).into())
        };
        assert!(ask().is_err());
        publish(cluster, "first")?;
        cluster.start(&pod("client", STAY, json!({})))?;
        wait::until("an answer by UDP", || same(ask()?, "first"))?;
        same(cluster.run(&format!("{outside} curl -sS {url}"))?, "first")?;
        for address in [&format!("{NODE}:9000"), "127.0.0.1:9000", "127.0.0.1:9001"] {
            same(http::get(address)?, "first")?;
        }
        for name in ["client", "first"] {
            same(cluster.run(&format!("oc exec {name} -- wget -q -O- {url}"))?, "first")?;
        }
        holds(&cluster.refused(&format!("{outside} curl -sS http://{NODE}:9001"))?, &["connect"])?;

        cluster.run("oc delete pod first")?;
        assert!(http::get("127.0.0.1:9000").is_err());
        publish(cluster, "second")?;
        wait::until("the same client to reach the new pod", || same(ask()?, "second"))
    })
}

#[test]
fn host_ports_outlive_the_platform_and_go_with_it() -> Result<()> {
    with_evenkeel(|cluster| {
        publish(cluster, "web")?;
        cluster.platform.supervisor.kill()?;
        same(http::get("127.0.0.1:9000")?, "web")?;
        cluster.run("nft flush ruleset")?;
        *cluster = Cluster::up()?;
        wait::until("the port to come back", || same(http::get("127.0.0.1:9000")?, "web"))?;
        evenkeel("reset --yes")?.succeeds()?;
        same(cluster.run("nft list tables")?, "")
    })
}

#[test]
fn an_app_armor_profile_is_enforced_or_the_pod_refused() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.apply(pod(
            "fenced",
            STAY,
            json!({"securityContext": {"appArmorProfile": {"type": "RuntimeDefault"}}}),
        ))?;
        if !fs::read_to_string("/sys/module/apparmor/parameters/enabled").is_ok_and(|answer| answer.starts_with('Y')) {
            return cluster.await_field("pod/fenced", ".status['phase','reason']", "Failed AppArmor");
        }
        cluster.await_ready("fenced", "True")?;
        let profiles = cluster.shell("fenced", "cat /proc/1/attr/current /proc/self/attr/current").succeeds()?;
        same(profiles, "evenkeel-default (enforce)\nevenkeel-default (enforce)")
    })
}
